"""Results lie on the input's labels, and new data is matched by them."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
import xarray as xr
import zarr

from pca_dist import PCA, PCADistError, PCADistWarning, ProbabilisticPCA, load
from tests.oracles import (
    assert_exact,
    assert_same_model,
    climate_field,
    decaying,
    small_blocks,
    write_field,
)

SAME_DATA = {
    "latitude reversed": lambda f: f.isel(lat=slice(None, None, -1)),
    "transposed": lambda f: f.transpose("lon", "time", "lat"),
    "longitude from -180": lambda f: f.assign_coords(lon=(f.lon + 180) % 360 - 180).sortby("lon"),
    "float32 coordinates": lambda f: f.assign_coords(
        lon=f.lon.astype("f4"), lat=f.lat.astype("f4")
    ),
    "all of these, in tiles": lambda f: (
        f.assign_coords(lon=((f.lon + 180) % 360 - 180).astype("f4"))
        .sortby("lon")
        .isel(lat=slice(None, None, -1))
        .transpose("lon", "lat", "time")
        .chunk(lon=5, time=20)
    ),
    "a dataset with more in it": lambda f: f.to_dataset().assign(other=f + 1),
}


@pytest.mark.parametrize("change", SAME_DATA)
def test_rearranged_data_gives_the_same_scores_and_update(change):
    field = climate_field()
    pca = PCA(3, weights="coslat").fit(field)
    xr.testing.assert_allclose(pca.transform(SAME_DATA[change](field)), pca.transform(field))
    stepwise = PCA(3, weights="coslat").partial_fit(field[:20])
    assert_same_model(stepwise.partial_fit(SAME_DATA[change](field[20:])), pca)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign_coords(lon=f.lon + 1), "'lon'"),
        (lambda f: f.isel(lat=slice(1, None)), "'lat'"),
        (lambda f: f.drop_vars("lat"), "'lat'"),
        (lambda f: f.rename(lat="y"), "'lat'"),
        (lambda f: f.where(f.lat != 60), r"lat 5 \(60"),
        (lambda f: f.where(f.lat != 60, np.inf), r"lat 5 \(60"),
        (lambda f: f.to_dataset(name="rain"), "'sst'"),
        (lambda f: f.values.transpose(0, 2, 1), r"\(7, 12\)"),
    ],
)
def test_another_grid_or_new_gaps_name_the_coordinate(change, message):
    field = climate_field()
    with pytest.raises(PCADistError, match=message):
        PCA(3).fit(field).transform(change(field))


def test_a_flipped_curvilinear_grid_is_not_matched_by_position():
    field = climate_field()
    latitude = field.lat.broadcast_like(field[0]).transpose("lat", "lon").values
    curved = xr.DataArray(field.values, {"nav_lat": (("y", "x"), latitude)}, ("time", "y", "x"))
    pca = PCA(3, weights="coslat").fit(curved)
    assert_same_model(pca, PCA(3, weights="coslat").fit(field))
    with pytest.raises(PCADistError, match="nav_lat"):
        pca.transform(curved.isel(y=slice(None, None, -1)))


@pytest.mark.parametrize("lazy", [False, True])
def test_new_dates_and_a_single_step_keep_labels_and_laziness(lazy):
    field = climate_field().chunk(time=10) if lazy else climate_field()
    pca = PCA(3, anomalies="month").fit(field[:36])
    scores = pca.transform(field[36:])
    assert isinstance(scores.data, da.Array) == lazy
    assert scores.time.equals(field.time[36:])
    xr.testing.assert_allclose(pca.transform(field[40]), scores[4:5])
    restored = pca.inverse_transform(scores)
    assert isinstance(restored.data, da.Array) == lazy
    xr.testing.assert_allclose(pca.inverse_transform(scores[4]), restored[4])


def test_modes_are_matched_by_label_too():
    field = climate_field()
    pca = PCA(3).fit(field)
    scores = pca.transform(field)
    restored = pca.inverse_transform(scores)
    xr.testing.assert_allclose(pca.inverse_transform(scores.sel(mode=[3, 1, 2]).T), restored)
    xr.testing.assert_allclose(
        pca.inverse_transform(scores.sel(mode=2)),
        pca.inverse_transform(scores.where(scores.mode == 2, 0)),
    )


def test_extra_coordinates_and_calendars_survive(tmp_path, command):
    field = climate_field()
    field["time"] = xr.date_range(
        "0001-01-01", periods=48, freq="MS", calendar="360_day", use_cftime=True
    )
    field = field.assign_coords(
        depth=5.0, band=("lat", list("abcdefg")), run=("time", np.arange(48))
    )
    field.to_netcdf(tmp_path / "x.nc")
    assert (
        command(
            "fit", tmp_path / "x.nc", tmp_path / "r.zarr", "-k", 2, "--anomalies", "month"
        ).returncode
        == 0
    )
    result = xr.open_zarr(tmp_path / "r.zarr")
    assert result.time.values.tolist() == field.time.values.tolist()
    assert (result.depth.item(), list(result.band.values), result.run[7]) == (5, list("abcdefg"), 7)
    assert result["mean"].units == "K"


@pytest.mark.slow
def test_scores_keep_two_sample_dimensions(tmp_path, solver):
    members = xr.concat(
        [climate_field(seed=s) for s in range(3)], pd.Index(list("abc"), name="member")
    )
    PCA(3, sample_dims=["member", "time"], solver=solver).fit(members).save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr")
    assert_exact(pca, members.values.reshape(3 * 48, -1))
    scores = pca.transform(members)
    assert scores.dims == ("member", "time", "mode")
    xr.testing.assert_allclose(pca.transform(members.sel(member="b")), scores.sel(member=["b"]))


def test_multi_indexes_on_samples_and_features_survive_saving(tmp_path):
    members = xr.concat([climate_field(seed=s) for s in range(2)], pd.Index([1, 2], name="member"))
    stacked = members.stack(sample=["member", "time"], cell=["lat", "lon"])
    PCA(3, weights="coslat").fit(stacked).save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr")
    scores = pca.transform(stacked.isel(cell=slice(None, None, -1))).unstack()
    expected = PCA(3, weights="coslat", sample_dims=["member", "time"]).fit_transform(members)
    xr.testing.assert_allclose(scores.transpose(*expected.dims), expected)
    assert pca.to_dataset().components.unstack().dims == ("mode", "lat", "lon")


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize("months", [30, 400])
@pytest.mark.slow
def test_variables_on_different_grids_fit_as_one_matrix(tmp_path, solver, balance, months):
    sst = climate_field(months, 13, 12)
    wind = 50 * climate_field(months, 5, 6, seed=1).rename(lat="y", lon="x").transpose(
        "y", "time", "x"
    )
    dataset = xr.Dataset({"sst": sst, "wind": wind}).chunk(time=16, lon=4)
    with small_blocks(4096):
        pca = PCA(4, variables=["sst", "wind"], balance_variables=balance, solver=solver).fit(
            dataset
        )
    parts = [part.transpose("time", ...).values.reshape(months, -1) for part in (sst, wind)]
    parts = [p / np.sqrt(np.nansum(p.var(axis=0, ddof=1))) if balance else p for p in parts]
    assert_exact(pca, np.hstack(parts))
    pca.save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr")
    assert pca.to_dataset().components_wind.dims == ("mode", "y", "x")
    scores = pca.transform(dataset[["wind", "sst"]])
    np.testing.assert_allclose(scores.var("time", ddof=1), pca.explained_variance_, rtol=1e-6)
    assert set(pca.inverse_transform(scores).data_vars) == {"sst", "wind"}


def test_names_beside_a_counting_index_must_agree():
    names = list("abcde")
    table = xr.DataArray(decaying(20, 5), {"x": range(5), "gene": ("x", names)}, ("cell", "x"))
    with pytest.raises(PCADistError, match="'gene'"):
        PCA(2).fit(table).transform(table.assign_coords(gene=("x", names[::-1])))


def test_a_zarr_array_keeps_the_labels_of_its_group(tmp_path):
    field = climate_field()
    path = write_field(tmp_path / "x.zarr", field.isel(lat=slice(None, None, -1)))
    pca = PCA(2).fit(field)
    for array in (zarr.open_group(path)["sst"], zarr.open_array(path / "sst")):
        xr.testing.assert_allclose(pca.transform(array), pca.transform(field))


def test_a_series_of_weights_is_matched_by_name():
    frame = pd.DataFrame(decaying(20, 3), columns=list("abc"))
    pca = PCA(2, weights=pd.Series({"c": 3, "a": 1, "b": 2})).fit(frame)
    assert_exact(pca, frame, weights=np.array([1, 2, 3]))


@pytest.mark.parametrize(
    "columns",
    [["a", 1, 2.5], pd.period_range("2000", periods=3, freq="Y"), pd.interval_range(0, 3)],
)
def test_unusual_column_labels_match_after_loading(tmp_path, columns):
    frame = pd.DataFrame(decaying(20, 3), columns=columns)
    pca = PCA(2).fit(frame)
    pca.save(tmp_path / "m.zarr")
    np.testing.assert_allclose(
        load(tmp_path / "m.zarr").transform(frame.iloc[:, ::-1]), pca.transform(frame)
    )


def test_a_selection_by_position_or_among_repeated_names_applies_to_new_data(tmp_path):
    values = decaying(20, 6)
    expected = PCA(2).fit_transform(values[:, 1:4])
    PCA(2, select={"feature": "1..3"}).fit(values).save(tmp_path / "m.zarr")
    for given in (values, values[:, 1:4]):
        np.testing.assert_allclose(load(tmp_path / "m.zarr").transform(given), expected)
    frame = pd.DataFrame(values, columns=list("xabcxy"))
    pca = PCA(2, select={"feature": list("abc")}).fit(frame)
    np.testing.assert_allclose(pca.transform(frame.iloc[:, ::-1]), expected)


def test_loaded_weights_keep_their_labels_and_cannot_change_between_batches(tmp_path):
    field = climate_field()
    pca = PCA(2, weights=100 + field.lat).fit(field)
    pca.save(tmp_path / "m.zarr")
    refitted = load(tmp_path / "m.zarr").fit(field.isel(lat=slice(None, None, -1)))
    np.testing.assert_allclose(refitted.explained_variance_, pca.explained_variance_)
    with pytest.raises(PCADistError, match="weights cannot change"):
        pca.set_params(weights="coslat").partial_fit(field)


def test_a_frame_of_scores_is_matched_by_its_columns():
    values = decaying(20, 3)
    pca = PCA().set_output(transform="pandas")
    np.testing.assert_allclose(
        pca.inverse_transform(pca.fit_transform(values).iloc[:, ::-1]), values
    )


def test_a_frame_of_scores_keeps_the_labels_of_the_samples(tmp_path):
    field = climate_field()
    store = write_field(tmp_path / "x.zarr", field)
    scores = PCA(2).set_output(transform="pandas").fit_transform(store)
    assert list(scores.columns) == ["pca0", "pca1"]
    assert scores.index.equals(field.indexes["time"])
    np.testing.assert_allclose(scores, PCA(2).fit_transform(field), atol=1e-6)

    relative = ProbabilisticPCA(2).set_output(transform="pandas").fit_transform(store)
    assert relative.index.equals(field.indexes["time"])

    members = xr.concat([field, 2 * field], pd.Index(["a", "b"], name="member"))
    pca = PCA(2, sample_dims=["member", "time"]).fit(members)
    with sklearn.config_context(transform_output="pandas"):
        scores = pca.transform(members)
    assert scores.index.names == ["member", "time"]
    np.testing.assert_allclose(scores.loc["b"], pca.transform(members).sel(member="b"))


@pytest.mark.parametrize("name", ["q", "mode", "cluster"])
@pytest.mark.slow
def test_a_dimension_named_like_an_output_is_renamed(tmp_path, command, name):
    field = climate_field().rename(lon=name)
    source, result = write_field(tmp_path / "x.zarr", field), tmp_path / "m.zarr"
    with pytest.warns(PCADistWarning, match=f"'input_{name}'"):
        expected = PCA(2, select={f"input_{name}": "0..200"}).fit_transform(field)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PCADistWarning)
        done = command("fit", source, result, "-k", 2, "--select", f"input_{name}=0..200")
        assert done.returncode == 0, done.stderr
        for _ in range(2):
            assert command("update", tmp_path / "folder", source, "-k", 2).returncode == 0
        scores = load(result).transform(field.sortby(name, ascending=False))
    xr.testing.assert_allclose(scores, expected)
    assert_exact(load(result), field.sel({name: slice(0, 200)}))
    assert load(result).inverse_transform(scores).dims == ("time", "lat", f"input_{name}")


def test_data_that_was_opened_for_another_model_is_matched_again():
    field = climate_field()
    flipped = field[:, ::-1, ::-1]
    pca, other = PCA(3).fit(field), PCA(3).fit(flipped)
    for opened in (other.match(field), pca.prepare(flipped)):
        xr.testing.assert_allclose(pca.transform(opened), pca.transform(field))


def test_levels_in_bytes_match_after_saving(tmp_path):
    levels = {"station": np.char.encode(["a", "b", "c"]), "depth": [0, 5]}
    values = np.random.default_rng(0).standard_normal((20, 3, 2))
    data = xr.DataArray(values, levels, ("time", *levels)).stack(place=list(levels))
    pca = PCA(2).fit(data)
    pca.save(tmp_path / "m.zarr")
    xr.testing.assert_allclose(
        load(tmp_path / "m.zarr").transform(data[:, ::-1]), pca.transform(data)
    )
