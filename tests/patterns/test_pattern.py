"""`pattern` is each feature regressed on the standardised scores, in the data's units."""

import shutil

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, load
from tests.oracles import climate_field
from tests.scripts import ROOT


def regressed(field, scores):
    index = (scores - scores.mean("time")) / scores.std("time", ddof=1)
    return xr.cov(index, field, "time").transpose("mode", ...)


@pytest.mark.parametrize("months", [30, 200], ids=["wide", "tall"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True, "rotation": "varimax"},
        {"whiten": "zca"},
        {"rotation": "promax", "whiten": True, "whiten_ridge": 5.0},
        {"anomalies": "month", "solver": "randomized", "tol": 1e-12},
    ],
)
def test_a_pattern_is_the_regression_on_the_index_also_at_the_poles(months, options):
    field = climate_field(months)
    pca = PCA(3, weights="coslat", **options).fit(field)
    index, pattern = pca.standardized_scores(field), pca.to_dataset().pattern
    if "anomalies" in options:
        field = field.groupby("time.month") - field.groupby("time.month").mean()
    np.testing.assert_allclose(index.std("time", ddof=1), 1, rtol=1e-9)
    # An iteration's directions are as exact as the root of its variances' error.
    np.testing.assert_allclose(
        pattern, regressed(field, index), atol=1e-6 * abs(pattern).max().item()
    )
    assert pattern.units == "K"
    assert abs(pattern.sel(lat=90)).max() > 0


def test_each_variable_keeps_its_own_units_when_they_are_balanced(tmp_path):
    wind = (1e3 * climate_field(seed=1)).assign_attrs(units="m s-1")
    fields = xr.Dataset({"sst": climate_field(), "u": wind})
    pca = PCA(2, balance_variables=True, weights="coslat", variables=["sst", "u"])
    pca.fit(fields).save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr")
    for name, field in fields.items():
        pattern = pca.to_dataset()[f"pattern_{name}"]
        np.testing.assert_allclose(pattern, regressed(field, pca.transform(fields)), 1e-7, 1e-7)
        assert pattern.units == field.units


@pytest.mark.parametrize(
    "options", [{}, {"standardize": True, "rotation": "promax"}, {"anomalies": "month"}]
)
def test_a_stored_summary_gives_a_lacking_pattern_at_the_poles(options):
    field = climate_field(200)
    pca = PCA(3, weights="coslat", **options).fit(field)
    stored, scores = pca.to_datasets(), pca.transform(field)
    # As the first release wrote it.
    loadings = stored[""].loadings.where(abs(field.lat) < 90, 0)
    stored[""] = stored[""].drop_vars("pattern").assign(loadings=loadings)
    if "anomalies" in options:
        field = field.groupby("time.month") - field.groupby("time.month").mean()
    pattern = PCA.from_datasets(stored).to_dataset().pattern
    np.testing.assert_allclose(pattern, regressed(field, scores), atol=1e-8)
    unknown = PCA.from_datasets({"": stored[""]}).to_dataset().pattern
    assert unknown.sel(lat=90).isnull().all()


@pytest.mark.slow
def test_results_that_were_stored_without_a_pattern_give_one(tmp_path):
    shutil.unpack_archive(ROOT / "tests/released/format-1-415c921.tar.gz", tmp_path, filter="data")
    field = xr.open_zarr(tmp_path / "field.zarr", consolidated=False).sst.load()
    for name in ("pca", "rotated"):
        old = load(tmp_path / f"{name}.zarr")
        again = PCA(**old.get_params()).fit(field).align_signs(old)
        known = ~np.isnan(old.pattern_)
        assert known[:, old.model_.scaling.active].all()
        np.testing.assert_allclose(old.pattern_[known], again.pattern_[known], 1e-4, 1e-5)
    assert "pattern" in load(tmp_path / "for_each.zarr").to_dataset()


@pytest.mark.slow
def test_the_el_nino_pattern_is_that_of_eofs(data):
    standard = pytest.importorskip("eofs.standard")
    sst = xr.open_dataset(data / "climate/sst_ndjfm_anom.nc").sst
    weights = np.sqrt(np.cos(np.deg2rad(sst.latitude.values.astype(float))))[:, None]
    solver = standard.Eof(sst.values, weights=weights)
    pca = PCA(3, weights="coslat").fit(sst)
    index, theirs = pca.standardized_scores(sst).values, solver.pcs(npcs=3, pcscaling=1)
    signs = np.sign((index * theirs).sum(axis=0))
    np.testing.assert_allclose(index * signs, theirs, atol=1e-8)
    expected = solver.eofsAsCovariance(neofs=3) * signs[:, None, None]
    np.testing.assert_allclose(pca.to_dataset().pattern, expected, atol=1e-8)
