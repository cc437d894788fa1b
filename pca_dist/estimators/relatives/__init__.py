"""PCA's six relatives, one to a file, and what they share."""
