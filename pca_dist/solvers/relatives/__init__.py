"""The passes over the data that PCA's relatives make."""
