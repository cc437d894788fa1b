"""Sparse PCA, against the published pitprops loadings and a lasso."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

from pca_dist import PCA, SparsePCA
from pca_dist.demo import planted_field
from pca_dist.errors import ConvergenceError, ParameterError, PCADistWarning
from pca_dist.linalg.relatives.sparse_loadings import elastic_net
from tests.oracles import latent, with_correlation

PITPROPS = [
    "topdiam -.477 length -.476 ovensg .177 ringbut -.25 bowmax -.344 bowdist -.416 whorls -.4",
    "moist .785 testsg .62 bowmax -.021 knots .013",
    "ovensg .64 ringtop .589 ringbut .492 diaknot -.015",
    "clear 1",
    "knots 1",
    "diaknot 1",
]


@pytest.mark.parametrize(("tol", "published_to"), [(1e-3, 1.5e-3), (1e-6, 8e-3)])
def test_pitprops_has_its_published_loadings(data, tol, published_to):
    values = with_correlation(data / "tables/pitprops_cor.csv", 180)
    model = SparsePCA(6, alpha=[0.06, 0.16, 0.1, 0.5, 0.5, 0.5], tol=tol).fit(values)
    for component, line in zip(model.components_, map(str.split, PITPROPS), strict=True):
        loadings = dict(zip(line[::2], map(float, line[1::2]), strict=True))
        expected = np.array([loadings.get(name, 0) for name in values.columns])
        np.testing.assert_array_equal(component != 0, expected != 0)
        np.testing.assert_allclose(
            component * np.sign(component @ expected), expected, atol=published_to
        )
    np.testing.assert_allclose(
        100 * model.explained_variance_ratio_, [28, 14, 13.3, 7.4, 6.8, 6.2], atol=0.06
    )


@settings(max_examples=25)
@given(st.integers(0, 999), st.floats(0.01, 3), st.booleans())
def test_the_elastic_net_equals_a_lasso(seed, penalty, warm):
    rng = np.random.default_rng(seed)
    x, y, earlier = rng.standard_normal((30, 8)), rng.standard_normal(30), rng.integers(-1, 2, 8)
    expected = Lasso(penalty / 60, fit_intercept=False, tol=1e-14).fit(x, y).coef_
    np.testing.assert_allclose(
        elastic_net(x.T @ x, y @ x, penalty, None, warm * earlier), expected, atol=1e-8
    )


@pytest.mark.parametrize("shape", [(400, 30), (60, 900)])
def test_sparse_supports_are_found(shape):
    rng = np.random.default_rng(0)
    values = 0.3 * rng.standard_normal(shape)
    values[:, :6] += 5 * rng.standard_normal((shape[0], 1))
    values[:, 10:14] += 3 * rng.standard_normal((shape[0], 1))
    model = SparsePCA(2, n_nonzero=[6, 4], wide=True).fit(values)
    assert [np.flatnonzero(row).tolist() for row in model.components_] == [
        [*range(6)],
        [*range(10, 14)],
    ]
    model = SparsePCA(2, n_nonzero="6,4").fit(values)
    assert np.count_nonzero(model.components_, axis=1).tolist() == [6, 4]
    adjusted = np.linalg.qr(model.transform(values), mode="r").diagonal() ** 2 / (shape[0] - 1)
    np.testing.assert_allclose(model.explained_variance_, adjusted)


def assert_sparse_and_useful(values, count):
    model = SparsePCA(count).fit(values)
    nonzero = np.count_nonzero(np.nan_to_num(model.components_), axis=1)
    assert nonzero.min() >= 1
    assert nonzero.max() <= np.isfinite(model.mean_).sum() / 2
    assert model.explained_variance_.sum() > PCA(count).fit(values).explained_variance_.sum() / 2


@pytest.mark.parametrize("count", [1, 5])
def test_the_default_is_sparse_on_a_field(data, count):
    field = xr.load_dataset(data / "climate/sst_ndjfm_anom.nc", decode_times=False).sst
    assert_sparse_and_useful(field, count)


@pytest.mark.parametrize("table", ["usarrests", "airquality", "tobamovirus"])
def test_the_default_is_sparse_on_unscaled_tables(data, table):
    values = pd.read_csv(data / f"tables/{table}.csv").select_dtypes("number").dropna()
    assert_sparse_and_useful(values, 4)


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
@pytest.mark.parametrize("shape", [(400, 30), (60, 900)])
def test_the_default_finds_strong_and_weak_groups_at_any_scale(shape, scale):
    rng = np.random.default_rng(0)
    values = 0.1 * rng.standard_normal(shape)
    values[:, :6] += 50 * rng.standard_normal((shape[0], 1))
    values[:, 10:14] += rng.standard_normal((shape[0], 1))
    components = SparsePCA(2).fit(scale * values).components_
    assert [np.flatnonzero(row).tolist() for row in components] == [[*range(6)], [*range(10, 14)]]


def test_no_penalty_gives_pca():
    values = latent(100, 8, 3)
    np.testing.assert_allclose(
        SparsePCA(3, alpha=0).fit(values).components_, PCA(3).fit(values).components_, atol=1e-6
    )


@pytest.mark.parametrize("wide", [True, False])
def test_tied_features_keep_the_count_of_loadings(wide):
    values = np.random.default_rng(0).normal(size=(100, 8))
    model = SparsePCA(2, n_nonzero=[2, 4], wide=wide).fit(np.c_[5 * values[:, [0, 0, 0]], values])
    assert np.count_nonzero(model.components_, axis=1).tolist() == [2, 4]


def test_an_empty_sparse_component_warns():
    with pytest.warns(PCADistWarning, match="1 of the 2 sparse components"):
        SparsePCA(2, alpha=[0.1, 1e9]).fit(latent(50, 8, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 1, "n_nonzero": 2}, "Give only one"),
        ({"n_nonzero": [1, 2, 3]}, "one for each component"),
        ({"n_nonzero": 9}, "more than the 8"),
        ({"alpha": 1e9}, "leaves no loading"),
    ],
)
def test_bad_parameters_name_the_cause(options, message):
    with pytest.raises(ParameterError, match=message):
        SparsePCA(2, **options).fit(latent(50, 8, 2))


def test_an_unconverged_fit_is_an_error():
    with pytest.raises(ConvergenceError):
        SparsePCA(2, max_iter=1).fit(latent(50, 8, 2))


def test_a_choice_of_features_that_goes_in_circles_is_settled():
    field = planted_field(days=1096).temperature[:, ::6, ::8].load()
    model = SparsePCA(3, n_nonzero=[10, 5, 5]).fit(field)
    components = np.nan_to_num(model.components_)
    assert np.count_nonzero(components, axis=1).tolist() == [10, 5, 5]
    # The field has three patterns, so three sound components restore it to within its noise.
    assert (model.inverse_transform(model.transform(field)) - field).std() < 0.11
