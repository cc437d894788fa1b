"""The journal of a scheduled monitor: each check that it has made, and where the last one ended.

It is a folder of versions, so a check counts from the moment of its claim. The samples of a run
that dies before then are still new to the next.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.description.checks import findings
from pca_dist.diagnostics.stuck import Readings
from pca_dist.estimators.monitor.readings_format import readings_from_dataset, readings_to_dataset
from pca_dist.jobs.update.periods import label_keys
from pca_dist.linalg.arrays import Array, dense, to_host
from pca_dist.matrix.blocks import read_whole
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.resources import Resources
from pca_dist.sources.coordinates import is_time
from pca_dist.store.folders import Folder, Version
from pca_dist.store.formats import zarr_result
from pca_dist.store.results import read_model

_PROGRESS = "progress"


@dataclass(frozen=True)
class Journal:
    folder: Folder
    latest: Version | None
    checked: Array  # the `step_keys` of all that has been checked, ascending
    readings: Readings | None  # the sensors' runs, which may go on

    @classmethod
    def read(cls, folder: Folder) -> "Journal":
        if (latest := folder.latest()) is None:
            return cls(folder, None, np.zeros(0, np.int64), None)
        saved = read_model(folder.path(latest.result))[_PROGRESS]
        readings = readings_from_dataset(saved)
        return cls(folder, latest, saved["key_steps"].to_numpy().cumsum(), readings)

    def add(self, check: xr.Dataset, keys: Array, readings: Readings, resources: Resources) -> bool:
        """Enter the check of the steps with these keys. False if another run came first."""
        # The differences of regular times compress to nothing.
        key_steps = np.diff(np.union1d(self.checked, keys), prepend=0)
        progress = readings_to_dataset(readings).assign(key_steps=("step", key_steps))
        draft = self.folder.draft(self.latest)
        zarr_result.write(
            self.folder.path(draft.result), {"": check, _PROGRESS: progress}, resources
        )
        return self.folder.claim(draft, findings(check)) is not None


def step_keys(matrix: Matrix) -> Array:
    """A number for each step, which stays its own when the source grows, drops rows or is replaced.

    It comes from the step's label. Without labels that tell steps apart, it is the step's position
    in a source that begins with these values.
    """
    coords, dim = matrix.sample_coords, matrix.series_dim
    labels = None if coords is None else coords.indexes.get(dim)
    if labels is None or coords is None or not (labels.is_unique or is_time(coords[dim])):
        first = read_whole(matrix.take(np.arange(1)).unprepared(), "Reading").values
        digest = hashlib.sha256(to_host(dense(first)).astype("<f8").tobytes()).digest()
        return int.from_bytes(digest[:7], "little") + np.arange(matrix.n_time_steps)
    keys = label_keys(labels)
    # Local times repeat when the clocks go back.
    return keys + pd.Series(keys).groupby(keys).cumcount().to_numpy()
