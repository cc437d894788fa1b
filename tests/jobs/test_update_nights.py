"""Four hundred nights of late data, revisions, gaps, missed and repeated runs, and kills."""

import itertools
import os
import signal
import sys

import numpy as np
import pandas as pd
import pytest
import zarr

from pca_dist.store.results import history
from tests.oracles import decaying
from tests.store.test_kills_and_races import PROCESSES
from tests.updating import K3, update

NIGHTS, WINDOW, HOURS = 400, "10d", 12
DATES = pd.date_range("2001", periods=(NIGHTS + 12) * HOURS, freq="2h")


def run(folder, source):
    return update(folder, source, K3, window=WINDOW, keep=1, check=False, scores=False)


def run_until_killed(folder, source, change):
    """In a child, which dies just before it makes this change to the folder."""
    changes, events = itertools.count(), {"os.mkdir", "os.rename", "os.link", "os.remove"}

    def watch(event, arguments):
        is_change = event in events or (event == "open" and arguments[2] & os.O_WRONLY)
        if is_change and str(arguments[0]).startswith(str(folder)) and next(changes) == change:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    run(folder, source)


class Archive:
    """A folder with a table for each day, of which it keeps a fortnight."""

    def __init__(self, path):
        self.path, self.values, self.days = path, decaying(len(DATES), 4) + 1e3, set()
        path.mkdir()

    def write(self, day):
        rows = slice(day * HOURS, (day + 1) * HOURS)
        table = pd.DataFrame(self.values[rows], DATES[rows].rename("time"), list("abcd"))
        table.to_parquet(self.path / f"{day:03}.parquet")
        self.days.add(day)

    def drop_before(self, first):
        for day in [day for day in self.days if day < first]:
            (self.path / f"{day:03}.parquet").unlink()
            self.days.remove(day)

    def window(self):
        rows = np.isin(np.arange(len(DATES)) // HOURS, list(self.days))
        rows &= DATES[rows][-1] - pd.Timedelta(WINDOW) < DATES
        return self.values[rows & ~np.isnan(self.values[:, 0])]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The source lacks")
def test_every_version_of_400_nights_equals_a_refit_of_its_window(tmp_path):
    folder, archive, rng = tmp_path / "m", Archive(tmp_path / "x"), np.random.default_rng(0)
    for day in range(12):
        archive.write(day)
    due, version, file_counts, kills, has_news = {}, 0, [], 0, False
    for day in range(12, 12 + NIGHTS):
        if rng.random() < 0.1:  # an hour without values
            archive.values[day * HOURS + rng.integers(HOURS - 1)] = np.nan
        delay = rng.choice([0, 2, 4, NIGHTS], p=[0.81, 0.08, 0.08, 0.03]) if day > 12 else 0
        due.setdefault(day + delay, []).append(day)
        arrived = due.pop(day, [])
        if rng.random() < 0.2:
            arrived.append(revised := rng.choice(sorted(archive.days)[-4:]))
            archive.values[revised * HOURS + np.arange(3), 1] += rng.normal(size=3)
        for each in arrived:
            archive.write(each)
        archive.drop_before(max(archive.days) - 14)
        has_news |= bool(arrived)
        if day % 6 > 1:  # the job runs on two nights in a row, and then misses four
            continue

        if rng.random() < 0.12:
            arguments = folder, archive.path, rng.integers(250)
            (child := PROCESSES.Process(target=run_until_killed, args=arguments)).start()
            child.join()
            assert child.exitcode in (0, -signal.SIGKILL)
            kills += bool(child.exitcode)
        run(folder, archive.path)
        if rng.random() < 0.1:
            assert "up to date" in run(folder, archive.path).title

        version, has_news = version + has_news, False
        (result,) = folder.glob("*.zarr")
        assert int(result.name[:6]) == version
        window = archive.window()
        variances, axes = np.linalg.eigh(np.cov(window.T))
        model = {
            name: zarr.open_array(result / name)[:]
            for name in ("explained_variance", "mean", "components")
        }
        np.testing.assert_allclose(model["explained_variance"], variances[:0:-1], 1e-9)
        np.testing.assert_allclose(model["mean"], window.mean(axis=0), 1e-12)
        np.testing.assert_allclose(abs(model["components"]), abs(axes.T[:0:-1]), 0, 1e-7)
        assert zarr.open_group(result).attrs["n_samples"] == len(window)
        file_counts.append(len(os.listdir(folder / "summaries")))

    records = [version.facts for version in history(folder)]
    assert sum("arrived late" in record.get("revised", "") for record in records) > 20
    assert [record["from_start"] for record in records].count(True) == 1
    assert kills > 5
    assert max(file_counts) < 2 * 64  # a tree of the most leaves that there can be
