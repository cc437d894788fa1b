"""A PCA written into the user's own AnnData."""

import multiprocessing
import os
import shutil
import signal

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr

from pca_dist import PCA, load
from pca_dist.errors import DataError, NotFoundError, OutputExistsError, StoreError
from pca_dist.store.formats import anndata as anndata_format
from pca_dist.store.formats.anndata import writing_zarr_format
from tests.oracles import counts

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::anndata")]
SELECT = {"passed": True, "highly_variable": True}


def cells():
    obs = pd.DataFrame({"passed": np.arange(60) % 7 > 0}, [f"c{n}" for n in range(60)])
    var = pd.DataFrame({"highly_variable": np.arange(20) % 4 > 0}, [f"g{n}" for n in range(20)])
    others = {"obsm": {"X_umap": np.ones((60, 2))}, "uns": {"note": "mine"}}
    return anndata.AnnData(scipy.sparse.csr_matrix(counts(60, 20)), obs, var, **others)


@pytest.fixture(params=["h5ad", "zarr 2", "zarr 3"])
def store(request, tmp_path):
    """Writes an AnnData, and gives its path."""

    def write(adata):
        if request.param == "h5ad":
            adata.write_h5ad(path := tmp_path / "cells.h5ad")
        else:
            version = int(request.param[-1])
            with writing_zarr_format(version), zarr.config.set({"default_zarr_format": version}):
                adata.write_zarr(path := tmp_path / "cells.zarr")
        return path

    return write


def read(path):
    return anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)


def assert_equal(found, expected):
    for name in ("obs", "var"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(expected, name))
    np.testing.assert_equal(plain(found.X), plain(expected.X))
    for name in ("obsm", "varm", "obsp", "layers", "uns"):
        np.testing.assert_equal(plain(getattr(found, name)), plain(getattr(expected, name)))


def plain(element):
    if hasattr(element, "items"):
        return {key: plain(value) for key, value in element.items()}
    return element.toarray() if scipy.sparse.issparse(element) else element


def assert_annotated(adata, before):
    """Against an SVD of the chosen cells and genes. All else is as it was."""
    chosen, genes = before.obs.passed.to_numpy(), before.var.highly_variable.to_numpy()
    centred = before.X.toarray()[chosen][:, genes].astype(float)
    centred -= centred.mean(axis=0)
    scores, axes, facts = adata.obsm.pop("X_pca"), adata.varm.pop("PCs"), adata.uns.pop("pca")
    _, singular, exact = np.linalg.svd(centred)
    np.testing.assert_allclose(abs(axes[genes]), abs(exact[:3].T), atol=1e-4)
    np.testing.assert_allclose(scores[chosen], centred @ axes[genes], atol=1e-4)
    assert (np.isnan(scores[~chosen]).all(), axes[~genes].any()) == (True, False)
    np.testing.assert_allclose(facts["variance"], singular[:3] ** 2 / (chosen.sum() - 1), 1e-5)
    np.testing.assert_allclose(facts["variance_ratio"], singular[:3] ** 2 / sum(singular**2), 1e-5)
    assert facts["params"]["zero_center"]
    assert_equal(adata, before)


def test_annotate_matches_cells_and_genes_by_name():
    shuffled = cells()[::-1, ::-1].copy()
    PCA(3, select=SELECT).fit(cells()).annotate(shuffled)
    assert_annotated(shuffled, cells()[::-1, ::-1].copy())


def test_export_changes_nothing_else_and_replaces_only_if_asked(store, tmp_path, command):
    cells().write_h5ad(source := tmp_path / "source.h5ad")
    choice = ["--select", "passed=true", "--select", "highly_variable=true"]
    assert command("fit", source, tmp_path / "m.zarr", "-k", 3, *choice).returncode == 0
    path = store(shuffled := cells()[::-1, ::-1].copy())
    PCA(5).fit(source).export(path)
    assert "--overwrite" in command("export", tmp_path / "m.zarr", path).stderr
    assert (done := command("export", tmp_path / "m.zarr", path, "--overwrite")).returncode == 0, (
        done
    )
    assert_annotated(read(path), shuffled)
    assert sorted(os.listdir(tmp_path)) == [path.name, "m.zarr", "source.h5ad"]


def test_one_command_fits_a_file_into_itself_and_keeps_the_model(store, tmp_path, command):
    path, choice = store(cells()), ["--select", "passed=true", "--select", "highly_variable=true"]
    assert (done := command("fit", path, path, "-k", 3, *choice)).returncode == 0, done.stderr
    assert_annotated(read(path), cells())
    cells()[1:5].copy().write_h5ad(query := tmp_path / "query.h5ad")
    assert (done := command("transform", path, query, query)).returncode == 0, done.stderr
    np.testing.assert_allclose(read(query).obsm["X_pca"], read(path).obsm["X_pca"][1:5], atol=1e-5)
    read(path).write_h5ad(tmp_path / "saved again.h5ad")
    assert load(tmp_path / "saved again.h5ad").n_components_ == 3


def test_a_kill_or_another_writer_leaves_the_file_whole(store, monkeypatch):
    path, pca, write = store(cells()), PCA(3).fit(cells()), anndata_format._write_scores

    def killed():
        anndata_format._write_scores = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        pca.export(path)

    (child := multiprocessing.get_context("fork").Process(target=killed)).start()
    child.join(60)
    assert child.exitcode == -signal.SIGKILL
    assert_equal(read(path), cells())
    monkeypatch.setattr(
        anndata_format, "_write_scores", lambda *a: (write(*a), store(cells()[:9].copy()))
    )
    with pytest.raises(StoreError, match="was changed"):
        pca.export(path)
    assert (read(path).n_obs, os.listdir(path.parent)) == (9, [path.name])


def test_cells_that_cannot_be_matched_are_refused(tmp_path):
    pca, other, path = PCA(3).fit(cells()), cells(), tmp_path / "cells.h5ad"
    with pytest.raises(NotFoundError, match="no AnnData"):
        pca.export(path)
    for names, message in ((["x"] * 60, "none of"), (["c1"] * 60, "Several cells")):
        other.obs_names = names
        other.write_h5ad(path)
        with pytest.raises(DataError, match=message):
            pca.export(path, cells())


@pytest.mark.parametrize(("axis", "what"), [("obs_names", "cells"), ("var_names", "genes")])
def test_other_cells_or_genes_are_refused_before_any_work(
    tmp_path, command, monkeypatch, axis, what
):
    source, model, output = (tmp_path / name for name in ("a.h5ad", "model.zarr", "b.h5ad"))
    (other := cells()).write_h5ad(source)
    setattr(other, axis, "other-" + getattr(other, axis))
    other.write_h5ad(output)
    assert command("fit", source, model, "-k", 2).returncode == 0
    monkeypatch.setattr(PCA, "fit", None)
    monkeypatch.setattr(anndata_format.AnnDataDestination, "draft", None)
    for job in (("fit", "-k", 2, source), ("transform", model, source), ("export", model)):
        assert f"none of the result's {what}" in command(*job, output).stderr


def test_a_file_in_the_oldest_layout_agrees_with_its_stored_pca(tmp_path, data):
    path = tmp_path / "pbmc.h5ad"
    shutil.copyfile(data / "singlecell/pbmc68k_reduced.h5ad", path)
    pca, before = PCA(3, select={"highly_variable": True}).fit(path), read(path)
    with pytest.raises(OutputExistsError, match="X_pca"):
        pca.export(path)
    pca.export(path, overwrite=True)
    after = read(path)
    np.testing.assert_allclose(
        abs(after.obsm["X_pca"]), abs(before.obsm["X_pca"][:, :3]), atol=1e-2
    )
    for adata in (before, after):
        del adata.obsm["X_pca"], adata.varm["PCs"], adata.uns["pca"]
    assert_equal(after, before)
