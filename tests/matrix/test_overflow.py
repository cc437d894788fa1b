"""Blocks that outgrow memory wait on disk, already centred, and change no result."""

from collections import Counter

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from pca_dist import PCA
from pca_dist.linalg.deviations import add_product
from pca_dist.matrix import spilling
from pca_dist.matrix.overflow import Overflow
from pca_dist.sources import scratch_file
from tests.matrix.test_spill import open_in
from tests.oracles import assert_exact, decaying, write_array


@pytest.fixture
def made(monkeypatch):
    """The numbers of the blocks that were made from the source. Writing them always pays."""
    numbers, block = [], Overflow.block

    def counted(self, number, make):
        self._savings.seconds = np.inf
        return block(self, number, lambda: (numbers.append(number), make())[1])

    monkeypatch.setattr(Overflow, "block", counted)
    monkeypatch.setattr(spilling, "LEAST_BYTES", 0)
    return numbers


def stored(tmp_path, shape):
    values = decaying(*shape).astype("f4")
    values[:, 5:400:3] = np.nan
    return values, write_array(tmp_path / "x.zarr", values, (shape[0] // 40, shape[1]))


def fit(source, **options):
    return PCA(3, solver="randomized", memory_limit="24MiB", **options).fit(source)


@pytest.mark.parametrize("shape", [(8000, 800), (600, 10_000)], ids=["tall", "wide"])
@pytest.mark.parametrize("standardize", [False, True])
def test_each_block_is_made_once_and_the_fit_is_exact(tmp_path, made, shape, standardize):
    values, source = stored(tmp_path, shape)
    model = fit(source, standardize=standardize, scratch=tmp_path / "scratch")
    assert_exact(model, values, standardize=standardize)
    assert 0 < len(made) == len(set(made))
    assert not open_in(tmp_path)


def test_a_disk_that_fills_only_means_making_blocks_again(tmp_path, made, monkeypatch):
    write = scratch_file.os.pwrite

    def filling(descriptor, data, offset):
        return write(descriptor, data[: max(0, 10_000_000 - offset)], offset)

    monkeypatch.setattr(scratch_file.os, "pwrite", filling)
    values, source = stored(tmp_path, (600, 10_000))
    assert_exact(fit(source), values)
    times = Counter(made).values()
    assert min(times) == 1 < max(times)


def test_without_scratch_nothing_overflows(tmp_path, made):
    values, source = stored(tmp_path, (600, 10_000))
    assert_exact(fit(source, scratch=False), values)
    assert not made


def test_arrays_of_any_layout_come_back_equal(made):
    values = np.arange(24.0).reshape(4, 6)
    parts = [values, values.T, values[:, ::2], values[:0], values > 7, values.astype("f4")[1]]
    overflow = Overflow(None)
    for _ in range(2):
        *dense, sparse = overflow.block(7, lambda: [*parts, scipy.sparse.csr_array(values)])
    for again, part in zip([*dense, sparse.toarray()], [*parts, values], strict=True):
        np.testing.assert_array_equal(again, part, strict=True)
    assert made == [7]


@given(st.integers(0, 300), st.integers(1, 3), st.integers(0, 2000))
def test_a_product_is_added_in_place(height, rank, width):
    rng = np.random.default_rng(0)
    target, left, right = map(rng.random, [(height, width), (height, rank), (rank, width)])
    expected = target + left @ right
    add_product(target, left, right)
    assert np.allclose(target, expected, rtol=1e-14)
