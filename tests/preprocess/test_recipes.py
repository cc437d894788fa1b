"""Whole recipes against the tools of their fields: scanpy for cells, and PLINK for ancestry."""

import shutil
import subprocess

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA, load
from pca_dist.errors import DataError
from tests.oracles import small_blocks
from tests.preprocess.test_preparation import assert_spectrum, least_squares
from tests.updating import update

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:zero-centering")]

CELL_RECIPE = {"normalize": "counts", "top_features": 100, "standardize": True, "clip": 10}


def simulated_cells(cells=400, genes=500):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-1.5, 1.5, genes) * rng.lognormal(0, 0.7, (5, genes))
    counts = rng.poisson(rates[np.arange(cells) % 5] * rng.lognormal(0, 0.4, (cells, 1)))
    adata = anndata.AnnData(scipy.sparse.csr_matrix(counts.astype("f4")))
    adata.var_names = [f"gene{number}" for number in range(genes)]
    return adata


def by_scanpy(adata, target_sum=1e4, least_genes=1):
    """The scaled variable genes, in float64, and the log-normalised ones before that."""
    sc = pytest.importorskip("scanpy")
    adata = anndata.AnnData(adata.X.astype("f8"), adata.obs[[]], adata.var[[]])
    sc.pp.filter_cells(adata, min_genes=least_genes)
    sc.pp.normalize_total(adata, target_sum=None if target_sum == "median" else target_sum)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=100, subset=True)
    logs = adata.copy()
    sc.pp.scale(adata, max_value=10)
    return adata, logs


def assert_as_scanpy(pca, scores, scaled):
    kept = ~np.isnan(pca.mean_)
    assert list(pca.feature_names_in_[kept]) == list(scaled.var_names)
    assert_spectrum(pca, centred := scaled.X - scaled.X.mean(axis=0))
    # Scores of up to about 30, from float32 logarithms.
    np.testing.assert_allclose(scores, centred @ pca.components_[:, kept].T, atol=1e-4)


@pytest.mark.parametrize(("target_sum", "passes"), [(1e4, 2), ("median", 3)])
def test_the_cell_recipe_agrees_with_scanpy(tmp_path, target_sum, passes):
    (adata := simulated_cells()).write_h5ad(path := tmp_path / "x.h5ad", compression="gzip")
    pca = PCA(10, target_sum=target_sum, select={"n_genes": "130.."}, **CELL_RECIPE)
    with small_blocks(2**16):
        planned, scores = pca.plan(path), pca.fit_transform(path).compute()
    scaled = by_scanpy(adata, target_sum, 130)[0]
    assert 200 < len(scaled) < 400
    assert_as_scanpy(pca, scores, scaled)
    assert planned.passes == pca.passes_ == passes


def test_real_cells_agree_with_scanpy(data):
    path = data / "singlecell/10x_filtered_feature_bc_matrix.h5"
    pca = PCA(50, **CELL_RECIPE)
    scores = pca.fit_transform(path).compute()
    assert_as_scanpy(pca, scores, by_scanpy(pytest.importorskip("scanpy").read_10x_h5(path))[0])


def test_a_query_with_other_genes_is_projected_on_those_that_it_has(tmp_path):
    adata = simulated_cells()
    PCA(5, missing="mean", **CELL_RECIPE).fit(adata[:300].copy()).save(tmp_path / "m.zarr")
    pca, (scaled, _) = load(tmp_path / "m.zarr"), by_scanpy(adata[:300])
    query = adata[300:, ::-1].copy()
    query.var_names = [
        f"other{n}" if n % 5 == 0 else name for n, name in enumerate(query.var_names)
    ]
    counts = query.to_df().astype("f8")
    logs = np.log1p(1e4 * counts.div(counts.sum(axis=1), axis=0)).reindex(columns=scaled.var_names)
    rows = ((logs - scaled.var["mean"]) / scaled.var["std"]).clip(-10, 10) - scaled.X.mean(axis=0)
    expected = least_squares(pca.components_[:, ~np.isnan(pca.mean_)], rows.to_numpy())
    np.testing.assert_allclose(pca.transform(query), expected, atol=1e-4)
    with pytest.raises(DataError, match="missing='mean'"):
        PCA(5, **CELL_RECIPE).fit(adata).transform(query)


def test_an_update_sums_over_all_genes_and_sees_a_revision_of_any(paths):
    (folder, source), counts = paths, simulated_cells(genes=60).X.toarray() + 1
    cells = xr.DataArray(counts, {"time": range(400), "gene": range(60)}, name="counts")
    method = {"n_components": 3, "normalize": "counts", "select": {"gene": "0..9"}}
    for length in (300, 400):
        counts[:50, 40] += 20
        cells[:length].to_zarr(source, mode="w", consolidated=False)
        update(folder, source, method)
        logs = np.log1p(1e4 * counts[:length, :10] / counts[:length].sum(1, "f8", keepdims=True))
        assert_spectrum(load(folder), logs - logs.mean(axis=0))


def genotypes(people=150, variants=2000):
    """Three populations, with 1% of the calls missing."""
    rng = np.random.default_rng(0)
    shared = rng.uniform(0.2, 0.8, variants)
    frequencies = rng.beta(8 * shared, 8 * (1 - shared), (3, variants)).clip(0.05, 0.95)
    calls = rng.binomial(2, frequencies[np.arange(people) % 3]).astype(float)
    return np.where(rng.random(calls.shape) < 0.01, np.nan, calls)


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_ancestry_agrees_with_plink(tmp_path):
    calls = genotypes()
    properties = {"chromosome": ["1"] * 2000, "bp_position": range(1, 2001)}
    pytest.importorskip("bed_reader").to_bed(tmp_path / "x.bed", calls, properties)
    arguments = ["--bfile", "x", "--pca", "2", "meanimpute", "--threads", "1", "--memory", "640"]
    subprocess.run(["plink2", *arguments], cwd=tmp_path, check=True, capture_output=True)
    pca = PCA(2, standardize="binomial", missing="mean").fit(calls)
    # PLINK divides by the number of variants, and prints six digits.
    expected = np.loadtxt(tmp_path / "plink2.eigenval")
    np.testing.assert_allclose(pca.explained_variance_ * 149 / 2000, expected, rtol=1e-5)
    vectors = pd.read_csv(tmp_path / "plink2.eigenvec", sep="\t")[["PC1", "PC2"]]
    scores = pca.transform(np.where(np.isnan(calls), pca.mean_, calls)) / pca.singular_values_
    np.testing.assert_allclose(np.abs(scores), np.abs(vectors), atol=1e-6)


def test_people_with_half_their_calls_missing_are_not_shrunk():
    calls = genotypes(300)
    pca = PCA(2, standardize="binomial", missing="mean").fit(calls[:150])
    half = np.where(np.random.default_rng(1).random((150, 2000)) < 0.5, np.nan, calls[150:])
    whole, scores = pca.transform(calls[150:]), pca.transform(half)
    # Taking the gaps for the mean would give 0.5.
    np.testing.assert_allclose((whole * scores).sum(axis=0) / (whole**2).sum(axis=0), 1, atol=0.03)
