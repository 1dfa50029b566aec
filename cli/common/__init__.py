"""Options, events, errors and file helpers that every layer uses."""
