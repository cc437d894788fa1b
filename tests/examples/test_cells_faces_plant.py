"""The single-cell, eigenface and monitoring examples, on their own data and on real files."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import sklearn.decomposition
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from tests.oracles import assert_exact
from tests.preprocess.test_counts import normalized

pytestmark = pytest.mark.slow


def test_simulated_cell_types_lie_apart_and_show_their_genes(example):
    found = example("cell_embedding")
    places, types = found["places"], np.arange(600) % 6
    assert_exact(found["pca"], normalized(found["simulated_counts"]().toarray()))
    assert adjusted_rand_score(types, places.cluster) > 0.95
    assert cross_val_score(KNeighborsClassifier(), places[["x", "y"]], types).mean() > 0.95
    for cluster, line in enumerate(found["printed"].splitlines()[1:]):
        markers = {int(gene) // 30 for gene in line.partition("genes ")[2].split(", ")}
        assert markers == {np.median(types[places.cluster == cluster])}


@pytest.mark.filterwarnings("ignore:Moving element", "ignore::anndata.OldFormatWarning")
def test_the_b_cells_of_real_blood_are_a_cluster_marked_by_cd79(example, data, tmp_path):
    path = data / "singlecell/pbmc68k_reduced.h5ad"
    printed = example("cell_embedding", path, "--layer", "raw", "--normalized")["printed"]
    clusters = pd.read_csv(tmp_path / "out/cell_embedding.csv", index_col="cell").cluster
    (line,) = [line for line in printed.splitlines() if "CD79A" in line]
    members = clusters.index[clusters == int(line.split()[1].rstrip(":"))]
    assert (anndata.read_h5ad(path).obs.bulk_labels[members] == "CD19+ B").mean() > 0.8


def test_a_10x_file_keeps_its_barcodes(example, data):
    path = data / "singlecell/10x_filtered_feature_bc_matrix.h5"
    found = example("cell_embedding", path)
    counts = scipy.io.mmread(data / "singlecell/10x_mtx/matrix.mtx.gz").toarray().T
    assert_exact(found["pca"], normalized(counts))
    with h5py.File(path) as file:
        assert list(found["places"].index) == list(file["matrix/barcodes"].asstr()[:])


def assert_faces_as_scikit_learn_has_them(found):
    known, unseen = (found[name].reshape(len(found[name]), -1) for name in ("known", "unseen"))
    pca = sklearn.decomposition.PCA(svd_solver="full").fit(known)
    scores, (faces, pixels) = pca.transform(unseen), known.shape
    for k in found["counts"]:
        error = np.sqrt(np.mean((pca.mean_ + scores[:, :k] @ pca.components_[:k] - unseen) ** 2))
        ratio = faces * pixels / (faces * k + k * pixels + pixels)
        assert f"k = {k}: RMS error {error:.4f}, compression ratio {ratio:.1f}" in found["printed"]
    white = scores[:, :k] / np.sqrt(pca.explained_variance_[:k]) @ pca.components_[:k]
    np.testing.assert_allclose(found["rows"]["ZCA"].reshape(white.shape), white, atol=1e-5)
    assert found["error"](found["denoised"]) < 0.7 * found["error"](found["noisy"])
    accuracies = found["search"].cv_results_["mean_test_score"]
    assert f"chose k = {found['counts'][accuracies.argmax()]}," in found["printed"]
    assert found["accuracy"] >= 0.9


def test_eigenfaces_of_the_shipped_faces(example):
    assert_faces_as_scikit_learn_has_them(example("eigenfaces"))


def test_eigenfaces_tell_forty_people_apart(example, data):
    found = example("eigenfaces", data / "images/olivetti_faces.npz")
    assert_faces_as_scikit_learn_has_them(found)
    assert found["best"] >= 30


def test_four_photographs_of_each_person_are_enough(example, tmp_path):
    random, people = np.random.default_rng(0), np.arange(48) // 4
    photographs = random.random((12, 9, 6))[people] + 0.05 * random.random((48, 9, 6))
    np.savez(tmp_path / "few.npz", data=photographs, target=people)
    assert example("eigenfaces", tmp_path / "few.npz")["accuracy"] > 0.9


def test_the_alarm_comes_on_the_night_of_the_fault_and_names_its_sensor(example, prefect_client):
    assert "ALARM on night 2. Look at flow_2 (" in example("monitor_plant")["printed"]


def test_tennessee_eastman_fault_4_is_traced_to_the_cooling_water(
    example, prefect_client, data, tmp_path
):
    runs = np.load(data / "process/tep.npz")
    rows = np.vstack([runs["d00"], runs["d04_te"]])  # the fault starts at row 160 of the second
    # As a historian exports it: with row numbers, two clocks, a meter, and a failed reading.
    plant = pd.DataFrame(rows, columns=runs["columns"]).astype({"XMV10": object})
    plant.loc[7, "XMV10"], plant["epoch"] = "Bad", 1.7e9 + 180 * plant.index
    plant["meter"], plant["running"] = plant.index // 3, True
    plant.assign(date=pd.to_datetime(plant.epoch, unit="s")).to_csv(tmp_path / "plant.csv")
    found = example("monitor_plant", tmp_path / "plant.csv", "--normal", 499, "--per-night", 160)
    assert "ALARM on night 2. Look at XMV10 (" in found["printed"]
    assert "Not watched: Unnamed: 0, epoch, meter (" in found["printed"]
    assert "Left out the column 'date'" in found["printed"]
    assert "Left out 1 row(s)" in found["printed"]
