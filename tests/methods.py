"""The methods that take one field, and score each sample on its own."""

from pca_dist.estimators import methods

METHODS = {
    name: kind
    for name, kind in methods.METHODS.items()
    if getattr(kind, "scores_each_sample", True)
}
