"""Probabilistic PCA, its mixture and factor analysis, against published and independent answers."""

import numpy as np
import pandas as pd
import pytest
import sklearn.decomposition
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

from benchmarks.recovery import factor_data, factor_shortfall
from pca_dist import FactorAnalysis, MixturePPCA, PCADistWarning, ProbabilisticPCA
from pca_dist.errors import ConvergenceError, ParameterError
from pca_dist.estimators import factor_analysis
from pca_dist.linalg.relatives.ascent import ascend
from pca_dist.linalg.relatives.gaussian import Gaussian
from pca_dist.linalg.relatives.mixture import Mixture
from tests.oracles import latent, with_correlation, write_array

HARMAN = (
    "438 780 644 651 352 312 283 485 257 240 551 435 491 646 696 549 598 593 762 592"
    " 583 601 497 500"
)


def covariance_of(axes, variances, noise):
    return (axes.T * (variances - noise)) @ axes + noise * np.eye(axes.shape[1])


def ppca_covariance(model):
    return covariance_of(model.components_, model.explained_variance_, model.noise_variance_)


def test_tobamovirus_has_its_known_noise_variance(data):
    model = ProbabilisticPCA(2).fit(pd.read_csv(data / "tables/tobamovirus.csv"))
    assert model.noise_variance_ == pytest.approx(1.62691, abs=5e-6)
    np.testing.assert_allclose(model.explained_variance_, [30.86746, 26.49605], atol=5e-6)


def test_ppca_likelihood_criteria_and_samples_follow_its_gaussian():
    values = latent(300, 6, 2) * np.arange(1, 7)
    model = ProbabilisticPCA(2, standardize=True).fit(values)
    covariance = ppca_covariance(model) * np.outer(model.scale_, model.scale_)
    expected = multivariate_normal(model.mean_, covariance).logpdf(values)
    np.testing.assert_allclose(model.score_samples(values), expected)
    assert model.aic(values) == pytest.approx(2 * 18 - 2 * expected.sum())
    criteria = [ProbabilisticPCA(k).fit(x := latent(300, 6, 2)).bic(x) for k in range(1, 5)]
    assert np.argmin(criteria) == 1
    drawn = model.sample(100_000) / model.scale_
    np.testing.assert_allclose(np.cov(drawn.T), ppca_covariance(model), atol=0.02)  # 4 sigma


@pytest.mark.slow
def test_faint_noise_in_float32_is_measured():
    values = latent(40_000, 256, 2, noise=1e-3).astype("f4")
    left = np.linalg.eigvalsh(np.cov(values.T.astype("f8"), bias=True))[:-2]
    assert ProbabilisticPCA(2).fit(values).noise_variance_ == pytest.approx(left.mean(), rel=1e-4)


def test_em_reaches_the_closed_form_on_complete_data():
    values = latent(200, 9, 3)
    closed, rng = ProbabilisticPCA(3).fit(values), np.random.default_rng(1)

    def step(point, _):
        model = Gaussian.unpacked(point, 3, 9, 1, 0)
        sums = model.expectations(values)
        return sums[-1] / 200, model.improved(sums).packed(1)

    found = ascend(step, rng.standard_normal(37), 1e-13, 100)
    assert found.converged
    assert found.history[-1] == pytest.approx(closed.score(values), abs=1e-10)
    axes, variances = Gaussian.unpacked(found.point, 3, 9, 1, 0).principal()
    np.testing.assert_allclose(variances, closed.explained_variance_, rtol=1e-6)
    np.testing.assert_allclose(axes, closed.components_, atol=1e-6)


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from([0.05, 0.3]))
def test_no_em_step_lowers_the_likelihood(seed, count, gaps):
    values = latent(60, 7, 2, gaps=gaps, seed=seed)
    model, history = Gaussian.near(values, count, 0), []
    for _ in range(10):
        sums = model.expectations(values)
        model, history = model.improved(sums), [*history, sums[-1]]
    assert np.diff(history).min() > -1e-9
    fitted = ProbabilisticPCA(count).fit(values)
    assert (np.diff(fitted.convergence_) >= 0).all()
    assert fitted.convergence_[-1] == pytest.approx(fitted.score(values))


def test_gaps_are_filled_by_the_conditional_gaussian():
    values = latent(80, 6, 2, gaps=0.2)
    model = ProbabilisticPCA(2).fit(values)
    (filled, std), covariance = model.impute(values, return_std=True), ppca_covariance(model)
    widening = model.to_dataset().imputation_factor.to_numpy()
    for row, own, spread, score in zip(
        values, filled, std, model.score_samples(values), strict=True
    ):
        seen, gap = ~np.isnan(row), np.isnan(row)
        known = covariance[np.ix_(seen, seen)]
        gain = covariance[np.ix_(gap, seen)] @ np.linalg.inv(known)
        np.testing.assert_allclose(own[gap], model.mean_[gap] + gain @ (row - model.mean_)[seen])
        conditional = (covariance[gap] - gain @ covariance[seen])[:, gap].diagonal()
        np.testing.assert_allclose(spread[gap] ** 2, widening[gap] * conditional)
        assert (own[seen] == row[seen]).all()
        assert not spread[seen].any()
        assert score == pytest.approx(
            multivariate_normal(model.mean_[seen], known).logpdf(row[seen])
        )


@pytest.mark.parametrize(
    ("estimator", "gaps"), [(ProbabilisticPCA, 0.3), (MixturePPCA, 0), (FactorAnalysis, 0)]
)
def test_an_unconverged_fit_is_an_error(estimator, gaps):
    with pytest.raises(ConvergenceError, match="max_iter=2"):
        estimator(2, max_iter=2, tol=1e-12).fit(latent(100, 8, 3, gaps=gaps))


@pytest.mark.parametrize("estimator", [ProbabilisticPCA, MixturePPCA, FactorAnalysis])
@pytest.mark.parametrize("option", [{"center": False}, {"device": "cuda"}, {"n_components": 8}])
def test_options_that_cannot_be_honoured_are_errors(estimator, option):
    with pytest.raises(ParameterError, match=next(iter(option))):
        estimator(**option).fit(latent(50, 8, 2))


@pytest.mark.parametrize("apart", [True, False])
def test_a_mixture_finds_planes_that_lie_apart_or_cross(apart):
    parts = [latent(300, 12, 2, noise=0.05, seed=seed) for seed in range(3)]
    values = np.concatenate([part - (not apart) * part.mean(axis=0) for part in parts])
    model = MixturePPCA(2, n_clusters=3).fit(values)
    assert adjusted_rand_score(np.arange(900) // 300, model.predict(values)) > 0.97
    saved = model.to_dataset()
    assert saved.components.dims[:2] == ("cluster", "mode")
    covariances = map(
        covariance_of, model.components_, saved.cluster_variance.values, model.noise_variance_
    )
    densities = [
        multivariate_normal(*pair).logpdf(values)
        for pair in zip(model.means_, covariances, strict=True)
    ]
    joint = np.transpose(densities) + np.log(model.weights_)
    np.testing.assert_allclose(model.score_samples(values), logsumexp(joint, axis=1), atol=1e-7)
    np.testing.assert_allclose(model.predict_proba(values), softmax(joint, 1), atol=1e-7)
    assert (model.reconstruct(values) - values).std() < 0.05
    assert model.score(model.sample(2000)) == pytest.approx(model.score(values), abs=0.3)


def test_a_mixture_survives_empty_clusters():
    values = latent(100, 5, 1)
    lost = Gaussian(np.full(5, 1e3), np.ones((1, 5)), 1.0)
    model = Mixture(np.array([0.5, 0.5]), (Gaussian.near(values, 1, 0), lost))
    model = model.improved(model.expectations(values))
    assert model.weights[1] < 1e-50
    assert model.expectations(values)[-1] / 100 == pytest.approx(
        ProbabilisticPCA().fit(values).score(values)
    )
    repeated = np.repeat(values[:3], 20, axis=0)
    surplus = MixturePPCA(n_clusters=6).fit(repeated)
    assert len(set(surplus.predict(repeated))) == 3
    np.testing.assert_allclose(surplus.reconstruct(repeated), repeated)


def test_harman74_has_its_published_factors(data):
    values = with_correlation(data / "tables/harman74_cor.csv", 145)
    model = FactorAnalysis(4, standardize=True, rotation="varimax").fit(values)
    np.testing.assert_allclose(
        model.noise_variance_, np.array(HARMAN.split(), int) / 1e3, atol=6e-4
    )
    assert (round(model.chi_square_, 2), model.degrees_of_freedom_) == (226.68, 186)
    np.testing.assert_allclose(model.explained_variance_, [3.647, 2.872, 2.657, 2.290], atol=5e-3)


def test_holzinger_swineford_has_its_published_uniquenesses(data):
    values = pd.read_csv(data / "tables/holzinger_swineford_1939.csv").filter(regex=r"^x\d")
    published = [0.513, 0.749, 0.543, 0.279, 0.243, 0.305, 0.502, 0.469, 0.543]
    model = FactorAnalysis(3, standardize=True).fit(values)
    np.testing.assert_allclose(model.noise_variance_, published, atol=6e-4)


@pytest.mark.parametrize("rotation", [None, "varimax", "promax"])
def test_factor_analysis_equals_scikit_learn(rotation):
    values = latent(400, 10, 3, noise=np.linspace(0.5, 2, 10))
    ours = FactorAnalysis(3, rotation=rotation).fit(values)
    theirs = sklearn.decomposition.FactorAnalysis(3, tol=1e-9, svd_method="lapack", max_iter=9999)
    theirs.fit(values)
    np.testing.assert_allclose(ours.noise_variance_, theirs.noise_variance_, rtol=1e-3)
    np.testing.assert_allclose(ours.score_samples(values), theirs.score_samples(values), atol=1e-3)
    common = theirs.transform(values) @ theirs.components_ + theirs.mean_
    np.testing.assert_allclose(ours.inverse_transform(ours.transform(values)), common, atol=1e-3)
    assert ours.convergence_[-1] == pytest.approx(ours.score(values))


def test_factor_analysis_without_the_matrix_gives_the_same(tmp_path, monkeypatch):
    values = latent(120, 700, 3, noise=np.linspace(0.5, 2, 700))
    values[:, 5] = 7
    wide = FactorAnalysis(3, tol=1e-9).fit(write_array(tmp_path / "x.zarr", values, (50, 700)))
    theirs = sklearn.decomposition.FactorAnalysis(3, tol=1e-8, svd_method="lapack")
    theirs.fit(np.delete(values, 5, axis=1))
    np.testing.assert_allclose(np.delete(wide.noise_variance_, 5), theirs.noise_variance_, 1e-4)
    assert (wide.solver_, wide.noise_variance_[5], wide.heywood_.any()) == ("em", 0, False)
    searched = FactorAnalysis(3).fit(values[:, :40])
    monkeypatch.setattr(factor_analysis, "_SEARCH_FEATURES", 0)
    by_em = FactorAnalysis(3, tol=1e-11).fit(values[:, :40])
    np.testing.assert_allclose(by_em.components_, searched.components_, atol=1e-4)


@pytest.mark.parametrize(("shape", "count"), [((200, 15), 2), ((200, 15), 3), ((40, 520), 2)])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_factor_analysis_reaches_the_best_of_many_starts(shape, count, seed):
    assert factor_shortfall(factor_data(seed, *shape, 4), count, starts=4) < 1e-3


@pytest.mark.parametrize(("loud", "quiet"), [(8, 4), (500, 100)])
def test_one_factor_goes_to_the_group_that_gains_most(loud, quiet):
    rng = np.random.default_rng(0)
    groups = [
        rng.normal(size=(150, 1)) + noise * rng.normal(size=(150, size))
        for size, noise in ((loud, 1.5), (quiet, 0.15))
    ]
    values = np.hstack([100 * groups[0], groups[1]])
    model = FactorAnalysis(1).fit(values)
    assert (model.noise_variance_ / values.var(axis=0))[loud:].max() < 0.05


def test_a_heywood_case_is_bounded_and_named(data):
    values = pd.read_csv(data / "tables/iris.csv").iloc[:, :4]
    with pytest.warns(PCADistWarning, match="Heywood.*Petal.Length"):
        model = FactorAnalysis(1, standardize=True).fit(values)
    assert model.heywood_.tolist() == [False, False, True, False]
    assert np.isfinite(model.score(values))


@pytest.mark.parametrize("rotation", [None, "varimax", "promax"])
@pytest.mark.slow
def test_factors_are_in_order_of_variance(rotation):
    values = latent(300, 12, 3)
    plain = FactorAnalysis(3, rotation=rotation).fit(values)
    for feature in range(12):
        units = np.where(np.arange(12) == feature, 100, 1)
        model = FactorAnalysis(3, rotation=rotation).fit(values * units)
        assert (np.diff(model.explained_variance_) <= 0).all()
        assert model.score(values * units) == pytest.approx(plain.score(values) - np.log(100))


@pytest.mark.parametrize("seed", ["a", -1, 0.5])
def test_a_bad_seed_for_sampling_is_an_error(seed):
    with pytest.raises(ParameterError, match="random_state"):
        ProbabilisticPCA(2).fit(latent(50, 8, 2)).sample(2, random_state=seed)
