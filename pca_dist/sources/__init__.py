"""Open a path or an object as a Source: its variables and labels, with no values read."""
