"""Summaries, HTML pages and figures."""
