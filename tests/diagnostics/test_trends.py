"""Clocks, counters and meters neither hide a fault nor raise an alarm."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pca_dist import PCA, Monitor, load
from pca_dist.store.results import resolve
from tests.oracles import process, write_array, write_field
from tests.updating import append, update

ROWS = np.arange(1300.0)
COUNTERS = {
    "row number": lambda rng: ROWS,
    "clock": lambda rng: 1.7e9 + 180 * ROWS,
    "day number": lambda rng: ROWS // 144,
    "meter": lambda rng: np.cumsum(rng.exponential(size=1300) * (rng.random(1300) < 0.3)),
    "meter that rolls over": lambda rng: (ROWS + 300) % 900,
    "countdown": lambda rng: np.exp(-ROWS / 400),
    "noisy ramp": lambda rng: ROWS / 100 + rng.standard_normal(1300),
}


def plant(counter="row number", seed=0):
    """Twenty sensors and a counter. Sensor 5 fails in the last 150 rows."""
    sensors = process(20, seed, rank=3)(1300)
    sensors[1150:, 5] += 5
    return np.column_stack([sensors, COUNTERS[counter](np.random.default_rng(seed))])


@pytest.mark.parametrize("counter", COUNTERS)
@pytest.mark.parametrize("pca", [PCA(), PCA(0.9), PCA(3, standardize=True)], ids=str)
@pytest.mark.slow
def test_a_check_with_a_counter_equals_one_without_it(counter, pca):
    values = plant(counter)
    monitor = Monitor(pca).fit(values[:1000])
    check = monitor.check(values[1000:])
    expected = Monitor(pca).fit(values[:1000, :20]).check(values[1000:, :20])
    assert list(monitor.trending_features_) == [20]
    for name in ("t2", "t2_limit", "anomaly", "drift"):
        np.testing.assert_allclose(check[name], expected[name], rtol=1e-5, err_msg=name)
    assert check.anomaly[:150].mean() < 0.05
    assert check.anomaly[150:].mean() > 0.8
    assert not monitor.check(values[1000:1150]).drift


def test_sensors_that_wander_cycle_or_step_stay_watched():
    for seed in range(6):
        cycles = [np.sin(2 * np.pi * ROWS / 5.08), ROWS % 24, ROWS % 130, ROWS > 400, ROWS // 500]
        values = np.column_stack([process(20, seed, memory=0.98)(1300), *cycles])
        assert not len(Monitor(PCA(3)).fit(values).trending_features_)


def test_a_trend_of_the_whole_process_is_drift():
    values = process(20, seed=0)(1300) + ROWS[:, None] / 20
    monitor = Monitor(PCA(6)).fit(values[:1000])
    assert not len(monitor.trending_features_)
    values[1000:] += 100
    assert monitor.check(values[1000:]).anomaly.all()


@pytest.mark.slow
def test_the_counter_is_named_after_saving_and_by_the_command(tmp_path, command):
    labels = {
        "time": pd.date_range("2000", periods=1300),
        "tag": [*"abcdefghijklmnopqrst", "hours"],
    }
    field = xr.DataArray(plant(), labels, ("time", "tag"), "v")
    field[7] = np.nan
    reference = write_field(tmp_path / "x.zarr", field[:1000], {"time": 300, "tag": 8})
    new = write_field(tmp_path / "y.zarr", field[1000:], {"time": 100})
    monitor = Monitor(PCA(3, anomalies="month")).fit(reference)
    expected = monitor.check(new)
    assert json.loads(expected.trending) == ["hours"]
    assert expected.contribution.idxmax() == "f"
    monitor.save(tmp_path / "monitor.zarr")
    xr.testing.assert_allclose(load(tmp_path / "monitor.zarr").check(new), expected)
    monitor.estimator_.save(tmp_path / "pca.zarr")
    done = command("monitor", tmp_path / "pca.zarr", new, tmp_path / "check.zarr")
    assert "hours (trending" in done.stdout
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "check.zarr").q, expected.q, rtol=1e-6)


@pytest.mark.slow
def test_updates_watch_the_sensors_and_keep_the_counter_in_the_model(paths):
    (folder, source), values = paths, plant()
    write_array(source, values[:300], (100, 21))
    update(folder, source, {"n_components": 3})
    for start, stop in [(300, 500), (500, 800), (800, 1150)]:
        append(source, values[start:stop])
        findings = update(folder, source, hold_on_drift=True).findings
        assert not findings["drift"]
        assert findings["anomalies"] < 0.05 * findings["checked"]
    assert load(folder).explained_variance_[0] == pytest.approx(ROWS[:1150].var(ddof=1), rel=1e-4)
    append(source, values[1150:])
    assert update(folder, source).findings["drift"]
    assert xr.open_zarr(resolve(folder), group="check").anomaly.mean() > 0.8
