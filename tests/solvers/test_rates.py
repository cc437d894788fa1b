"""The planner measures the machine and the source, and tells how long a fit will take."""

import time

import numpy as np
import pytest
import zarr
from dask.utils import parse_timedelta

from pca_dist import PCA
from pca_dist.matrix import checkpoints, rates, spilling
from pca_dist.sources.formats.zarr_reader import ZarrReader
from tests.oracles import assert_exact, decaying, write_array

USUAL_FLOPS = rates.FLOPS[8]
LIMITED = {"n_components": 5, "unwritten": "fill", "memory_limit": "16GiB"}


@pytest.fixture(autouse=True)
def _nothing_learnt(monkeypatch):
    monkeypatch.setattr(rates, "_reads", {})


@pytest.fixture
def large(tmp_path):
    """The metadata of 48 GB, of which only one chunk is written."""
    array = zarr.create_array(
        tmp_path / "x.zarr", shape=(2 * 10**6, 6000), chunks=(500, 6000), dtype="f4"
    )
    array[0, 0] = 1
    return str(tmp_path / "x.zarr")


def with_speed(monkeypatch, speed):
    monkeypatch.setattr(rates, "_flops", lambda: speed * USUAL_FLOPS)


def with_read_rate(path, bytes_per_second):
    name = rates.timed_name(PCA(**LIMITED).prepare(path))
    rates._reads[name] = (2**30, 2**30 / bytes_per_second)


def test_only_large_work_probes_the_machine_once_and_a_plan_reads_no_values(monkeypatch, large):
    rates._flops.cache_clear()
    PCA(2).fit(decaying(300, 200))
    assert rates._flops.cache_info().misses == 0
    monkeypatch.setattr(ZarrReader, "__getitem__", lambda *_: pytest.fail("values were read"))
    assert PCA(**LIMITED).plan(large).seconds == PCA(**LIMITED).plan(large).seconds > 0
    assert rates._flops.cache_info().misses == 1
    assert 1e8 < rates._flops() < 1e13


def test_the_route_follows_the_machine_but_not_its_noise(monkeypatch, large):
    plans = {}
    for speed in (1 / 27, 0.6, 1, 1.7, 27):
        with_speed(monkeypatch, speed)
        plans[speed] = PCA(**LIMITED).plan(large)
    assert (plans[1 / 27].solver, plans[27].solver) == ("randomized", "gram")
    assert plans[1 / 27].seconds > plans[1].seconds > plans[27].seconds
    assert plans[0.6].seconds == plans[1].seconds == plans[1.7].seconds


@pytest.mark.parametrize(
    ("scratch", "room", "solver"),
    [(None, 2**40, "randomized"), (None, 0, "gram"), (False, 2**40, "gram")],
)
def test_a_slow_source_gets_one_pass_unless_the_others_come_from_scratch(
    monkeypatch, large, scratch, room, solver
):
    with_speed(monkeypatch, 1 / 9)
    monkeypatch.setattr(spilling, "room_bytes", lambda _: room)
    with_read_rate(large, 6e8 / 243)
    pca = PCA(**LIMITED, scratch=scratch)
    plan, data = pca.plan(large), pca.prepare(large)
    assert plan.solver == solver
    assert plan.seconds > data.nbytes / (6e8 / 243) / data.resources.cores


def test_a_sources_rate_is_learnt_from_a_fit(monkeypatch, tmp_path):
    values, read = decaying(400, 50), ZarrReader.__getitem__

    def slowly(reader, region):
        time.sleep(0.05)
        return read(reader, region)

    path = write_array(tmp_path / "x.zarr", values, (400, 50))
    monkeypatch.setattr(rates, "LARGE_BYTES", values.nbytes)
    monkeypatch.setattr(ZarrReader, "__getitem__", slowly)
    assert rates.read_rate(data := PCA(3).prepare(path)) is None
    before = PCA(3).plan(path).seconds
    assert_exact(PCA(3).fit(path), values)
    assert 0 < (learnt := rates.read_rate(data)) <= values.nbytes / 0.05
    assert PCA(3).plan(path).seconds > before
    assert_exact(PCA(3).fit(path), values)
    assert rates.read_rate(data) == learnt


def test_a_resumed_fit_has_the_rates_of_the_run_that_was_killed(monkeypatch, tmp_path, large):
    def run():
        with checkpoints.checkpointing(str(tmp_path), lambda: "job"):
            solvers.append(PCA(**LIMITED).plan(large).solver)
            if len(solvers) == 1:
                checkpoints._current.get().save("part", [np.zeros(1)])
                raise KeyboardInterrupt

    solvers = []
    with_speed(monkeypatch, 1 / 27)
    with pytest.raises(KeyboardInterrupt):
        run()
    with_speed(monkeypatch, 27)
    run()
    run()
    assert solvers == ["randomized", "randomized", "gram"]


@pytest.mark.parametrize(("method", "words"), [("pca", ""), ("kernel-pca", " for one read alone")])
def test_the_command_tells_the_time(command, tmp_path, method, words):
    path = write_array(tmp_path / "x.zarr", decaying(400, 50), (100, 50))
    lines = command("plan", path, "-k", 2, "--method", method).stdout.splitlines()
    expected = f"a second or so{words}, if each core reads 600 MB/s"
    assert lines[-1].split(maxsplit=1) == ["time", expected]


def test_the_command_tells_the_time_that_python_does(command, monkeypatch, large):
    with_speed(monkeypatch, 1)
    options = ["-k", 5, "--unwritten", "fill", "--memory-limit", "16GiB"]
    words = command("plan", large, *options).stdout.splitlines()[-1].split()
    seconds = parse_timedelta(words[2] + words[3].rstrip(","))
    assert 0.95 < seconds / PCA(**LIMITED).plan(large).seconds < 2  # with the scores
