"""Genes, ranking and the interface of a strategy."""
