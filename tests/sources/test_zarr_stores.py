"""Shapes, chunkings and damage."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask.array as da
import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from fsspec.implementations.local import LocalFileSystem
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec
from zarr.storage import FsspecStore

from pca_dist import PCA, PCADistError, PCADistWarning
from pca_dist.sources.formats.files import split_archive
from tests.oracles import (
    assert_exact,
    climate_field,
    decaying,
    small_blocks,
    write_array,
    write_field,
)


@pytest.mark.parametrize("chunks", [(500, 300), (40, 300), (1041, 16), (100, 64)])
@pytest.mark.slow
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


@pytest.mark.slow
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
@pytest.mark.slow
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
    values = decaying(40, 6).clip(min=0)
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
        (pd.DataFrame({"name": ["x", "y"]}), "'name'.*text"),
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


@pytest.mark.parametrize(
    "codec",
    [
        numcodecs.LZ4(),
        numcodecs.Zlib(),
        numcodecs.GZip(),
        numcodecs.BZ2(),
        numcodecs.LZMA(),
        numcodecs.Shuffle(8),
        numcodecs.Delta("<i8"),
        numcodecs.CRC32(),
        numcodecs.Fletcher32(),
        numcodecs.Base64(),
    ],
    ids=lambda codec: codec.codec_id,
)
def test_any_codec_of_version_2_is_read_as_zarr_reads_it(tmp_path, codec):
    values = (100 * decaying(50, 6)).astype("<i8")
    path = write_array(tmp_path / "x.zarr", values, (20, 6), zarr_format=2, compressors=codec)
    assert_exact(PCA(2).fit(path), values)


def test_an_unknown_codec_matters_only_in_an_array_that_is_needed(tmp_path):
    dataset = xr.Dataset({"sst": climate_field(), "photo": climate_field()})
    path = write_field(tmp_path / "x.zarr", dataset, zarr_format=2)
    metadata = json.loads((path / "photo/.zarray").read_text())
    (path / "photo/.zarray").write_text(json.dumps(metadata | {"compressor": {"id": "jpegxl"}}))
    assert_exact(PCA(2, variables="sst").fit(path), climate_field())
    with pytest.raises(PCADistError, match=r"'photo'.*jpegxl"):
        PCA(2, variables="photo").fit(path)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_bare_group_may_hold_a_scalar(tmp_path, zarr_format):
    group = zarr.create_group(tmp_path / "x.zarr", zarr_format=zarr_format)
    group.create_array("values", data=decaying(30, 5))
    group.create_array("version", data=np.array(3))
    assert_exact(PCA(2).fit(tmp_path / "x.zarr"), decaying(30, 5))


@pytest.mark.parametrize("name", ["x.zarr", "x.npy", "field.zarr/sst"])
def test_variables_cannot_be_chosen_from_a_single_array(tmp_path, name):
    write_array(tmp_path / "x.zarr", decaying(30, 5), (10, 5))
    np.save(tmp_path / "x.npy", decaying(30, 5))
    write_field(tmp_path / "field.zarr", climate_field())
    with pytest.raises(PCADistError, match=r"\['wind'\] cannot be chosen"):
        PCA(2, variables="wind").fit(tmp_path / name)


def test_one_variable_in_months_leaves_the_dates_decoded(tmp_path):
    age = ("time", np.arange(48.0), {"units": "months since 1960-01-01"})
    path = write_field(tmp_path / "x.zarr", climate_field().assign_coords(age=age))
    assert_exact(PCA(2, select={"time": "2001..2002"}).fit(path), climate_field()[12:36])


@pytest.fixture(params=[200, 403, 404])
def served(request, tmp_path):
    """The URL of `tmp_path`, on a server that answers a request for a folder with this status."""

    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            if request.param == 200:
                return super().list_directory(path)
            return self.send_error(request.param)

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", request.param == 200
        server.shutdown()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.slow
def test_a_store_on_a_web_server_needs_no_consolidated_metadata(tmp_path, served, zarr_format):
    (url, lists_folders), field = served, climate_field()
    write_field(tmp_path / "x.zarr", field, {"time": 24}, zarr_format=zarr_format)
    for source, variables in [(f"{url}/x.zarr", "sst"), (f"{url}/x.zarr/sst", None)]:
        pca = PCA(2, variables=variables, select={"time": "2001..2002"}).fit(source)
        assert_exact(pca, field[12:36])
    if lists_folders:
        assert_exact(PCA(2).fit(f"{url}/x.zarr"), field)
    else:
        with pytest.raises(PCADistError, match=r"does not list.*variables="):
            PCA(2).fit(f"{url}/x.zarr")


@pytest.mark.parametrize("failures", [1, 100])
def test_a_folder_that_cannot_be_listed_is_not_taken_for_absent_chunks(
    tmp_path, monkeypatch, failures
):
    values = np.random.default_rng(0).poisson(1, (40, 2, 6))  # where absent tiles would pass
    path = write_array(tmp_path / "x.zarr", values, (10, 1, 6))
    ls, faults = LocalFileSystem.ls, [ConnectionResetError()] * failures

    def flaky_ls(system, folder, **options):
        if folder.endswith("c/1/0") and faults:
            raise faults.pop()
        return ls(system, folder, **options)

    monkeypatch.setattr(LocalFileSystem, "ls", flaky_ls)
    monkeypatch.setattr("pca_dist.sources.locations.RETRY_DELAYS_SECONDS", (0,))
    store = FsspecStore.from_url(path.as_uri(), storage_options={"skip_instance_cache": True})
    if failures == 1:
        assert_exact(PCA(2).fit(store), values)
        assert not faults
    else:
        with pytest.raises(PCADistError, match="list the chunks"):
            PCA(2).fit(store)


def test_a_path_into_a_zip_file_may_be_spelt_as_on_windows():
    assert split_archive(r"C:\data\x.zip\run\sst", "\\") == (r"C:\data\x.zip", "run/sst")
    assert split_archive(r"C:\data\x.zarr", "\\") == (r"C:\data\x.zarr", "")
