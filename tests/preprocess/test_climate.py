"""Weights, anomalies and selections, on made-up fields and on published examples."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pca_dist import PCA, PCADistError, load
from tests.oracles import (
    CountingStore,
    assert_exact,
    assert_same_model,
    climate_field,
    coslat,
    small_blocks,
    write_field,
)


def test_weights_of_one_change_nothing(solver):
    field = climate_field()
    assert_same_model(PCA(3, weights=np.ones((7, 12)), solver=solver).fit(field), PCA(3).fit(field))


def test_zero_weight_at_the_poles_reconstructs_as_the_mean(solver):
    field = climate_field()
    pca = PCA(weights="coslat", solver=solver).fit(field)
    assert_exact(pca, field, weights=coslat(field))
    expected = field.where(abs(field.lat) < 90, field.mean("time"))
    xr.testing.assert_allclose(pca.inverse_transform(pca.transform(field)), expected)


def test_weights_are_matched_by_label_and_saved(tmp_path):
    field = climate_field()
    area = (2 + np.sin(field.lat) * np.cos(field.lon)).where(field[0].notnull()).drop_vars("time")
    PCA(3, weights=area.T.isel(lat=slice(None, None, -1))).fit(field[:30]).save(tmp_path / "m.zarr")
    assert_exact(
        load(tmp_path / "m.zarr").partial_fit(field[30:]), field, weights=area.values.ravel()
    )
    named = PCA(3, variables="sst", weights="area").fit(field.to_dataset().assign(area=area))
    assert_exact(named, field, weights=area.values.ravel())


@pytest.mark.parametrize("latitudes", [3, 20])
def test_a_sample_weight_counts_as_copies(solver, latitudes):
    field, copies = climate_field(latitudes=latitudes), np.random.default_rng(0).integers(0, 4, 48)
    with small_blocks():
        pca = PCA(3, standardize=True, solver=solver).fit(
            field.chunk(time=7, lon=3), sample_weight=copies
        )
    assert_exact(pca, field.values.repeat(copies, axis=0), standardize=True)


@pytest.mark.parametrize("latitudes", [3, 20])
@pytest.mark.parametrize("base", [None, ("2001", "2002")])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.slow
def test_monthly_anomalies_equal_those_of_xarray(tmp_path, solver, latitudes, base, center):
    field = climate_field(53, latitudes) - 280  # or the oracle's own rounding would show
    climatology = field.sel(time=slice(*base or (None,))).groupby("time.month").mean()
    options = {"anomalies": "month", "base_period": base, "center": center, "standardize": True}
    with small_blocks(2048):
        pca = PCA(solver=solver, **options).fit(field.chunk(time=7, lon=3))
    if solver == "auto":  # saving is slow, and the same for every solver
        pca.save(tmp_path / "m.zarr")
        pca = load(tmp_path / "m.zarr")
    assert_exact(pca, field.groupby("time.month") - climatology, center=center, standardize=True)
    xr.testing.assert_allclose(pca.inverse_transform(pca.transform(field)), field)


def test_daily_anomalies_in_batches_equal_one_fit():
    field = climate_field(1200, 3, 6).assign_coords(time=pd.date_range("2001-01-01", periods=1200))
    pca = PCA(3, anomalies="dayofyear")
    for start in range(0, 1200, 170):
        pca.partial_fit(field[start : start + 170])
    days = field.groupby("time.dayofyear")
    assert_exact(pca, days - days.mean())
    leap_day = field[:1].assign_coords(time=pd.to_datetime(["2004-12-31"]))
    assert np.isfinite(pca.transform(leap_day)).all()


def test_seasons_without_a_mean_are_errors():
    field = climate_field()
    with pytest.raises(PCADistError, match=r"base period.* 7 "):
        PCA(2, anomalies="month", base_period="2000-01..2000-06").fit(field)
    with pytest.raises(PCADistError, match="only one sample"):
        PCA(2, anomalies="month").fit(field[:12])
    with pytest.raises(PCADistError, match="month 3"):
        PCA(2, anomalies="month").fit(field[field.time.dt.month < 3]).transform(field)


@pytest.mark.parametrize("lazy", ["store", "dask"])
def test_a_selection_reads_only_its_chunks(tmp_path, lazy):
    field = climate_field().isel(lat=slice(None, None, -1))
    store = CountingStore(write_field(tmp_path / "x.zarr", field, {"time": 12, "lat": 4, "lon": 2}))
    source = store if lazy == "store" else xr.open_zarr(store, consolidated=False)
    pca = PCA(3, select={"time": slice("2001", "2002-06"), "lat": (0, 60), "lon": "-60..35"}).fit(
        source
    )
    part = field.sel(time=slice("2001", "2002-06"), lat=slice(60, 0)).isel(lon=[0, 1, 10, 11])
    assert_exact(pca, part)
    assert store.reads == {f"sst/c/{time}/0/{lon}": 1 for time in (1, 2) for lon in (0, 5)}
    # The region is part of the model, and the time range is not.
    xr.testing.assert_allclose(pca.transform(source).sel(time=part.time), pca.transform(part))


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ({"depth": 3}, "time, lat, level"),
        ({"time": "1950..1960"}, "runs from 2000"),
        ({"time": "soon..later"}, "'time'"),
        ({"lat": 12}, "no label 12"),
        ({"level": "900..200"}, "backwards"),
        ({"level": [100, 500]}, "a range or two labels"),
    ],
)
def test_bad_selections_name_the_cause(select, message):
    field = climate_field().rename(lon="level").assign_coords(level=100 * np.arange(12))
    with pytest.raises(PCADistError, match=message):
        PCA(2, select=select).fit(field)


@pytest.mark.parametrize("weighting", ["equal", "latitude", "area"])
def test_eofs_match_the_reference_solutions_of_the_eofs_package(data, solver, weighting):
    reference = np.load(data / "climate/eofs_reference.npz")
    coords = {name: reference[name] for name in ("time", "latitude", "longitude")}
    field = xr.DataArray(reference["sst"], coords, list(coords))
    weights = {"equal": None, "latitude": "coslat", "area": reference["weights_area"]}[weighting]
    pca = PCA(14, weights=weights, solver=solver, tol=1e-13).fit(field)
    # The reference's weights were computed from float32 latitudes.
    np.testing.assert_allclose(
        pca.explained_variance_, reference[f"eigenvalues_{weighting}"], rtol=1e-6
    )
    np.testing.assert_allclose(
        100 * pca.explained_variance_ratio_, reference[f"variance_{weighting}"], rtol=1e-6
    )
    eofs = reference[f"eofs_{weighting}"].reshape(14, -1)
    signs = np.sign(np.nansum(eofs * pca.components_, axis=1))
    np.testing.assert_allclose(pca.components_ * signs[:, None], eofs, atol=1e-6)
    np.testing.assert_allclose(
        pca.transform(field) * signs, reference[f"pcs_{weighting}"], atol=1e-5
    )


def test_the_first_mode_of_pacific_winters_is_el_nino(data, solver):
    path = data / "climate/sst_ndjfm_anom.nc"
    pca = PCA(3, weights="coslat", solver=solver).fit(path)
    np.testing.assert_allclose(
        pca.explained_variance_ratio_, [0.48986, 0.12919, 0.07131], atol=5e-6
    )
    first = pca.transform(path).sel(mode=1).values
    box = xr.open_dataset(path).sst.sel(latitude=slice(-5, 5), longitude=slice(190, 240))
    assert abs(np.corrcoef(first, box.mean(["latitude", "longitude"]))[0, 1]) == pytest.approx(
        0.982, abs=5e-4
    )
    index = xr.open_dataset(data / "climate/SOI_Darwin.nc").SOI_Darwin
    winters = [
        index.sel(time=slice(f"{year - 1}-11", f"{year}-03")).mean() for year in range(1963, 2013)
    ]
    assert abs(np.corrcoef(first, winters)[0, 1]) == pytest.approx(0.880, abs=5e-4)


@pytest.mark.parametrize(
    ("anomalies", "ratios"),
    [(None, [0.58065, 0.21763, 0.06952]), ("month", [0.65882, 0.13937, 0.04592])],
)
def test_ostia_has_its_known_variance_ratios(data, solver, anomalies, ratios):
    pca = PCA(3, weights="coslat", anomalies=anomalies, solver=solver).fit(
        data / "climate/ostia_monthly.nc"
    )
    np.testing.assert_allclose(pca.explained_variance_ratio_, ratios, atol=5e-6)
    assert np.isnan(pca.mean_).sum() == 2055


@pytest.mark.parametrize("file", ["pbmc68k_reduced.h5ad", "pbmc68k_reduced.zarr.zip"])
def test_pbmc68k_has_the_variances_stored_with_it(data, solver, file):
    pca = PCA(3, select={"highly_variable": True}, solver=solver).fit(data / "singlecell" / file)
    # The stored figures come from an approximate float32 solver.
    np.testing.assert_allclose(
        pca.explained_variance_, [30.928047, 21.182432, 14.686322], rtol=4e-6
    )
    np.testing.assert_allclose(
        pca.explained_variance_ratio_, [0.0977095, 0.0669207, 0.0463978], rtol=1e-5
    )
    assert pca.n_features_in_ == 309


@pytest.mark.parametrize(
    ("file", "options", "shape"),
    [
        ("climate/ostia_monthly.nc", [], (54, 7776 - 2055)),
        ("climate/sst_ndjfm_anom.nc", [], (50, 450)),
        ("climate/bcsd.zarr.zip", ["--variable", "pr"], (12, 33 * 81 - 593)),
        (
            "climate/eraint_uvz_subset.nc",
            ["--variable", "z", "--sample-dim", "level"],
            (3, 2 * 81 * 160),
        ),
        ("singlecell/10x_filtered_feature_bc_matrix.h5", [], (1107, 507)),
        ("singlecell/pbmc68k_reduced.h5ad", [], (700, 765)),
        ("singlecell/pbmc68k_reduced.h5ad", ["--layer", "raw"], (700, 765)),
        ("singlecell/pbmc68k_reduced.zarr.zip", [], (700, 765)),
        ("singlecell/pbmc68k_reduced.zarr.zip", ["--layer", "counts"], (700, 765)),
    ],
)
@pytest.mark.slow
def test_real_files_fit_from_the_command_as_they_lie(data, tmp_path, command, file, options, shape):
    done = command("fit", data / file, tmp_path / "r.zarr", "-k", 2, *options)
    assert (done.returncode, done.stderr) == (0, "")
    result = xr.open_zarr(tmp_path / "r.zarr").load()
    assert (result.t2.size, result["mean"].count()) == shape
    np.testing.assert_allclose(
        result.scores.values.var(axis=0, ddof=1), result.explained_variance, rtol=1e-5
    )


def test_a_range_of_large_float64_labels_is_exact():
    field = climate_field().assign_coords(time=1.7e9 + np.arange(48.0))
    assert_exact(PCA(2, select={"time": (1.7e9 + 10, 1.7e9 + 19)}).fit(field), field[10:20])


def test_latitude_in_radians_gives_the_same_weights():
    field = climate_field()
    radians = field.assign_coords(lat=("lat", np.deg2rad(field.lat.values), {"units": "radian"}))
    assert_exact(PCA(2, weights="coslat").fit(radians), field, weights=coslat(field))


def test_sample_weights_that_sum_to_one_are_refused():
    with pytest.raises(PCADistError, match="mean of 1"):
        PCA(2).fit(climate_field(60), sample_weight=np.full(60, 1 / 60, np.float32))


@pytest.mark.parametrize("shape", [(60, 7, 4), (24, 7, 40)])
@pytest.mark.parametrize("rotation", [None, "promax"])
@pytest.mark.slow
def test_the_poles_have_their_true_correlations(solver, shape, rotation, tmp_path):
    field = climate_field(*shape)
    with small_blocks():
        pca = PCA(3, weights="coslat", solver=solver, rotation=rotation).fit(field.chunk(lat=2))
    pca.save(tmp_path / "model.zarr")
    scores, poles = pca.transform(field).values, field[:, [0, -1]].values.reshape(shape[0], -1)
    expected = np.corrcoef(scores.T, poles.T)[:3, 3:]
    explained = 1 - np.linalg.lstsq(scores, poles - poles.mean(0))[1] / shape[0] / poles.var(0)
    for result in (pca.to_dataset(), load(tmp_path / "model.zarr").to_dataset()):
        # An iteration leaves its directions about √tol off.
        np.testing.assert_allclose(
            result.loadings[:, [0, -1]].values.reshape(3, -1), expected, atol=1e-3
        )
        np.testing.assert_allclose(
            result.feature_variance_ratio[[0, -1]].values.ravel(), explained, atol=1e-3
        )
