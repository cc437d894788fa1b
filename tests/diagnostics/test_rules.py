"""The rules for k, and the dimension measures."""

import dask.array as da
import distributed
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.rank_and_errors import record
from pca_dist import PCA, PCADistError, load
from pca_dist.diagnostics import dimension
from pca_dist.solvers.rank import rules
from pca_dist.solvers.rank.noise import uneven_edge, white_edge
from pca_dist.solvers.rank.scree import Scree
from tests.oracles import assert_exact, climate_field, decaying

STRICT = ["parallel", "marchenko-pastur", "bic", "cv"]
TALL, WIDE = (300, 30), (50, 400)


def planted(shape, rank, seed):
    """White noise, and `rank` variances from 10 to 30 times its edge."""
    (samples, features), rng = shape, np.random.default_rng(seed)
    edge = (1 + np.sqrt(features / samples)) ** 2
    axes = np.linalg.qr(rng.standard_normal((features, rank)))[0].T
    scores = rng.standard_normal((samples, rank)) * np.sqrt(edge * np.linspace(10, 30, rank))
    return 5 + scores @ axes + rng.standard_normal(shape)


def chosen(rule, values, **options):
    try:
        return PCA(rule, **options).fit(values).n_components_
    except PCADistError as error:
        if "finds no signal" not in str(error):
            raise
        return 0


def suggestions(pca):
    return pca.to_dataset().suggested_components.to_series().to_dict()


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize("rule", STRICT)
@pytest.mark.parametrize("signal", [True, False])
@pytest.mark.slow
def test_a_planted_rank_is_found_and_noise_is_not(rule, shape, signal):
    ranks = [signal * (1 + seed % 6) for seed in range(60)]
    hits = [chosen(rule, planted(shape, rank, seed)) == rank for seed, rank in enumerate(ranks)]
    assert np.mean(hits) >= 0.95


@pytest.mark.parametrize("rule", [*STRICT, "aic", "elbow", "kaiser", "error:50%"])
@pytest.mark.slow
def test_every_solver_chooses_alike(rule, solver):
    values = planted((400, 150), 4, 0)
    pca = PCA(rule, solver=solver).fit(values)
    assert pca.n_components_ == chosen(rule, values) == suggestions(pca)[rule]
    assert_exact(pca, values)


@pytest.mark.parametrize("rule", [*STRICT, "elbow"])
@pytest.mark.slow
def test_a_partial_spectrum_is_extended(rule):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((300, 70)))[0].T
    values = 8 * rng.standard_normal((900, 70)) @ axes + rng.standard_normal((900, 300))
    assert chosen(rule, values, solver="randomized") == 70


@pytest.mark.parametrize("rule", rules.NAMES)
def test_every_rule_finds_an_exactly_low_rank(rule):
    rng = np.random.default_rng(0)
    assert chosen(rule, rng.standard_normal((200, 3)) @ rng.standard_normal((3, 40))) == 3
    assert chosen(rule, np.ones((20, 4))) == 0


@pytest.mark.parametrize("rule", [name for name in rules.NAMES if name != "cv"])
def test_rules_take_one_pass_and_follow_batches(rule):
    values = planted((600, 80), 20, 1)
    whole = PCA(rule).fit(da.from_array(values, (100, -1)))
    assert whole.passes_ == 1
    batches = PCA(rule).partial_fit(values[:300]).partial_fit(values[300:])
    assert batches.n_components_ == whole.n_components_


def test_cross_validation_takes_tiles_masks_and_sparse_data_but_no_batches():
    values = planted((120, 90), 3, 2)
    assert chosen("cv", scipy.sparse.csr_array(values)) == 3
    values[:, 7] = values[::9] = np.nan
    assert chosen("cv", da.from_array(values, (50, 40))) == 3
    with pytest.raises(PCADistError, match="reads all the samples again"):
        PCA("cv").partial_fit(values)


@pytest.mark.slow
def test_cross_validation_finds_the_rank_on_a_cluster(scheduler):
    with distributed.Client(scheduler):
        assert chosen("cv", da.from_array(planted((120, 90), 3, 2), (60, 45))) == 3


def test_rules_give_the_textbook_answers(data):
    tests = pd.read_csv(data / "tables/holzinger_swineford_1939.csv").filter(regex=r"^x\d")
    found = suggestions(PCA(standardize=True).fit(tests))
    assert found["kaiser"] == found["parallel"] == 3
    iris = pd.read_csv(data / "tables/iris.csv").iloc[:, :4]
    assert chosen("parallel", iris) >= 1  # although one feature holds most of the variance
    faces = np.load(data / "images/olivetti_faces.npz")["data"]
    assert PCA(f"error:{0.05**0.5}").fit(faces).n_components_ == 123


def test_a_budget_is_met_by_the_fewest_components():
    values = decaying(200, 30)
    spread = np.linalg.norm(values - values.mean(axis=0))

    def error(count):
        return np.sqrt(PCA(count).fit(values).reconstruction_error(values).sum())

    count = chosen("error:20%", values)
    assert error(count) <= 0.2 * spread < error(count - 1)
    assert chosen(f"rmse:{0.2 * spread / np.sqrt(199 * 30)}", values) == count


@pytest.mark.parametrize(("rule", "penalty"), [("aic", 2), ("bic", np.log(199))])
def test_information_criteria_follow_the_likelihood(rule, penalty):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((200, 16)) * np.sqrt(1 + 8 * 0.55 ** np.arange(16))
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(np.cov(values.T, ddof=0)))

    def criterion(k):
        model = axes * np.where(np.arange(16) < k, variances, variances[k:].mean()) @ axes.T
        likelihood = scipy.stats.multivariate_normal(values.mean(axis=0), model).logpdf(values)
        return -2 * likelihood.sum() + penalty * (16 * k - k * (k - 1) / 2)

    assert chosen(rule, values) == min(range(9), key=criterion)


def test_the_edge_of_uneven_noise_is_a_one_percent_test():
    rng, variances = np.random.default_rng(0), np.linspace(0.2, 2, 60)
    noise = rng.standard_normal((1500, 80, 60)) * np.sqrt(variances)
    firsts = np.linalg.eigvalsh(noise.mT @ noise)[:, -1] / 80
    assert 0.001 < np.mean(firsts > uneven_edge(variances, 80)) < 0.015
    assert uneven_edge(np.ones(60), 80) == pytest.approx(white_edge(60, 80))


def test_rules_stand_side_by_side_at_no_pass_and_survive_saving(tmp_path):
    pca = PCA(2).fit(da.from_array(planted(TALL, 5, 0), (100, -1)))
    found = suggestions(pca)
    assert pca.passes_ == 1
    assert "cv" not in found
    assert [found[rule] for rule in ("parallel", "marchenko-pastur", "bic", "elbow")] == [5] * 4
    pca.save(tmp_path / "model.zarr")
    assert load(tmp_path / "model.zarr").to_dataset().equals(pca.to_dataset())
    partial = PCA(2, solver="randomized").fit(planted(TALL, 5, 0)).to_dataset()
    assert partial.suggestion_is_minimum.sel(rank_rule=["bic", "parallel"]).all()


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(3, 40), st.floats(0, 3), st.data())
@pytest.mark.slow
def test_a_partial_spectrum_bounds_the_measures(seed, size, decay, draw):
    spread = np.random.default_rng(seed).uniform(0.5, 1, size)
    variances = np.sort(spread * np.arange(1.0, size + 1) ** -decay)[::-1]
    shares, known = variances / variances.sum(), draw.draw(st.integers(1, size))
    found = dimension.measures(Scree(variances[:known], variances, size, 100, 1), 1, 100, size)
    for name, truth in {
        "participation_ratio": 1 / np.square(shares).sum(),
        "dimension_90": np.argmax(shares.cumsum() >= 0.9) + 1,
        "top_3_share": shares[:3].sum(),
    }.items():
        lower, upper = found[name]
        assert lower - 1e-9 <= truth <= upper + 1e-9
        assert known < size or lower == upper


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.floats(0, 4), st.integers(1, 99))
def test_a_partial_spectrum_never_contradicts_the_whole(seed, decay, known):
    spread = np.random.default_rng(seed).lognormal(size=100)
    variances = np.sort(spread * np.arange(1.0, 101) ** -decay + 1e-3)[::-1]
    for rule in ("90%", "error:10%", "elbow", "kaiser", "marchenko-pastur"):
        whole = rules.verdict(rule, Scree(variances, variances, 100, 500, 1)).components
        count, is_minimum = rules.verdict(rule, Scree(variances[:known], variances, 100, 500, 1))
        assert count <= whole if is_minimum else count == whole


def test_decay_exponent_and_compression_equal_their_formulas():
    variances = np.arange(1.0, 51) ** -1.5
    found = dimension.measures(Scree(variances, variances, 50, 1000, 1), 5, 1000, 50)
    assert found["decay_exponent"][0] == pytest.approx(1.5)
    assert found["compression_ratio"][0] == 1000 * 50 / (1000 * 5 + 5 * 50 + 50)


def test_uneven_sample_weights_are_no_signal():
    found = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        pca = PCA(2).fit(rng.standard_normal((300, 40)), sample_weight=rng.exponential(1, 300))
        found += suggestions(pca)["parallel"] > 0
    assert found <= 2
    assert "marchenko-pastur" not in suggestions(pca)
    with pytest.raises(PCADistError, match="sample_weight"):
        PCA("marchenko-pastur").fit(decaying(30, 5), sample_weight=np.arange(30))


def test_rules_against_noise_refuse_a_base_period():
    options = {"anomalies": "month", "base_period": "2000..2001"}
    with pytest.raises(PCADistError, match="base_period"):
        PCA("bic", **options).fit(climate_field())
    assert "bic" not in suggestions(PCA(2, **options).fit(climate_field()))


def test_effective_samples_follow_labels_and_ignore_a_mean():
    field = climate_field(400).rolling(time=5, min_periods=1).mean()
    pca = PCA(3).fit(field)
    scores = pca.transform(field)
    expected = pca.measure_effective_samples(scores).effective_sample_size
    shuffled = 10 + scores.isel(time=np.random.default_rng(0).permutation(400), mode=[2, 0, 1])
    np.testing.assert_allclose(
        pca.measure_effective_samples(shuffled).effective_sample_size, expected
    )
    assert (expected < 200).all()


@pytest.mark.parametrize("seed", range(3))
def test_cross_validation_along_time_takes_no_red_noise_for_signal(seed):
    assert PCA("cv").fit(record((100, 300), (0.5, 0.5), [20, 10, 5], seed)).n_components_ == 3
