"""Samples that resemble their neighbours count for less, however the fit is made."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pca_dist import PCA, load
from tests.diagnostics.test_rules import chosen, suggestions
from tests.oracles import process, small_blocks, write_field
from tests.updating import append_field, update

AGAINST_NOISE = ["parallel", "marchenko-pastur", "bic"]


def dated(values):
    time = pd.date_range("1900", periods=len(values))
    return xr.DataArray(values, {"time": time}, ("time", "x"), "level")


def north_errors(pca, field):
    scores = np.asarray(pca.transform(field))
    scores = scores - scores.mean(axis=0)
    memory = np.array([np.corrcoef(column[:-1], column[1:])[0, 1] for column in scores.T])
    return pca.explained_variance_ * np.sqrt(2 / len(scores) * (1 + memory**2) / (1 - memory**2))


@pytest.mark.parametrize("shape", [(500, 30), (200, 900), (30_000, 20)])
@pytest.mark.parametrize("options", [{}, {"anomalies": "month", "standardize": True}])
@pytest.mark.slow
def test_every_solver_allows_for_persistence_at_no_pass(solver, shape, options):
    field = dated(process(shape[1], seed=0, memory=0.85)(shape[0]))
    field[:, 3] = np.nan
    with small_blocks(2**16):
        pca = PCA(3, solver=solver, **options).fit(field.chunk(time=shape[0] // 5))
    # Of a long record, some thousands of pairs are drawn, which give the errors to about 1%.
    rtol = 0.04 if shape[0] > 5000 else 0.01
    np.testing.assert_allclose(pca.sampling_error_, north_errors(pca, field), rtol=rtol)
    assert pca.passes_ == 1


def test_neighbours_are_found_by_their_dates_and_within_each_member():
    draw = process(12, seed=1, memory=0.9)
    field = dated(draw(400))
    expected = PCA(3).fit(field).sampling_error_
    shuffled = field.isel(time=np.random.default_rng(0).permutation(400))
    np.testing.assert_allclose(PCA(3).fit(shuffled).sampling_error_, expected)
    twice = xr.concat([field, field], "run").transpose("time", ...)
    errors = PCA(3, sample_dims=["time", "run"]).fit(twice).sampling_error_
    np.testing.assert_allclose(errors, expected / np.sqrt(2), rtol=0.01)


def test_samples_without_dates_count_as_independent():
    values = process(12, seed=1, memory=0.9)(400)
    pca = PCA(3).fit(values)
    np.testing.assert_allclose(pca.sampling_error_, pca.explained_variance_ * np.sqrt(2 / 400))


@pytest.mark.slow
def test_python_the_command_batches_and_updates_give_the_same_errors(paths, command, tmp_path):
    folder, source = paths
    field = dated(process(20, seed=2, memory=0.9)(300))
    batched = PCA(3).partial_fit(field[:200])
    for day in range(200, 300):
        batched.partial_fit(field[day : day + 1])
    update(folder, write_field(source, field[:250]), {"n_components": 3}, check=False)
    append_field(source, field[250:])
    update(folder, source)
    assert command("fit", source, tmp_path / "fit.zarr", "-k", 3).returncode == 0
    expected = north_errors(PCA(3).fit(field), field)
    for pca in (PCA(3).fit(source), load(tmp_path / "fit.zarr"), load(folder), batched):
        # A batch is centred on the mean that is known by then.
        np.testing.assert_allclose(pca.sampling_error_, expected, rtol=0.02)


def test_a_saved_summary_holds_no_pair_of_samples(tmp_path):
    field = dated(process(200, seed=3)(40))
    PCA(2, solver="incremental").fit(field).save(tmp_path / "model.zarr")
    saved = xr.open_zarr(tmp_path / "model.zarr", group="summary").lag_rows.values[1]
    steps = np.diff(field, axis=0)
    assert np.abs(np.corrcoef(saved[:-1], steps)[:38, 38:]).max() < 0.99


@pytest.mark.parametrize("rule", AGAINST_NOISE)
@pytest.mark.parametrize("shape", [(400, 30), (100, 500)])
@pytest.mark.parametrize("memory", [0.5, 0.9])
@pytest.mark.slow
def test_red_noise_is_no_signal(rule, shape, memory):
    noises = (process(shape[1], seed, memory, rank=0)(shape[0]) for seed in range(20))
    assert sum(chosen(rule, noise) > 0 for noise in noises) <= 1


@pytest.mark.parametrize("shape", [(400, 30), (100, 500)])
def test_the_suggestions_for_undated_rows_allow_for_red_noise(shape):
    suggested = suggestions(PCA(5).fit(process(shape[1], 0, 0.9, rank=0)(shape[0])))
    assert {suggested[rule] for rule in AGAINST_NOISE} == {0}


@pytest.mark.parametrize("rule", AGAINST_NOISE)
@pytest.mark.parametrize("memory", [0, 0.7])
@pytest.mark.slow
def test_signal_is_still_found_in_red_noise(rule, solver, memory):
    field = dated(process(60, seed=4, memory=memory, rank=4)(600))
    assert chosen(rule, field, solver=solver) == suggestions(PCA(6).fit(field))[rule] == 4


@pytest.mark.parametrize(("features", "rank"), [(10, 7), (12, 10), (40, 30)])
def test_bic_finds_a_rank_near_the_number_of_features(features, rank):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((features, rank)))[0].T
    values = rng.standard_normal((800, rank)) @ axes + 0.1 * rng.standard_normal((800, features))
    assert chosen("bic", values) == rank
