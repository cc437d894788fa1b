"""Whole analyses, each one command from the raw file, and the boxes and areas that they rest on."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from scipy.spatial.transform import Rotation

import pca_dist
from pca_dist import PCA, ForEach, PCADistError
from tests.fields import assert_modes, detrended, field, fitted, root_cosine, winters
from tests.oracles import assert_exact, counts, decaying, write_field
from tests.updating import append_field, update

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

SPHERE = 4 * np.pi * 6_371_000**2
NAO = "-k2 --select lat=10..80 --select lon=-90..50 --months DJF --time-mean year --weights area"
PDO = {
    "anomalies": "month",
    "remove_field_mean": True,
    "select": {"lat": "10..80", "lon": "110..260"},
}


def atlantic(data):
    return data.sel(lat=[75, 45, 15], lon=[0, 40, 280, 320])


def days_of(means):
    """Of each winter's label, 1 January, from xarray's, which is the 1 December before."""
    dates = means.indexes["time"]
    return np.array(
        [(date.replace(year=date.year + 1, month=1) - dates[0]).days for date in dates], float
    )


def pacific_anomalies(data):
    months = data.astype(float).groupby("time.month")
    anomalies = months - months.mean()
    anomalies -= anomalies.weighted(root_cosine(data) ** 2).mean(["lat", "lon"])
    return anomalies.sel(lat=slice(80, 10), lon=slice(110, 260))


def areas_of(data, **options):
    return PCA(1, weights="area", **options).fit(data).to_dataset().weights ** 2


def curved(steps=30):
    """A global grid about another pole, with the corners of its cells."""

    def turned(lat, lon):
        lat, lon = np.deg2rad(np.meshgrid(lat, lon, indexing="ij"))
        points = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)
        x, y, z = np.moveaxis(points @ Rotation.from_euler("yz", [0.5, 3]).as_matrix(), -1, 0)
        return np.rad2deg([np.arcsin(z), np.arctan2(y, x)])

    lat, lon = turned(np.arange(-80, 90, 20), np.arange(10, 360, 20))
    edges = turned(np.arange(-90, 91, 20), np.arange(0, 361, 20))
    corners = [edges[:, :-1, :-1], edges[:, :-1, 1:], edges[:, 1:, 1:], edges[:, 1:, :-1]]
    lat_corners, lon_corners = np.stack(corners, -1)
    return xr.Dataset(
        {
            "tos": (("time", "y", "x"), decaying(steps, lat.size).reshape(steps, *lat.shape)),
            "lat_bnds": (("y", "x", "corner"), lat_corners),
            "lon_bnds": (("y", "x", "corner"), lon_corners),
        },
        {
            "time": pd.date_range("2000", periods=steps, freq="MS"),
            "nav_lat": (("y", "x"), lat, {"bounds": "lat_bnds"}),
            "nav_lon": (("y", "x"), lon, {"bounds": "lon_bnds"}),
        },
    )


@pytest.mark.slow
def test_the_winter_nao_and_a_model_run_on_its_pattern(command, tmp_path):
    observed, model = field().rename(lat="latitude", lon="longitude"), tmp_path / "nao.zarr"
    observed.to_netcdf(tmp_path / "slp.nc")
    done = command("fit", tmp_path / "slp.nc", model, *NAO.split(), "--detrend", 1)
    assert done.returncode == 0, done.stderr
    means, result = atlantic(winters(field())), xr.open_zarr(model).compute()
    assert_modes(result, detrended(means, days_of(means)) * root_cosine(means), scaled=False)
    assert result.attrs["passes"] == 1

    run = field("1850-01-01", "1860-12-30", calendar="360_day", seed=1) + 700
    run.loc[:, 15, 320] = np.nan
    turned = run.assign_coords(lon=(run.lon + 180) % 360 - 180).sortby(["lat", "lon"])
    turned.rename("psl").to_netcdf(tmp_path / "run.nc")
    options = ["--variable", "psl", "--baseline", "own"]
    done = command("transform", model, tmp_path / "run.nc", tmp_path / "run.zarr", *options)
    assert done.returncode == 0, done.stderr
    means = atlantic(winters(run))
    values = (detrended(means, days_of(means)).values * result.weights.values).reshape(10, -1)
    held, axes = ~np.isnan(values[0]), result.components.values.reshape(2, -1)
    expected = np.linalg.lstsq(axes[:, held].T, values[:, held].T)[0].T
    scores = xr.open_zarr(tmp_path / "run.zarr").scores
    np.testing.assert_allclose(scores, expected, atol=1e-6 * expected.std())
    assert list(scores.time.dt.year) == list(range(1851, 1861))


@pytest.mark.slow
def test_the_pdo(command, tmp_path):
    data = field(freq="MS")
    source = write_field(tmp_path / "sst.zarr", data, {"time": 20, "lon": 4})
    options = "-k3 --anomalies month --remove-field-mean --select lat=10..80 --select lon=110..260"
    done = command("fit", source, tmp_path / "pdo.zarr", *options.split(), "--weights", "coslat")
    assert done.returncode == 0, done.stderr
    result, expected = xr.open_zarr(tmp_path / "pdo.zarr").compute(), pacific_anomalies(data)
    assert_modes(result, expected * root_cosine(expected))
    scores = pca_dist.load(tmp_path / "pdo.zarr").transform(data.rename(lat="latitude")[:, ::-1])
    np.testing.assert_allclose(scores, result.scores, atol=1e-5 * float(scores.std()))


def test_the_field_mean_is_over_the_fitted_field_in_new_data():
    data = field(freq="MS")
    pca = PCA(2, **PDO)
    scores = pca.fit_transform(data[:, :5])
    xr.testing.assert_allclose(pca.transform(data), scores, atol=1e-3)
    with pytest.raises(PCADistError, match="Pass the whole field"):
        pca.transform(data[:, :3])


@pytest.mark.slow
def test_the_field_mean_in_batches_updates_and_slices(paths):
    (folder, source), data = paths, field()
    means = data.astype(float).resample(time="MS").mean()
    options, expected = PDO | {"time_mean": "month"}, pacific_anomalies(means)
    pca = PCA(2, **options).partial_fit(data[:1000]).partial_fit(data[1000:])
    assert_modes(pca.to_dataset(), expected)
    update(folder, write_field(source, data[:2000], {"time": 300}), {"n_components": 2} | options)
    append_field(source, data[2000:])
    update(folder, source)
    assert_modes(pca_dist.load(folder).to_dataset(), expected)
    each = ForEach(PCA(2, **options), "level")
    scores = each.fit_transform(xr.concat([data * 2, data], "level"))
    assert_modes(each.estimators_[1].to_dataset().assign(scores=scores[1]), expected)


@pytest.mark.slow
def test_a_box_across_the_date_line_of_an_ocean_model(command, tmp_path):
    folder = Path(pytest.importorskip("iris_sample_data").path, "NEMO")
    options = [
        "-k2",
        "--select",
        "nav_lat=-20..20",
        "--select",
        "lon=150..-90",
        "--weights",
        "area",
    ]
    done = command("fit", folder / "*.nc", tmp_path / "r.zarr", *options)
    assert done.returncode == 0, done.stderr
    months = [xr.load_dataset(path) for path in sorted(folder.glob("*.nc"))]
    grid, values = months[0], xr.concat([month.tos for month in months], "time_counter")
    inside = (abs(grid.nav_lat) <= 20) & ((grid.nav_lon >= 150) | (grid.nav_lon <= -90))
    # Girard's theorem: the area of a polygon is the excess of its angles.
    lat, lon = (
        np.deg2rad(grid[n].values[inside].astype(float)) for n in ("bounds_lat", "bounds_lon")
    )
    points = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)
    first, second = (np.cross(points, np.roll(points, step, 1)) for step in (1, -1))
    angles = np.arctan2(np.linalg.norm(np.cross(first, second), axis=-1), (first * second).sum(-1))
    areas = (angles.sum(axis=1) - 2 * np.pi) * SPHERE / (4 * np.pi)
    assert_modes(xr.open_zarr(tmp_path / "r.zarr"), values.values[:, inside] * np.sqrt(areas))


def test_a_box_on_a_curved_grid_holds_in_later_batches_and_new_data(tmp_path):
    data, box = curved(), {"lat": "-30..40", "nav_lon": "120..-100"}
    inside = (data.nav_lat >= -30) & (data.nav_lat <= 40) & ((data.nav_lon - 120) % 360 <= 140)
    result = fitted(pca := PCA(2, select=box), data)
    assert_modes(result, data.tos.where(inside))
    assert result.components[0].count() == inside.sum() < result.components[0].size
    pca.save(tmp_path / "m.zarr")
    renamed = data.rename(y="j", x="i", nav_lat="latitude", nav_lon="longitude")
    np.testing.assert_allclose(pca_dist.load(tmp_path / "m.zarr").transform(renamed), result.scores)
    batches = PCA(2, select=box).partial_fit(data.isel(time=slice(9)))
    assert_modes(
        batches.partial_fit(data.isel(time=slice(9, None))).to_dataset(), data.tos.where(inside)
    )


def test_a_grid_that_contains_the_models_is_cut_to_it():
    for whole, part in (
        (field(freq="MS"), {"lat": slice(1, 4), "lon": [7, 8, 0]}),
        (curved().tos, {"y": slice(2, 6), "x": slice(5, 11)}),
    ):
        scores = (pca := PCA(2)).fit_transform(whole.isel(part))
        np.testing.assert_allclose(pca.transform(whole), scores, atol=1e-5 * float(scores.std()))
    with pytest.raises(PCADistError, match="the new data"):
        pca.transform(whole.assign_coords(nav_lat=whole.nav_lat + 1))


def test_areas_come_from_cell_measures_then_bounds_then_the_spacing():
    data = curved()
    assert float(areas_of(data).sum()) == pytest.approx(SPHERE, rel=1e-12)
    data["cells"] = ("y", "x"), np.random.default_rng(0).random(data.nav_lat.shape)
    data.tos.attrs["cell_measures"] = "volume: other area: cells"
    np.testing.assert_allclose(areas_of(data), data.cells)
    data.tos.attrs["cell_measures"] = "area: area"
    np.testing.assert_allclose(areas_of(data.rename(cells="area")), data.cells)

    regular = field(freq="MS").fillna(0).to_dataset()
    bands = -np.diff(np.sin(np.deg2rad(np.arange(90, -91, -30))))
    np.testing.assert_allclose(areas_of(regular), np.outer(bands, [SPHERE / 18] * 9))
    np.testing.assert_allclose(areas_of(atlantic(regular)), np.outer(bands[:3], [SPHERE / 18] * 4))
    edges = np.array([90, 50, 40, 0, -20, -70, -90])
    regular["lat_bnds"] = ("lat", "ends"), np.column_stack([edges[:-1], edges[1:]])
    regular.lat.attrs["bounds"] = "lat_bnds"
    bands = -np.diff(np.sin(np.deg2rad(edges)))
    np.testing.assert_allclose(areas_of(regular, select={"lon": 40})[:, 0], bands * SPHERE / 18)


def test_areas_that_cannot_be_known_are_refused():
    for data, message in ((curved().tos, "bounds"), (np.eye(4), "neither")):
        with pytest.raises(PCADistError, match=message):
            areas_of(data)


@pytest.mark.parametrize(
    ("calendar", "choice", "first", "last"),
    [
        ("standard", "-30d..", "2001-03-01", "2001-03-31"),
        ("standard", "-1mo..-1w", "2001-02-28", "2001-03-24"),
        ("360_day", "-1y..", "2000-03-30", "2001-03-30"),
    ],
)
def test_a_range_may_count_back_from_the_last_date(calendar, choice, first, last):
    data = field(end="2001-04-01", calendar=calendar)[:-1]
    assert_modes(fitted(PCA(2, select={"time": choice}), data), data.sel(time=slice(first, last)))


@pytest.mark.slow
def test_an_update_follows_a_range_that_counts_back(paths):
    (folder, source), data, select = paths, field(end="2000-12-31"), {"time": "-99d.."}
    update(folder, write_field(source, data[:300]), {"n_components": 2, "select": select})
    assert update(folder, source).title.startswith("No new samples")
    append_field(source, data[300:])
    update(folder, source)
    assert_modes(pca_dist.load(folder).to_dataset(), data[-100:])
    with pytest.raises(PCADistError, match="no one batch"):
        PCA(2, select=select).partial_fit(data)


def test_cells_and_genes_are_chosen_by_ranges_of_their_columns_or_counts(tmp_path):
    values, rng = counts(), np.random.default_rng(0)
    cells = anndata.AnnData(scipy.sparse.csr_matrix(values))
    cells.obs["mito"], cells.var["length"] = rng.random(300), rng.integers(0, 100, 40)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    cells.X = cells.X.tocsc()
    select = {"mito": "..0.8", "length": "20..", "n_genes": "8..", "n_cells": "10.."}
    rows = (cells.obs.mito <= 0.8) & ((values > 0).sum(axis=1) >= 8)
    columns = (cells.var.length >= 20) & ((values > 0).sum(axis=0) >= 10)
    for source in (cells, tmp_path / "cells.h5ad"):
        assert_exact(PCA(3, select=select).fit(source), values[rows][:, columns])


def test_rows_are_chosen_by_a_column_that_is_analysed():
    table = pd.DataFrame(decaying(60, 4), columns=list("abcd"))
    low = round(table.b.median(), 2)
    pca = PCA(2, select={"b": f"{low}..", "feature": ["a", "b", "c"]})
    assert_exact(pca.fit(table), table[table.b >= low][["a", "b", "c"]])
    pca = PCA(2, select=pca.select).partial_fit(table[:30]).partial_fit(table[30:])
    assert_exact(pca, table[table.b >= low][["a", "b", "c"]])
