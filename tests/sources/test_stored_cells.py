"""AnnData objects whose matrix is still in a file or a store."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from anndata.experimental import AnnCollection, read_elem_lazy, read_lazy

from pca_dist import PCA, PCADistError
from pca_dist.sources.formats import open_source
from tests.oracles import assert_exact, counts, decaying, peak_bytes

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Writing zarr v2")]


def backed(path):
    node = zarr.open_group(path, mode="r", use_consolidated=False)["X"]
    return anndata.AnnData(
        node if isinstance(node, zarr.Array) else anndata.io.sparse_dataset(node)
    )


OPENERS = {
    "backed": backed,
    "lazy": read_lazy,
    "view": lambda path: read_lazy(path)[np.arange(60)[::-1]],
    "computed": lambda path: anndata.AnnData(read_elem_lazy(zarr.open(path, mode="r")["X"]) * 1),
    "collection": lambda path: AnnCollection([backed(path)]),
}


@pytest.mark.parametrize("kind", OPENERS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_a_lost_chunk_behind_an_object_is_refused(tmp_path, kind, form):
    values, path = 50 + decaying(60, 8), tmp_path / "cells.zarr"
    anndata.AnnData(form(values)).write_zarr(path)
    chunks = (10, 8) if form is np.asarray else (80,)
    root = zarr.open_group(path, use_consolidated=False)
    anndata.io.write_elem(
        root, "X", form(values), dataset_kwargs={"chunks": chunks, "shards": None}
    )
    zarr.consolidate_metadata(path)
    assert_exact(PCA(2).fit(OPENERS[kind](path)), values)
    array, place = (root["X"], (2, 0)) if form is np.asarray else (root["X/data"], (2,))
    (path / array.path / array.metadata.encode_chunk_key(place)).unlink()
    with pytest.raises(PCADistError, match=r"Chunk 2.* is lost"):
        PCA(2).fit(OPENERS[kind](path))
    values[20:30] = 0
    assert_exact(PCA(2, unwritten="fill").fit(OPENERS[kind](path)), values)


def test_a_view_of_a_backed_file_is_not_loaded(tmp_path):
    values = 1 + counts(3000, 400)
    anndata.AnnData(scipy.sparse.csr_matrix(values)).write_h5ad(tmp_path / "x.h5ad")
    rows, genes = np.arange(3000) % 5 > 0, np.arange(300)[::-1]
    view = anndata.read_h5ad(tmp_path / "x.h5ad", backed="r")[rows, genes]
    assert peak_bytes(lambda: open_source(view))[1] < values.nbytes / 4
    assert_exact(PCA(2).fit(view), values[rows][:, genes])


@pytest.mark.parametrize("suffix", ["", "h5ad", "zarr"])
def test_numeric_columns_choose_cells_and_genes(tmp_path, suffix):
    values = counts(60, 12)
    obs = {"depth": np.arange(60.0), "age": pd.array([None, 30, 40] * 20, "Int64")}
    cells = anndata.AnnData(values, obs, {"rank": np.arange(12)})
    if suffix:
        getattr(cells, f"write_{suffix}")(tmp_path / f"x.{suffix}")
    pca = PCA(2, select={"depth": "30..", "age": "35..", "rank": "..7"})
    assert_exact(pca.fit(tmp_path / f"x.{suffix}" if suffix else cells), values[32::3, :8])
