"""Every format gives the same answer as the same values in memory."""

import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr

from pca_dist import PCA, PCADistError, load
from tests.oracles import (
    SPARSE_FORMS,
    assert_exact,
    assert_same_model,
    climate_field,
    counts,
    decaying,
    small_blocks,
    write_array,
    write_field,
)


def _zipped(folder, field, base):
    write_field(folder / "x.zarr", field)
    return shutil.make_archive(folder / "x", "zip", folder if base else folder / "x.zarr", base)


def _netcdf(folder, field, **options):
    field.to_netcdf(folder / "x.nc", **options)
    return folder / "x.nc"


def _netcdf_glob(folder, field):
    for name, start in zip("cab", (0, 16, 32), strict=True):  # names out of time order
        field[start : start + 16].to_netcdf(folder / f"{name}.nc")
    return folder / "*.nc"


WRITERS = {
    "zarr 3": lambda p, f: write_field(p / "x.zarr", f, {"time": 7}),
    "zarr 2": lambda p, f: write_field(p / "x.zarr", f, {"lat": 3}, zarr_format=2),
    "sharded": lambda p, f: write_field(
        p / "x.zarr", f, {"time": 24}, {"sst": {"chunks": (6, 7, 4), "shards": (24, 7, 12)}}
    ),
    "group": lambda p, f: write_field(p / "x.zarr", f, group="a/b") / "a/b",
    "array of a group": lambda p, f: write_field(p / "x.zarr", f) / "sst",
    "group object": lambda p, f: zarr.open_group(write_field(p / "x.zarr", f)),
    "zip": lambda p, f: _zipped(p, f, None),
    "zip of a folder": lambda p, f: _zipped(p, f, "x.zarr"),
    "netcdf 4": _netcdf,
    "netcdf 3": partial(_netcdf, format="NETCDF3_CLASSIC"),
    "netcdf glob": _netcdf_glob,
    "open dataset": lambda p, f: xr.open_dataset(_netcdf(p, f)),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.slow
def test_labelled_formats_equal_the_field_in_memory(tmp_path, kind):
    field = climate_field()
    source = WRITERS[kind](tmp_path, field)
    with small_blocks(4096):
        pca = PCA(3, weights="coslat").fit(source)
    reference = PCA(3, weights="coslat").fit(field)
    assert_same_model(pca, reference)
    xr.testing.assert_allclose(pca.transform(source), reference.transform(field))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("kind", ["npy", "zarr", "zarr in a group"])
@pytest.mark.slow
def test_formats_without_labels_are_exact_and_keep_their_shape(tmp_path, solver, kind, order):
    values = np.asarray(decaying(50, 12).reshape(50, 3, 4), order=order)
    path = tmp_path / ("x.npy" if kind == "npy" else "x.zarr")
    if kind == "npy":
        np.save(path, values)
    else:
        name = "x" if "group" in kind else None
        write_array(path, values, (9, 2, 4), zarr_format=2, order=order, name=name)
    with small_blocks():
        pca = PCA(3, solver=solver).fit(path)
    assert_exact(pca, values)
    assert pca.inverse_transform(pca.transform(values)).shape == values.shape


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_packed_integers_are_decoded_as_xarray_does(tmp_path, zarr_format):
    packing = {"dtype": "i2", "scale_factor": -0.01, "add_offset": 280.0, "_FillValue": -32767}
    path = write_field(
        tmp_path / "x.zarr", climate_field(), {"time": 9}, {"sst": packing}, zarr_format=zarr_format
    )
    decoded = xr.open_zarr(path, consolidated=False).sst
    assert_exact(PCA(3).fit(path), decoded)
    assert_exact(PCA(3).fit(zarr.open_array(path / "sst")), decoded)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.slow
def test_a_store_is_read_from_a_web_server(tmp_path):
    write_field(tmp_path / "x.zarr", climate_field(), {"time": 12}, consolidated=True)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            pca = PCA(3).fit(f"http://127.0.0.1:{server.server_port}/x.zarr")
        finally:
            server.shutdown()
    assert_exact(pca, climate_field())


def test_bounds_and_grid_mappings_are_not_variables():
    dataset = climate_field().assign_attrs(grid_mapping="crs").to_dataset()
    dataset["edges"] = (("lat", "two"), np.zeros((7, 2)))
    dataset["crs"] = 0
    dataset.lat.attrs["bounds"] = "edges"
    assert_exact(PCA(2).fit(dataset), dataset.sst)
    with pytest.raises(PCADistError, match=r"several variables.*sst, wind"):
        PCA(2).fit(dataset.assign(wind=dataset.sst))


def test_masked_arrays_and_nullable_columns_are_read_as_numbers():
    values = decaying(20, 4)
    masked = np.ma.masked_array(values, np.broadcast_to([0, 1, 0, 0], values.shape))
    assert_exact(PCA(2).fit(masked), values[:, [0, 2, 3]])
    assert_exact(PCA(2).fit(pd.DataFrame(values).convert_dtypes()), values)


def test_a_dask_frame_stays_lazy_and_is_matched_by_its_columns():
    pytest.importorskip("pyarrow")
    import dask.dataframe as dd

    frame = pd.DataFrame(decaying(30, 3), columns=list("abc"))
    lazy = dd.from_pandas(frame.convert_dtypes().assign(note="text"), npartitions=3)
    pca = PCA(2, variables=list("abc")).fit(lazy)
    assert_exact(pca, frame.to_numpy())
    scores = PCA(2).fit(frame).transform(lazy[list("cab")])
    np.testing.assert_allclose(scores.compute(), pca.transform(frame))
    assert_exact(PCA(2).fit(lazy), frame.to_numpy())


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    path = _netcdf(tmp_path, climate_field())
    monkeypatch.setitem(sys.modules, "netCDF4", None)
    with pytest.raises(PCADistError, match=r'pip install "pca-dist\[netcdf\]"'):
        PCA(2).fit(path)


@pytest.mark.parametrize("form", SPARSE_FORMS)
@pytest.mark.parametrize("shape", [(300, 40), (30, 200)])
@pytest.mark.slow
def test_sparse_equals_dense(solver, form, shape):
    values = counts(*shape)
    values[:, 1] += 1e6  # implicit centring must not cancel this column's digits
    values[:, 2] = 0.1
    sparse = SPARSE_FORMS[form](values)
    with small_blocks(4096):
        pca = PCA(4, standardize=True, solver=solver).fit(sparse)
    assert_exact(pca, values, standardize=True)
    xr.testing.assert_allclose(pca.score_dataset(sparse), pca.score_dataset(values), atol=1e-4)


def test_repeated_sparse_entries_add_up():
    data, indices = np.array([1.0, 2, 3, 5, 4]), np.array([1, 1, 0, 2, 0])
    matrix = scipy.sparse.csr_array((data, indices, np.array([0, 3, 4, 5])), (3, 3))
    assert_exact(PCA(2, standardize=True).fit(matrix), matrix.toarray(), standardize=True)
    assert matrix.nnz == 5


def test_gaps_in_sparse_data_are_located():
    values = counts()
    values[17, 3] = np.nan
    with pytest.raises(PCADistError, match=r"1 scattered NaN.*sample 17, feature 3"):
        PCA(2).fit(scipy.sparse.csr_array(values))


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
@pytest.mark.slow
def test_anndata_keeps_cell_and_gene_names(tmp_path, suffix, form):
    values, path = counts(), tmp_path / f"cells.{suffix}"
    cells = anndata.AnnData(form(np.log1p(values)), layers={"counts": form(values.astype("i4"))})
    cells.obs_names, cells.var_names = (
        [f"cell{i}" for i in range(300)],
        [f"gène{i}" for i in range(40)],
    )
    getattr(cells, f"write_{suffix}")(path)
    assert_exact(PCA(3).fit(path), np.log1p(values))
    with small_blocks(2048):
        PCA(3, variables="counts").fit(path).save(tmp_path / "model.zarr")
    pca = load(tmp_path / "model.zarr")
    assert_exact(pca, values)
    assert list(pca.feature_names_in_) == list(cells.var_names)
    assert list(pca.transform(path).obs.values) == list(cells.obs_names)


@pytest.mark.parametrize("saved", [False, True])
def test_cells_and_genes_are_selected_by_their_columns(tmp_path, saved):
    values = counts()
    cells = anndata.AnnData(scipy.sparse.csr_matrix(values))
    cells.obs["kind"] = pd.Categorical(["T", "B", None] * 100)
    cells.var["variable"] = np.arange(40) % 3 == 0
    cells.write_h5ad(tmp_path / "cells.h5ad")
    pca = PCA(3, select={"kind": "B", "variable": True})
    assert_exact(pca.fit(tmp_path / "cells.h5ad" if saved else cells), values[1::3, ::3])
