"""Write long coordinates in pieces. xarray would encode them whole, in several copies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cftime
import dask.array as da
import numpy as np
import xarray as xr

from pca_dist.linalg.arrays import Array, slabs
from pca_dist.sources.coordinates import is_time
from pca_dist.store.labels import plain_labels

PIECE_LABELS = 2**18
_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
_EPOCH = "1970-01-01"


@dataclass(frozen=True)
class LongLabels:
    """A coordinate, with the CF encoding that all of its pieces share."""

    coordinate: xr.Variable
    time_unit: str  # for NumPy's dates and durations: the coarsest of which all are multiples

    @classmethod
    def of(cls, coordinate: xr.Variable) -> "LongLabels":
        units, is_timed = list(_UNITS), plain_labels(coordinate[:1]).dtype.kind in "mM"
        for _, values in _pieces(coordinate) if is_timed else ():
            known = values[~np.isnat(values)]
            while len(units) > 1 and (_in_unit(known, units[0]) != known).any():
                del units[0]
        return cls(coordinate, units[0])

    def placeholder(self) -> xr.Variable:
        """A lazy stand-in, from which xarray writes the array's metadata and no values."""
        head = plain_labels(self.coordinate[:1])
        values, attrs = self._encoded(head.to_numpy())
        dtype = np.dtypes.StringDType() if values.dtype.kind == "O" else values.dtype
        chunks = (_piece_rows(self.coordinate), *self.coordinate.shape[1:])
        empty = da.empty(self.coordinate.shape, dtype=dtype, chunks=chunks)
        return xr.Variable(head.dims, empty, head.attrs | attrs)

    def write(self, target: Any) -> None:
        """Fill the array that was made from the placeholder."""
        for rows, values in _pieces(self.coordinate):
            target[rows] = self._encoded(values)[0]

    def _encoded(self, values: Array) -> tuple[Array, dict[str, str]]:
        """Times as integers, with the attributes by which xarray decodes them."""
        if calendar := getattr(values.flat[0], "calendar", None):
            units = f"microseconds since {_EPOCH}"
            counts = np.asarray(cftime.date2num(values, units, calendar), np.int64)
            return counts, {"units": units, "calendar": calendar}
        if values.dtype.kind not in "mM":
            return values, {}
        counts, units = _in_unit(values, self.time_unit).view(np.int64), _UNITS[self.time_unit]
        if values.dtype.kind == "m":
            return counts, {"units": units, "dtype": str(values.dtype)}
        return counts, {"units": f"{units} since {_EPOCH}", "calendar": "proleptic_gregorian"}


def with_placeholders(dataset: xr.Dataset) -> tuple[xr.Dataset, dict[str, LongLabels]]:
    """The dataset with a stand-in for each long coordinate, and those coordinates by name.

    Long bounds of dates are left out, since each coordinate here chooses its own units.
    """
    dated = (dataset[name] for name in dataset.coords if is_time(dataset[name]))
    bounds = [name for dates in dated if (name := dates.attrs.get("bounds")) in dataset.coords]
    dataset = dataset.drop_vars([name for name in bounds if dataset[name].size > PIECE_LABELS])
    long = {
        str(name): LongLabels.of(coordinate)
        for name, coordinate in dataset.coords.variables.items()
        if coordinate.size > PIECE_LABELS
    }
    stand_ins = {name: labels.placeholder() for name, labels in long.items()}
    for name, stand_in in stand_ins.items():
        if (named := str(dataset[name].attrs.get("bounds"))) in long:
            stand_in.attrs["bounds"] = named
    return dataset.drop_vars(long).assign_coords(xr.Coordinates(stand_ins, indexes={})), long


def _pieces(coordinate: xr.Variable) -> Iterator[tuple[slice, Array]]:
    for rows in slabs(coordinate.shape[0], _piece_rows(coordinate)):
        yield rows, plain_labels(coordinate[rows]).to_numpy()


def _piece_rows(coordinate: xr.Variable) -> int:
    return max(1, PIECE_LABELS // math.prod(coordinate.shape[1:]))


def _in_unit(times: Array, unit: str) -> Array:
    return times.astype(f"{times.dtype.kind}8[{unit}]")
