"""Generated shapes, chunkings, dtypes and options, against a float64 SVD."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from pca_dist import PCA
from tests.conftest import SOLVERS
from tests.oracles import assert_exact, exact_variances, prepared, small_blocks

DTYPES = ["f8", "f4", "f2", "i2", "u1", "?", ">f4", "i8"]


@st.composite
def arrays(draw):
    features = draw(st.lists(st.integers(1, 7), min_size=1, max_size=3))
    shape = (draw(st.integers(2, 60)), *features)
    chunks = tuple(draw(st.integers(-(-size // 5), size)) for size in shape)
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    values = rng.gamma(0.7, 9, shape).clip(max=250) * (rng.random(shape) < draw(st.floats(0.2, 1)))
    return values.astype(draw(st.sampled_from(DTYPES))), chunks


def as_source(kind, values, chunks):
    if kind == "zarr":
        return zarr.create_array(
            {}, data=values, chunks=chunks, config={"write_empty_chunks": True}
        )
    if kind == "sparse":
        return scipy.sparse.csr_array(values.reshape(len(values), -1).astype(float))
    return da.from_array(values, chunks) if kind == "dask" else values


@settings(max_examples=400)
@given(
    array=arrays(),
    kind=st.sampled_from(["numpy", "zarr", "dask", "sparse"]),
    solver=st.sampled_from(SOLVERS),
    center=st.booleans(),
    standardize=st.booleans(),
    share=st.floats(0, 1),
    block_bytes=st.sampled_from([64, 1024, 2**25]),
)
@pytest.mark.slow
def test_every_solver_agrees_with_an_svd(
    array, kind, solver, center, standardize, share, block_bytes
):
    values, chunks = array
    count = 1 + int(share * (min(len(values), values[0].size) - 1))
    source, before = as_source(kind, values, chunks), values.copy()
    with small_blocks(block_bytes):
        pca = PCA(count, solver=solver, center=center, standardize=standardize).fit(source)
        scores = np.asarray(pca.transform(source))
    assert_exact(pca, values, center=center, standardize=standardize)
    expected = prepared(values, center, standardize) @ pca.components_.T
    np.testing.assert_allclose(scores, expected, atol=1e-6 * (1 + np.abs(expected).max()))
    np.testing.assert_array_equal(values, before)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    order=st.permutations(["member", "time", "y", "x"]),
    solver=st.sampled_from(SOLVERS),
    wide=st.booleans(),
    standardize=st.booleans(),
    block_bytes=st.sampled_from([256, 2**25]),
)
@pytest.mark.slow
def test_masks_and_weights_hold_for_any_layout(seed, order, solver, wide, standardize, block_bytes):
    rng = np.random.default_rng(seed)
    shape = (2, 4, 12, 13) if wide else (3, 20, 3, 4)
    values, weights = rng.standard_normal(shape) + 50, rng.random(shape[2:])
    values[:, :, rng.random(shape[2:]) < 0.3] = np.nan
    values[1, rng.integers(shape[1])] = np.nan
    field = xr.DataArray(values, dims=("member", "time", "y", "x")).transpose(*order)
    field = field.chunk({dim: rng.integers(-(-n // 3), n + 1) for dim, n in field.sizes.items()})
    options = {"sample_dims": ["member", "time"], "standardize": standardize, "solver": solver}
    with small_blocks(block_bytes):
        pca = PCA(3, weights=xr.DataArray(weights, dims=("y", "x")), **options).fit(field)
        scores = pca.transform(field).compute()
    flat = values.reshape(shape[0] * shape[1], -1)
    exact = exact_variances(flat, standardize=standardize, weights=weights.ravel())[:3]
    np.testing.assert_allclose(pca.explained_variance_, exact, rtol=1e-6)
    np.testing.assert_allclose(scores.var(["member", "time"], ddof=1), exact, rtol=1e-6)
    land = np.isnan(pca.to_dataset().components.transpose("mode", "y", "x"))
    assert (land == np.isnan(values[0, 0])).all()


@settings(max_examples=60)
@given(seed=st.integers(0, 10**6), batches=st.lists(st.integers(1, 30), min_size=3, max_size=8))
@pytest.mark.slow
def test_any_batches_equal_one_fit(seed, batches):
    values = np.random.default_rng(seed).standard_normal((sum(batches), 9)) * np.arange(1, 10) + 1e6
    pca = PCA(2, standardize=bool(seed % 2))
    for batch in np.split(values, np.cumsum(batches)[:-1]):
        pca.partial_fit(batch)
    assert_exact(pca, values, standardize=bool(seed % 2))
    assert pca.n_samples_ == len(values)
