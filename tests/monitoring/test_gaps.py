"""Samples with gaps are judged on the values that they have."""

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, Monitor, PCADistError
from tests.oracles import process, write_array

pytestmark = pytest.mark.slow


def with_gaps(values, share, seed=0):
    return np.where(np.random.default_rng(seed).random(values.shape) < share, np.nan, values)


def test_tennessee_eastman_keeps_its_rates_with_gaps(data):
    runs = np.load(data / "process/tep.npz")
    monitor = Monitor(PCA(11, standardize=True)).fit(runs["d00"])
    whole, gappy = (monitor.check(x) for x in (runs["d00_te"], with_gaps(runs["d00_te"], 0.03)))
    assert abs(gappy.anomaly.mean() - whole.anomaly.mean()) < 0.02
    assert not gappy.alarm
    losses = []
    for fault in (1, 4, 5, 11):
        faulty = runs[f"d{fault:02}_te"][160:]
        holed = with_gaps(faulty, 0.03, fault)
        lost = 1.0 * monitor.check(faulty).anomaly - monitor.check(holed).anomaly
        losses.append(lost.mean())
        # Faults 4 and 11 show in XMV(10), and nothing can find them while that has a gap.
        assert abs(lost[~np.isnan(holed[:, 50])].mean()) < 0.02
    assert abs(np.mean(losses)) < 0.02


def test_with_every_mode_t2_is_the_mahalanobis_distance_of_the_values_that_are_there():
    draw = process(8, seed=0)
    reference, new = draw(300), with_gaps(draw(40), 0.3)
    check, covariance = Monitor(PCA()).fit(reference).check(new), np.cov(reference.T)
    for sample, t2 in zip(new - reference.mean(axis=0), check.t2, strict=True):
        has = ~np.isnan(sample)
        expected = sample[has] @ np.linalg.solve(covariance[has][:, has], sample[has])
        np.testing.assert_allclose(t2, expected, rtol=1e-6)
    assert (check.q < check.q_limit).all()


@pytest.mark.parametrize(("k", "share"), [(5, 0.03), (5, 0.4), (None, 0.4)])
def test_limits_keep_the_rate_of_false_alarms_and_find_a_fault(k, share):
    draw = process(30, seed=1)
    monitor, new = Monitor(PCA(k), alpha=0.05).fit(draw(3000)), with_gaps(draw(4000), share)
    check = monitor.check(new)
    # The rate has a standard error of 0.005, from the reference and the batch together.
    assert abs(check.anomaly.mean() - 0.05) < 0.02
    assert not check.alarm
    new[7, 4] = 30
    assert monitor.check(new[:20]).top_feature[7, 0] == 4


def test_losing_the_quiet_sensors_does_not_tighten_the_limit_on_the_noisy_ones():
    draw, rng = process(30, seed=2), np.random.default_rng(2)
    reference, new = (draw(3000) + rng.normal(size=(3000, 30)) * (np.arange(30) < 15) for _ in "ab")
    new[:, 20:] = np.nan
    assert Monitor(PCA(5)).fit(reference).check(new).anomaly.mean() < 0.025


def test_chunks_and_stretches_change_nothing(tmp_path, monkeypatch):
    draw = process(40, seed=3)
    monitor, new = Monitor(PCA(5)).fit(draw(500)), with_gaps(draw(300), 0.02)
    new[5], new[90:170, 3], new[200:260, 31] = np.nan, np.nan, 7
    expected = monitor.check(new)
    assert np.isnan(expected.q[5])
    assert expected.attrs["stuck"] == '["feature 31", "feature 3"]'
    parts = np.array_split(np.arange(300), 7)
    monkeypatch.setattr("pca_dist.estimators.monitor.checks.stretches", lambda *_: parts)
    found = monitor.check(write_array(tmp_path / "new.zarr", new, (32, 16)))
    for name in ("t2", "q", "t2_limit", "q_limit", "anomaly"):
        np.testing.assert_allclose(found[name], expected[name])
    assert found.attrs["alarms"] == expected.attrs["alarms"]


def test_an_ensemble_with_gaps_is_checked_and_an_infinity_is_refused():
    draw, dims = process(12, seed=4), ("member", "time", "x")
    reference, new = (xr.DataArray(draw(600).reshape(3, 200, 12), dims=dims) for _ in "ab")
    monitor = Monitor(PCA(5, sample_dims=dims[:2])).fit(reference)
    new[1, 50, 2], new[1, 50, 3] = np.nan, 40
    check = monitor.check(new)
    assert check.alarm
    assert check.q_limit[1, 50] < check.q_limit[0, 50] == monitor.q_limit_
    new[0, 0, 0] = np.inf
    with pytest.raises(PCADistError, match="infinite"):
        monitor.check(new)
