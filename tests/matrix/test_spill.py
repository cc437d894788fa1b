"""A slow source is read once, through a nameless file that holds what was decoded."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import scipy.sparse
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st

from pca_dist import PCA, load
from pca_dist.matrix import spilling
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.progress import reporting_to
from pca_dist.matrix.sizing import Plan
from pca_dist.sources import scratch_file
from pca_dist.sources.spill import Spill
from tests.oracles import assert_exact, decaying, small_blocks, write_array
from tests.services import wait_until


class Slow:
    def __init__(self, values, seconds=0.002):
        self.values, self.seconds, self.reads = values, seconds, 0

    def __getitem__(self, region):
        self.reads += 1
        time.sleep(self.seconds)
        return self.values[region].copy()


def tiles(shape, steps):
    starts = np.ndindex(*(-(-size // step) for size, step in zip(shape, steps, strict=True)))
    for start in starts:
        ends = zip(start, steps, shape, strict=True)
        yield tuple(slice(at * step, min((at + 1) * step, size)) for at, step, size in ends)


def open_in(folder):
    links = psutil.Process().num_fds()
    targets = (Path(f"/proc/self/fd/{number}") for number in range(2 * links + 64))
    return [t for t in targets if t.is_symlink() and str(folder) in str(t.readlink())]


@pytest.fixture
def nothing_kept(monkeypatch):
    of = Blocks.of

    def unkept(matrix, needs):
        is_fit = isinstance(needs, Plan) and needs.kept
        return of(matrix, replace(needs, kept=0, reads=5) if is_fit else needs)

    monkeypatch.setattr(Blocks, "of", unkept)
    monkeypatch.setattr(spilling, "LEAST_BYTES", 0)
    with small_blocks(2**18):
        yield


STEPS = st.tuples(st.integers(3, 9), st.integers(3, 7), st.integers(2, 4))


@given(STEPS, STEPS, st.booleans())
def test_any_later_cut_comes_from_the_file(first, later, sparse):
    values = np.random.default_rng(0).poisson(0.3, (9, 7, 4)).astype(np.float32)
    if sparse:
        values = scipy.sparse.csr_array(values[..., 0])
    source, kept = Slow(values, 0), Spill(None)
    kept._variables[0].savings.seconds = np.inf
    for region in tiles(values.shape, first[: values.ndim]):
        kept.read(source, 0, region, True)
    reads = source.reads
    for region in tiles(values.shape, later[: values.ndim]):
        again = kept.read(source, 0, region, True)
        assert again.shape == values[region].shape
        assert (again != values[region]).sum() == 0
    assert source.reads == reads


@pytest.mark.parametrize("obstacle", ["memory", "no room", "full"])
def test_without_room_on_a_disk_the_source_is_read_again(tmp_path, monkeypatch, obstacle):
    def full(*_):
        raise OSError(28, "No space left on device")

    if obstacle == "memory":
        mounts = [
            psutil.disk_partitions(True)[0]._replace(mountpoint=str(tmp_path), fstype="tmpfs")
        ]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    elif obstacle == "no room":
        monkeypatch.setattr(scratch_file.shutil, "disk_usage", lambda _: (10**9, 0, 10**8))
    else:
        monkeypatch.setattr(scratch_file.os, "pwrite", full)
    source, kept, region = Slow(np.eye(4)), Spill(str(tmp_path)), np.s_[0:4, 0:4]
    for _ in range(2):
        np.testing.assert_array_equal(kept.read(source, 0, region, True), np.eye(4))
    assert source.reads == 2


@pytest.mark.parametrize("scratch", [True, False])
def test_the_fit_and_the_scores_fetch_each_chunk_once(s3, tmp_path, command, nothing_kept, scratch):
    values, fetched = decaying(2400, 100), []
    write_array(f"{s3.url}/x.zarr", values, (200, 50))
    s3.fault = lambda method, path: fetched.append((method, path)) if "/c/" in path else None
    folder = tmp_path / "scratch" if scratch else "false"
    options = "-k", 3, "--solver", "randomized", "--scratch", folder
    assert command("fit", f"{s3.url}/x.zarr", tmp_path / "m.zarr", *options).returncode == 0
    assert (len(fetched) == len(set(fetched))) == scratch
    assert_exact(load(tmp_path / "m.zarr"), values)
    assert not open_in(tmp_path)
    assert not list(tmp_path.glob("scratch/*"))


def test_workers_keep_their_own_blocks_until_the_fit_ends(
    tmp_path, scheduler, nothing_kept, by_rows
):
    values, seen = decaying(4000, 60), []
    source, folder = write_array(tmp_path / "x.zarr", values, (250, 60)), tmp_path / "scratch"

    def spills():
        return sum(client.run(lambda: len(spilling._spills)).values())

    with Client(scheduler) as client:
        with reporting_to(lambda *_: seen.append(spills())):
            model = PCA(3, solver="randomized", scratch=folder, memory_limit="1GiB").fit(source)
        wait_until(lambda: spills() == 0, seconds=20)
    assert_exact(model, values)
    assert max(seen) == 2
