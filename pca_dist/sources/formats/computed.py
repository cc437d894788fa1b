"""Refuse lost chunks behind a lazy computation, such as `open_zarr(path).tas - 273.15`.

The computation stays the user's own. Only its reads of Zarr arrays are checked as they happen.
One that replaces values may be there to mend the loss, so it gets NaN for a lost chunk. If it does
not mend it, that is a gap like any other.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.sources.dimensions import time_dims
from pca_dist.sources.formats.origins import Origin, with_leaves
from pca_dist.sources.lost import LostChunkGuard
from pca_dist.sources.source import Field


def with_checked_reads(field: Field, guard_of: Callable[[Origin], LostChunkGuard | None]) -> Field:
    """The field of a Dask array, in which each stored array that has a guard is read through it."""
    leaves: list[_CheckedLeaf] = []
    may_mend = any(
        str(name).startswith(("where-", "setitem-")) for name in field.values.dask.layers
    )

    def checked(leaf: Any) -> Any:
        origin = Origin.of(leaf)
        if origin is None or (guard := guard_of(origin)) is None:
            return leaf
        leaves.append(_CheckedLeaf(leaf, guard, origin.positions(), origin.dims, may_mend))
        return leaves[-1]

    values = with_leaves(field.values, checked)
    return replace(field, values=values, upstream=tuple(leaf.watch for leaf in leaves))


@dataclass(frozen=True)
class _CheckedLeaf:
    """Stands in a Dask graph for the array that its tasks slice."""

    leaf: Any
    guard: LostChunkGuard
    positions: list[Array]  # see `Origin.positions`
    dims: tuple[str, ...]  # of the stored array, if it names them
    may_mend: bool

    def __getitem__(self, region: tuple[Any, ...]) -> Any:
        positions = [
            along[
                tuple(
                    at if n > 1 else slice(None) for at, n in zip(region, along.shape, strict=False)
                )
            ]
            for along in self.positions
        ]
        values = np.asarray(self.leaf[region])
        lost = self.guard.lost_at(positions, refuse=not self.may_mend or values.dtype.kind != "f")
        return np.where(lost, np.nan, values) if lost.any() else values

    def watch(self, sample_dims: list[str]) -> None:
        """An array without samples, such as a land mask, has nothing to compare a chunk with."""
        names = [dim for dim in self.dims if dim in sample_dims] or time_dims(self.dims, None)
        self.guard.watch([self.dims.index(name) for name in names] if self.dims else [0])
