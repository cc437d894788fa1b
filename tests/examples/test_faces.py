"""The eigenface example, on its own data and on real files."""

import numpy as np
import pytest
import sklearn.decomposition

pytestmark = pytest.mark.slow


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
