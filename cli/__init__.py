"""The `evohpo` command."""
