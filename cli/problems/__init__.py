"""Built-in objectives and users' functions, behind one protocol."""
