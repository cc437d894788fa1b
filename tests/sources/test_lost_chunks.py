"""An absent chunk is lost where the fill value is foreign, and data where it is ordinary."""

import pickle

import anndata
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr

from pca_dist import PCA, ForEach, PCADistError, PCADistWarning, ProbabilisticPCA
from tests.oracles import CountingStore, assert_exact, decaying, write_array, write_field

SHAPE, CHUNKS, TILE = (120, 12), (20, 6), np.s_[40:60, :6]


def rain(shape=SHAPE):
    rng = np.random.default_rng(0)
    return rng.exponential(size=shape) * (rng.random(shape) < 0.3)


def kelvin():
    return 280 + decaying(*SHAPE)


def beside(first, second):
    """Half of the first tile's features from each."""
    return np.hstack([first[:, :3], second[:, 3:]])


def without_tile(values, tile=TILE):
    values[tile] = 0
    return values


FOREIGN = {
    "kelvin": kelvin,
    "anomalies": lambda: decaying(*SHAPE),
    "rounded anomalies": lambda: np.rint(10 * decaying(*SHAPE)),
    "large counts": lambda: np.random.default_rng(0).poisson(30, SHAPE),
    "sea beside land": lambda: beside(np.zeros(SHAPE), kelvin()),
    "kelvin beside rain": lambda: beside(rain(), kelvin()),
}
ORDINARY = {
    "rain": rain,
    "counts": lambda: np.random.default_rng(0).poisson(3, SHAPE),
    "rain beside land": lambda: beside(np.zeros(SHAPE), rain()),
    "changes of rain": lambda: rain() - rain()[::-1],
    "land": lambda: without_tile(kelvin(), np.s_[:, :6]),
}


@pytest.mark.parametrize("make", FOREIGN.values(), ids=FOREIGN)
def test_a_tile_is_lost_where_the_fill_value_is_foreign(tmp_path, make):
    values = without_tile(make())
    path = write_array(tmp_path / "x.zarr", values, CHUNKS)
    with pytest.raises(PCADistError, match=r"Chunk 2/0 .*\[40:60, 0:6\], is lost"):
        PCA(2).fit(path)
    assert_exact(PCA(2, unwritten="fill").fit(path), values)
    assert_exact(PCA(2, select={"sample": "60.."}).fit(path), values[60:])


@pytest.mark.parametrize("make", ORDINARY.values(), ids=ORDINARY)
def test_a_tile_is_data_where_the_fill_value_is_ordinary(tmp_path, make):
    values = without_tile(make())
    assert_exact(PCA(2).fit(write_array(tmp_path / "x.zarr", values, CHUNKS)), values)


def test_only_some_images_need_have_a_black_border(tmp_path):
    images = np.random.default_rng(0).integers(1, 256, (20, 12, 12), "u1")
    images[::7, :5] = images[::7, :, :5] = 0
    assert_exact(PCA(2).fit(write_array(tmp_path / "x.zarr", images, (1, 4, 4))), images)


def test_dry_days_need_no_option_but_lost_cells_do(tmp_path):
    days = rain((60, 12))
    days[2::3] = 0  # also the last
    assert_exact(PCA(2).fit(write_array(tmp_path / "days.zarr", days, (1, 12))), days)
    counts = np.random.default_rng(0).poisson(0.5, (120, 100))
    counts[40:60] = 0
    path = write_array(tmp_path / "counts.zarr", counts, (20, 100))
    with pytest.raises(PCADistError, match=r"40:60.*'skip'"):
        PCA(2).fit(path)
    with pytest.warns(PCADistWarning, match="40 to 59"):
        assert_exact(PCA(2, unwritten="skip").fit(path), np.delete(counts, np.s_[40:60], axis=0))


def test_a_lost_tile_is_skipped_only_where_it_is_all_of_its_samples(tmp_path):
    path = write_array(tmp_path / "x.zarr", without_tile(kelvin()), CHUNKS)
    with pytest.raises(PCADistError, match="is lost"):
        PCA(2, unwritten="skip").fit(path)
    with pytest.warns(PCADistWarning, match="40 to 59"):
        pca = PCA(2, unwritten="skip", select={"feature": "0..5"}).fit(path)
    assert_exact(pca, np.delete(kelvin()[:, :6], np.s_[40:60], axis=0))


def test_a_lost_tile_stops_every_reader_but_not_a_plan(tmp_path):
    path = write_array(tmp_path / "x.zarr", without_tile(kelvin()), CHUNKS)
    store = CountingStore(path)
    PCA(2).plan(store)
    assert not store.reads
    on_a_worker = pickle.loads(pickle.dumps(PCA(2).prepare(path).fields[0].values))
    for read in (
        lambda: ProbabilisticPCA(2).fit(path),
        lambda: np.asarray(PCA(2).fit(kelvin()).transform(path)),
        lambda: on_a_worker[np.s_[0:50, 0:12]],
    ):
        with pytest.raises(PCADistError, match="is lost"):
            read()


def test_each_level_is_judged_by_its_own_samples(tmp_path):
    levels = np.stack([without_tile(kelvin(), np.s_[:, :6]), kelvin(), kelvin()])
    field = xr.DataArray(levels, dims=("level", "time", "x"), name="v")
    chunks = {"level": 1, "time": 20, "x": 6}
    path = write_field(tmp_path / "x.zarr", field, chunks, {"v": {"fill_value": 0.0}})
    fits = ForEach(PCA(2), "level").fit(path).to_dataset()
    expected = np.linalg.eigvalsh(np.cov(levels[0].T))[:-3:-1]
    np.testing.assert_allclose(fits.explained_variance[0], expected, rtol=1e-6)
    (path / "v/c/2/3/1").unlink()
    with pytest.raises(PCADistError, match="Chunk 2/3/1"):
        ForEach(PCA(2), "level").fit(path)


@pytest.fixture
def packed(tmp_path):
    """A store of xarray's that has lost a tile, which reads as 200."""
    encoding = {"v": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 200.0, "_FillValue": -1}}
    field = xr.DataArray(kelvin().reshape(120, 4, 3), dims=("time", "y", "x"), name="v")
    path = write_field(tmp_path / "x.zarr", field, {"time": 20, "y": 2}, encoding)
    (path / "v/c/2/0/0").unlink()
    return path


SLICES_WITH_THE_TILE = {
    "whole": lambda v: v,
    "range": lambda v: v[30:100],
    "reversed and transposed": lambda v: v[:, ::-1].transpose("x", "time", "y"),
    "listed": lambda v: v.isel(time=[90, 3, 45, 7, 110], x=1),
    "rechunked": lambda v: v[::2].chunk(time=50),
}


@pytest.mark.parametrize("chunks", [{}, None])
@pytest.mark.parametrize("part", SLICES_WITH_THE_TILE.values(), ids=SLICES_WITH_THE_TILE)
@pytest.mark.slow
def test_a_lost_tile_is_seen_through_xarray(packed, chunks, part):
    field = part(xr.open_zarr(packed, consolidated=False, chunks=chunks).v)
    with pytest.raises(PCADistError, match="Chunk 2/0/0"):
        PCA(2).fit(field)
    pca = PCA(2, unwritten="fill").fit(field)
    values = field.transpose("time", ...).compute()
    assert_exact(pca, values)
    np.testing.assert_allclose(pca.transform(field), pca.transform(values), atol=1e-9)


@pytest.mark.parametrize("chunks", [{"time": -1}, None])
def test_what_the_user_did_to_an_xarray_object_holds(packed, chunks):
    field = xr.open_zarr(packed, consolidated=False, chunks=chunks).v
    assigned = field.copy()
    assigned[40:60, :2] = 281.0
    for changed in (field[60:], field[:, 2:], field.where(field > 200, 280), assigned):
        assert_exact(PCA(2).fit(changed), changed.compute())


@pytest.mark.parametrize("chunks", [{}, None])
def test_a_lost_tile_is_seen_in_an_object_that_is_still_packed(packed, chunks):
    dataset = xr.open_zarr(packed, consolidated=False, chunks=chunks, mask_and_scale=False)
    with pytest.raises(PCADistError, match=r"Chunk 2/0/0.* 200 "):
        PCA(2).fit(dataset.isel(time=slice(10, None)))


@pytest.mark.parametrize("inline", [False, True])
def test_a_lost_tile_is_seen_through_dask(tmp_path, inline):
    path = write_array(tmp_path / "x.zarr", without_tile(kelvin()), CHUNKS)
    with pytest.raises(PCADistError, match="Chunk 2/0"):
        PCA(2).fit(da.from_zarr(path, inline_array=inline)[10:])


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize(
    "compute",
    [
        lambda field: field - 273.15,
        lambda field: (field - field.mean("time")).T,
        lambda field: xr.concat([field[:50], field[50:]], "time"),
        lambda field: field.rename(time="step").coarsen(step=2).mean(),
    ],
)
def test_a_lost_tile_is_seen_behind_a_lazy_computation(tmp_path, compute, inline):
    path = tmp_path / "x.zarr"
    field = xr.DataArray(without_tile(kelvin()), dims=("time", "cell"), name="tas")
    encoding = {"tas": {"chunks": CHUNKS, "fill_value": 0, "_FillValue": None}}
    field.to_zarr(path, encoding=encoding, consolidated=False)
    lazy = xr.open_dataset(
        path, engine="zarr", chunks={}, inline_array=inline, consolidated=False
    ).tas
    with pytest.raises(PCADistError, match=r"Chunk 2/0 .* is lost"):
        PCA(2).fit(compute(lazy))
    accepted = PCA(2, unwritten="fill").fit(compute(lazy))
    expected = PCA(2).fit(compute(field))
    np.testing.assert_allclose(accepted.explained_variance_, expected.explained_variance_)


def test_a_lost_tile_behind_a_mask_is_a_gap(packed):
    field = xr.open_zarr(packed, consolidated=False).v
    with pytest.raises(PCADistError, match=r"NaN .* time 40, y 0, x 1"):
        PCA(2).fit(field.where(field.x > 0) - 273.15)


def test_a_computation_that_needs_no_lost_tile_is_fitted(tmp_path):
    path, values = tmp_path / "x.zarr", without_tile(kelvin())
    land = np.arange(SHAPE[1]) < CHUNKS[1]
    store = xr.Dataset({"tas": (("time", "cell"), values), "sea": ("cell", 1.0 - land)})
    stored = {"fill_value": 0, "_FillValue": None}
    chunks = {"tas": stored | {"chunks": CHUNKS}, "sea": stored | {"chunks": CHUNKS[1:]}}
    store.to_zarr(path, encoding=chunks, consolidated=False)
    lazy = xr.open_zarr(path, consolidated=False)
    model = PCA(2, select={"time": slice(0, 39)}).fit(
        (lazy.tas * lazy.sea).assign_coords(time=range(SHAPE[0]))
    )
    assert_exact(model, values[:40] * ~land)


def test_a_tile_of_hdf5_that_was_never_written_is_lost(tmp_path):
    anndata.AnnData(kelvin()).write_h5ad(tmp_path / "x.h5ad")
    with h5py.File(tmp_path / "x.h5ad", "r+") as file:
        del file["X"]
        matrix = file.create_dataset("X", SHAPE, "f8", chunks=CHUNKS)
        matrix[:40], matrix[60:], matrix[:, 6:] = kelvin()[:40], kelvin()[60:], kelvin()[:, 6:]
    with pytest.raises(PCADistError, match="Chunk 2/0"):
        PCA(2).fit(tmp_path / "x.h5ad")


def write_sparse(path, matrix, chunk):
    """AnnData in Zarr, whose three arrays have chunks of this length."""
    anndata.AnnData(matrix).write_zarr(path)
    group = zarr.open_group(path / "X", use_consolidated=False)
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name), chunks=(chunk,), overwrite=True)
    return path


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("name", ["data", "indices", "indptr"])
@pytest.mark.parametrize(("chunk", "lost"), [(1000, 0), (50, 0), (50, 1)])
@pytest.mark.slow
def test_a_lost_chunk_of_a_sparse_matrix_is_named(tmp_path, name, chunk, lost):
    path = write_sparse(tmp_path / "x.zarr", scipy.sparse.csr_matrix(rain()), chunk)
    next(file for file in (path / "X" / name).rglob(str(lost)) if file.is_file()).unlink()
    with pytest.raises(PCADistError, match=f"Chunk {lost} of .*X/{name}.* is lost"):
        PCA(2).fit(path)


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
def test_a_sparse_matrix_may_begin_with_empty_rows_and_store_zeros(tmp_path):
    matrix = scipy.sparse.csr_matrix(without_tile(rain(), np.s_[:25]))
    matrix.data[::3] = matrix.data[40:60] = 0
    assert_exact(PCA(2).fit(write_sparse(tmp_path / "x.zarr", matrix, 20)), matrix.toarray())
