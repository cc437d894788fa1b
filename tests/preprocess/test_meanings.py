"""Dimensions, coordinates and weights are taken for what their labels and units say."""

from pathlib import Path

import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pca_dist import PCA, ForEach, PCADistError
from pca_dist.sources.coordinates import time_dim
from tests.oracles import assert_exact, climate_field, coslat, decaying, write_field

DAYS = pd.date_range("2000", periods=30)
DATED = {
    "dates": {"step": DAYS},
    "zoned dates": {"step": DAYS.tz_localize("UTC")},
    "periods": {"step": DAYS.to_period()},
    "Python dates": {"step": DAYS.date},
    "another calendar": {"step": xr.date_range("2000", periods=30, calendar="360_day")},
    "undecoded": {"step": ("step", np.arange(30), {"units": "months since 2000-01-01"})},
    "CF axis": {"step": ("step", np.arange(30), {"axis": "T"})},
    "beside a lead time": {"step": DAYS - DAYS[0], "valid_time": ("step", DAYS)},
}


@pytest.mark.parametrize("coords", DATED)
def test_dates_count_samples_under_any_name_and_in_any_place(coords):
    values = decaying(30, 8)
    data = xr.DataArray(values.T, DATED[coords], ("x", "step"))
    pca = PCA(2).fit(data)
    assert_exact(pca, values)
    assert time_dim(pca.transform(data)) == "step"
    np.testing.assert_allclose(PCA(2).fit(values).transform(data), pca.transform(data), atol=1e-9)


def test_dates_count_samples_in_a_store_and_order_pooled_members(tmp_path):
    field = climate_field().rename(time="month")
    assert_exact(PCA(2).fit(write_field(tmp_path / "x.zarr", field.transpose(..., "month"))), field)
    pooled = PCA(2, sample_dims=["member", "month"]).prepare(field.expand_dims(member=3))
    assert pooled.n_time_steps == 48


def test_dates_that_describe_features_leave_the_samples_alone():
    values = decaying(8, 30)
    assert_exact(PCA(2).fit(pd.DataFrame(values, columns=DAYS)), values)
    stations = xr.DataArray(values, {"opened": ("station", DAYS)}, ("time", "station"))
    assert_exact(PCA(2).fit(stations), values)
    assert_exact(PCA(2).fit(stations.rename(time="sample")), values)
    for unclear in (stations.rename(time="x"), xr.DataArray(values, {"a": DAYS[:8], "b": DAYS})):
        with pytest.raises(PCADistError, match="Give sample_dims"):
            PCA(2).fit(unclear)


@pytest.mark.parametrize(
    ("dim", "attrs"),
    [
        *((name, {}) for name in ("member", "realization", "number", "ens", "member_id")),
        ("M", {"standard_name": "realization"}),
        ("run", {"axis": "E"}),
    ],
)
def test_an_ensemble_is_told_what_its_members_are(dim, attrs):
    values = decaying(30, 12).reshape(30, 3, 4)
    data = xr.DataArray(values, {"time": DAYS, dim: (dim, [1, 2, 3], attrs)}, ("time", dim, "x"))
    for unclear in (data, data.transpose(dim, ...)):
        with pytest.raises(PCADistError, match=f"'{dim}' holds the 3 members.*sample_dims"):
            PCA(2).fit(unclear)
    assert_exact(PCA(2, sample_dims="time").fit(data), values)
    assert_exact(PCA(2, sample_dims=["time", dim]).fit(data), values.reshape(90, 4))
    assert_exact(PCA(2, select={dim: 2}).fit(data), values[:, 1])
    assert_exact(PCA(2).fit(data[0]), values[0])
    assert_exact(ForEach(PCA(2), dim).fit(data).estimators_[3], values[:, 2])


def with_units(field, dim, units, factor=1.0):
    return field.assign_coords({dim: (dim, field[dim].values * factor, {"units": units})})


def test_angles_in_radians_are_weighted_selected_and_matched_as_such():
    field = climate_field()
    radians = with_units(field, "lat", "radians", np.pi / 180)
    radians = with_units(radians, "lon", "rad", np.pi / 180)
    pca = PCA(2, weights="coslat").fit(radians)
    assert_exact(pca, field, weights=coslat(field))
    turned = radians.assign_coords(lon=radians.lon.copy(data=radians.lon.values - 2 * np.pi))
    xr.testing.assert_allclose(pca.transform(turned), pca.transform(radians))
    assert_exact(PCA(2, select={"lon": "-0.6..0.6"}).fit(radians), field[:, :, [0, 1, 11]])
    with pytest.raises(PCADistError, match="'lat' is in radians"):
        PCA(2, select={"lat": "-30..30"}).fit(radians)


def test_a_length_called_lat_or_lon_is_no_angle():
    field = climate_field()
    with pytest.raises(PCADistError, match="no latitude in degrees"):
        PCA(2, weights="coslat").fit(with_units(field, "lat", "km"))
    metres = with_units(field, "lon", "m")
    assert_exact(PCA(2, select={"lon": "-40..70"}).fit(metres), field[:, :, :3])
    with pytest.raises(PCADistError, match="'lon'"):
        PCA(2).fit(metres).transform(
            with_units(field.assign_coords(lon=field.lon + 360), "lon", "m")
        )
    with pytest.raises(PCADistError, match="'lon' of the new data is in 'km'"):
        PCA(2).fit(metres).transform(with_units(field, "lon", "km"))


@pytest.mark.parametrize(
    ("fitted", "same", "other"),
    [
        ("K", "Kelvin", "degC"),
        ("degC", "degrees Celsius", "°F"),
        ("m s-1", "meters / second", "ms-1"),
        ("kg m**-2 s**-1", "kg/(m^2 s)", "kg m-2"),
        ("mm/day", "mm d⁻¹", "mm/s"),
        ("hPa", "millibars", "Pa"),
        ("1", "dimensionless", "%"),
        ("1e-3", "1e-3", "1e-6"),
    ],
)
def test_new_data_in_other_units_is_refused(fitted, same, other):
    field = climate_field()
    pca = PCA(2).fit(field.assign_attrs(units=fitted))
    expected = PCA(2).fit_transform(field)
    for data in (field.assign_attrs(units=same), field.drop_attrs()):
        xr.testing.assert_allclose(pca.transform(data), expected)
    for use in (pca.transform, PCA(2).partial_fit(field.assign_attrs(units=fitted)).partial_fit):
        with pytest.raises(PCADistError, match=r"fitted in .* Convert"):
            use(field.assign_attrs(units=other))


def rotated_grid():
    """Regular around a pole at 40° N, so the cells' area follows the cosine of `rlat`."""
    rlat, rlon = np.linspace(-20, 20, 6), np.linspace(-25, 25, 7)
    y, x = np.deg2rad(np.meshgrid(rlat, rlon, indexing="ij"))
    tilt = np.deg2rad(50)
    lat = np.arcsin(np.sin(y) * np.cos(tilt) + np.cos(y) * np.cos(x) * np.sin(tilt))
    lon = np.arctan2(
        np.cos(y) * np.sin(x), np.cos(y) * np.cos(x) * np.cos(tilt) - np.sin(y) * np.sin(tilt)
    )
    coords = {
        "lat": (("y", "x"), np.rad2deg(lat), {"units": "degrees_north"}),
        "lon": (("y", "x"), np.rad2deg(lon), {"units": "degrees_east"}),
        "y": ("y", rlat, {"standard_name": "grid_latitude", "units": "degrees"}),
    }
    return xr.DataArray(decaying(30, 42).reshape(30, 6, 7), coords, ("time", "y", "x")), y


def test_coslat_follows_the_latitude_that_the_area_follows():
    data, rlat = rotated_grid()
    for grid in (data, data.drop_attrs().rename(y="rlat"), data.drop_vars(["lat", "lon"])):
        assert_exact(
            PCA(2, weights="coslat").fit(grid), data, weights=np.sqrt(np.cos(rlat)).ravel()
        )
    projected = data.drop_vars("lon").assign_coords(y=("y", np.arange(6.0), {"units": "km"}))
    for grid in (data.drop_vars("y"), projected):
        with pytest.raises(PCADistError, match=r"does not follow the cosine of 'lat'.*root"):
            PCA(2, weights="coslat").fit(grid)


def test_coslat_takes_a_sheared_grid_whose_cells_are_even_in_degrees():
    y, x = np.meshgrid(np.linspace(-60, 60, 6), np.linspace(300, 420, 7), indexing="ij")
    coords = {"lat": (("y", "x"), y + x / 100), "lon": (("y", "x"), x % 360)}
    data = xr.DataArray(decaying(30, 42).reshape(30, 6, 7), coords, ("time", "y", "x"))
    weights = np.sqrt(np.cos(np.deg2rad(y + x / 100))).ravel()
    assert_exact(PCA(2, weights="coslat").fit(data), data, weights=weights)


def test_coslat_takes_the_grid_of_an_ocean_model():
    path = sorted(Path(iris_sample_data.path, "NEMO").glob("*.nc"))[0]
    latitude = xr.load_dataset(path, decode_times=False).nav_lat[::10, ::10].astype(float)
    values = decaying(6, latitude.size).reshape(6, *latitude.shape)
    data = xr.DataArray(values, latitude.coords, ("time", *latitude.dims))
    weights = np.sqrt(np.cos(np.deg2rad(latitude.values))).ravel()
    assert_exact(PCA(2, weights="coslat").fit(data), values, weights=weights)


def test_a_variable_called_coslat_is_not_passed_over():
    dataset = climate_field().to_dataset().assign(coslat=lambda d: 1 + 0 * d.lat)
    with pytest.raises(PCADistError, match="could mean the source's variable"):
        PCA(2, variables="sst", weights="coslat").fit(dataset)


def test_a_cell_area_is_refused_as_weights_and_its_root_is_taken():
    field = climate_field()
    marks = {"standard_name": "cell_area", "units": "m2"}
    regular = field[0].copy(data=1e9 * coslat(field).reshape(7, 12) ** 2).drop_vars("time")
    uneven = regular.copy(data=np.random.default_rng(0).uniform(1e8, 1e9, (7, 12)))
    for area, held in ((regular, False), (uneven, True)):
        area = area.rename("cell").assign_attrs(marks)
        data = field.assign_coords(cell=area) if held else field
        for weights in (area, {"sst": area}, *["cell"] * held):
            with pytest.raises(PCADistError, match=r"cell area.*np\.sqrt"):
                PCA(2, weights=weights).fit(data)
        root = np.sqrt(area).assign_attrs(marks)  # as xarray leaves them
        assert_exact(PCA(2, weights=root).fit(data), field, weights=root.values.ravel())


@pytest.mark.parametrize("index", [None, DAYS, DAYS.tz_localize("CET")])
def test_a_series_of_sample_weights_is_matched_by_its_index(index):
    frame = pd.DataFrame(decaying(30, 4), index)
    copies = pd.Series(1 + np.arange(30) % 4, frame.index)
    pca = PCA(2).fit(frame, sample_weight=copies.sort_values())
    assert_exact(pca, np.repeat(frame.to_numpy(), copies, axis=0))


def test_weights_keep_their_labels_and_masks():
    field = climate_field()
    weights = field[0].copy(data=np.random.default_rng(0).uniform(1, 2, (7, 12)))
    pca = PCA(2, weights=weights.to_pandas().iloc[::-1].T).fit(field)
    assert_exact(pca, field, weights=weights.values.ravel())
    with pytest.raises(PCADistError, match="NaN"):
        PCA(2).fit(field, sample_weight=np.ma.masked_equal(np.arange(48), 7))
