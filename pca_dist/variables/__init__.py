"""The registry of output variables. It feeds Zarr attributes, validation and the docs."""

from pca_dist.variables import monitoring, pca, relatives
from pca_dist.variables.output import CALENDAR_STEP, FEATURES, MODE, SAMPLES
from pca_dist.variables.reserved import RESERVED_NAMES

__all__ = [
    "CALENDAR_STEP",
    "FEATURES",
    "FORMAT_VERSION",
    "MODE",
    "OUTPUTS",
    "RESERVED_NAMES",
    "SAMPLES",
]

FORMAT_VERSION = 1
OUTPUTS = pca.OUTPUTS | monitoring.OUTPUTS | relatives.OUTPUTS
