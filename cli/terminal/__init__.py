"""Progress and summaries. Nothing else prints."""
