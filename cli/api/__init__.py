"""What the commands do, as functions that return dataclasses and print nothing."""
