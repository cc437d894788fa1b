"""A source as a lazy matrix of samples by features, and the passes over its blocks."""
