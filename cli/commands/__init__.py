"""Each command parses its options, calls the API, and passes the result to the terminal."""
