"""Single-cell counts: the files of 10x Genomics, and normalising them as they are read."""

import anndata
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from distributed import Client

from pca_dist import PCA, PCADistError, PCADistWarning, log_normalized
from tests.oracles import SPARSE_FORMS, assert_exact, counts, small_blocks, write_array


def normalized(values, total=1e4):
    return np.log1p(total * (values / values.sum(axis=1, keepdims=True, dtype="f8").clip(1)))


def write_10x(path, values, kinds):
    matrix = scipy.sparse.csc_array(values.T)
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(matrix, name)
        file["matrix/barcodes"] = [f"cell{number}" for number in range(len(values))]
        file["matrix/features/name"] = [f"gene{number}" for number in range(len(kinds))]
        file["matrix/features/feature_type"] = kinds
    return path


FORMS = SPARSE_FORMS | {"dense": np.asarray, "dense tiles": lambda x: da.from_array(x, (70, 15))}


@pytest.mark.parametrize("form", FORMS)
def test_counts_are_normalized_by_whole_rows_and_left_as_they_were(form):
    values = counts().astype("i4")
    values[5] = 0
    given, expected = FORMS[form](values.copy()), normalized(values, 100)[:, 10:]
    with small_blocks(4096):
        pca = PCA(3, select={"feature": "10.."}).fit(log_normalized(given, 100))
    assert_exact(pca, expected)
    assert_exact(PCA(3).fit(given), values)


def test_a_tiled_store_is_normalized_on_a_cluster(tmp_path, scheduler):
    values = counts() + np.float32(1)
    with Client(scheduler):
        cells = log_normalized(write_array(tmp_path / "x.zarr", values, (70, 15)))
        pca = PCA(3).fit(cells)
        scores = pca.transform(cells).compute()
    assert_exact(pca, normalized(values))
    # Scores of up to about 5, from float32 values.
    np.testing.assert_allclose(scores, pca.transform(normalized(values)), atol=1e-4)
    np.testing.assert_allclose(pca.plot.scores().collections[0].get_offsets(), scores[:, :2], 1e-5)


def test_values_that_are_not_counts_are_named():
    with pytest.raises(PCADistError, match=r"negative, and sample 1 "):
        log_normalized(scipy.sparse.csr_array([[1.0, 2], [3, -1]]))
    with pytest.raises(PCADistError, match="one matrix"):
        log_normalized(np.ones((2, 3, 4)))
    with pytest.raises(PCADistError, match="total=0"):
        log_normalized(counts(), 0)
    with pytest.warns(PCADistWarning, match="not whole numbers"):
        log_normalized(anndata.AnnData(np.log1p(counts())))


@pytest.mark.parametrize("target_sum", [1e4, "median"])
def test_logarithms_of_some_genes_are_not_normalized_twice(target_sum):
    pca = PCA(3, normalize="counts", target_sum=target_sum)
    with pytest.raises(PCADistError, match="counts or their logarithms"):
        pca.fit(normalized(counts())[:, :20])
    corrected = 0.9 * counts() + 30 * (counts() > 0)
    with pytest.warns(PCADistWarning, match="not whole numbers"):
        assert_exact(PCA(3, normalize="counts").fit(corrected), normalized(corrected))


def test_antibodies_in_a_10x_file_are_left_out(tmp_path):
    values = counts().astype("i4")
    kinds = ["Antibody Capture"] * 2 + ["Gene Expression"] * 38
    pca = PCA(3).fit(log_normalized(write_10x(tmp_path / "x.h5", values, kinds)))
    assert_exact(pca, normalized(values[:, 2:]))
    assert pca.feature_names_in_[0] == "gene2"


def test_a_real_10x_file_equals_its_text_copy(data):
    path, folder = (
        data / "singlecell" / n for n in ("10x_filtered_feature_bc_matrix.h5", "10x_mtx")
    )
    pca = PCA(5).fit(path)
    assert_exact(pca, scipy.io.mmread(folder / "matrix.mtx.gz").toarray().T)
    assert pca.transform(path).obs[0] == "AAACCCAAGGAGAGTA-1"
    with pytest.raises(PCADistError, match=r"Give the \.h5 file"):
        PCA(5).fit(folder)
