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
from pca_dist.linalg.projection import Projection
from pca_dist.matrix import partition, tree
from pca_dist.matrix.progress import reporting_to
from tests.oracles import (
    assert_exact,
    climate_field,
    decaying,
    small_blocks,
    write_array,
)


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
@pytest.mark.slow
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
    (ends,) = partition.cut((int(edges[-1]),), (edges,), length)
    assert (ends[0], ends[-1]) == (0, edges[-1])
    assert 0 < np.diff(ends).min() <= np.diff(ends).max() <= length
    for cut in np.setdiff1d(ends, edges):
        assert chunks[np.searchsorted(edges, cut) - 1] > length


def test_a_reconstruction_can_be_written_to_zarr_as_it_is(tmp_path, monkeypatch):
    field = climate_field(146)
    pca = PCA(3).fit(field)
    scores = pca.transform(field)
    monkeypatch.setattr("pca_dist.matrix.sizing.BLOCK_BYTES", 8 * 84 * 25)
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
    monkeypatch.setattr("pca_dist.matrix.sizing.BLOCK_BYTES", 80)
    scores = pca.transform(da.from_array(values, (1, 10)))
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        scores[:2].compute(scheduler="sync")
        assert during == [{1}, {1}]
        scores[:40].compute(scheduler="threads")
        assert blas_threads() == before
