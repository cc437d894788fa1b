"""The registry of output variables. It feeds Zarr attributes, validation and the docs."""

from pca_dist.variables import coupled, monitoring, pca, relatives
from pca_dist.variables.output import CALENDAR_STEP, FEATURES, MODE, SAMPLES
from pca_dist.variables.reserved import RESERVED_NAMES

__all__ = [
    "CALENDAR_STEP",
    "COUNTED_DIMS",
    "FEATURES",
    "FORMAT_VERSION",
    "LABELLED_DIMS",
    "LATEST_FORMAT_VERSION",
    "MODE",
    "OUTPUTS",
    "RESERVED_NAMES",
    "SAMPLES",
    "fitted_outputs",
]

# A model that uses only what the first format knows is written in it, so that every release reads
# it. Any other has the latest, so that an older release refuses it and does not score wrongly.
FORMAT_VERSION = 1
LATEST_FORMAT_VERSION = 2
OUTPUTS = pca.OUTPUTS | monitoring.OUTPUTS | relatives.OUTPUTS | coupled.OUTPUTS
# The coordinate of each of these counts from 1.
COUNTED_DIMS = (MODE, CALENDAR_STEP, pca.SCREE_MODE)
# A model holds the labels of these among its arrays.
LABELLED_DIMS = (pca.RULE, pca.MEASURE, pca.BOUND, pca.OTHER_MODE, coupled.LAG)


def fitted_outputs() -> list[str]:
    """The variables that a model may hold."""
    of_models = (name for name in OUTPUTS if name not in monitoring.OUTPUTS)
    return [name for name in of_models if SAMPLES not in OUTPUTS[name].dims]
