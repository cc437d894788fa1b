"""Kills, full disks, S3 errors and races: versions stay whole, and no sample counts twice."""

import errno
import itertools
import multiprocessing
import os
import signal
import sys
from contextlib import nullcontext

import dask.array as da
import fsspec
import numpy as np
import pytest
import xarray as xr
from distributed import Client

from pca_dist import PCA, PCADistError, load
from pca_dist.config import make_config
from pca_dist.jobs import run_job
from pca_dist.sources import locations
from pca_dist.store import results
from pca_dist.store.folders import Folder
from tests.oracles import assert_exact, decaying, small_blocks, write_array
from tests.services import dask_cluster, wait_until
from tests.updating import K3, append, update

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_retry_delays")]

VALUES = decaying(200, 6)
# Children start from one process that has imported this module, which saves seconds each.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """Puts a model folder in place, and returns its source, which has since grown from 120 to 200
    samples. Copying one is far quicker than fitting it, above all on S3."""
    first = tmp_path_factory.mktemp("first")
    source = write_array(first / "x.zarr", VALUES[:120], (50, 6))
    update(first / "model", source, K3, check=False)
    append(source, VALUES[120:])

    def copy_to(folder):
        system, path = locations.filesystem(str(folder))
        system.put(str(first / "model"), path, recursive=True)
        return source

    return copy_to


def whole_samples(folder):
    """How many samples the latest version has, which must be exact and have all its scores."""
    pca = load(folder)
    assert_exact(pca, VALUES[: pca.n_samples_])
    assert np.isfinite(xr.open_zarr(results.resolve(folder)).scores).all()
    return pca.n_samples_


def assert_recovers(folder, source):
    """Returns how many samples the latest version had before the rerun."""
    samples = whole_samples(folder)
    update(folder, source, keep=1)
    assert_exact(load(folder), VALUES)
    assert [version.facts["added"] for version in results.history(folder)] == [120, 80]
    system, path = locations.filesystem(str(folder))
    (left,) = (name for name in system.ls(path, detail=False) if name.endswith(".zarr"))
    assert os.path.basename(left).encode() in system.cat_file(f"{path}/latest.json")
    return samples


def update_until(folder, source, fault, step):
    """In a child: `fault` strikes at this change to the folder, or 150th change to the draft."""
    steps, inner = itertools.count(), itertools.count()
    changes = {"os.mkdir", "os.rename", "os.link"} | (
        {"os.remove", "shutil.rmtree"} if fault == "kill" else set()
    )
    struck = []

    def watch(event, arguments):
        writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (writing or event in changes) or not str(arguments[0]).startswith(str(folder)):
            return
        counts = "/000002-" not in str(arguments[0]) or not next(inner) % 150
        if struck or (counts and next(steps) == step):
            struck.append(True)
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sys.addaudithook(watch)
    try:
        update(folder, source, keep=1)
    except PCADistError as error:
        sys.exit(2 if "No space left" in str(error) else 1)
    sys.exit(3 if struck else 0)


@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_fault_at_any_step_of_publishing_leaves_a_whole_version(started, tmp_path, fault):
    seen = set()
    for step in itertools.count():
        source = started(folder := tmp_path / f"model{step}")
        child = PROCESSES.Process(target=update_until, args=(folder, source, fault, step))
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == (-signal.SIGKILL if fault == "kill" else 2)
        seen.add(assert_recovers(folder, source))
    assert seen == {120, 200}  # faults came both before and after the claim


def test_an_s3_outage_at_any_step_of_publishing_leaves_a_whole_version(s3, started):
    """Each run gets one step further than the last, and meets what that one left behind."""
    source = started(folder := f"{s3.url}/model")
    for method, key, samples in [
        ("GET", "latest.json", 120),
        ("PUT", "components/c", 120),
        ("PUT", "versions/000002.json", 120),
        ("PUT", "latest.json", 200),
        ("DELETE", "zarr.json", 200),
    ]:
        outage = []

        def fault(verb, path, method=method, key=key, outage=outage):
            outage.extend([500] * (verb == method and key in path))
            return outage and 500

        s3.fault = fault
        with nullcontext() if method == "DELETE" else pytest.raises(PCADistError):
            update(folder, source, keep=1)
        assert outage
        s3.fault = None
        assert whole_samples(folder) == samples
    assert_recovers(folder, source)


def test_a_claim_whose_answer_is_lost_still_counts(s3, started, monkeypatch):
    source = started(folder := f"{s3.url}/model")
    system, lost = fsspec.filesystem("s3", use_listings_cache=False), []
    put = system.pipe_file

    def unanswered(path, *arguments, **options):
        put(path, *arguments, **options)
        if "versions" in path:
            lost.append(path)
            raise ConnectionResetError

    monkeypatch.setattr(system, "pipe_file", unanswered)
    assert update(folder, source).title.startswith("Version 2")
    assert len(lost) == 1
    assert assert_recovers(folder, source) == 200


def test_a_store_without_create_if_absent_is_refused(s3, tmp_path, monkeypatch):
    system = fsspec.filesystem("s3", use_listings_cache=False)
    put = system.pipe_file
    monkeypatch.setattr(system, "pipe_file", lambda path, data, mode: put(path, data))
    with pytest.raises(PCADistError, match="If-None-Match"):
        update(
            f"{s3.url}/model", write_array(tmp_path / "x.zarr", VALUES, (50, 6)), K3, check=False
        )


@pytest.mark.parametrize(
    ("remote", "overtaken_before"), [(False, "score"), (False, "publish"), (True, "publish")]
)
def test_an_overtaken_run_adds_only_what_is_left(
    request, started, tmp_path, remote, overtaken_before
):
    folder = f"{request.getfixturevalue('s3').url if remote else tmp_path}/model"
    source, rivals = started(folder), [150, 170]

    def stage(name, step, *inputs):
        # Two versions on, and with the first of them deleted, this run's number is still taken.
        while name == overtaken_before and rivals:
            rows = rivals.pop(0)
            update(folder, write_array(tmp_path / f"{rows}.zarr", VALUES[:rows], (50, 6)), keep=1)
        return step(*inputs)

    config = {"job": "update", "source": str(source), "output": folder, "cluster": "threads"}
    run_job(make_config(config), stage)
    assert [version.facts["added"] for version in results.history(folder)] == [120, 30, 20, 30]
    assert_exact(load(folder), VALUES)


def race(folder, source, barrier, rounds):
    for _ in range(rounds):
        barrier.wait(60)
        update(folder, source, K3, keep=1)
        load(folder)
        barrier.wait(60)


def test_racing_processes_count_each_sample_once(tmp_path):
    folder, source = tmp_path / "model", write_array(tmp_path / "x.zarr", VALUES[:0], (50, 6))
    barrier = PROCESSES.Barrier(4)
    racers = [PROCESSES.Process(target=race, args=(folder, source, barrier, 5)) for _ in range(3)]
    for racer in racers:
        racer.start()
    for rows in np.split(VALUES, 5):
        append(source, rows)
        barrier.wait(60)
        barrier.wait(60)
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0, 0, 0]
    assert [version.facts["added"] for version in results.history(folder)] == [40] * 5
    assert_exact(load(folder), VALUES)


def test_a_reader_whose_version_is_deleted_gets_the_next(started, tmp_path, monkeypatch):
    source, read = started(folder := tmp_path / "model"), results._read

    def overtaken(*arguments):
        monkeypatch.setattr(results, "_read", read)
        update(folder, source, keep=1)
        return read(*arguments)

    monkeypatch.setattr(results, "_read", overtaken)
    assert load(folder).n_samples_ == 200


def test_a_damaged_pointer_is_mended_and_a_damaged_claim_named(started, tmp_path):
    source = started(folder := tmp_path / "model")
    (folder / "latest.json").write_text("{")
    assert_recovers(folder, source)
    (folder / "versions/000003.json").write_text('{"version": 3, "result": "../x.zarr"}')
    with pytest.raises(PCADistError, match="damaged"):
        Folder(str(folder)).latest()


def test_killing_a_worker_in_mid_fit_changes_nothing(tmp_path):
    values = decaying(600, 80)

    def fatal_once(block, fuse, block_id=None):
        if block_id == (7, 0) and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    with dask_cluster(workers=3) as (address, workers), Client(address), small_blocks(2**15):
        for dead, solver in enumerate(["gram", "randomized"], 1):
            fuse, chunks = tmp_path / solver, da.from_array(values, (50, 80))
            array = chunks.map_blocks(fatal_once, fuse, meta=values[:0])
            calm = PCA(3, solver=solver).fit(array)
            fuse.touch()
            shaken = PCA(3, solver=solver).fit(array)
            wait_until(lambda dead=dead: sum(w.poll() is not None for w in workers) == dead)
            np.testing.assert_array_equal(shaken.components_, calm.components_)
            assert_exact(shaken, values)
