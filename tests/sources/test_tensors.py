""".npy, .npz and safetensors files, and bfloat16."""

import os
import pickle

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from safetensors.numpy import save_file

from pca_dist import PCA, PCADistError
from pca_dist.sources.formats import deflated, open_source, raw
from tests.oracles import assert_exact, counts, decaying, peak_bytes, small_blocks

WRITERS = {
    "x.npy": lambda path, arrays: np.save(path, arrays["x"]),
    "x.npz": lambda path, arrays: np.savez(path, **arrays),
    "small.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "x.safetensors": lambda path, arrays: save_file(arrays, path, {"format": "pt"}),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8])
def test_shards_equal_the_array_and_keep_their_ids(tmp_path, name, dtype):
    values = decaying(60, 8).astype(dtype)
    for number, ids in enumerate(np.split(np.arange(60), 2)):
        WRITERS[name](tmp_path / f"{number}{name}", {"id": ids + 100, "x": values[ids]})
    with small_blocks():
        pca = PCA(3).fit(tmp_path)
    assert_exact(pca, values.astype("f8"))
    if name != "x.npy":
        np.testing.assert_array_equal(pca.transform(tmp_path).id, np.arange(100, 160))


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "small.npz"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_any_region_is_read_as_numpy_does(tmp_path, monkeypatch, name, order):
    monkeypatch.setattr(raw, "_BUFFER_BYTES", 4096)
    monkeypatch.setattr(deflated, "_BOOKMARK_BYTES", 20_000)
    rng = np.random.default_rng(0)
    values = np.asarray(rng.standard_normal((20, 30, 25)), ">f8", order)
    WRITERS[name](tmp_path / name, {"x": values})
    reader = pickle.loads(pickle.dumps(open_source(tmp_path / name).fields[0].values))
    for _ in range(20):
        region = tuple(slice(*sorted(rng.choice(n + 1, 2, replace=False))) for n in values.shape)
        np.testing.assert_array_equal(reader[region], values[region])


@pytest.mark.slow
def test_a_compressed_array_is_never_held_whole(tmp_path):
    values = np.tile(decaying(100, 64), (800, 1))
    np.savez_compressed(tmp_path / "x.npz", values)
    reader = open_source(tmp_path / "x.npz").fields[0].values
    rows, peak = peak_bytes(lambda: reader[slice(79_000, 80_000), slice(0, 64)])
    np.testing.assert_array_equal(rows, values[79_000:])
    assert peak < values.nbytes / 4


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_named(tmp_path, name):
    WRITERS[name](tmp_path / name, {"x": decaying(60, 8)})
    os.truncate(tmp_path / name, 1000)
    with pytest.raises(PCADistError, match=f"{name} is truncated"):
        PCA(2).fit(tmp_path / name)


def test_one_of_several_arrays_is_chosen_by_name(tmp_path):
    arrays = {"keys": decaying(30, 4), "values": decaying(30, 6, seed=1)}
    save_file(arrays, path := tmp_path / "x.safetensors")
    with pytest.raises(PCADistError, match=r"several variables.*keys, values"):
        PCA(2).fit(path)
    assert_exact(PCA(2, variables="values").fit(path), arrays["values"])
    assert_exact(PCA(2, variables=list(arrays)).fit(path), np.hstack(list(arrays.values())))
    save_file({"keys": arrays["keys"]}, tmp_path / "y.safetensors")
    with pytest.raises(PCADistError, match=r"y.safetensors lacks"):
        PCA(2, variables="values").fit(tmp_path)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_matrix])
def test_a_sparse_matrix_that_scipy_saved_stays_sparse(tmp_path, form):
    scipy.sparse.save_npz(tmp_path / "x.npz", form(counts()))
    assert open_source(tmp_path / "x.npz").fields[0].density < 0.5
    with small_blocks(4096):
        assert_exact(PCA(3).fit(tmp_path / "x.npz"), counts())


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_bfloat16_in_memory_is_read_exactly(wrap):
    values = decaying(40, 6).astype(ml_dtypes.bfloat16)
    assert_exact(PCA(2).fit(wrap(values)), values.astype("f8"))
