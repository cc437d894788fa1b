"""PCA as a scikit-learn estimator."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn.decomposition
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from pca_dist import PCA, PCADistError, load
from tests.oracles import assert_exact, decaying

_MORE_ROWS = "With n_components=None, repeating rows adds null components, and weighting does not."


def expected_failures(pca):
    kinds = ("dense", "sparse") if pca.n_components is None else ()
    return {f"check_sample_weight_equivalence_on_{kind}_data": _MORE_ROWS for kind in kinds}


@parametrize_with_checks([PCA(), PCA(2, whiten=True)], expected_failed_checks=expected_failures)
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "options", [{"n_components": 4}, {"n_components": 0.9, "whiten": True}, {}]
)
def test_shared_names_mean_what_they_do_in_scikit_learn(options):
    values = decaying(200, 12)
    ours = PCA(**options).fit(values)
    theirs = sklearn.decomposition.PCA(**options, svd_solver="full").fit(values)
    names = "components explained_variance explained_variance_ratio singular_values mean"
    for name in [*names.split(), "n_components", "n_samples", "noise_variance", "n_features_in"]:
        np.testing.assert_allclose(
            getattr(ours, f"{name}_"), getattr(theirs, f"{name}_"), atol=1e-9
        )
    scores = theirs.transform(values)
    np.testing.assert_allclose(ours.transform(values), scores, atol=1e-9)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))


def test_t2_and_q_equal_their_formulas():
    values = decaying(100, 10)
    pca = PCA(3).fit(values)
    scores, found = pca.transform(values), pca.score_dataset(values)
    errors = np.square(values - pca.inverse_transform(scores)).sum(axis=1)
    np.testing.assert_allclose(pca.reconstruction_error(values), errors)
    np.testing.assert_allclose(found.q, errors)
    np.testing.assert_allclose(found.t2, np.square(scores / scores.std(axis=0, ddof=1)).sum(axis=1))


def test_pandas_gives_numpy_unless_asked():
    frame = pd.DataFrame(decaying(20, 3), index=list("abcdefghijklmnopqrst"), columns=list("xyz"))
    pca = PCA(2).fit(frame)
    assert isinstance(pca.transform(frame), np.ndarray)
    assert list(pca.feature_names_in_) == ["x", "y", "z"]
    scores = pca.set_output(transform="pandas").transform(frame[["z", "x", "y"]])
    assert scores.index.equals(frame.index)
    np.testing.assert_allclose(scores, PCA(2).fit_transform(frame.to_numpy()))


def test_a_pickle_keeps_the_fit_and_a_clone_drops_it():
    values = decaying(30, 5)
    pca = PCA(np.int64(2), standardize=np.True_).fit(values)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(pca)).transform(values), pca.transform(values)
    )
    with pytest.raises(NotFittedError):
        clone(pca).transform(values)


@pytest.mark.parametrize("solver", ["auto", "gram", "tsqr", "incremental"])
def test_partial_fit_continues_a_fit(solver):
    values = decaying(200, 30)
    assert_exact(PCA(4, solver=solver).fit(values[:120]).partial_fit(values[120:]), values)


def test_partial_fit_refuses_a_fit_that_kept_no_summary():
    values = decaying(200, 30)
    with pytest.raises(PCADistError, match="incremental"):
        PCA(4, solver="randomized").fit(values[:120]).partial_fit(values[120:])


def test_a_failed_batch_leaves_the_model_as_it_was():
    values = decaying(40, 5)
    pca, bad = PCA(2).partial_fit(values), values.copy()
    bad[:, 3] = np.nan
    with pytest.raises(PCADistError, match="feature 3"):
        pca.partial_fit(bad)
    assert_exact(pca, values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"n_components": k}, "n_components=") for k in (0, -1, 1.0, 1.5, True, "many", np.nan)],
        ({"n_components": 6}, "at most 5"),
        ({"solver": "arpack"}, "'randomized'"),
        ({"tol": -1}, "tol=-1"),
        ({"memory_limit": "lots"}, "2GiB"),
        ({"weights": [1, 2]}, "does not fit"),
        ({"weights": [1, 1, 1, 1, -1]}, "negative"),
        ({"weights": [1, 1, 1, 1, np.nan]}, "NaN at 1 feature"),
        ({"weights": "coslat"}, "no latitude"),
        ({"anomalies": "month"}, "need dates"),
        ({"base_period": "2000..2001"}, "anomalies"),
        ({"sample_dims": "time"}, "sample, feature"),
    ],
)
def test_bad_parameters_name_the_cause(options, message):
    with pytest.raises(PCADistError, match=message) as caught:
        PCA(**options).fit(decaying(20, 5))
    assert isinstance(caught.value, ValueError)


def test_cuda_without_cupy_says_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(PCADistError, match="device='cuda' needs cupy"):
        PCA(3, device="cuda").fit(decaying(200, 30))


def test_import_and_help_load_nothing_heavy():
    heavy = {"numpy", "dask", "prefect", "pydantic"}
    code = f"import sys, pca_dist.cli; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_whitening_can_be_changed_after_the_fit_as_in_scikit_learn(tmp_path):
    values = decaying(60, 8)
    ours, theirs = (kind(3).fit(values) for kind in (PCA, sklearn.decomposition.PCA))
    for whiten in (True, False, True):
        expected = theirs.set_params(whiten=whiten).transform(values)
        np.testing.assert_allclose(ours.set_params(whiten=whiten).transform(values), expected)
    ours.save(tmp_path / "m.zarr")
    np.testing.assert_allclose(load(tmp_path / "m.zarr").transform(values), expected)


@pytest.mark.parametrize("rotation", [None, "varimax", "promax"])
def test_signs_follow_a_reference_and_are_saved(rotation, tmp_path):
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((80, 3)) * [5, 2, 1]) @ np.kron(np.eye(3), [1, -0.9])
    # The largest loading of each mode moves to a feature of the other sign.
    reference = PCA(3, rotation=rotation).fit(values * np.tile([1, 1.2], 3))
    pca = PCA(3, rotation=rotation).fit(values)
    before, rebuilt = pca.components_, pca.inverse_transform(pca.transform(values))
    pca.align_signs(reference).save(tmp_path / "model.zarr")
    for aligned in (pca, load(tmp_path / "model.zarr")):
        cosines = aligned.components_ @ reference.components_.T
        assert (cosines[np.arange(3), np.abs(cosines).argmax(axis=1)] > 0).all()
        np.testing.assert_allclose(np.abs(aligned.components_), np.abs(before), atol=1e-12)
        np.testing.assert_allclose(aligned.inverse_transform(aligned.transform(values)), rebuilt)
    assert (pca.components_ * before).sum(axis=1).min() < 0


def test_sample_weights_are_not_dropped_for_data_that_is_opened_already():
    values, copies, pca = decaying(30, 5), np.arange(30) % 3 + 1, PCA(2)
    with pytest.raises(PCADistError, match="Give sample_weight to `prepare`"):
        pca.fit(pca.prepare(values), sample_weight=copies)
    repeated = np.linalg.eigvalsh(np.cov(values.repeat(copies, axis=0).T))[::-1]
    pca.fit(pca.prepare(values, copies))
    np.testing.assert_allclose(pca.explained_variance_, repeated[:2], rtol=1e-6)
