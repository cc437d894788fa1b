"""NetCDF files as they really lie about."""

import subprocess
import sys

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


@pytest.mark.parametrize("folder", ["run[1]", "run?", "run*"])
@pytest.mark.parametrize("pattern", ["*/*.nc", "**/[01].nc"])
@pytest.mark.slow
def test_a_folder_named_like_a_pattern_holds_a_glob(tmp_path, monkeypatch, folder, pattern):
    field = climate_field()
    for name, values in ((folder, field), ("run1", climate_field(seed=1))):
        (tmp_path / name / "sst").mkdir(parents=True)
        for half in range(2):
            values[24 * half : 24 * (half + 1)].to_netcdf(tmp_path / name / f"sst/{half}.nc")
    assert_exact(PCA(2).fit(tmp_path / folder / pattern), field)
    assert_exact(PCA(2).fit(tmp_path / "run[12]" / pattern), climate_field(seed=1))
    monkeypatch.chdir(tmp_path / folder)
    assert_exact(PCA(2).fit(pattern), field)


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


FIT_WHILE_OPEN = """
import sys, xarray, pca_dist
with xarray.open_dataset(sys.argv[1]):
    for _ in range(4):
        scores = pca_dist.PCA(2).fit_transform(sys.argv[1]).compute()
print(float(scores[:, 0].var(ddof=1)))
"""


@pytest.mark.slow
def test_a_file_with_scalar_text_is_read_while_the_caller_has_it_open(tmp_path, monkeypatch):
    values, path = decaying(20, 4), tmp_path / "x.nc"
    field = xr.DataArray(values, {"expver": np.array("0001", object)}, ("time", "x"), "t")
    field.to_netcdf(path, encoding={"t": {"zlib": True, "fletcher32": True}})
    monkeypatch.setenv("MALLOC_PERTURB_", "165")  # so that the use of freed memory is a crash
    variance = subprocess.check_output([sys.executable, "-c", FIT_WHILE_OPEN, path])
    assert float(variance) == pytest.approx(np.linalg.eigvalsh(np.cov(values.T))[-1])


def write_halves(folder, first, second):
    """Two files, each from a function of its half of the field."""
    first(climate_field()[:24]).to_netcdf(folder / "a.nc")
    second(climate_field()[24:]).to_netcdf(folder / "b.nc")
    return folder / "*.nc"


def labelled(**coords):
    return lambda field: field.assign_coords(coords)


def counted(units, start=0):
    return labelled(time=("time", start + np.arange(24.0), {"units": units}))


def dated(calendar, year):
    return labelled(time=xr.date_range(year, periods=24, calendar=calendar, use_cftime=True))


CURVED = np.add.outer(np.arange(7.0), np.arange(12.0))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (labelled(level=500), labelled(level=850), r"'level'.*850 for 500"),
        (labelled(member="r1"), labelled(member="r2"), "'member'"),
        (labelled(z=((), 5, {"units": "m"})), labelled(z=((), 5, {"units": "km"})), "'z'.*km"),
        (
            labelled(nav_lat=(("lat", "lon"), CURVED)),
            labelled(nav_lat=(("lat", "lon"), CURVED + 1)),
            "'nav_lat'",
        ),
        (counted("months since 2000-01-01"), counted("years since 2002-01-01", 30), "years since"),
        (counted("months since 2000-01-01"), counted("days since 2002-01-01"), "calendar"),
        (counted("hours"), counted("days", 30), "'days'"),
        (dated("noleap", "2000"), dated("360_day", "2002"), "360_day"),
    ],
)
def test_files_whose_labels_mean_other_things_are_refused(tmp_path, first, second, message):
    with pytest.raises(PCADistError, match=message):
        PCA(2).fit(write_halves(tmp_path, first, second))


def test_files_may_differ_in_when_they_were_made(tmp_path):
    def made(date, lead):
        step = ((), lead, {"units": "hours"})
        return labelled(level=500, issued=np.datetime64(date, "ns"), step=step)

    pattern = write_halves(tmp_path, made("2000-01-01", 6), made("2002-01-01", 12))
    assert_exact(PCA(2).fit(pattern), climate_field())


def test_variables_of_different_files_must_share_their_grid_but_not_their_height(tmp_path):
    def write(name, **coords):
        climate_field().rename(name).assign_coords(coords).to_netcdf(tmp_path / f"{name}.nc")

    write("air", height=2, nav_lat=(("lat", "lon"), CURVED))
    write("wind", height=10, nav_lat=(("lat", "lon"), CURVED))
    pca = PCA(2, variables=["air", "wind"])
    assert_exact(pca.fit(tmp_path / "*.nc"), np.tile(climate_field().values.reshape(48, -1), 2))
    write("wind", height=10, nav_lat=(("lat", "lon"), CURVED + 1))
    with pytest.raises(PCADistError, match="'nav_lat'"):
        pca.fit(tmp_path / "*.nc")


@pytest.mark.parametrize(("epoch", "start"), [("1990-01-01", 120), ("2000-1-1 00:00:00", 0)])
def test_months_since_each_files_own_epoch_are_put_in_order(tmp_path, epoch, start):
    first, second = counted(f"months since {epoch}", start), counted("months since 2002-01-01")
    scores = PCA(2).fit_transform(write_halves(tmp_path, first, second))
    np.testing.assert_array_equal(scores.time, start + np.arange(48))
    np.testing.assert_allclose(scores, PCA(2).fit_transform(climate_field()), atol=1e-9)


def test_one_variable_in_months_leaves_the_dates_decoded(tmp_path):
    age = ("time", np.arange(48.0), {"units": "months since 1960-01-01"})
    climate_field().assign_coords(age=age).to_netcdf(tmp_path / "x.nc")
    pca = PCA(2, select={"time": "2001..2002"}).fit(tmp_path / "x.nc")
    assert_exact(pca, climate_field()[12:36])


def write_stored(path, stored, **attrs):
    """Written as it is, with two more records that are never written."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", len(stored) + 2)
        file.createDimension("x", stored.shape[1])
        variable = file.createVariable("v", stored.dtype, ("time", "x"))
        variable[:-2] = stored
        variable.setncatts(attrs)
    return path


def test_a_range_of_floats_on_packed_integers_is_in_the_unpacked_units(tmp_path):
    stored = (100 * decaying(30, 5)).astype("i2")
    stored[3] = 30_000
    packing = {"scale_factor": 0.01, "add_offset": 280.0, "valid_range": np.float32([150, 350])}
    path = write_stored(tmp_path / "x.nc", stored, **packing)
    assert_exact(PCA(2).fit(path), np.delete(stored, 3, axis=0) / 100)


def test_a_range_that_the_type_cannot_hold_masks_nothing(tmp_path):
    stored = (100 * decaying(30, 5)).astype("i2")
    path = write_stored(tmp_path / "x.nc", stored, valid_range=np.int32([0, 65535]))
    assert_exact(PCA(2).fit(path), stored)


@pytest.mark.parametrize("chunks", [None, {"time": 8}])
def test_a_valid_range_does_not_outlive_a_computation(tmp_path, chunks):
    values = 280 + decaying(30, 5)
    path = write_stored(tmp_path / "x.nc", values, valid_range=[150.0, 350.0])
    with xr.open_dataarray(path, chunks=chunks) as opened:
        field = opened[:30]
        for celsius in (field - 273.15, field.copy(data=field.data - 273.15)):
            assert_exact(PCA(2).fit(celsius), values)


def test_files_that_xarray_joined_keep_each_ones_default_fill(tmp_path):
    stored = (100 * decaying(30, 5)).astype("i2")
    paths = [write_stored(tmp_path / f"{n}.nc", stored, scale_factor=n / 10) for n in (1, 3)]
    with xr.open_mfdataset(paths, combine="nested", concat_dim="time") as joined:
        assert_exact(PCA(2).fit(joined), np.vstack([stored * 0.1, stored * 0.3]))
