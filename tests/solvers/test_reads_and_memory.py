"""The promises about reads and memory."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr

from pca_dist import PCA
from pca_dist.errors import MemoryLimitError
from tests.oracles import (
    CountingStore,
    assert_exact,
    climate_field,
    decaying,
    exact_variances,
    peak_bytes,
    small_blocks,
    with_spectrum,
    write_array,
    write_field,
)

pytestmark = pytest.mark.slow


def times_read(store):
    return set(store.reads.values())


@pytest.mark.parametrize("solver", ["auto", "gram", "tsqr", "incremental"])
@pytest.mark.parametrize("shape", [(4000, 20), (40_000, 256)])
def test_tall_data_is_read_once_and_once_more_for_scores(tmp_path, solver, shape):
    values = with_spectrum(np.arange(1, shape[1] + 1) ** -0.5, *shape).astype("f4")
    store = CountingStore(write_array(tmp_path / "x.zarr", values, (shape[0] // 8, shape[1] // 2)))
    pca = PCA(5, solver=solver).fit(store)
    assert (len(store.reads), times_read(store), pca.passes_) == (16, {1}, 1)
    scores = pca.score_dataset(store)
    assert times_read(store) == {1}
    scores.compute()
    assert times_read(store) == {2}


@pytest.mark.parametrize("solver", ["gram", "tsqr", "incremental"])
def test_masks_weights_standardising_and_anomalies_add_no_pass(tmp_path, solver):
    store = CountingStore(write_field(tmp_path / "x.zarr", climate_field(240), {"time": 20}))
    with small_blocks():
        PCA(3, weights="coslat", standardize=True, anomalies="month", solver=solver).fit(store)
    assert times_read(store) == {1}


@pytest.mark.parametrize("chunks", [(10, 20_000), (200, 1000), (50, 5000)])
@pytest.mark.parametrize("k", [5, 0.9, None])
def test_wide_data_that_fits_in_memory_is_read_once(tmp_path, chunks, k):
    values = decaying(200, 20_000)
    store = CountingStore(write_array(tmp_path / "x.zarr", values, chunks, compressors=None))
    pca = PCA(k).fit(store)
    assert (times_read(store), pca.passes_) == ({1}, 1)
    assert_exact(pca, values)


def test_wide_data_in_column_chunks_is_read_twice_at_most(tmp_path):
    values = decaying(300, 30_000)
    store = CountingStore(write_array(tmp_path / "x.zarr", values, (300, 500), compressors=None))
    pca = PCA(3, memory_limit="30MB", scratch=False).fit(store)
    assert (max(times_read(store)), pca.passes_) == (2, 2)
    assert_exact(pca, values)


@pytest.fixture(scope="module")
def large():
    """Each is 96 MB, with its exact variances."""
    arrays = {shape: decaying(*shape).astype("f4") for shape in [(240_000, 100), (400, 60_000)]}
    return {shape: (values, exact_variances(values)[:4]) for shape, values in arrays.items()}


@pytest.mark.parametrize(
    ("shape", "chunks", "solver"),
    [
        *[
            ((240_000, 100), (8000, 100), solver)
            for solver in ("gram", "tsqr", "randomized", "incremental")
        ],
        *[((240_000, 100), (240_000, 4), solver) for solver in ("auto", "tsqr")],
        *[((400, 60_000), (400, 2000), solver) for solver in ("gram", "tsqr", "randomized")],
        ((400, 60_000), (10, 60_000), "auto"),
        ((400, 60_000), (100, 6000), "auto"),
    ],
)
@pytest.mark.parametrize("through", ["zarr", "dask"])
def test_peak_memory_follows_the_limit_and_the_plan(
    tmp_path, large, shape, chunks, solver, through
):
    values, exact = large[shape]
    path = write_array(
        tmp_path / "x.zarr", values, chunks, compressors=zarr.codecs.BloscCodec(clevel=0)
    )
    source = path if through == "zarr" else da.from_zarr(path)
    pca = PCA(4, solver=solver, memory_limit="60MB")
    planned = pca.plan(source).memory_bytes
    _, peak = peak_bytes(lambda: pca.fit(source))
    assert peak <= planned <= 60e6
    np.testing.assert_allclose(pca.explained_variance_, exact, rtol=1e-6)


def test_sparse_data_is_never_made_dense():
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((100_000, 30_000), density=1e-4, format="csr", rng=rng)
    matrix = matrix @ scipy.sparse.diags_array(1 / np.arange(1, 30_001))
    pca = PCA(3, memory_limit="400MB")
    scores, peak = peak_bytes(lambda: pca.fit_transform(matrix))
    assert peak < 400e6  # dense, it would be 24 GB
    np.testing.assert_allclose(
        pca.explained_variance_, exact_variances(matrix[:, :60].toarray())[:3], rtol=1e-6
    )
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), pca.explained_variance_, rtol=1e-6)


@pytest.mark.parametrize("options", [{"solver": "gram", "n_components": 5}, {"n_components": None}])
def test_a_plan_that_cannot_fit_is_refused_before_any_read(options):
    def explode(block):
        raise AssertionError("a chunk was read")

    lazy = da.zeros((200_000, 200_000), chunks=(2000, 2000)).map_blocks(
        explode, meta=np.empty((0, 0))
    )
    with pytest.raises(
        MemoryLimitError, match=r"needs .*iB.*limit is 1.00 GiB.*raise memory_limit"
    ):
        PCA(memory_limit="1GiB", **options).fit(xr.DataArray(lazy, dims=("time", "x")))


@pytest.mark.parametrize("form", ["zarr", "sparse"])
def test_a_scattered_selection_does_not_hold_the_unselected_features(tmp_path, form):
    rng = np.random.default_rng(0)
    values = rng.random((4000, 10_000), np.float32) ** 8
    wanted = np.sort(rng.choice(10_000, 100, replace=False))
    if form == "zarr":
        source = write_array(tmp_path / "x.zarr", values, (100, 10_000), compressors=None)
    else:
        values *= values > 0.01
        source = scipy.sparse.csr_array(values)
    pca = PCA(3, select={"feature": {"labels": wanted}}, memory_limit="60MB")
    assert peak_bytes(lambda: pca.fit(source))[1] < 60e6 < values.nbytes
    assert_exact(pca, values[:, wanted])
