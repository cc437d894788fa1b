"""The first step on every block of a fit: note its gaps and centre it on its own means."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pca_dist.data.table import Block
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.census import Presence, fill_gaps
from pca_dist.linalg.deviations import Deviations
from pca_dist.linalg.moments import Membership, Moments, centre
from pca_dist.solvers.persistence import Neighbours


@dataclass(frozen=True)
class Centred:
    deviations: Deviations
    moments: Moments
    members: Membership
    presence: Presence
    rows: slice | Array
    columns: slice | Array
    picked: list[tuple[Array, Array]]  # raw samples, as `Neighbours.picked` gives them

    @classmethod
    def of(cls, block: Block, dtype: Any, neighbours: Neighbours | None = None) -> "Centred":
        picked = [] if neighbours is None else neighbours.picked(block)
        values, presence = fill_gaps(block.values)
        groups = block.per_sample.get("group", np.zeros(len(presence.rows), np.int8))
        members = Membership(groups, block.per_sample.get("weight", 1.0) * presence.rows)
        deviations, moments = centre(values, members, dtype)
        return cls(deviations, moments, members, presence, block.rows, block.columns, picked)

    def __sizeof__(self) -> int:
        """Dask's workers weigh what they hold with this."""
        stored = getattr(self.deviations, "sparse", None)
        return int(self.deviations.nbytes if stored is None else 2 * stored.data.nbytes)
