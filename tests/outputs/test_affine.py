"""A model as a matrix and an offset."""

import json

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

from pca_dist import PCA, FactorAnalysis, ForEach, KernelPCA, Monitor, RobustPCA, load
from pca_dist.errors import ParameterError
from pca_dist.estimators.methods import METHODS
from tests.oracles import climate_field, counts, latent

FIELD = climate_field()
AFFINE = {
    "plain": PCA(3),
    "uncentred": PCA(3, center=False),
    "prepared": PCA(3, standardize=True, weights="coslat", whiten=True, rotation="promax"),
    "zca": PCA(3, whiten="zca"),
    "chosen features": PCA(3, top_features=20, missing="mean"),
    "field mean": PCA(3, remove_field_mean=True, weights="coslat", standardize=True),
    "ppca": METHODS["ppca"](2),
    "sparse": METHODS["sparse-pca"](2),
}


@pytest.mark.parametrize("case", AFFINE)
def test_numpy_and_faiss_reproduce_transform(tmp_path, case):
    faiss = pytest.importorskip("faiss")
    estimator, new = AFFINE[case].fit(FIELD), climate_field(seed=1)
    estimator.export(tmp_path / "m.npz")
    stored, x = np.load(tmp_path / "m.npz"), np.nan_to_num(new.to_numpy().reshape(48, -1))
    expected = np.nan_to_num(estimator.transform(new).to_numpy().reshape(48, -1))
    np.testing.assert_allclose(x @ stored["matrix"] + stored["offset"], expected, atol=1e-9)
    assert not stored["valid"][np.isnan(new[0]).to_numpy().ravel()].any()
    linear = faiss.LinearTransform(*stored["matrix"].shape, True)
    faiss.copy_array_to_vector(stored["matrix"].T.astype("f4").ravel(), linear.A)
    faiss.copy_array_to_vector(stored["offset"].astype("f4"), linear.b)
    linear.is_trained = True
    # Float32 sums of values near 280.
    rounding = 1e-6 * (np.abs(x) @ np.abs(stored["matrix"])).max()
    np.testing.assert_allclose(linear.apply(x.astype("f4")), expected, atol=rounding)


@pytest.mark.parametrize("estimator", [FactorAnalysis(2, rotation="promax"), Monitor(PCA(2))])
def test_safetensors_holds_the_same_and_names_the_features(tmp_path, estimator):
    frame = pd.DataFrame(latent(100, 8, 2), columns=list("abcdefgh"))
    estimator.fit(frame).export(tmp_path / "m.safetensors")
    with safe_open(tmp_path / "m.safetensors", "numpy") as stored:
        scores = frame.to_numpy() @ stored.get_tensor("matrix") + stored.get_tensor("offset")
        assert json.loads(stored.metadata()["features"]) == list(frame)
    expected = getattr(estimator, "estimator_", estimator).transform(frame)
    np.testing.assert_allclose(scores, expected, atol=1e-10)


def test_a_saved_model_folds_the_field_mean_into_its_matrix(tmp_path):
    PCA(3, remove_field_mean=True).fit(FIELD).save(tmp_path / "m.zarr")
    (pca := load(tmp_path / "m.zarr")).export(tmp_path / "m.npz")
    stored, field = np.load(tmp_path / "m.npz"), FIELD.astype(float)
    north, south = (np.sin(np.deg2rad((field.lat + half).clip(-90, 90))) for half in (15, -15))
    left = field - field.weighted(north - south).mean(["lat", "lon"])
    rows = np.nan_to_num((left - left.mean("time")).to_numpy().reshape(48, -1))
    scores = np.nan_to_num(field.to_numpy().reshape(48, -1)) @ stored["matrix"] + stored["offset"]
    np.testing.assert_allclose(scores, rows @ np.nan_to_num(pca.components_).T, atol=1e-8)


NOT_AFFINE = {
    "kernel": (KernelPCA(2), FIELD),
    "robust": (RobustPCA(2), latent(60, 8, 2)),
    "seasons": (PCA(2, anomalies="month"), FIELD),
    "trend": (PCA(2, detrend=True), FIELD),
    "period means": (PCA(2, time_mean="year"), FIELD),
    "counts": (PCA(2, normalize="counts"), counts() + 1),
    "unit length": (PCA(2, normalize="l2"), FIELD),
    "clip": (PCA(2, standardize=True, clip=3), FIELD),
    "mean of more cells": (PCA(2, remove_field_mean=True, select={"lat": "0..90"}), FIELD),
    "mean of dropped cells": (PCA(2, remove_field_mean=True, top_features=9), FIELD),
    "for each": (ForEach(PCA(2), "lon"), FIELD),
}


@pytest.mark.parametrize("case", NOT_AFFINE)
def test_a_model_that_is_not_affine_is_refused(tmp_path, case):
    estimator, data = NOT_AFFINE[case]
    with pytest.raises(ParameterError, match="not affine"):
        estimator.fit(data).export(tmp_path / "m.npz")
    assert not list(tmp_path.iterdir())
