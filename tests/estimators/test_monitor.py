"""False alarms, detection and drift, on data whose truth is known."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
import xarray as xr
from distributed import Client
from sklearn.base import clone

from pca_dist import PCA, Monitor, PCADistError, load
from pca_dist.diagnostics.drift import DriftTest
from tests.oracles import climate_field, process, small_blocks, write_array, write_field


@pytest.mark.parametrize(
    ("samples", "features", "k"),
    [(2000, 20, 5), (400, 500, 5), (400, 500, 20), (300, 2000, 5), (60_000, 8, 3), (1000, 6, 6)],
)
@pytest.mark.slow
def test_false_alarms_on_unseen_data_are_near_alpha(samples, features, k):
    draw = process(features, seed=samples + k)
    found = Monitor(PCA(k), alpha=0.01).fit(draw(samples)).check(draw(5000))
    assert 0.003 <= found.anomaly.mean() <= 0.025
    assert not found.drift


def test_tennessee_eastman_faults_are_detected_and_traced(data):
    runs = np.load(data / "process/tep.npz")
    monitor = Monitor(PCA(11, standardize=True), alpha=0.01).fit(runs["d00"])
    normal, fourth = (monitor.check(runs[name]) for name in ("d00_te", "d04_te"))
    assert normal.anomaly.mean() < 0.05
    # Of the 800 samples after each fault begins. Wider limits for persistent data must cost none.
    for fault, least in {1: 798, 4: 774, 5: 235, 11: 548}.items():
        check = monitor.check(runs[f"d{fault:02}_te"])
        assert check.anomaly[160:].sum() >= least
        assert check.drift
    assert not len(monitor.trending_features_)
    assert not normal.drift
    # Fault 4 heats the reactor's cooling water, and the controller answers with its flow, XMV(10).
    assert fourth.contribution.argmax(...).popitem()[1] == 50


def test_statistics_and_contributions_equal_their_formulas():
    draw = process(12, seed=1)
    monitor, new = Monitor(PCA(5), n_contributors=2).fit(draw(500)), draw(50)
    new[7, 4] += 10
    found, pca = monitor.check(new), monitor.estimator_
    scores = (new - pca.mean_) @ pca.components_.T
    residuals = new - pca.mean_ - scores @ pca.components_
    whitened = scores / np.sqrt(pca.explained_variance_)
    np.testing.assert_allclose(found.t2, (whitened**2).sum(axis=1))
    np.testing.assert_allclose(found.q, (residuals**2).sum(axis=1))
    parts = (whitened @ pca.components_) ** 2 / monitor.t2_limit_ + residuals**2 / monitor.q_limit_
    shares = (parts / parts.sum(axis=1, keepdims=True))[found.anomaly.values]
    np.testing.assert_allclose(found.contribution, shares.mean(axis=0))
    np.testing.assert_array_equal(found.top_feature[found.anomaly], np.argsort(-shares)[:, :2])
    assert found.top_feature[7, 0] == 4
    assert (found.top_feature[~found.anomaly] == -1).all()


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.slow
def test_autocorrelated_rows_are_not_taken_for_drift(memory):
    alarms, naive = [], []
    for seed in range(12):
        draw = process(10, seed, memory)
        reference = draw(1000)
        monitor = Monitor(PCA(5), alpha=0.05).fit(reference)
        for rows in (1, 10, 100, 400, 2000):
            batch = draw(rows)
            alarms.append(bool(monitor.check(batch).drift))
            naive.append(scipy.stats.ks_2samp(reference[:, 0], batch[:, 0]).pvalue < 0.05)
    assert sum(alarms) <= scipy.stats.binom.isf(0.01, len(alarms), 0.05)
    assert not memory or np.mean(naive) > 0.4


def test_each_kind_of_drift_is_found_with_its_size():
    draw = process(30, seed=2)
    monitor = Monitor(PCA(5)).fit(draw(3000))
    pca, batch = monitor.estimator_, draw(1000)
    axis = pca.components_[1]
    shifted = monitor.check(batch + 0.5 * np.sqrt(pca.explained_variance_[1]) * axis)
    assert shifted.drift
    assert shifted.mean_drift_p_value < 1e-6
    # The mean of 1000 rows is off by about 0.03 standard deviations.
    np.testing.assert_allclose(shifted.drift_effect_size, [0, 0.5, 0, 0, 0], atol=0.12)
    widened = monitor.check(batch + np.outer((batch - pca.mean_) @ axis, axis))
    assert list(widened.drift_p_value < 0.01) == [False, True, False, False, False]
    noisier = monitor.check(batch + 0.2 * np.random.default_rng(0).standard_normal(batch.shape))
    assert noisier.q_drift_p_value < 1e-6


def test_the_distance_is_that_of_scipy_less_the_slack():
    rng = np.random.default_rng(0)
    reference, batch = rng.standard_normal((4000, 2)), rng.standard_normal((900, 2)) + 0.8
    test = DriftTest(reference, 0.0)
    found = test.verdict(test.tally(batch[:300]).merge(test.tally(batch[300:])))
    expected = scipy.stats.ks_2samp(reference, batch - 0.1 * reference.std(axis=0)).statistic
    np.testing.assert_allclose(found.statistics[:2], expected, atol=1 / 128)  # of 256 quantiles


def test_discrete_data_shows_no_drift():
    rng = np.random.default_rng(0)
    values = (rng.random((6000, 3)) < [0.5, 0.2, 0.1]).astype(float)
    assert not Monitor(PCA(2)).fit(values[:3000]).check(values[3000:]).drift


@pytest.mark.parametrize("chunks", [(37, 40), (300, 7), (50, 16)])
def test_stores_give_what_arrays_give(tmp_path, chunks, monkeypatch):
    draw = process(40, seed=3)
    reference, new = draw(300), draw(1500)
    new[::100, 9] += 6
    expected = Monitor(PCA(5)).fit(reference).check(new)
    monitor = Monitor(PCA(5)).fit(write_array(tmp_path / "a.zarr", reference, chunks))
    monkeypatch.setattr(
        "pca_dist.estimators.monitor.checks.stretches",
        lambda table, _: np.array_split(np.arange(1500), 3),
    )
    with small_blocks(2**14):
        found = monitor.check(write_array(tmp_path / "b.zarr", new, chunks))
    for name in expected.data_vars:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, err_msg=name)


def test_sparse_data_and_a_cluster_give_the_same(tmp_path, scheduler):
    values = process(20, seed=4)(400).clip(8) - 8
    monitor = Monitor(PCA(3), alpha=0.1).fit(values[:300])
    expected = monitor.check(values[300:])
    with Client(scheduler):
        remote = monitor.check(write_array(tmp_path / "x.zarr", values[300:], (30, 8)))
    for found in (remote, monitor.check(scipy.sparse.csr_array(values[300:]))):
        for name in expected.data_vars:
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-6, err_msg=name)


def test_labels_masks_and_seasons_survive_saving(tmp_path):
    field = climate_field(months=132)
    pca = PCA(3, weights="coslat", anomalies="month")
    monitor = Monitor(pca, alpha=0.02).fit(write_field(tmp_path / "x.zarr", field[:120]))
    new = field[120:].copy()
    lat, lon = np.argwhere(new[0, 1:-1].notnull().values)[5] + [1, 0]
    new[4, lat, lon] += 50
    new[9] = np.nan
    found = monitor.check(new.isel(lat=slice(None, None, -1)))
    assert found.anomaly.sel(time=new.time[4])
    assert not found.anomaly[9]
    name = f"lat {field.lat.values[lat]}, lon {field.lon.values[lon]}"
    assert found.contribution[lat, lon] == found.contribution.max()
    assert monitor.feature_label(found.top_feature[4, 0]) == name
    assert next(iter(json.loads(found.contributors))) == name
    assert monitor.check(new[4]).anomaly.item()
    monitor.save(tmp_path / "m.zarr")
    for copy in (load(tmp_path / "m.zarr"), pickle.loads(pickle.dumps(monitor))):
        xr.testing.assert_allclose(copy.check(new), found)
    assert clone(monitor).get_params()["estimator__anomalies"] == "month"


def test_a_check_keeps_two_sample_dimensions():
    values = process(8, seed=5)(600).reshape(3, 200, 8)
    field = xr.DataArray(values, {"time": pd.date_range("2000", periods=200)}, ("run", "time", "x"))
    monitor = Monitor(PCA(5, sample_dims=["run", "time"])).fit(field[:, :150])
    new = field[:, 150:].copy()
    new[2, 10, 6] += 20
    found = monitor.check(new)
    assert found.anomaly.dims == ("run", "time")
    assert found.top_feature[2, 10, 0] == 6


@pytest.mark.parametrize(
    ("monitor", "rows", "message"),
    [
        (Monitor(PCA(2), alpha=0), 100, "alpha=0"),
        (Monitor("pca"), 100, "needs a PCA"),
        (Monitor(PCA(2)), 12, "longer reference"),
        (Monitor(PCA(29)), 30, "fewer components"),
    ],
)
def test_bad_input_is_named(monitor, rows, message):
    with pytest.raises(PCADistError, match=message):
        monitor.fit(process(40, seed=0)(rows))
    with pytest.raises(PCADistError, match="not fitted"):
        monitor.check(np.ones((3, 40)))


@pytest.mark.parametrize("level", [0.0, 0.3])
@pytest.mark.parametrize("balanced", [False, True])
def test_a_constant_feature_that_moves_is_flagged(level, balanced):
    values = process(10, seed=0)(1500)
    values[:, 4] = level
    monitor = Monitor(PCA(5, standardize=True, balance_variables=balanced)).fit(values[:500])
    new = values[500:]
    new[7, 4] += 1e-4
    found = monitor.check(new)
    assert (found.anomaly[7], found.top_feature[7, 0]) == (True, 4)
    assert found.anomaly.mean() < 0.025
    for feature in (-1, 10):
        with pytest.raises(PCADistError, match="between 0 and 9"):
            monitor.feature_label(feature)


def test_a_reference_is_never_ignored_and_info_describes_the_check(tmp_path, command):
    draw, model, output = process(10, seed=0), tmp_path / "m.zarr", tmp_path / "found.zarr"
    own, new = (write_array(tmp_path / name, draw(200), (50, 10)) for name in "xy")
    Monitor(PCA(5)).fit(own).save(model)
    assert "holds others" in command("monitor", model, new, output, "--reference", new).stderr
    assert command("monitor", model, new, output, "--reference", own).returncode == 0
    assert "Check of 200 samples" in command("info", output).stdout
    assert '"checked": 200' in command("info", output, "--json").stdout
