"""Stamps show which stored files were rewritten, and follow a selection."""

import os

import anndata
import numpy as np
import pytest
import scipy.sparse
import zarr

from pca_dist.sources.formats import open_source
from pca_dist.sources.slices import at_value
from tests.oracles import climate_field, decaying


def stamp_of_each_value(field):
    values = field.stamps.values
    for axis, edges in enumerate(field.stamps.edges):
        values = values.repeat(np.diff(edges), axis)
    assert values.shape == field.shape
    return values


def stamps_at(location):
    return stamp_of_each_value(open_source(location).fields[0])


def touch(path):
    os.utime(path, ns=(0, os.stat(path).st_mtime_ns + 10**9))


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("layout", [{"chunks": (10, 3)}, {"chunks": (5, 3), "shards": (10, 3)}])
def test_only_the_rewritten_file_of_a_zarr_array_changes(tmp_path, remote, layout):
    location = ("memory:/" if remote else "") + f"{tmp_path.as_posix()}/x.zarr"
    array = zarr.create_array(location, shape=(35, 6), dtype="f8", **layout)
    array[:30] = decaying(30, 6)
    before = stamps_at(location)
    assert before[:30].all()
    assert not before[30:].any()
    array[10:20, 3:] = 1
    expected = np.zeros((35, 6), bool)
    expected[10:20, 3:] = True
    np.testing.assert_array_equal(stamps_at(location) != before, expected)


def test_stamps_follow_selections_and_slices(tmp_path):
    climate_field().to_zarr(
        tmp_path / "x.zarr", consolidated=False, encoding={"sst": {"chunks": (10, 3, 4)}}
    )
    source = open_source(tmp_path / "x.zarr")
    (field,), steps = source.fields, np.array([3, 4, 31, 47])
    whole = stamp_of_each_value(field)
    np.testing.assert_array_equal(
        stamp_of_each_value(field.selected({"time": steps})), whole[steps]
    )
    np.testing.assert_array_equal(stamp_of_each_value(field.with_leading("run")), whole[None])
    (row,) = at_value(source, "lat", 4).fields
    np.testing.assert_array_equal(stamp_of_each_value(row), whole[:, 4])


def test_each_file_of_a_glob_has_its_own_stamp(tmp_path):
    for name, steps in {"b": slice(0, 10), "a": slice(10, 30), "c": slice(30, 48)}.items():
        climate_field()[steps].to_netcdf(tmp_path / f"{name}.nc")
    before = stamps_at(tmp_path / "*.nc")
    touch(tmp_path / "a.nc")
    changed = (stamps_at(tmp_path / "*.nc") != before).any(axis=(1, 2))
    assert np.flatnonzero(changed).tolist() == list(range(10, 30))


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("name", ["x.npy", "x.h5ad", "x.zarr"])
def test_a_single_file_or_a_sparse_matrix_has_one_stamp(tmp_path, name):
    path, cells = tmp_path / name, anndata.AnnData(scipy.sparse.csr_matrix(decaying(20, 4)))
    writers = {".npy": lambda at: np.save(at, decaying(20, 4)), ".h5ad": cells.write_h5ad}
    writers.get(path.suffix, cells.write_zarr)(path)
    before = stamps_at(path)
    np.testing.assert_array_equal(stamps_at(path), before)
    touch(next(path.glob("X/data/**/0")) if path.is_dir() else path)
    assert (stamps_at(path) != before).all()
