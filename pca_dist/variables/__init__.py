"""The registry of output variables. It feeds Zarr attributes, validation and the docs."""

from pca_dist.variables import monitoring, pca, relatives
from pca_dist.variables.output import CALENDAR_STEP, FEATURES, MODE, SAMPLES
from pca_dist.variables.reserved import RESERVED_NAMES

__all__ = [
    "CALENDAR_STEP",
    "FEATURES",
    "FORMAT_VERSION",
    "LATEST_FORMAT_VERSION",
    "MODE",
    "OUTPUTS",
    "RESERVED_NAMES",
    "SAMPLES",
]

# A model that uses only what the first format knows is written in it, so that every release reads
# it. Any other has the latest, so that an older release refuses it and does not score wrongly.
FORMAT_VERSION = 1
LATEST_FORMAT_VERSION = 2
OUTPUTS = pca.OUTPUTS | monitoring.OUTPUTS | relatives.OUTPUTS
