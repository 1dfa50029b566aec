"""An unchanged script as an objective: its arguments, its output and its processes."""
