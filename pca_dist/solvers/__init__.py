"""From a matrix to its principal components, by the quickest plan that is exact and fits."""
