"""What must not grow with the data, and what must not depend on how it is scheduled."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from pca_dist import PCA
from pca_dist.data import tree
from pca_dist.data.partition import Axes
from pca_dist.data.progress import reporting_to
from pca_dist.estimators import mapping
from pca_dist.linalg import krylov
from pca_dist.linalg.projection import Projection
from pca_dist.solvers import plan, scoring
from tests.oracles import (
    CountingStore,
    assert_exact,
    climate_field,
    decaying,
    small_blocks,
    with_spectrum,
    write_array,
)


@pytest.fixture
def by_rows(monkeypatch):
    monkeypatch.setattr(plan, "_routes", lambda problem, solvers: [(solvers[0], True, False)])


@pytest.mark.usefixtures("by_rows")
@pytest.mark.parametrize("solver", ["gram", "tsqr", "randomized"])
def test_the_length_of_a_run_changes_no_bit(tmp_path, monkeypatch, solver):
    values = decaying(77 * 64, 8)
    source, fits = write_array(tmp_path / "x.zarr", values, (64, 8)), []
    for tasks in (1024, 2):
        monkeypatch.setattr(tree, "_LOCAL_TASKS", tasks)
        monkeypatch.setattr(tree, "_TASKS_PER_THREAD", 1)
        steps = []
        with small_blocks(), reporting_to(lambda *step, steps=steps: steps.append(step)):
            fits.append(PCA(2, solver=solver).fit(source))
        assert steps[-1][1] == steps[-1][2]
    assert_exact(fits[1], values)
    np.testing.assert_array_equal(fits[0].components_, fits[1].components_)


@pytest.mark.usefixtures("by_rows")
def test_the_scheduler_sees_no_more_tasks_for_more_data(tmp_path, scheduler):
    counts = []
    with Client(scheduler) as client, small_blocks():
        for chunks in (128, 512):
            values = decaying(chunks * 32, 4)
            source = write_array(tmp_path / f"{chunks}.zarr", values, (32, 4))
            pca = PCA(2, solver="tsqr")
            assert pca.plan(source).grid.count == chunks
            before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
            assert_exact(pca.fit(source), values)
            after = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
            counts.append(after - before)
    assert counts[0] == counts[1]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=20), st.integers(1, 80))
def test_cuts_join_whole_chunks_and_split_only_those_that_are_too_long(chunks, length):
    edges = np.cumsum([0, *chunks])
    (ends,) = Axes((int(edges[-1]),), (edges,)).cut(length).ends
    assert (ends[0], ends[-1]) == (0, edges[-1])
    assert 0 < np.diff(ends).min() <= np.diff(ends).max() <= length
    for cut in np.setdiff1d(ends, edges):
        assert chunks[np.searchsorted(edges, cut) - 1] > length


def test_a_reconstruction_can_be_written_to_zarr_as_it_is(tmp_path, monkeypatch):
    field = climate_field(146)
    pca = PCA(3).fit(field)
    scores = pca.transform(field)
    monkeypatch.setattr(mapping, "BLOCK_BYTES", 8 * 84 * 25)
    lazy = pca.inverse_transform(scores.chunk(time=73))
    lazy.to_zarr(tmp_path / "x.zarr", consolidated=False)
    written = xr.open_dataarray(tmp_path / "x.zarr", engine="zarr", consolidated=False)
    xr.testing.assert_allclose(written, pca.inverse_transform(scores))


def blas_threads():
    return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}


def test_lazy_scores_share_the_cores_and_leave_blas_as_it_was(monkeypatch):
    values, during = decaying(400, 10), []
    pca, of = PCA(2).fit(values), Projection.of
    monkeypatch.setattr(Projection, "of", lambda *a: during.append(blas_threads()) or of(*a))
    monkeypatch.setattr(scoring, "BLOCK_BYTES", 80)
    scores = pca.transform(da.from_array(values, (1, 10)))
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        scores[:2].compute(scheduler="sync")
        assert during == [{1}, {1}]
        scores[:40].compute(scheduler="threads")
        assert blas_threads() == before


@pytest.mark.parametrize(
    "singular",
    [np.arange(1, 200) ** -0.5, np.ones(199), np.r_[3, 3, 3, 3, 2], np.geomspace(1, 1e-60, 99)],
    ids=["falling", "flat", "low rank", "steep"],
)
def test_a_gram_matrix_that_is_iterated_on_gives_the_same_answer(monkeypatch, singular):
    monkeypatch.setattr(krylov, "_LEAST_ITERATED", 100)
    values = with_spectrum(singular, 500, 400)
    assert_exact(PCA(8, solver="gram").fit(values), values)


def test_auto_leaves_a_slow_iteration_for_a_gram_matrix_without_reading_again(tmp_path):
    values = np.random.default_rng(0).standard_normal((3000, 1900), np.float32)
    store = CountingStore(write_array(tmp_path / "x.zarr", values, (500, 1900), compressors=None))
    pca = PCA(2).fit(store)
    assert pca.model_.record.attempts == ["randomized float32", "gram float32"]
    assert set(store.reads.values()) == {1}
    exact = np.linalg.eigvalsh(np.cov(values.T))[::-1][:2]
    np.testing.assert_allclose(pca.explained_variance_, exact, rtol=1e-6)
