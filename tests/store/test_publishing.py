"""Odd names, failed listings, plain disks, abandoned drafts and runs that publish at once."""

import errno
import multiprocessing
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
import xarray as xr
from fsspec.implementations.memory import MemoryFileSystem

from pca_dist import PCA, PCADistError, load
from pca_dist.errors import OutputExistsError, TransientError
from pca_dist.matrix.resources import Resources
from pca_dist.sources import owners
from pca_dist.store import drafts, files, labels, publishing, records, results, turns
from pca_dist.store.outputs import Output
from pca_dist.store.publishing import Destination
from tests.oracles import assert_exact, decaying, write_array
from tests.updating import K3, append, update

pytestmark = pytest.mark.usefixtures("no_retry_delays")

VALUES = decaying(60, 6)
# Forked children cost nothing to start. They use only the disk, and no thread of the parent.
PROCESSES = multiprocessing.get_context("fork")
ELSEWHERE = "00000000-1-000000000000"  # the tag of a process on another machine


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("s3").url


def save(output, number, overwrite=True):
    """Publish the smallest of results, whose one array is in three files that hold `number`."""
    destination = Destination.checked(output, overwrite)
    with destination.draft() as draft:
        fill(draft, number)
        destination.publish(draft)


def fill(draft, number):
    for name in ("0", "1", "2"):
        files.write_file(f"{draft}/T [K]/c/{name}", b"%d" % number)
    root = b'{"attributes": {"software": "pca-dist", "format_version": 1, "number": %d}, '
    listing = b'"consolidated_metadata": {"metadata": {"T [K]": {}}}}'
    files.write_file(f"{draft}/zarr.json", root % number + listing)


def number_in(output):
    """The number of the result, which must be whole and of one run."""
    number = publishing.root_metadata(output)["attributes"]["number"]
    assert [int(files.read_file(f"{output}/T [K]/c/{name}")) for name in "012"] == [number] * 3
    return number


def in_child(action):
    child = PROCESSES.Process(target=action)
    child.start()
    return child


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("name", ["run[1].zarr", "run?.zarr", "r*.zarr"])
@pytest.mark.slow
def test_a_name_is_never_a_pattern(folder, name):
    save(f"{folder}/run1.zarr", 7)
    for number in range(3):
        save(f"{folder}/{name}", number)
    assert (number_in(f"{folder}/run1.zarr"), number_in(f"{folder}/{name}")) == (7, 2)
    assert files.entries(folder) == {"run1.zarr", name}


@pytest.mark.slow
def test_a_result_with_odd_names_is_saved_again_and_again_on_s3(s3):
    output = f"{s3.url}/ann@work/run[1].zarr"
    for number in range(3):
        dataset = xr.Dataset({"T [K]": ("x", [number])}, attrs={"source": ""})
        Output.checked(output, "save", True).save({"": dataset}, Resources.detect(None, local=True))
    assert results.read_result(output)[""]["T [K]"] == [2]
    assert files.entries(f"{s3.url}/ann@work") == {"run[1].zarr"}


@pytest.mark.parametrize("failing", ["draft-", "/m.zarr/"])
def test_a_failed_listing_loses_no_part_of_a_result(tmp_path, monkeypatch, failing):
    output, listing = f"memory://{tmp_path.name}/m.zarr", MemoryFileSystem.ls
    save(output, 1)

    def ls(self, path, *arguments, **options):
        if failing in path and path.endswith("/c"):
            raise ConnectionResetError
        return listing(self, path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(MemoryFileSystem, "find", fsspec.AbstractFileSystem.find)
        patch.setattr(MemoryFileSystem, "ls", ls)
        with pytest.raises(TransientError):
            save(output, 2)
    assert number_in(output) == 1
    save(output, 3)
    assert number_in(output) == 3
    assert files.entries(f"memory://{tmp_path.name}") == {"m.zarr"}


@pytest.mark.slow
def test_a_412_that_names_no_condition_means_that_the_key_is_taken(s3, tmp_path, monkeypatch):
    refusals = []

    def as_minio(status, content):
        refusals.extend([status] * (status == 412))
        return re.sub(rb"<Condition>.*</Condition>", b"", content)

    monkeypatch.setattr(s3, "reword", as_minio)
    source = write_array(tmp_path / "x.zarr", VALUES, (20, 6))
    update(f"{s3.url}/model", source, K3, check=False, scores=False)
    assert refusals
    assert_exact(load(f"{s3.url}/model"), VALUES)


@pytest.fixture
def no_links(monkeypatch):
    """As on an SMB mount, which also cannot flush a folder."""
    fsync = os.fsync

    def link(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    def flush(descriptor):
        if os.path.isdir(descriptor):
            raise OSError(errno.EINVAL, "Invalid argument")
        fsync(descriptor)

    monkeypatch.setattr(os, "link", link)
    monkeypatch.setattr(os, "fsync", flush)


@pytest.mark.usefixtures("no_links")
def test_a_model_folder_needs_no_hard_links(paths):
    model, source = paths
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "link", os.replace)  # only so that Zarr can write the source
        write_array(source, VALUES[:40], (20, 6))
    update(model, source, K3, check=False)
    append(source, VALUES[40:])
    update(model, source)
    assert_exact(load(model), VALUES)
    assert sorted(os.listdir(model / "versions")) == ["000001.json", "000002.json"]


@pytest.mark.usefixtures("no_links")
@pytest.mark.slow
def test_without_links_each_claim_has_one_winner_even_after_a_kill(tmp_path):
    def killed_in_its_turn():
        records.rename = die
        records.write_record(str(tmp_path / "0.json"), b"dead", exclusive=True)

    def race():
        for claim in range(15):
            barrier.wait(60)
            own = b"%d" % os.getpid()
            won = records.write_record(str(tmp_path / f"{claim}.json"), own, exclusive=True)
            barrier.wait(60)
            assert won == ((tmp_path / f"{claim}.json").read_bytes() == own)

    in_child(killed_in_its_turn).join()
    assert len(os.listdir(tmp_path)) == 2
    barrier = PROCESSES.Barrier(3)
    racers = [in_child(race) for _ in range(3)]
    assert [racer.join() or racer.exitcode for racer in racers] == [0, 0, 0]
    drafts.clear_abandoned(str(tmp_path), records.PARTIAL_FILES)
    assert set(os.listdir(tmp_path)) == {f"{claim}.json" for claim in range(15)}


@pytest.mark.parametrize("dies_at_move", [1, 2])
def test_the_next_run_clears_what_a_killed_one_left(tmp_path, dies_at_move):
    output = str(tmp_path / "m.zarr")

    def killed():
        moves = [publishing._move] * (dies_at_move - 1) + [die]
        publishing._move = lambda source, target: moves.pop(0)(source, target)
        save(output, 2)

    save(output, 1)
    in_child(killed).join()
    assert len(os.listdir(tmp_path)) == 3
    assert number_in(publishing.last_good(output)) == 1
    save(output, 3)
    assert os.listdir(tmp_path) == ["m.zarr"]


def test_a_killed_runs_draft_is_cleared_by_a_run_with_another_output(tmp_path):
    in_child(lambda: die(fill(drafts.draft_beside(str(tmp_path / "monday.zarr")), 1))).join()
    assert len(os.listdir(tmp_path)) == 1
    save(tmp_path / "tuesday.zarr", 2)
    assert os.listdir(tmp_path) == ["tuesday.zarr"]


@pytest.mark.slow
def test_a_draft_is_cleared_only_when_its_run_must_be_dead(folder, monkeypatch):
    output = f"{folder}/m.zarr"
    live = drafts.draft_beside(output)
    unknown = [drafts.beside(output, f"draft-{tag}") for tag in (ELSEWHERE, "3fa9c1d2e4b5")]
    foreign = drafts.beside(output, "draft-notes")
    for draft in (live, foreign, *unknown):
        fill(draft, 0)
    save(output, 1)
    assert len(files.entries(folder)) == 5
    monkeypatch.setattr(drafts, "IDLE_SECONDS", -60)
    save(output, 2)
    assert {f"{folder}/{name}" for name in files.entries(folder)} == {output, live, foreign}


def test_an_old_draft_that_is_still_written_to_is_kept(tmp_path):
    draft = Path(drafts.beside(str(tmp_path / "m.zarr"), f"draft-{ELSEWHERE}"))
    fill(draft, 0)
    last_week = time.time() - 7 * 24 * 3600
    for path in (draft, *draft.rglob("*")):
        os.utime(path, None if path.name == "2" else (last_week, last_week))
    save(tmp_path / "m.zarr", 1)
    assert draft.exists()


@pytest.mark.slow
def test_racing_overwrites_all_succeed_and_leave_one_whole_result(folder):
    output = f"{folder}/m.zarr"
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(save, [output] * 4, range(4)))
    assert number_in(output) in range(4)
    assert files.entries(folder) == {"m.zarr"}


@pytest.mark.slow
def test_a_run_that_loses_without_overwrite_is_told_so(folder):
    destination = Destination.checked(f"{folder}/m.zarr", overwrite=False)
    with destination.draft() as draft:
        fill(draft, 1)
        save(destination.location, 2, overwrite=False)
        with pytest.raises(OutputExistsError, match="another run, which finished before"):
            destination.publish(draft)
    assert number_in(destination.location) == 2


@pytest.mark.slow
def test_a_turn_on_another_machine_lasts_as_long_as_its_heartbeat(tmp_path, monkeypatch):
    output = str(tmp_path / "m.zarr")
    monkeypatch.setattr(owners, "is_alive", lambda name: None)
    monkeypatch.setattr(turns, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(turns, "SILENCE_SECONDS", 1.0)
    monkeypatch.setitem(turns.PATIENCE_SECONDS, "disk", 1.5)
    turn = drafts.beside(output, "turn")
    with turns.taking_turns(turn, output), pytest.raises(PCADistError, match="still publishing"):
        save(output, 1)
    monkeypatch.setattr(turns, "HEARTBEAT_SECONDS", 600)
    monkeypatch.setattr(turns, "SILENCE_SECONDS", 0.05)
    with turns.taking_turns(turn, output) as confirm:
        save(output, 2)
        with pytest.raises(PCADistError, match="taken over"):
            confirm()
    assert number_in(output) == 2


@pytest.mark.slow
def test_a_reader_never_mixes_the_groups_of_two_results(tmp_path, monkeypatch):
    output, restore = tmp_path / "m.zarr", labels.with_multi_indexes
    PCA(3).fit(VALUES[:20]).save(output)

    def overtaken(dataset):
        monkeypatch.setattr(labels, "with_multi_indexes", restore)
        PCA(3).fit(VALUES[:40]).save(output, overwrite=True)
        return restore(dataset)

    monkeypatch.setattr(labels, "with_multi_indexes", overtaken)
    assert_exact(load(output), VALUES[:40])
