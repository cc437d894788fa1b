"""From a source to a matrix in blocks, and from a matrix back to labels."""
