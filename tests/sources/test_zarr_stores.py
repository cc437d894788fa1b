"""Shapes, chunkings and damage."""

import shutil

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

from pca_dist import PCA, PCADistError, PCADistWarning
from tests.oracles import (
    assert_exact,
    climate_field,
    decaying,
    small_blocks,
    write_array,
    write_field,
)


@pytest.mark.parametrize("chunks", [(500, 300), (40, 300), (1041, 16), (100, 64)])
def test_uneven_short_and_crosswise_chunks_are_exact(tmp_path, solver, chunks):
    values = np.random.default_rng(0).standard_normal((1041, 300))
    with small_blocks(2**16):
        pca = PCA(100, solver=solver).fit(write_array(tmp_path / "x.zarr", values, chunks))
    assert_exact(pca, values)


def test_a_dask_array_may_have_an_unknown_length_and_empty_blocks(solver):
    values = decaying(200, 6)
    wanted = (np.arange(200) % 3 > 0) & ((np.arange(200) < 40) | (np.arange(200) >= 120))
    lazy = da.from_array(values, (20, -1))[da.from_array(wanted, 20)]
    pca = PCA(3, solver=solver).fit(lazy)
    assert_exact(pca, values[wanted])
    np.testing.assert_allclose(pca.transform(lazy).compute(), pca.transform(values[wanted]))


def test_absent_chunks_of_nan_are_skipped_named_and_recorded(tmp_path, solver):
    field = climate_field()
    field[10:12] = np.nan
    path = write_field(tmp_path / "x.zarr", field, {"time": 1})
    assert not (path / "sst/c/10/0/0").exists()
    with pytest.warns(PCADistWarning, match="10 to 11"):
        pca = PCA(3, solver=solver).fit(path)
    assert_exact(pca, field)
    assert pca.to_dataset().attrs["skipped_samples"] == "[[10, 11]]"
    assert pca.n_samples_ == 46


@pytest.mark.parametrize("layout", [{}, {"zarr_format": 2}, {"shards": (100, 6)}])
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_a_half_ingested_store_never_passes_silently(tmp_path, solver, layout, dtype):
    values = (10 * decaying(100, 6)).astype(dtype)
    path = tmp_path / "x.zarr"
    zarr.create_array(path, shape=(100, 6), chunks=(10, 3), dtype=dtype, **layout)[:70] = values[
        :70
    ]
    with pytest.raises(PCADistError, match=r"70 to 99.*unwritten"):
        PCA(2, solver=solver).fit(path)
    with pytest.warns(PCADistWarning, match="70 to 99"):
        assert_exact(PCA(2, solver=solver, unwritten="skip").fit(path), values[:70])
    values[70:] = 0
    assert_exact(PCA(2, solver=solver, unwritten="fill").fit(path), values)


def test_an_omitted_tile_of_zeros_is_read_and_counted(tmp_path, solver):
    values = decaying(40, 6)
    values[10:20, :3] = 0
    pca = PCA(2, solver=solver).fit(write_array(tmp_path / "x.zarr", values, (10, 3)))
    assert_exact(pca, values)
    assert pca.to_dataset().attrs["absent_chunks"] == 1


def test_zeros_in_a_version_2_store_are_not_gaps(tmp_path, solver):
    values = np.random.default_rng(0).poisson(1, (50, 5)).astype("f4")
    group = zarr.create_group(tmp_path / "x.zarr", zarr_format=2)
    for name, array, dims in [("counts", values, ["time", "x"]), ("x", np.arange(5.0), ["x"])]:
        group.create_array(name, data=array, fill_value=0, attributes={"_ARRAY_DIMENSIONS": dims})
    pca = PCA(2, solver=solver).fit(tmp_path / "x.zarr")
    assert_exact(pca, values)
    assert pca.to_dataset().x[0] == 0


@pytest.mark.parametrize("codec", [ZstdCodec(), BloscCodec(), GzipCodec(), None])
@pytest.mark.parametrize("length", [0, 10, 200])
def test_a_truncated_chunk_is_named(tmp_path, codec, length):
    path = write_array(tmp_path / "x.zarr", decaying(60, 6), (20, 6), compressors=codec)
    chunk = path / "c/1/0"
    chunk.write_bytes(chunk.read_bytes()[:length])
    with pytest.raises(PCADistError, match="c/1/0"):
        PCA(2).fit(path)


def test_a_chunk_of_another_size_is_named(tmp_path):
    path = write_array(tmp_path / "x.zarr", decaying(60, 6), (20, 6))
    shutil.copy(
        write_array(tmp_path / "y.zarr", decaying(10, 6), (10, 6)) / "c/0/0", path / "c/1/0"
    )
    with pytest.raises(PCADistError, match="c/1/0"):
        PCA(2).fit(path)


def test_a_chunk_that_vanishes_during_a_fit_is_not_read_as_fill(tmp_path):
    path = write_array(tmp_path / "x.zarr", decaying(60, 6), (20, 6), compressors=None)
    problem = PCA(2).prepare(path)
    (path / "c/1/0").unlink()
    with pytest.raises(PCADistError, match="c/1/0"):
        PCA(2).fit(problem)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_samples_added_after_consolidation_are_seen(tmp_path, zarr_format):
    values, path = decaying(30, 5), tmp_path / "x.zarr"
    field = xr.DataArray(values[:20], dims=("time", "x"), name="v")
    write_field(path, field, consolidated=True, zarr_format=zarr_format)
    zarr.open_array(path / "v").append(values[20:])
    assert_exact(PCA(2).fit(path), values)


def test_land_and_empty_samples_come_back_as_nan(solver):
    field = climate_field()
    field[7] = np.nan
    with small_blocks():
        pca = PCA(3, solver=solver).fit(field.chunk(time=5, lon=4))
    assert_exact(pca, field)
    assert (pca.to_dataset().components.isnull() == field[0].isnull()).all()
    scores = pca.transform(field)
    assert scores.isnull().any("mode").values.nonzero()[0].tolist() == [7]
    assert (pca.inverse_transform(scores).isnull() == field.isnull()).all()


@pytest.mark.parametrize("chunks", [{"time": 6}, {"lon": 2}])
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.nan, r"7 scattered NaN.*time 6 .*lat 5 .*lon 1 .*ProbabilisticPCA"),
        (np.inf, r"7 infinite.*time 6 "),
    ],
)
def test_scattered_gaps_give_count_and_first_position(solver, chunks, value, message):
    field = climate_field(24, 13, 12)
    field[6:12, 5, 1] = value  # a whole chunk of one feature, which looks like land from within
    field[20, 0, 0] = value
    with small_blocks(), pytest.raises(PCADistError, match=message):
        PCA(2, solver=solver).fit(field.chunk(chunks))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros((0, 3)), "no samples"),
        (np.ones((1, 3)), "1 sample"),
        (np.ones((5, 0)), "no features"),
        (np.full((5, 3), np.nan), "0 sample"),
        (np.full((5, 300), np.nan), "0 sample"),
        (np.ones(5), "Reshape"),
        (pd.DataFrame({"a": [1, 2], "name": ["x", "y"]}), "'name'.*text"),
        (np.array([["a", "b"], ["c", "d"]]), "text"),
    ],
)
def test_data_without_a_variance_says_so(solver, values, message):
    with pytest.raises(PCADistError, match=message):
        PCA(1, solver=solver).fit(values)


def test_too_many_chunks_are_refused_at_once(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", shape=(10**9, 1000), chunks=(1, 10), dtype="f4")
    with pytest.raises(PCADistError, match="limit is 5,000,000"):
        PCA(2).fit(tmp_path / "x.zarr")


def test_a_lost_chunk_of_a_coordinate_is_an_error(tmp_path):
    path = write_field(tmp_path / "x.zarr", climate_field(), encoding={"time": {"chunks": (12,)}})
    (path / "time/c/3").unlink()
    with pytest.raises(PCADistError, match=r"'time'.* 36"):
        PCA(2).fit(path)
