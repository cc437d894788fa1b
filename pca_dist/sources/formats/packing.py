"""The CF attributes that turn stored numbers into values, and that mark some as missing.

Whatever xarray or netCDF4 would mask is missing, in Zarr and NetCDF alike.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.linalg.arrays import Array
from pca_dist.sources.readers import Mapped
from pca_dist.sources.source import Field

MARKERS = ("_FillValue", "missing_value")
SCALING = ("scale_factor", "add_offset")
RANGES = ("valid_range", "valid_min", "valid_max")
ATTRIBUTES = (*MARKERS, *SCALING, *RANGES, "_Unsigned")
# What NetCDF stores where nothing was written, from netcdf.h. Bytes have no value to spare.
DEFAULT_FILLS = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Packing:
    """How one variable is stored."""

    dtype: np.dtype[Any]  # what the stored bits mean, after `_Unsigned`
    markers: tuple[float, ...]  # the stored numbers that mean "missing"
    low: float | None  # the least and the greatest stored number that is valid
    high: float | None
    scaling: dict[str, Any]

    @classmethod
    def of(cls, attrs: Mapping[str, Any], stored: np.dtype[Any]) -> "Packing | None":
        """The packing that these attributes describe, or None if they change no value."""
        if stored.kind not in "iuf":
            return None
        stored = stored.newbyteorder("=")
        dtype = _meant_dtype(stored, attrs)
        scaling = {key: _factor(attrs[key]) for key in SCALING if numbers(attrs.get(key))}
        given = (number for key in MARKERS for number in numbers(attrs.get(key)))
        markers = {_as_stored(number, stored, dtype) for number in given} - {None}
        low, high = _valid_range(attrs, stored, dtype, scaling)
        packing = cls(dtype, tuple(markers), low, high, scaling)
        return packing if packing.masks or scaling or dtype != stored else None

    @property
    def masks(self) -> bool:
        """Whether any stored number means "missing"."""
        return bool(self.markers) or self.low is not None or self.high is not None

    def is_missing(self, stored: Array) -> Array:
        """For each stored number, whether it is a marker or lies outside the valid range."""
        missing = np.zeros(stored.shape, bool)
        for marker in self.markers:
            missing |= stored == marker
        if self.low is not None:
            missing |= stored < self.low
        if self.high is not None:
            missing |= stored > self.high
        return missing

    def scaled(self, stored: Array) -> Array:
        """Apply the scale and the offset, in the precision that xarray chooses."""
        if not self.scaling:
            return stored
        variable = xr.Variable(["value"], stored.reshape(-1), dict(self.scaling))
        decoded = xr.conventions.decode_cf_variable("values", variable, decode_times=False)
        return decoded.to_numpy().reshape(stored.shape)

    def unpack(self, stored: Array) -> Array:
        """The values, with NaN for those that are missing. May overwrite `stored`."""
        stored = stored.astype(self.dtype, copy=False)
        values = self.scaled(stored)
        if self.masks:
            missing = self.is_missing(stored)
            values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
            np.copyto(values, np.nan, where=missing)
        return values


def unpacked(field: Field, packing: Packing | None) -> Field:
    """A field of stored numbers as one of values, with the attributes that then still hold."""
    field = replace(field, attrs={k: v for k, v in field.attrs.items() if k not in ATTRIBUTES})
    if packing is None:
        return field
    dtype = packing.unpack(np.zeros(1, field.dtype)).dtype
    return replace(field, dtype=dtype, values=Mapped(field.values, packing.unpack))


def with_default_fill(attrs: Mapping[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """A NetCDF variable's attributes, with the fill value that holds if they give none."""
    default = DEFAULT_FILLS.get(dtype.str[1:])
    return ({} if default is None else {"_FillValue": dtype.type(default)}) | dict(attrs)


def is_packed(attrs: Mapping[str, Any]) -> bool:
    """Whether a scale or an offset changes the stored numbers."""
    scale, offset = (numbers(attrs.get(key)) for key in SCALING)
    return scale not in ([], [1]) or offset not in ([], [0])


def numbers(attribute: Any) -> list[int | float]:
    """The numbers in an attribute, which may be one, a list, or text such as "-999.f". Not NaN."""
    parsed: list[int | float] = []
    for item in [] if attribute is None else np.ravel(attribute).tolist():
        if isinstance(item, bytes | str):
            text = item.decode(errors="replace") if isinstance(item, bytes) else item
            words = (word.rstrip("fFdDsSbBlL") for word in re.split(r"[\s,\[\]]+", text))
            parsed += [float(word) for word in words if _NUMBER.fullmatch(word)]
        elif isinstance(item, int | float) and not math.isnan(item):
            parsed.append(item)
    return parsed


def _meant_dtype(stored: np.dtype[Any], attrs: Mapping[str, Any]) -> np.dtype[Any]:
    kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
    return np.dtype(f"{kind}{stored.itemsize}") if kind and stored.kind in "iu" else stored


def _factor(attribute: Any) -> Any:
    """A scale or an offset as a float. Its precision decides that of the values."""
    first = np.ravel(attribute)[0]
    return first if isinstance(first, np.floating) else np.float64(numbers(attribute)[0])


def _as_stored(number: float, stored: np.dtype[Any], dtype: np.dtype[Any]) -> Any:
    """An attribute's number in `dtype`, or None if no stored number can equal it."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return dtype.type(number)
    for written in (dtype, stored):  # with _Unsigned, both -1 and 255 are in use for one byte
        if np.iinfo(written).min <= number <= np.iinfo(written).max and number == int(number):
            return np.array(int(number), written).astype(dtype)[()]
    return None


def _valid_range(
    attrs: Mapping[str, Any], stored: np.dtype[Any], dtype: np.dtype[Any], scaling: dict[str, Any]
) -> list[Any]:
    """The least and the greatest valid stored number, each of which may be None."""
    pair = numbers(attrs.get("valid_range"))
    singles = [next(iter(numbers(attrs.get(key))), None) for key in ("valid_min", "valid_max")]
    given: list[Any] = list(pair) if len(pair) == 2 else singles
    if repacked := _repacked(given, dtype, scaling):
        return repacked
    low, high = (None if bound is None else _as_stored(bound, stored, dtype) for bound in given)
    if low is None or high is None:
        # A range that the type cannot hold was not written for these numbers, as with 0 to 255
        # on signed bytes. Half of it would mask good values.
        return [None, None] if len(pair) == 2 else [low, high]
    return [low, high] if low <= high else [None, None]


def _repacked(bounds: list[Any], dtype: np.dtype[Any], scaling: dict[str, Any]) -> list[Any] | None:
    """Bounds that were given in the unpacked units, as stored numbers. None if they were not.

    CF gives them in the stored type, but some archives, such as NCEP's, give packed integers a
    range of floats. Floats are taken for that if they lie about where the packing reaches.
    """
    given = [bound for bound in bounds if bound is not None]
    if dtype.kind == "f" or not scaling or not all(isinstance(bound, float) for bound in given):
        return None
    scale, offset = float(scaling.get("scale_factor", 1)), float(scaling.get("add_offset", 0))
    if not scale or any(abs(b - offset) > 2 * abs(scale) * np.iinfo(dtype).max for b in given):
        return None
    packed = [None if bound is None else round((bound - offset) / scale) for bound in bounds]
    return packed if scale > 0 else packed[::-1]
