"""Alarms come at their stated rate: a quick run of benchmarks/false_alarms.py, and of updates."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

from benchmarks.false_alarms import ALPHA, BATCH_ROWS, Case, sampler, simulate
from pca_dist import PCA, Monitor
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.estimators.pca.findings import principal_axes


def most_by_chance(trials):
    """More alarms than this would reject a rate of twice alpha."""
    return scipy.stats.binom.isf(0.01, trials, 2 * ALPHA)


@pytest.mark.parametrize(
    "case",
    [
        Case(300, 120, 0.9, noise=2),
        Case(300, 120, None, noise=2),
        Case(120, 300, 60),
        Case(500, 10, None, kind="skewed"),
        Case(500, 10, 3, kind="heavy tails"),
    ],
    ids=Case.label,
)
@pytest.mark.slow
def test_noise_modes_show_no_drift_and_hide_no_shift(case):
    flagged, drifted, detected = simulate(case, runs := 3)
    assert ALPHA / 3 <= flagged <= 2.5 * ALPHA
    assert runs * drifted.sum() <= most_by_chance(runs * len(BATCH_ROWS))
    assert (detected == 1).all()


@pytest.mark.parametrize(("k", "memory"), [(3, 0.98), (None, 0.95)])
@pytest.mark.slow
def test_persistent_samples_are_flagged_at_about_alpha(k, memory):
    flagged, drifted, _ = simulate(Case(500, 20, k, memory=memory), runs := 10)
    assert ALPHA / 4 <= flagged <= 3 * ALPHA
    assert runs * drifted.sum() <= most_by_chance(runs * len(BATCH_ROWS))


def test_the_wider_limits_of_persistent_data_still_catch_a_faulty_sensor():
    for seed in range(5):
        draw, _ = sampler(Case(500, 20, 3, memory=0.98), seed)
        monitor, faulty = Monitor(PCA(3)).fit(draw(500)), draw(300)
        faulty[:, 5] += 6
        assert monitor.check(faulty).anomaly.mean() > 0.95


def test_a_shift_of_one_persistent_mode_is_not_lost_among_the_others():
    for seed in range(5):
        draw, _ = sampler(Case(500, 20, None, memory=0.9), seed)
        monitor = Monitor(PCA()).fit(draw(500))
        pca = monitor.estimator_
        shift = 5 * np.sqrt(pca.explained_variance_[0]) * pca.components_[0]
        assert monitor.check(draw(200) + shift).mean_drift_p_value < ALPHA


@pytest.mark.parametrize(("features", "k"), [(60, 40), (60, 60), (400, 60)])
def test_rows_that_are_carried_through_updates_keep_the_rates(features, k):
    draw, _ = sampler(Case(100, features, k, noise=2), seed=0)
    seen = draw(100)
    monitor = Monitor(PCA(k)).fit(seen)
    for rows in (30, 50, 50, 100, 100, 200):
        inspection = monitor.inspection(batch := draw(rows))
        check, measured = inspection.dataset, inspection.latest
        assert not check.drift
        seen = np.vstack([seen, batch])
        old, new = monitor.estimator_, PCA(k).fit(seen)
        held_out = monitor.held_out_.followed_by(measured, max(100, len(seen) // 2))
        monitor.watching(
            new, held_out.carried(principal_axes(old.model_), principal_axes(new.model_))
        )
    check = monitor.check(draw(4000))
    assert not check.drift
    assert ALPHA / 4 <= check.anomaly.mean() <= 2.5 * ALPHA


@pytest.mark.parametrize("case", [Case(500, 200, 0.9, noise=2), Case(500, 20, None, memory=0.9)])
@pytest.mark.slow
def test_a_monitor_saved_without_unturned_scores_finds_no_false_drift(case):
    for seed in range(3):
        draw, pattern = sampler(case, seed)
        groups = (monitor := Monitor(PCA(case.k)).fit(draw(case.samples))).to_datasets()
        groups["held_out"] = groups["held_out"][["rows"]]
        loaded = Monitor.from_datasets(groups | {"": monitor.to_dataset()})
        assert not loaded.check(draw(2000)).drift
        assert loaded.check(draw(2000) + 4 * pattern).drift


def test_rows_follow_modes_that_flip_and_get_fewer():
    draw, _ = sampler(Case(2000, 12, 3), seed=1)
    monitor, batch = Monitor(PCA(3)).fit(draw(2000)), draw(50)
    old = principal_axes(monitor.estimator_.model_)
    new = replace(old, components=-old.components[:2], variances=old.variances[:2])
    carried = HeldOut.as_measured(monitor.measure(batch)).carried(old, new)
    centred = batch - monitor.estimator_.mean_
    scores = centred @ new.components.T
    q = np.square(centred - scores @ new.components).sum(axis=1)
    t2 = (scores**2 / new.variances).sum(axis=1)
    np.testing.assert_allclose(carried.values, np.column_stack([scores, q, t2]), atol=1e-9)
    np.testing.assert_allclose(carried.unturned, scores, atol=1e-9)
