"""Files on S3, Icechunk repositories, GRIB and kerchunk, and every reader on a cluster."""

import json

import anndata
import fsspec
import icechunk
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from distributed import Client
from safetensors.numpy import save_file

from pca_dist import PCA, PCADistError
from tests.oracles import assert_exact, climate_field, counts, decaying, small_blocks
from tests.sources.test_genotypes import CALLS, write_bed

pytestmark = pytest.mark.slow


def upload(folder, url):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        fsspec.filesystem("s3").pipe(f"{url}/{path.relative_to(folder)}", path.read_bytes())
    return url


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": {"sst": {"zlib": True, "chunksizes": (5, 7, 6)}}},
        {"encoding": {"sst": {"fletcher32": True}}},
        {"format": "NETCDF3_64BIT", "unlimited_dims": ["time"]},
    ],
)
def test_netcdf_files_are_read_from_s3(tmp_path, s3, options):
    field = climate_field().assign_coords(height=2.0, depth=(("lat", "lon"), np.ones((7, 12))))
    for half in range(2):
        field[24 * half : 24 * half + 24].to_netcdf(tmp_path / f"{half}.nc", **options)
    url = upload(tmp_path, f"{s3.url}/sst")
    pca = PCA(3).fit(f"{url}/*.nc")
    assert_exact(pca, field)
    xr.testing.assert_allclose(pca.transform(url), pca.transform(field))
    with pytest.raises(PCADistError, match=r"2.nc does not exist"):
        PCA(3).fit([f"{url}/1.nc", f"{url}/2.nc"])


def write_formats(folder):
    """One source of each kind of reader, with its values."""
    dense, field = decaying(60, 8), climate_field()
    np.save(folder / "x.npy", dense)
    np.savez_compressed(folder / "x.npz", dense)
    save_file({"x": dense}, folder / "x.safetensors")
    cells = anndata.AnnData(scipy.sparse.csr_matrix(counts()), {"size": np.arange(300)})
    cells.write_h5ad(folder / "x.h5ad", compression="gzip")
    field.to_netcdf(folder / "x.nc", encoding={"sst": {"zlib": True}})
    tensors = dict.fromkeys(["x.npy", "x.npz", "x.safetensors"], dense)
    return tensors | {"x.h5ad": counts(), "x.nc": field}


def test_tensors_and_cells_are_read_from_s3(tmp_path, s3):
    sources = write_formats(tmp_path)
    upload(tmp_path, s3.url)
    for name, values in sources.items():
        assert_exact(PCA(2).fit(f"{s3.url}/{name}"), values)


def test_every_reader_works_on_a_cluster(tmp_path, scheduler):
    sources = write_formats(tmp_path) | {"x.bed": CALLS, "repo": climate_field()}
    write_bed(tmp_path / "x.bed")
    commit(create(tmp_path / "repo"), climate_field())
    with Client(scheduler), small_blocks(2048):
        for name, values in sources.items():
            assert_exact(PCA(2).fit(tmp_path / name), values)


def create(path):
    return icechunk.Repository.create(icechunk.local_filesystem_storage(str(path)))


def commit(repository, field, **options):
    session = repository.writable_session("main")
    field.to_zarr(session.store, mode="w", consolidated=False, **options)
    return session.commit("write")


def test_an_icechunk_repository_is_read_at_one_snapshot_which_is_recorded(tmp_path):
    path, old, new = tmp_path / "repo", climate_field(), climate_field(seed=1)
    first = commit(repository := create(path), old)
    repository.create_tag("v1", first)
    pca = PCA(3).fit(path)
    scores = pca.transform(path)
    second = commit(repository, new, group="ocean")
    assert pca.to_dataset().attrs["source"] == f"{path}@{first}"
    xr.testing.assert_allclose(scores, pca.transform(old))
    for version in (first, "v1"):
        assert_exact(PCA(3).fit(f"{path}@{version}"), old)
    assert_exact(latest := PCA(3).fit(path / "ocean"), new)
    assert latest.to_dataset().attrs["source"] == f"{path}@{second}/ocean"
    with pytest.raises(PCADistError, match=r"no branch, tag or snapshot 'v2'.*main, v1"):
        PCA(3).fit(f"{path}@v2")


def test_an_icechunk_repository_is_read_from_s3(tmp_path, s3):
    snapshot = commit(create(tmp_path), climate_field())
    pca = PCA(3).fit(url := upload(tmp_path, f"{s3.url}/repo"))
    assert_exact(pca, climate_field())
    assert pca.to_dataset().attrs["source"] == f"{url}@{snapshot}"


def test_grib_comes_in_through_xarray(tmp_path):
    import eccodes

    path = tmp_path / "t.grib"
    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    values = 280 + decaying(12, eccodes.codes_get_size(message, "values"))
    with open(path, "wb") as file:
        for day, row in enumerate(values):
            eccodes.codes_set(message, "dataDate", 20200101 + day)
            eccodes.codes_set_values(message, row)
            eccodes.codes_write(message, file)
    eccodes.codes_release(message)
    with xr.open_dataset(path, engine="cfgrib", chunks={"time": 5}) as opened:
        assert_exact(PCA(2).fit(opened), opened.t.values)
    with pytest.raises(PCADistError, match=r"t.grib is a GRIB file.*cfgrib"):
        PCA(2).fit(path)


def test_kerchunk_references_come_in_through_xarray(tmp_path):
    from kerchunk.hdf import SingleHdf5ToZarr

    field = climate_field()
    field.to_netcdf(tmp_path / "x.nc", encoding={"sst": {"zlib": True, "chunksizes": (12, 7, 12)}})
    references = SingleHdf5ToZarr(str(tmp_path / "x.nc")).translate()
    (tmp_path / "x.json").write_text(json.dumps(references))
    with xr.open_dataset(str(tmp_path / "x.json"), engine="kerchunk", chunks={}) as opened:
        assert_exact(PCA(2).fit(opened), field)
