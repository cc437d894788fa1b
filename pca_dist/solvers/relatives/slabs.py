"""A block as short dense slabs of the analysed matrix, which stay in the processor's cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from pca_dist.data.layout import Layout
from pca_dist.data.table import Block
from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, dense, numbers, slabs, spread
from pca_dist.linalg.scaling import Scaling


@dataclass(frozen=True)
class Slab:
    """Samples as they were read. Never overwritten, since blocks may be kept."""

    values: Any
    rows: Array
    groups: Array | None  # in a fit
    seasons: Array | None

    @classmethod
    def of(cls, block: Block) -> "Slab":
        return cls(block.values, numbers(block.rows), block.per_sample.get("group"), block.seasons)

    def part(self, rows: Any) -> "Slab":
        others = (None if v is None else v[rows] for v in (self.groups, self.seasons))
        return Slab(dense(self.values[rows]), self.rows[rows], *others)

    def split(self, step: int) -> Iterator["Slab"]:
        return map(self.part, slabs(len(self.rows), step))

    def mapped(self, kernel: Callable[["Slab"], Array], step: int, dtype: Any) -> Array:
        return np.concatenate([kernel(slab).astype(dtype) for slab in self.split(step)])

    def refuse(self, bad: Array, what: str, remedy: str, layout: Layout) -> None:
        if bad.any():
            row, feature = np.unravel_index(bad.argmax(), bad.shape)
            raise DataError(
                f"Sample {self.rows[row]} has {bad[row].sum()} {what} value(s), the first at "
                f"{layout.describe(int(feature))}. {remedy}"
            )

    def refuse_infinity(self, layout: Layout) -> None:
        self.refuse(np.isinf(self.values), "infinite", "Replace them, or make them NaN.", layout)

    def __sizeof__(self) -> int:
        """Dask's workers weigh what they hold with this."""
        sparse = scipy.sparse.issparse(self.values)
        return int(2 * self.values.data.nbytes if sparse else self.values.nbytes)


@dataclass(frozen=True)
class Frame:
    """Between the data and the analysed matrix, which has no masked or weightless features."""

    layout: Layout
    scaling: Scaling

    @cached_property
    def active(self) -> Array:
        return self.scaling.factor != 0

    @cached_property
    def size(self) -> int:
        return int(self.active.sum())

    @cached_property
    def columns(self) -> Any:
        return slice(None) if self.active.all() else np.flatnonzero(self.active)

    @cached_property
    def factor(self) -> Array:
        return self.scaling.factor[self.columns]

    def centred_on(self, offset: Array) -> "Frame":
        """With its mean moved to this point of the analysed matrix."""
        mean = self.scaling.mean + spread(offset[None] / self.factor, self.active)[0]
        return Frame(self.layout, replace(self.scaling, mean=mean))

    @property
    def cycle(self) -> Array:
        """(seasons, features) in the analysed matrix's units. It has no rows without anomalies."""
        cycle = self.scaling.cycle
        return np.empty((0, self.size)) if cycle is None else cycle[:, self.columns] * self.factor

    def with_cycle_moved(self, correction: Array) -> "Frame":
        if self.scaling.cycle is None:
            return self
        cycle = self.scaling.cycle + spread(correction / self.factor, self.active)
        return Frame(self.layout, replace(self.scaling, cycle=cycle))

    def prepare(self, slab: Slab, dtype: Any = np.float64) -> Array:
        values = self.scaling.prepared(slab.values[:, self.columns], slab.seasons, self.columns)
        return values.astype(dtype, copy=False)

    def restore(self, values: Array, slab: Slab | None, centre: bool = True) -> Array:
        """In the data's units. A feature of weight 0 comes back as its mean."""
        values = values.astype(np.float64) if self.active.all() else spread(values, self.active)
        return self.scaling.restored(values, slab and slab.seasons, centre)

    def apply(self, slab: Slab, kernel: Callable[[Array], Array], gaps: bool) -> Array:
        """`kernel` of the prepared samples, and NaN for those that hold no value."""
        values = self.prepare(slab)
        if np.isfinite(values).all():
            return kernel(values)
        slab.refuse_infinity(self.layout)
        empty = np.isnan(values).all(axis=1)
        if not gaps:
            remedy = "Fill them or drop the sample, or use ProbabilisticPCA, which takes gaps."
            holes = np.isnan(slab.values) & self.active & ~empty[:, None]
            slab.refuse(holes, "NaN", remedy, self.layout)
        values[empty] = 0
        return np.where(empty[:, None], np.nan, kernel(values))
