"""A table's column as a coordinate: numbers, dates or text, which any result can hold."""

import datetime

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.linalg.arrays import Array
from pca_dist.sources.coordinates import TIME_ZONE, as_text
from pca_dist.sources.label_memory import BYTES_EACH

# More ids than this stay in Arrow's memory, where they take a quarter of what Python's text does.
MOST_IDS_AS_OBJECTS = 2**20
TEXT_OBJECT_BYTES = 64
_EXACT_IN_A_FLOAT = 2**53


def is_dates(values: pd.Series) -> bool:
    return values.dtype.kind == "M" or _objects_in(values) in ("date", "datetime")


def is_text(values: pd.Series) -> bool:
    is_typed = isinstance(values.dtype, pd.StringDtype) or values.dtype.kind == "U"
    return is_typed or _objects_in(values) == "string"


def as_labels(values: pd.Series, dim: str, is_index: bool = False) -> xr.Variable:
    """Make a coordinate. Dates with a time zone are held in UTC, with the zone in an attribute."""
    attrs, nbytes = dict[str, str](), 8 * len(values)
    labels: Array
    if is_dates(values):
        labels, attrs = _instants(values)
    elif values.dtype.kind in "biufm" and not values.hasnans:
        labels = values.to_numpy(getattr(values.dtype, "numpy_dtype", None))
    elif values.dtype.kind in "iuf" and not (values.abs() > _EXACT_IN_A_FLOAT).any():
        labels = values.to_numpy(np.float64, na_value=np.nan)
    elif is_index and isinstance(values.dtype, pd.ArrowDtype) and len(values) > MOST_IDS_AS_OBJECTS:
        labels, nbytes = pd.Index(values.fillna("").array), values.nbytes
    elif is_index and is_text(values):
        labels = values.to_numpy(object, na_value="")
        nbytes += TEXT_OBJECT_BYTES * len(values) + values.nbytes
    else:
        codes, distinct = pd.factorize(values)  # equal labels share one object
        texts = distinct.to_numpy(object) if is_text(values) else as_text(distinct)
        if values.dtype.kind == "b":
            texts = np.array([text.lower() for text in texts], object)
        labels = np.append(texts, "")[codes]  # the code of a null is -1
        nbytes += TEXT_OBJECT_BYTES * len(texts) + distinct.nbytes
    return xr.Variable(dim, labels, attrs, {BYTES_EACH: -(-nbytes // max(1, len(values)))})


def _instants(values: pd.Series) -> tuple[Array, dict[str, str]]:
    if values.dtype == object:  # Python's dates may each have a zone of their own
        zones = {getattr(value, "tzinfo", None) for value in values.dropna()}
        values = pd.to_datetime(values, utc=len(zones) > 1)
    dates = pd.DatetimeIndex(values)
    if dates.tz is None:
        return dates.to_numpy(), {}
    return dates.tz_convert(None).to_numpy(), {TIME_ZONE: _zone_name(dates.tz)}


def _zone_name(zone: datetime.tzinfo) -> str:
    """A zone as Arrow and pandas both spell it: "Europe/Berlin" or "+01:00"."""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if not zone.utcoffset(None):
        return "UTC"
    return datetime.time(tzinfo=zone).isoformat().removeprefix("00:00:00")


def _objects_in(values: pd.Series) -> str | None:
    return pd.api.types.infer_dtype(values) if values.dtype == object else None
