"""What updates and monitoring write."""

from pca_dist.variables.output import Output

OUTPUTS: dict[str, Output] = {}
