"""What PCA's relatives write, beyond the variables that they share with it."""

from pca_dist.variables.output import Output

OUTPUTS: dict[str, Output] = {}
