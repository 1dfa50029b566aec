"""Stored studies: their database, identity, lifecycle and results."""
