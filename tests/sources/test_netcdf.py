"""NetCDF files as they really lie about."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, PCADistError
from tests.oracles import assert_exact, climate_field, decaying, small_blocks


@pytest.mark.parametrize("format", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize(("length", "others"), [(12, 1), (None, 0), (None, 1)])
def test_a_classic_file_that_lacks_one_value_is_refused(tmp_path, format, length, others):
    path, values = tmp_path / "x.nc", (100 * decaying(12, 5)).astype("i2")
    with netCDF4.Dataset(path, "w", format=f"NETCDF3_{format}") as file:
        file.setncatts({"title": "odd", "range": np.arange(3, dtype="i2")})
        file.createDimension("time", length)
        file.createDimension("x", 5)  # so that a record is no multiple of four bytes
        for name in ["u"] * others + ["v"]:
            file.createVariable(name, "i2", ("time", "x"))[:] = values
            file[name].units = "K"
    assert_exact(PCA(2, variables="v").fit(path), values)
    padding = 0 if length else 2  # after the last record
    path.write_bytes(path.read_bytes()[: -1 - padding])
    with pytest.raises(PCADistError, match="truncated"):
        PCA(2, variables="v").fit(path)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_that_were_never_written_are_left_out(tmp_path, dtype):
    values = decaying(40, 5).astype(dtype)
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        file.createDimension("time", 48)
        file.createDimension("x", 5)
        file.createVariable("v", dtype, ("time", "x"))[:40] = values
    pca = PCA(2).fit(tmp_path / "x.nc")
    assert_exact(pca, values)
    assert pca.to_dataset().attrs["empty_samples"] == 8


def test_months_since_need_no_calendar(tmp_path):
    months = ("time", np.arange(48.0), {"units": "months since 1960-01-01"})
    climate_field().assign_coords(time=months).to_netcdf(tmp_path / "x.nc")
    assert_exact(PCA(2).fit(tmp_path / "x.nc"), climate_field())


def test_a_file_for_each_time_step_makes_one_series(tmp_path):
    field = climate_field(12)
    for step in range(12):
        field[step].to_netcdf(tmp_path / f"{step}.nc")
    pca = PCA(2).fit(tmp_path / "*.nc")
    xr.testing.assert_allclose(pca.transform(tmp_path / "*.nc"), PCA(2).fit_transform(field))


def test_files_by_variable_and_year_are_each_unpacked_their_own_way(tmp_path):
    fields = {"sst": climate_field(), "air": climate_field(seed=1).rename("air")}
    for name, field in fields.items():
        for year in range(4):
            packing = {"dtype": "i2", "scale_factor": 0.01 + year / 100, "add_offset": 280.0}
            storage = {"_FillValue": -32767, "zlib": True, "chunksizes": (5, 7, 4)}
            part = field[12 * year : 12 * year + 12]
            part = part.assign_coords(lon=part.lon.astype("f4" if year else "f8"))
            part.to_netcdf(
                tmp_path / f"{name}{year}.nc", engine="netcdf4", encoding={name: packing | storage}
            )
    with small_blocks(4096):
        pca = PCA(3, variables=list(fields)).fit(tmp_path / "*.nc")
    stored = [
        np.concatenate([xr.load_dataarray(tmp_path / f"{name}{year}.nc") for year in range(4)])
        for name in fields
    ]
    assert_exact(pca, np.hstack([values.reshape(48, -1) for values in stored]))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda field: field[23:], "overlap"),
        (lambda field: field[:24], "same samples"),
        (lambda field: field[24:].assign_attrs(units="degC"), "units"),
        (lambda field: field[24:].assign_coords(lon=field.lon + 1), "'lon'"),
    ],
)
def test_files_that_do_not_continue_each_other_are_refused(tmp_path, second, message):
    climate_field()[:24].to_netcdf(tmp_path / "a.nc")
    second(climate_field()).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(PCADistError, match=message):
        PCA(2).fit(tmp_path / "*.nc")
