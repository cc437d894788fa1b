"""The CF conventions for labels and dates, in Zarr and NetCDF alike."""

from typing import Any

import xarray as xr

from pca_dist.sources.formats.packing import MARKERS, numbers
from pca_dist.sources.units import counts_from_a_date


def decode_dataset(raw: xr.Dataset) -> xr.Dataset:
    """Decode lazily. Only dates that no calendar defines, such as "months since", stay numbers."""
    raw = raw.copy()
    for variable in raw.variables.values():
        if variable.dtype.kind in "iuf":
            _parse_markers(variable.attrs)
    try:
        return xr.decode_cf(raw, decode_timedelta=False)
    except (ValueError, OverflowError):
        dated = {name: _holds_dates(raw, name) for name in map(str, raw.variables)}
        return xr.decode_cf(raw, decode_timedelta=False, decode_times=dated)


def _parse_markers(attrs: dict[str, Any]) -> None:
    """Replace markers that are given as text, which xarray would never find among numbers."""
    for key in MARKERS:
        if isinstance(attrs.get(key), str | bytes) and (markers := numbers(attrs.pop(key))):
            attrs[key] = markers


def _holds_dates(raw: xr.Dataset, name: str) -> bool:
    """Whether xarray can decode a variable as dates. Bounds take the units of what they bound."""
    variable = raw.variables[name].to_base_variable()
    for bounded in raw.variables.values():
        if str(bounded.attrs.get("bounds")) == name:
            shared = {k: v for k, v in bounded.attrs.items() if k in ("units", "calendar")}
            variable.attrs = shared | variable.attrs
    try:
        xr.conventions.decode_cf_variable(name, variable, decode_timedelta=False)
    except (ValueError, OverflowError):
        return False
    return counts_from_a_date(variable.attrs)
