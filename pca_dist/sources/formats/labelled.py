"""xarray objects, alone or in a list, as Sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.coordinates import is_time, positions
from pca_dist.sources.formats.arrays import dask_field, is_held_as_it_is, memory_field, protected
from pca_dist.sources.formats.choice import choose, data_variables
from pca_dist.sources.formats.conventions import decode_dataset
from pca_dist.sources.formats.packing import MARKERS, SCALING
from pca_dist.sources.readers import Region
from pca_dist.sources.source import Field, Source
from pca_dist.sources.units import without_units

_OTHER_GRID = (
    "If it counts samples, put the arrays on the same ones with xarray.align. If they lie on "
    "different grids, rename it in one of them."
)


def from_xarray(data: xr.DataArray | xr.Dataset, variables: Sequence[str] | None) -> Source:
    """Open an xarray object. A DataArray is the one variable, whatever it is called."""
    if isinstance(data, xr.DataArray):
        name = None if data.name is None else str(data.name)
        fields, labels = [_field(name, data.variable)], data.coords.to_dataset()
        labels = without_quantities(labels)
    else:
        data = without_quantities(data)
        data = data.rename({name: str(name) for name in data.data_vars if name != str(name)})
        names = choose(variables, data_variables(data), list(map(str, data.data_vars)))
        fields = [_field(name, data[name].variable) for name in names]
        labels = data.drop_vars(names)
    lazy = any(field.is_dask for field in fields)
    return Source(tuple(fields), labels, lazy=lazy, xarray_out=True)


def joined(items: Sequence[xr.DataArray | xr.Dataset]) -> xr.Dataset:
    """The arrays in a list, and the variables of the datasets in it, as one dataset."""
    datasets = [_as_dataset(item, place) for place, item in enumerate(items)]
    names = [name for dataset in datasets for name in data_variables(dataset)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DataError(
            f"Several arrays in the list are called {repeated[0]!r}. If they are variables, rename "
            "them. If they are more samples of one, join them with xarray.concat."
        )
    return reduce(_merged, map(without_quantities, datasets))


def _as_dataset(item: xr.DataArray | xr.Dataset, place: int) -> xr.Dataset:
    if isinstance(item, xr.Dataset):
        return item
    return item.to_dataset(name=f"variable_{place}" if item.name is None else str(item.name))


def _merged(first: xr.Dataset, second: xr.Dataset) -> xr.Dataset:
    """Merge two datasets by their labels, with nothing padded or dropped."""
    for dim in set(first.dims) & set(second.dims):
        try:
            if first.sizes[dim] != second.sizes[dim]:
                raise DataError(f"It has the lengths {first.sizes[dim]} and {second.sizes[dim]}.")
            if dim in first.indexes and dim in second.indexes:
                order = positions(first[dim], second[dim], "a later array")
                if not second.indexes[dim].equals(first.indexes[dim]):
                    second = second.isel({dim: order}).drop_vars([dim])
        except DataError as error:
            raise DataError(
                f"The arrays in the list differ along {dim!r}. {error} {_OTHER_GRID}"
            ) from None
    # Each variable may have its own height or level, which then describes no other.
    scalars = [name for name in first.coords if name in second.coords and not first[name].ndim]
    differing = [name for name in scalars if not first[name].variable.equals(second[name].variable)]
    if dates := [name for name in differing if is_time(first[name])]:
        raise DataError(
            f"The arrays in the list each have their own {dates[0]!r}. To make them samples, join "
            f"them with xarray.concat(arrays, {dates[0]!r})."
        )
    parts = [part.drop_vars(differing) for part in (first, second)]
    try:
        return xr.merge(parts, compat="equals", join="exact", combine_attrs="override")
    except ValueError as error:
        raise DataError(
            f"The arrays in the list disagree in a coordinate: {str(error).partition('. ')[0]}. "
            "Rename or drop it in one of them."
        ) from error


def without_quantities(dataset: xr.Dataset) -> xr.Dataset:
    """With the units of quantities as attributes, where the rest of the package looks for them."""
    plain = {
        name: unwrapped
        for name, variable in dataset.variables.items()
        if (unwrapped := _without_units(variable)) is not variable
    }
    if not plain:
        return dataset
    # Built anew, since an index of quantities cannot be replaced piece by piece.
    variables = {name: v.to_base_variable() for name, v in dataset.variables.items()} | plain
    return xr.Dataset(variables).set_coords(list(dataset.coords))


def _without_units(variable: xr.Variable) -> xr.Variable:
    # `data` would read the whole of a variable that is still in its file.
    values, units = without_units(variable._data)
    return xr.Variable(variable.dims, values, variable.attrs | units) if units else variable


def _field(name: str | None, variable: xr.Variable) -> Field:
    dims, variable = tuple(map(str, variable.dims)), _without_units(variable)
    if len(set(dims)) < len(dims):
        raise DataError(f"The dimensions {dims} repeat a name. Give each a name of its own.")
    variable = _decoded(variable)
    attrs: dict[str, Any] = dict(variable.attrs)
    if variable.chunks is not None:
        return dask_field(variable.data, name, dims, attrs)
    if is_held_as_it_is(variable._data):
        return memory_field(variable.data, name, dims, attrs)
    stored = variable.encoding.get("preferred_chunks", {})
    chunks = [stored[dim] if isinstance(stored.get(dim), int) else None for dim in dims]
    return Field.of(variable, name, dims, _VariableReader(variable), chunks, attrs=attrs)


def _decoded(variable: xr.Variable) -> xr.Variable:
    """Masked and unpacked, lazily, if that is still to do, as in what rioxarray opens."""
    packing = (*SCALING, "_Unsigned")
    if not any(key in variable.attrs for key in (*MARKERS, *packing)):
        return variable
    raw = variable.to_base_variable()
    if variable.dtype.kind == "f":
        # Floats may have been unpacked by hand, since xarray keeps attributes through arithmetic.
        raw.attrs = {key: value for key, value in raw.attrs.items() if key not in packing}
    raw.encoding = {key: value for key, value in raw.encoding.items() if key not in raw.attrs}
    return decode_dataset(xr.Dataset({"values": raw})).variables["values"]


@dataclass(frozen=True)
class _VariableReader:
    variable: xr.Variable

    def __getitem__(self, region: Region) -> Array:
        return protected(self.variable[region].data)
