"""The reader that decodes HDF5 chunks itself gives what the library gives."""

import os
import pickle

import h5py
import netCDF4
import numpy as np
import pytest

from pca_dist import PCA, PCADistError
from pca_dist.sources.formats import open_source
from pca_dist.sources.formats.hdf5_reader import LibraryReader, reader_of
from tests.oracles import assert_exact, decaying

GZIP = {"chunks": (16, 20, 16), "compression": "gzip"}
USUAL = [{}, {"chunks": (16, 20, 16)}, GZIP, GZIP | {"shuffle": True}]
UNUSUAL = [GZIP | {"fletcher32": True}, GZIP | {"compression": "lzf"}, GZIP | {"chunks": (2, 2, 2)}]


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2", "u1"])
@pytest.mark.parametrize("storage", USUAL + UNUSUAL)
def test_any_region_equals_the_librarys(tmp_path, monkeypatch, dtype, storage):
    rng, path = np.random.default_rng(0), str(tmp_path / "x.h5")
    values = rng.uniform(0, 200, (40, 45, 16)).astype(dtype)
    with h5py.File(path, "w") as file:
        reader = pickle.dumps(reader_of(file.create_dataset("x", data=values, **storage), path))
    if storage in USUAL:
        monkeypatch.delattr(LibraryReader, "__getitem__")
    regions = [[sorted(rng.choice(n + 1, 2, False)) for n in values.shape] for _ in range(5)]
    for ends in [*regions, [(16, 32), (20, 40), (0, 16)], [(0, n) for n in values.shape]]:
        region = tuple(slice(*pair) for pair in ends)
        np.testing.assert_array_equal(pickle.loads(reader)[region], values[region])


def write_netcdf(path, values, length=None):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", length)
        file.createDimension("x", values.shape[1])
        variable = file.createVariable("v", "f8", ("time", "x"), "zlib", chunksizes=(16, 64))
        variable[: len(values)] = values
    return path


def test_chunks_that_were_never_written_are_gaps(tmp_path):
    values = decaying(40, 64)
    assert_exact(PCA(2).fit(write_netcdf(tmp_path / "x.nc", values, length=80)), values)


def test_a_damaged_chunk_is_an_error_that_names_the_file(tmp_path):
    path = write_netcdf(tmp_path / "x.nc", decaying(40, 64))
    with h5py.File(path) as file:
        start = file["v"].id.get_chunk_info(1).byte_offset
    with open(path, "r+b") as file:
        file.seek(start + 3000)
        file.write(bytes(16))
    with pytest.raises(PCADistError, match=r"Could not read .*x.nc"):
        PCA(2).fit(path)


def test_a_truncated_file_is_called_so(tmp_path):
    os.truncate(path := write_netcdf(tmp_path / "x.nc", decaying(40, 64)), 9000)
    with pytest.raises(PCADistError, match=r"x.nc.*truncated"):
        PCA(2).fit(path)


def test_a_netcdf_file_may_grow_while_it_is_read_but_not_be_rewritten(tmp_path):
    values, region = decaying(60, 64), (slice(0, 40), slice(0, 64))
    path = write_netcdf(tmp_path / "x.nc", values[:40])
    reader = open_source(path).fields[0].values
    with netCDF4.Dataset(path, "a") as file:
        file["v"][40:] = values[40:]
    np.testing.assert_array_equal(reader[region], values[:40])
    write_netcdf(path, values[20:])
    with pytest.raises(PCADistError, match=r"x.nc was rewritten"):
        reader[region]
