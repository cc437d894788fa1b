"""Objects that xarray or Dask opened from a store get the care that the store's path would get.

Those libraries read a lost Zarr chunk as the fill value, and know nothing of valid ranges or of
NetCDF's default fill. Behind a lazy computation by the user, only lost chunks are looked for.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
import zarr

from pca_dist.linalg.arrays import Array
from pca_dist.sources.formats import unmasked
from pca_dist.sources.formats.computed import with_checked_reads
from pca_dist.sources.formats.origins import Origin, before_decoding, leaves_of, picks_of
from pca_dist.sources.formats.zarr_listing import can_list, grid_of
from pca_dist.sources.formats.zarr_reader import ZarrReader
from pca_dist.sources.lost import LostChunkGuard, Suspects
from pca_dist.sources.readers import SPARE_VALUES, Arranged, Axes, Mapped, Shuffled, arranged
from pca_dist.sources.source import MAX_CHUNKS, Field, Source

# A web server is asked for each chunk in turn, which a small slice of a large store is not worth.
_MOST_PROBES = 10_000


def with_absences(source: Source, data: object) -> Source:
    """The source that was made from `data`, with every marker of absence in force."""
    fields = []
    for field in source.fields:
        array = data.data_vars.get(field.name) if isinstance(data, xr.Dataset) else data
        mask = unmasked.mask_for(array.variable) if isinstance(array, xr.DataArray) else None
        guarded = _guarded(field, mask)
        if guarded.is_dask:
            guarded = with_checked_reads(guarded, partial(_guard_of, mask=mask))
        fields.append(guarded if mask is None else unmasked.masked(guarded, mask))
    return replace(source, fields=tuple(fields))


def _guarded(field: Field, mask: unmasked.Mask | None) -> Field:
    """The field read straight from its Zarr array, if some of its chunks may be lost."""
    array, decoding = before_decoding(field.values) if field.is_dask else (None, ())
    if array is not None:
        leaves = list((leaves_of(array, only_indexed=True) or {}).values())
        lazy = leaves[0] if len(leaves) == 1 else None
    else:
        lazy = getattr(getattr(field.values, "variable", None), "_data", None)
    origin = Origin.of(lazy)
    if origin is None or not isinstance(origin.stored, zarr.Array) or not math.prod(field.shape):
        return field
    stored = _stored_field(Origin(origin.stored, (*origin.steps, *decoding), None), mask)
    if stored is None:
        return field
    traced = picks_of(origin, array, field.shape)
    return field if traced is None else _as_arranged(field, stored, *traced)


def _guard_of(origin: Origin, mask: unmasked.Mask | None) -> LostChunkGuard | None:
    is_zarr = isinstance(origin.stored, zarr.Array)
    stored = _stored_field(origin, mask) if is_zarr else None
    return stored.values if stored else None


def _stored_field(origin: Origin, mask: unmasked.Mask | None) -> Field | None:
    """All of the array, decoded as the object is. None if no absent chunk reads as a number."""
    array = origin.stored
    if array.dtype.kind not in "biuf":
        return None
    fill = origin.decode(np.full(1, array.fill_value or 0, array.dtype))
    if fill.dtype.kind not in "biuf":  # such as dates, beside the data in a computation
        return None
    is_gap = np.isnan(fill if mask is None else mask(fill))[0]
    count = math.prod(grid_of(array.shape, array.chunks))
    if is_gap or count > (MAX_CHUNKS if can_list(array.store) else _MOST_PROBES):
        return None
    reader = ZarrReader(array)
    if not reader.absent.any():
        return None
    values = Mapped(reader, origin.decode)
    stored = Field.of(array, None, range(array.ndim), values, array.chunks)
    decoded = replace(stored, dtype=fill.dtype)
    return decoded.with_absent_chunks(reader.absent, fill[0], str(array.store_path))


def _as_arranged(field: Field, stored: Field, picks: list[Array], axes: Axes) -> Field:
    """`field` with the values and the absent chunks of these positions of the stored array."""
    starts, chunks = [], []
    for pick, ends in zip(picks, stored.edges, strict=True):
        numbers = np.searchsorted(np.asarray(ends), pick, "right") - 1
        starts.append(np.flatnonzero(np.diff(numbers, prepend=-1)))
        chunks.append(numbers[starts[-1]])
    edges = tuple(
        np.array([0, 1]) if axis is None else np.append(starts[axis], size)
        for axis, size in zip(axes, field.shape, strict=True)
    )
    absent = arranged(np.asarray(stored.absent)[np.ix_(*chunks)], axes)
    if not absent.any():
        return field
    return replace(
        field,
        edges=edges,
        values=Arranged(Shuffled(stored.values, picks, stored.edges), len(picks), axes),
        fill=stored.fill,
        absent=absent,
        suspects=Suspects(stored.values, axes, tuple(chunks)),
        stored_chunk=stored.chunk_values + SPARE_VALUES,
    )
