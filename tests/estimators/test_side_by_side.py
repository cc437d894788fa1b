"""The fits of a `ForEach` overlap, within the memory limit and with the same results."""

import threading
import time

import dask
import numpy as np
import pytest
from distributed import Client
from prefect.client.schemas.filters import FlowRunFilter

from pca_dist import PCA, ForEach, PCADistError, flows
from pca_dist.config import make_config
from pca_dist.errors import MemoryLimitError
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.progress import Watcher, progress_of, watched_by
from tests.estimators.test_for_each import layered, svd
from tests.oracles import peak_bytes
from tests.services import wait_until


@pytest.fixture(autouse=True)
def two_threads():
    with dask.config.set(num_workers=2):
        yield


@pytest.fixture
def passes_meet(monkeypatch):
    """The first two passes wait for each other, so they fail unless they overlap."""
    merged, barrier, met = Blocks._merged, threading.Barrier(2, timeout=20), []

    def meeting(self, *arguments):
        if len(met) < 2:
            met.append(threading.get_ident())
            barrier.wait()
        return merged(self, *arguments)

    monkeypatch.setattr(Blocks, "_merged", meeting)


def stored(folder, data):
    chunked = data.chunk({"layer": 1, "token": data.sizes["token"] // 20})
    chunked.to_zarr(folder / "x.zarr", consolidated=False)
    return str(folder / "x.zarr")


def assert_variances(each, data):
    for layer, fit in each.estimators_.items():
        expected = svd(data.sel(layer=layer).values)[1][: fit.n_components_]
        np.testing.assert_allclose(fit.explained_variance_, expected, rtol=1e-6)


def test_fits_overlap_on_threads_and_their_passes_are_watched(tmp_path, passes_meet):
    threads = set()

    class Noting(Watcher):
        def advanced(self, *_):
            threads.add(threading.get_ident())

    with watched_by(Noting()):
        each = ForEach(PCA(3), "layer").fit(stored(tmp_path, data := layered()))
    assert len(threads) >= 2
    assert_variances(each, data)


@pytest.mark.slow
def test_fits_overlap_on_a_cluster(tmp_path, scheduler, passes_meet):
    with Client(scheduler):
        each = ForEach(PCA(0.9), "layer").fit(stored(tmp_path, data := layered()))
    assert_variances(each, data)


@pytest.mark.slow
def test_a_flow_shows_passes_that_overlap(tmp_path, prefect_client, passes_meet):
    paths = {"source": stored(tmp_path, layered()), "output": str(tmp_path / "m.zarr")}
    job = {"cluster": "threads", "for_each": "layer", "method": {"n_components": 2}}
    state = flows.fit(make_config(paths | job), return_state=True)
    run = FlowRunFilter(id={"any_": [state.state_details.flow_run_id]})

    def passes():
        tasks = prefect_client.read_task_runs(flow_run_filter=run)
        return [task for task in tasks if task.name.startswith("Summarising") and task.end_time]

    wait_until(lambda: len(passes()) == 4)
    first, second, *_ = sorted(passes(), key=lambda task: task.start_time)
    assert second.start_time < first.end_time


@pytest.mark.slow
def test_fits_share_the_memory_limit(tmp_path):
    path, limit = stored(tmp_path, data := layered(20_000, 60)), 24 * 2**20
    each = ForEach(PCA(3, memory_limit=limit), "layer")
    assert each.plan(path).memory_bytes <= limit
    assert peak_bytes(lambda: each.fit(path))[1] <= limit
    assert_variances(each, data)


def test_a_fit_that_outgrows_its_share_is_made_alone(monkeypatch):
    fit = PCA._fit

    def greedy(self, data):
        if data.resources.threads < 2:
            raise MemoryLimitError("Too little.")
        return fit(self, data)

    monkeypatch.setattr(PCA, "_fit", greedy)
    assert_variances(ForEach(PCA(2), "layer").fit(data := layered()), data)


def test_a_failure_names_its_value_and_stops_the_other_fits(monkeypatch):
    def failing_or_long(self, data):
        if data.fields[0].values[(slice(0, 1), slice(0, 1))].item() == 0:
            raise PCADistError("No good.")
        advance = progress_of("Reading", 3000)
        for _ in range(3000):
            advance(1)
            time.sleep(0.01)
        finished.append(True)

    finished, data = [], layered()
    monkeypatch.setattr(PCA, "_fit", failing_or_long)
    with pytest.raises(PCADistError, match="For layer embed: No good"):
        ForEach(PCA(2), "layer").fit(data * data.depth)
    assert not finished
