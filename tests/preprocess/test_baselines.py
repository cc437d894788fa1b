"""New data on its own baseline, and the binomial scale of genotypes."""

import numpy as np
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA, ForEach, Monitor, ProbabilisticPCA, load
from pca_dist.config import make_config
from pca_dist.errors import DataError, ParameterError
from pca_dist.jobs import run_job
from tests.oracles import assert_exact, climate_field, small_blocks, write_field
from tests.preprocess.test_trends import ALL, FIELD, assert_scores, residuals, with_effects

OPTIONS = {"anomalies": "month", "detrend": 1}


def model_run(calendar="360_day", start="0001-01-01"):
    time = xr.date_range(start, periods=60, freq="MS", calendar=calendar, use_cftime=True)
    return with_effects(climate_field(60, 5, 6, seed=1).assign_coords(time=time), **OPTIONS) + 5


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "standard"])
def test_a_run_is_freed_of_its_own_mean_seasons_and_trend(calendar):
    pca, new = PCA(3, standardize=True, **OPTIONS).fit(FIELD), model_run(calendar, "1850-01-01")
    with small_blocks():
        scores = pca.transform(pca.match(new.isel(lat=slice(None, None, -1)), baseline="own"))
    assert_scores(pca, scores, residuals(new, **OPTIONS) / pca.scale_)


def test_the_model_s_trend_carries_over_to_another_calendar():
    pca = PCA(1, detrend=1).fit(FIELD.copy(data=FIELD.values + np.arange(96)[:, None, None]))
    new = FIELD.convert_calendar("360_day", align_on="date")
    # The same dates lie within two days of each other, in which 26 cells gain 0.07 each.
    np.testing.assert_allclose(pca.transform(new), pca.transform(FIELD), atol=0.07 * np.sqrt(26))


def test_an_own_baseline_takes_categories_that_the_model_never_met():
    pca, new = PCA(3, **ALL).fit(FIELD), FIELD.assign_coords(sensor=FIELD.sensor + "2")[::-1] * 2
    assert_scores(pca, pca.transform(pca.match(new, baseline="own")), residuals(new, **ALL))


@pytest.mark.parametrize(("start", "base"), [("2000-01-01", np.s_[1:3]), ("0001-01-01", np.s_[:])])
def test_the_base_period_counts_if_the_run_covers_it(start, base):
    pca = PCA(3, anomalies="month", base_period="2001..2002", center=False).fit(FIELD)
    years = (new := model_run(start=start)).values.reshape(5, 12, -1)
    expected = (years - years[base].mean(axis=0)).reshape(60, -1)
    assert_scores(pca, pca.transform(pca.match(new, baseline="own")), expected)


def test_values_are_clipped_about_their_own_baseline():
    pca, new = PCA(3, standardize=True, clip=1, **OPTIONS).fit(FIELD), model_run()
    expected = (residuals(new, **OPTIONS) / pca.scale_).clip(-1, 1)
    assert_scores(pca, pca.transform(pca.match(new, baseline="own")), expected)


def test_sparse_data_gets_its_own_mean():
    old, new = (scipy.sparse.random_array((50, 8), density=0.3, rng=seed) for seed in (0, 1))
    pca, values = PCA(2).fit(old), new.toarray()
    assert_scores(pca, pca.transform(pca.match(new, baseline="own")), values - values.mean(0))


def test_each_slice_gets_its_own_baseline():
    each = ForEach(PCA(2, **OPTIONS), "run").fit(xr.concat([FIELD, 2 * FIELD], "run"))
    runs = [model_run(), 3 * model_run()]
    scores = each.transform(each.match(xr.concat(runs, "run"), baseline="own"))
    for number, pca in enumerate(each.estimators_.values()):
        assert_scores(pca, scores.isel(run=number), residuals(runs[number], **OPTIONS))


def test_a_monitor_and_gaps_take_an_own_baseline():
    monitor, biased = Monitor(PCA(2, **OPTIONS)).fit(FIELD), with_effects(FIELD, 100, **OPTIONS)
    np.testing.assert_allclose(
        monitor.check(monitor.match(biased, baseline="own")).q, monitor.check(FIELD).q, 1e-6
    )
    model, seen = (
        ProbabilisticPCA(2, **OPTIONS).fit(FIELD),
        np.random.default_rng(0).random(FIELD.shape) > 0.05,
    )
    first, second = (
        model.transform(model.match(x.where(seen), baseline="own")) for x in (FIELD, biased)
    )
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_a_job_takes_the_baseline(tmp_path):
    pca = PCA(3, **OPTIONS).fit(FIELD)
    pca.save(tmp_path / "m.zarr")
    paths = {"model": "m.zarr", "source": "x.zarr", "output": "s.zarr"}
    write_field(tmp_path / "x.zarr", model_run(), {"time": 7})
    keys = {key: str(tmp_path / name) for key, name in paths.items()}
    run_job(make_config(keys | {"job": "transform", "baseline": "own", "cluster": "threads"}))
    scores = xr.open_zarr(keys["output"], consolidated=False).scores
    assert_scores(pca, scores, residuals(model_run(), **OPTIONS))


def test_a_baseline_without_meaning_is_refused():
    with pytest.raises(ParameterError, match="Use 'model' or 'own'"):
        PCA(1).fit(FIELD).match(FIELD, baseline="mine")
    with pytest.raises(ParameterError, match="subtracts nothing"):
        PCA(1, center=False).fit(FIELD).match(FIELD, baseline="own")
    with pytest.raises(DataError, match="only one sample"):
        PCA(1, **OPTIONS).fit(FIELD).match(FIELD[:12], baseline="own")
    with pytest.raises(DataError, match="another model"):
        PCA(1).fit(FIELD[:, ::-1]).transform(PCA(1).fit(FIELD).match(FIELD, baseline="own"))


def genotypes(people, variants):
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, rng.uniform(0.05, 0.95, variants), (people, variants)).astype("i1")
    calls[:, :2] = 0, 2  # no variation
    return calls


@pytest.mark.parametrize("shape", [(80, 20), (20, 80)])
def test_genotypes_are_divided_by_the_binomial_deviation(tmp_path, solver, shape):
    calls = genotypes(*shape)
    frequency = calls.mean(axis=0) / 2
    expected = (calls - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency)).clip(1e-9)
    with small_blocks():
        pca = PCA(3, solver=solver, standardize="binomial").fit(calls)
    assert_exact(pca, expected)
    if solver == "incremental":
        PCA(3, standardize="binomial").partial_fit(calls[:9]).save(tmp_path / "m.zarr")
        assert_exact(load(tmp_path / "m.zarr").partial_fit(calls[9:]), expected)


@pytest.mark.parametrize("code", [-1, 9])
def test_codes_for_missing_calls_are_no_genotypes(code):
    calls = genotypes(80, 20)
    calls[3] = code
    with pytest.raises(DataError, match="genotypes from 0 to 2"):
        PCA(1, standardize="binomial").fit(calls)
