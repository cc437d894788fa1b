"""One array, in each format and with each of its marks of absence, gives one fit."""

import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import anndata
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from pca_dist import PCA
from tests.oracles import assert_exact, decaying

pytestmark = pytest.mark.filterwarnings("ignore::pca_dist.PCADistWarning")
DIMS = ["time", "x"]
PACKED = {"scale_factor": 0.01, "add_offset": 280.0}


@dataclass
class Mark:
    """A way to say "missing": what is stored there (None for nothing), and the attributes."""

    dtype: str
    stored: list | None
    attrs: dict = field(default_factory=dict)


MARKS = {
    "NaN": Mark("f8", [np.nan]),
    "unwritten floats": Mark("f4", None),
    "unwritten shorts": Mark("i2", None, PACKED),
    "unwritten integers": Mark("i4", None),
    "unwritten with a fill value": Mark("f4", None, {"_FillValue": np.float32(1e20)}),
    "fill value": Mark("i2", [-9999], PACKED | {"_FillValue": np.int16(-9999)}),
    "packed zero": Mark("i2", [0], PACKED | {"_FillValue": np.int16(0)}),
    "missing value": Mark("f4", [-99.9], {"missing_value": np.float32(-99.9)}),
    "missing values": Mark("i2", [-1, -2], {"missing_value": np.int16([-1, -2])}),
    "missing value as text": Mark("f4", [-999], {"missing_value": "-999."}),
    "valid range": Mark("f4", [-999, 1e9], {"valid_range": np.float32([0, 1e5])}),
    "packed range": Mark("i2", [-5, 32000], PACKED | {"valid_range": np.int16([1, 30000])}),
    "valid minimum": Mark("i4", [0, -7], {"valid_min": np.int32(1)}),
    "valid maximum": Mark("f8", [1e5], {"valid_max": 3e4}),
    "unsigned range": Mark(
        "i2", [0, -2], PACKED | {"_Unsigned": "true", "valid_range": np.int16([1, -6])}
    ),
    "unsigned fill value": Mark("i2", [-1], {"_Unsigned": "true", "_FillValue": np.int16(-1)}),
}


@st.composite
def arrays(draw):
    """Whole numbers from 1,000 to 21,000, and a mask of some samples and some features."""
    samples, features = draw(st.integers(12, 30)), draw(st.integers(5, 9))
    values = decaying(samples, features, draw(st.integers(0, 1000)))
    missing = np.zeros(values.shape, bool)
    missing[draw(st.lists(st.integers(0, samples - 1), min_size=1, max_size=4))] = True
    missing[:, draw(st.lists(st.integers(0, features - 1), max_size=2))] = True
    return np.rint(11_000 + 10_000 * values / abs(values).max()), missing


def stored_numbers(numbers, missing, mark):
    """Unsigned numbers go beyond the signed range, so that the attribute matters."""
    stored = (numbers.astype(int) + 25_000 * ("_Unsigned" in mark.attrs)).astype(mark.dtype)
    if mark.stored:
        stored[missing] = np.resize(mark.stored, missing.sum())
    return stored


def write_rows(target, stored, missing, mark):
    """Where the mark is to write nothing, leave the missing values out."""
    if mark.stored:
        target[:] = stored
        return
    for row, column in np.argwhere(~missing):
        target[row, column] = stored[row, column]


def write_netcdf(path, numbers, missing, mark, format):
    """Returns what netCDF4 reads."""
    attrs = dict(mark.attrs)
    with netCDF4.Dataset(path, "w", format=format) as file, warnings.catch_warnings():
        for dim, size in zip(DIMS, numbers.shape, strict=True):
            file.createDimension(dim, size)
        variable = file.createVariable(
            "v", mark.dtype, DIMS, fill_value=attrs.pop("_FillValue", None)
        )
        write_rows(variable, stored_numbers(numbers, missing, mark), missing, mark)
        variable.setncatts(attrs)
        # netCDF4 warns of a number in text and goes on without it, though it is meant as one.
        warnings.simplefilter("ignore")
        values = variable[:].astype(float).filled(np.nan)
    if isinstance(attrs.get("missing_value"), str):
        values[values == float(attrs["missing_value"])] = np.nan
    np.testing.assert_array_equal(np.isnan(values), missing)
    return values


def write_zarr(path, numbers, missing, mark, zarr_format):
    """With the same attributes. Chunks of one sample are absent where nothing is written."""
    attrs = {key: np.asarray(value).tolist() for key, value in mark.attrs.items()}
    if not mark.stored:
        attrs.setdefault("_FillValue", np.nan if mark.dtype[0] == "f" else -1)
    fill = attrs.pop("_FillValue", None)
    if zarr_format == 2:
        layout = {"attributes": attrs | {"_ARRAY_DIMENSIONS": DIMS}}
    else:
        if fill is not None:
            attrs["_FillValue"] = xr.backends.zarr.FillValueCoder.encode(fill, np.dtype(mark.dtype))
        layout = {"attributes": attrs, "dimension_names": DIMS}
    stored = stored_numbers(numbers, missing, mark)
    if not mark.stored:
        stored[missing] = fill
    group = zarr.create_group(path, zarr_format=zarr_format)
    group.create_array("v", data=stored, chunks=(1, stored.shape[1]), fill_value=fill, **layout)


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize("mark", MARKS.values(), ids=MARKS)
@settings(max_examples=2, deadline=None, derandomize=True)
@given(array=arrays(), opening=st.sampled_from([{}, {"chunks": {"time": 7}}]))
@pytest.mark.slow
def test_each_mark_gives_the_fit_of_what_netcdf4_reads(mark, array, opening):
    with tempfile.TemporaryDirectory() as folder:
        sources = []
        for format in ("NETCDF3_CLASSIC", "NETCDF4"):
            sources.append(Path(folder, f"{format}.nc"))
            expected = write_netcdf(sources[-1], *array, mark, format)
        for zarr_format in (2, 3):
            sources.append(Path(folder, f"{zarr_format}.zarr"))
            write_zarr(sources[-1], *array, mark, zarr_format)
        for source in sources:
            assert_fits(source, expected)
            options = {"engine": "zarr", "consolidated": False} if source.is_dir() else {}
            with xr.open_dataset(source, **options, **opening) as opened:
                assert_fits(opened, expected)
        assert_fits(xr.load_dataarray(sources[0]), expected)
        with xr.open_dataset(sources[1], mask_and_scale=False, **opening) as undecoded:
            assert_fits(undecoded, expected)


def assert_fits(source, expected):
    pca = PCA(2).fit(source)
    assert_exact(pca, expected)
    # The variances would not show a feature of markers, which is constant.
    np.testing.assert_array_equal(np.isnan(pca.mean_), np.isnan(expected).all(axis=0))


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@settings(max_examples=3, deadline=None, derandomize=True)
@given(array=arrays())
@pytest.mark.slow
def test_formats_whose_only_mark_is_nan_give_the_same_fit(array):
    numbers, missing = array
    values = np.where(missing, np.nan, numbers)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "x.npy", values)
        anndata.AnnData(values).write_h5ad(folder / "x.h5ad")
        anndata.AnnData(values).write_zarr(folder / "cells.zarr")
        zarr.create_array(folder / "x.zarr", data=values, chunks=(1, 1), fill_value=np.nan)
        assert_fits(folder / "x.npy", np.load(folder / "x.npy"))
        assert_fits(folder / "x.h5ad", anndata.read_h5ad(folder / "x.h5ad").X)
        assert_fits(folder / "cells.zarr", anndata.read_zarr(folder / "cells.zarr").X)
        assert_fits(folder / "x.zarr", zarr.open_array(folder / "x.zarr")[:])


def test_zeros_stay_when_xarray_is_told_not_to_mask_them(tmp_path):
    counts = np.random.default_rng(0).poisson(1, (30, 5))
    write_zarr(tmp_path, counts, counts < 0, Mark("i2", [0], {"_FillValue": 0}), 2)
    opened = xr.open_zarr(tmp_path, consolidated=False, mask_and_scale=False)
    assert_exact(PCA(2).fit(opened), counts)
