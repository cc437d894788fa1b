"""Fields one after another, and fields in another order. Neither reads values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import methodcaller

import numpy as np
import scipy.sparse

from pca_dist.linalg.arrays import Array
from pca_dist.sources.readers import Edges, Joined, Mapped, Reader, Shuffled, with_item
from pca_dist.sources.source import Field, SeveralSuspects
from pca_dist.sources.stamps import Stamps


def concatenated(fields: Sequence[Field], dim: str) -> Field:
    """Join fields along a dimension. If any is sparse, the outcome is."""
    first, axis = fields[0], fields[0].dims.index(dim)
    ends = np.cumsum([0, *(field.shape[axis] for field in fields)])
    dtype, density = np.result_type(*(field.dtype for field in fields)), None
    if any(field.density is not None for field in fields):
        shares = [1.0 if field.density is None else field.density for field in fields]
        density = float(np.average(shares, weights=np.diff(ends)))
    suspects = tuple(field.suspects for field in fields)
    absent, fill, chunk_ends = _joined_absences(fields, axis)
    stamps = [Stamps.single(f.shape, f.stamps.digest) for f in fields if f.stamps]
    return replace(
        first,
        shape=with_item(first.shape, axis, int(ends[-1])),
        dtype=dtype,
        edges=with_item(first.edges, axis, _joined_edges(fields, axis, ends)),
        values=Joined([_read_as(field, dtype, density) for field in fields], axis, ends),
        density=density,
        fill=fill,
        absent=absent,
        stored_chunk=max(field.chunk_values for field in fields),
        suspects=SeveralSuspects(suspects, axis, chunk_ends) if any(suspects) else None,
        stamps=Stamps.joined(stamps, axis) if len(stamps) == len(fields) else None,
    )


def _joined_absences(fields: Sequence[Field], axis: int) -> tuple[Array | None, float, Array]:
    """The absent chunks of the whole, their fill value, and where in that grid each field but the
    last ends. There is no such grid unless the fields' chunks line up and have one fill value."""
    fills = np.unique([field.fill for field in fields if field.absent is not None])
    edges: list[tuple[Array, ...]] = [field.edges for field in fields]
    line_up = all(
        along is not None and (place == axis or np.array_equal(along, edges[0][place]))
        for own in edges
        for place, along in enumerate(own)
    )
    if len(fills) != 1 or not line_up or any(f.suspects and f.absent is None for f in fields):
        return None, math.nan, None
    grids = [
        np.zeros([len(along) - 1 for along in own], bool) if field.absent is None else field.absent
        for field, own in zip(fields, edges, strict=True)
    ]
    ends = np.cumsum([grid.shape[axis] for grid in grids])
    return np.concatenate(grids, axis), float(fills[0]), ends[:-1]


def _joined_edges(fields: Sequence[Field], axis: int, ends: Array) -> Edges:
    edges = [field.edges[axis] for field in fields]
    shifted = [e + start for e, start in zip(edges, ends, strict=False) if e is not None]
    return np.unique(np.concatenate(shifted)) if len(shifted) == len(fields) else None


def _read_as(field: Field, dtype: np.dtype[np.generic], density: float | None) -> Reader:
    """A reader of this field's values in the dtype and the form of the whole."""
    reader: Reader = field.values
    if field.density is not None:
        return reader
    if field.dtype != dtype:
        reader = Mapped(reader, methodcaller("astype", dtype))
    return reader if density is None else Mapped(reader, scipy.sparse.csr_array)


def reordered(field: Field, orders: Mapping[str, Array]) -> Field:
    """The field with its positions along the named dimensions in these orders."""
    if not orders:
        return field
    picks = [orders[dim] if dim in orders else np.arange(n) for dim, n in field.sizes.items()]
    edges = tuple(
        np.array([0, len(orders[dim])]) if dim in orders and along is not None else along
        for dim, along in zip(field.dims, field.edges, strict=True)
    )
    return replace(
        field,
        shape=tuple(map(len, picks)),
        edges=edges,
        values=Shuffled(field.values, picks, field.edges, field.density or 1.0),
        absent=None,
        stamps=field.stamps and Stamps.single(tuple(map(len, picks)), field.stamps.digest),
    )
