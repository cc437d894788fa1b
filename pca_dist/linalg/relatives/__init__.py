"""The array code of PCA's relatives. NumPy only."""
