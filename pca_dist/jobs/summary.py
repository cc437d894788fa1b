"""A result in words."""

from pca_dist.diagnostics.description import of_model

__all__ = ["of_model"]
