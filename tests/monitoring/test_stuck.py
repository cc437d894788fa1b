"""Stuck and dead sensors are named, and those that hold their values by nature are not."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from pca_dist import PCA, Monitor, load
from pca_dist.diagnostics.stuck import Readings
from pca_dist.matrix.block import Block
from tests.oracles import process

pytestmark = pytest.mark.slow


def stuck(check):
    return [int(name.split()[1]) for name in json.loads(check.attrs["stuck"])]


def without_habits(monitor):
    """A monitor as the first release stored it."""
    return Monitor().watching(monitor.estimator_, replace(monitor.held_out_, habits=None))


@pytest.mark.parametrize("stored", [lambda monitor: monitor, without_habits])
def test_each_frozen_sensor_of_tennessee_eastman_is_named(data, stored):
    runs = np.load(data / "process/tep.npz")
    monitor, normal = stored(Monitor(PCA(11, standardize=True)).fit(runs["d00"])), runs["d00_te"]
    assert not monitor.check(normal).alarm
    for sensor in range(52):
        frozen = normal.copy()
        frozen[500:, sensor] = frozen[500, sensor]
        check = monitor.check(frozen)
        assert (stuck(check), bool(check.alarm)) == ([sensor], True)


@pytest.mark.parametrize("stored", [lambda monitor: monitor, without_habits])
def test_sensors_that_hold_their_values_by_nature_are_not_stuck(stored):
    draw, rng = process(8, seed=0), np.random.default_rng(0)

    def plant(rows, set_points):
        analyser, valve = rng.normal(size=rows // 20).repeat(20), (rng.random(rows) < 0.05).cumsum()
        others = [analyser, valve % 2, np.repeat(set_points, rows // len(set_points))]
        return np.column_stack([draw(rows), *others, np.ones(rows), rng.normal(size=rows).round()])

    monitor = stored(Monitor(PCA(5)).fit(plant(1200, [1, 2, 1, 3, 2, 1])))
    new = plant(6000, [2])
    assert not stuck(monitor.check(new))
    new[5000:, 8] = new[5000, 8]
    assert stuck(monitor.check(new)) == [8]


def test_a_saved_monitor_names_a_sensor_that_is_frozen_throughout_despite_gaps(tmp_path):
    draw = process(8, seed=1)
    Monitor(PCA(5)).fit(draw(300)).save(tmp_path / "monitor.zarr")
    new = draw(60)
    new[:, 2], new[::7, 2], new[20:45, 6] = 7, np.nan, np.nan
    alarms = json.loads(load(tmp_path / "monitor.zarr").check(new).attrs["alarms"])
    found = [(a["kind"], a["steps"], a["samples"]) for a in alarms if a["kind"] != "out of limits"]
    assert found == [("stuck", [1, 59], 51), ("dead", [20, 44], 25)]


def test_runs_merged_from_any_tiles_equal_those_counted_one_by_one():
    rng = np.random.default_rng(2)
    values = np.where(rng.random((200, 9)) < 0.3, np.nan, rng.integers(0, 2, (200, 9)))
    values[:, 0], values[:, 1] = rng.normal(size=200), np.nan
    readings = Readings.none(9)
    for rows in np.split(np.arange(200), [1, 2, 40, 43, 150]):
        for columns in np.split(rng.permutation(9), [4]):
            tile = Block(values[np.ix_(rows, columns)], rows, columns, {})
            readings = readings.merge(Readings.of(tile, 9))
    for column, habits in zip(values.T, readings.habits.T, strict=True):
        holds = [len(list(run)) for _, run in itertools.groupby(column[~np.isnan(column)])]
        outages = [len(list(run)) for gap, run in itertools.groupby(np.isnan(column)) if gap]
        assert list(habits) == [len(holds), max(holds, default=0), max(outages, default=1)]
