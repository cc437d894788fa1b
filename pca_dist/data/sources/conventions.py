"""The CF conventions, applied as xarray applies them, to Zarr and NetCDF alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.data.readers import Region
from pca_dist.linalg.arrays import Array

_FILLS = ("_FillValue", "missing_value")
_PACKING = (*_FILLS, "scale_factor", "add_offset", "_Unsigned")
_UNIT_SPELLINGS = {"kelvin": "k", "degk": "k", "celsius": "degc", "c": "degc", "degcelsius": "degc"}


def decode_dataset(raw: xr.Dataset) -> xr.Dataset:
    """Lazy. Dates that no calendar defines, such as "months since", stay numbers."""
    try:
        return xr.decode_cf(raw, decode_timedelta=False)
    except ValueError:
        return xr.decode_cf(raw, decode_timedelta=False, decode_times=False)


@dataclass(frozen=True)
class Unpacked:
    """A reader that masks and unpacks the values of another."""

    reader: Any
    packing: dict[str, Any]

    def __getitem__(self, region: Region) -> Array:
        return unpack(self.reader[region], self.packing)


def unpack(values: Array, packing: dict[str, Any]) -> Array:
    """Overwrites `values`."""
    fills = [fill for key in _FILLS for fill in np.ravel(packing.get(key, ())) if fill == fill]
    rest = {key: value for key, value in packing.items() if key not in _FILLS}
    # All fill values become one, since xarray would warn about several for every block.
    marker: Any = np.nan if values.dtype.kind == "f" else fills[0] if fills else None
    for fill in fills:
        with np.errstate(over="ignore"):
            fill = values.dtype.type(fill) if values.dtype.kind == "f" else fill
        np.copyto(values, marker, where=values == fill, casting="unsafe")
    if values.dtype.kind != "f" and fills:
        rest["_FillValue"] = marker
    if not rest:
        return values
    variable = xr.Variable(["value"], values.reshape(-1), rest)
    decoded = xr.conventions.decode_cf_variable("values", variable, decode_times=False)
    return decoded.to_numpy().reshape(values.shape)


def split_attrs(attrs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that change the values when decoded, and those that only describe them."""
    packing = {key: value for key, value in attrs.items() if key in _PACKING}
    others = {key: value for key, value in attrs.items() if key not in _PACKING}
    return {k: v for k, v in packing.items() if not (np.ndim(v) == 0 and v != v)}, others


def units_differ(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two sets of attributes both give units, and not the same ones."""

    def plain(units: Any) -> str:
        text = "".join(c for c in str(units).lower() if c.isalnum() or c in "-/")
        text = text.replace("degrees", "deg").replace("degree", "deg").replace("/s", "s-1")
        return _UNIT_SPELLINGS.get(text, text)

    return (
        "units" in first and "units" in second and plain(first["units"]) != plain(second["units"])
    )
