"""MCA, CCA and RDA against dense formulas."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse.linalg
import xarray as xr

from pca_dist import PCADistError, regress
from pca_dist.estimators.coupled import CCA, MCA, RDA
from tests.coupled.fields import (
    assert_same_series,
    centred,
    coupled,
    dense_coupling,
    monthly,
    red_noise,
)
from tests.oracles import small_blocks


@pytest.mark.parametrize("shape", [(300, 12, 7), (49, 300, 200), (49, 300, 4), (150, 140, 400)])
@pytest.mark.parametrize("kind", [MCA, CCA, RDA])
def test_modes_equal_the_dense_formula(kind, shape):
    (x, y), samples = coupled(*shape), shape[0]
    kept = [size if 4 * size <= samples else int(samples**0.5) for size in shape[1:]]
    kept = [count if whitens else None for count, whitens in zip(kept, kind.whitens, strict=True)]
    singular, first, second = dense_coupling(x, y, kept)
    with small_blocks(2**15):
        scores = (model := kind(3)).fit_transform(x, y)
    np.testing.assert_allclose(model.singular_values_, singular[:3], 1e-6)
    shares = singular[:3] ** 2 / np.square(singular).sum()
    np.testing.assert_allclose(model.squared_covariance_fraction_, shares, 1e-6)
    assert_same_series(scores[0], first)
    assert_same_series(scores[1], second)
    between = np.corrcoef(*scores, rowvar=False)[:3, 3:].diagonal()
    np.testing.assert_allclose(model.correlations_, between, 1e-6)
    for side, field, (own, other) in [(model, x, scores), (model.second_, y, scores[::-1])]:
        for found, series in (
            (side.homogeneous_patterns_, own),
            (side.heterogeneous_patterns_, other),
        ):
            np.testing.assert_allclose(found, np.corrcoef(series.T, field.T)[:3, 3:], atol=1e-6)
    fitted = scores[0] @ np.linalg.lstsq(scores[0], centred(y))[0] + y.mean(axis=0)
    np.testing.assert_allclose(model.predict(x), fitted, atol=1e-5)


@pytest.mark.slow
def test_float32_is_used_where_it_is_exact_enough():
    x, y = (values.astype("f4") for values in coupled(620, 6500, 630))
    model = MCA(3).fit(x, y)
    assert model.to_dataset().attrs["attempts"] == '["gram float32"]'
    exact = scipy.sparse.linalg.svds(centred(x).T @ centred(y) / 619, 3, random_state=0)[1]
    np.testing.assert_allclose(model.singular_values_, np.sort(exact)[::-1], 1e-6)


def test_canonical_correlations_do_not_depend_on_units_or_repeated_features():
    x, y = coupled(200, 6, 5)
    expected = CCA(3).fit(x, y).correlations_
    odd = np.hstack([x * 10.0 ** np.arange(-9, 9, 3), x[:, :1], np.ones((200, 1))])
    np.testing.assert_allclose(CCA(3).fit(odd, y).correlations_, expected, 1e-9)
    x[:, 1] = x[:, 0] + 1e-5 * x[:, 1]
    np.testing.assert_allclose(CCA(3).fit(x, y).correlations_, expected, 1e-6)


def test_unrelated_wide_fields_do_not_correlate_perfectly():
    x, y = np.random.default_rng(0).standard_normal((2, 100, 500))
    model = CCA(2).fit(x, y)
    assert model.correlations_[0] < 0.7
    assert "keeps 10 principal components" in model.reduction_
    with pytest.raises(PCADistError, match="correlate perfectly"):
        CCA(2, n_pca_components=60).fit(x, y)


def test_modes_beyond_the_rank_are_zero():
    series = np.random.default_rng(0).standard_normal((40, 1))
    model = MCA(2).fit(series * np.arange(300), series * np.arange(200))
    np.testing.assert_allclose(model.squared_covariance_fraction_, [1, 0], atol=1e-12)


def test_a_planted_mode_is_found_at_its_lag_and_predicted_for_its_date():
    rng = np.random.default_rng(0)
    index, shapes = rng.standard_normal(123), (np.sin(np.arange(20)), np.cos(np.arange(8)))
    x = monthly(np.outer(index[3:], shapes[0]) + 0.05 * rng.standard_normal((120, 20)))
    y = monthly(np.outer(index[:-3], shapes[1]) + 0.05 * rng.standard_normal((120, 8)), name="y")
    model = MCA(1, lag=3).fit(x, y)
    assert model.n_samples_ == 117
    assert model.correlations_[0] > 0.99 > 0.4 > MCA(1).fit(x, y).correlations_[0]
    for side, shape in zip((model, model.second_), shapes, strict=True):
        assert abs(side.components_[0] @ shape) / np.linalg.norm(shape) > 0.999
    predicted = model.predict(x)
    assert predicted.time[0] == y.time[3]
    assert (predicted - y).std() < 0.1


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_months_are_matched_whatever_their_stamps_order_and_calendar(calendar):
    x, y = coupled(60, 10, 6)
    second = monthly(y, calendar=calendar)[12:]
    second["time"] = second.indexes["time"] + pd.Timedelta(days=15)
    model = MCA(2).fit(monthly(x)[:50], second[::-1].rename(time="date"))
    np.testing.assert_allclose(model.singular_values_, dense_coupling(x[12:50], y[12:50])[0][:2])


def test_each_field_has_its_own_preparation_and_empty_samples_leave_both():
    x, y = coupled(60, 10, 6)
    first, second, kept = monthly(x.copy()), monthly(y.copy()), np.setdiff1d(range(60), [4, 9])
    first[4] = second[9] = first[:, 0, 0] = np.nan
    own = {"weights": None, "standardize": True}
    model = MCA(2, weights="coslat", second=own).fit(first, second)
    weighted = x[kept, 1:5] * np.cos(np.pi / 6) ** 0.5
    singular, scores, _ = dense_coupling(weighted, y[kept] / y[kept].std(axis=0, ddof=1))
    np.testing.assert_allclose(model.singular_values_, singular[:2], 1e-6)
    at_pole = scores[:, 0] @ centred(x[kept, 5:]) / 57 / scores[:, 0].std(ddof=1)
    np.testing.assert_allclose(abs(model.to_dataset().pattern[0, 1]), abs(at_pole), 1e-5)


def test_a_base_period_reaches_samples_without_a_partner():
    x, y = map(monthly, coupled(72, 10, 6))
    own = {"anomalies": None, "base_period": None}
    model = MCA(2, anomalies="month", base_period="2000..2002", second=own).fit(x, y[30:])
    anomalies = x.groupby("time.month") - x[:36].groupby("time.month").mean()
    expected = dense_coupling(anomalies[30:].values, y[30:].values)[0]
    np.testing.assert_allclose(model.singular_values_, expected[:2], 1e-6)


def test_a_lag_stays_within_members_and_winters():
    x, y = (values.reshape(2, 48, -1) for values in coupled(96, 10, 6))
    fields = [xr.concat(list(map(monthly, values)), "member") for values in (x, y)]
    fields[1] = fields[1].transpose("time", ...)
    model = MCA(2, lag=1, months="DJF", sample_dims=["member", "time"]).fit(*fields)
    steps = np.array([step for step in range(47) if step % 12 in (11, 0)])
    expected = dense_coupling(x[:, steps].reshape(-1, 10), y[:, steps + 1].reshape(-1, 6))[0]
    np.testing.assert_allclose(model.singular_values_, expected[:2], 1e-6)


def test_frames_sparse_matrices_and_a_single_index_are_fields():
    x, y = coupled(50, 8, 4)
    expected = dense_coupling(x, y)[0][:2]
    names = [f"s{number}" for number in range(50)]
    frames = pd.DataFrame(x, names), pd.DataFrame(y, names).sample(frac=1, random_state=0)
    for fields in frames, (scipy.sparse.csr_array(x), y):
        np.testing.assert_allclose(MCA(2).fit(*fields).singular_values_, expected, 1e-6)
    index = monthly(y)[:, 0, 0]
    for series in index, index.to_series()[::-1], y[:, 0]:
        model = MCA(1).fit(monthly(x), series)
        np.testing.assert_allclose(model.singular_values_, dense_coupling(x, y[:, :1])[0], 1e-6)


def test_bad_pairs_of_fields_say_why():
    x, y = coupled(40, 8, 4)
    irregular = monthly(x).assign_coords(time=np.cumsum(np.random.default_rng(0).random(40)))
    for model, fields, words in [
        (MCA(), (monthly(x), monthly(y, "2020-01-01")), "no samples in common"),
        (MCA(lag=40), (x, y), "no samples in common at a lag of 40"),
        (MCA(lag=1), (irregular, irregular), "irregular"),
        (MCA(), (x, y[1:]), "no labels"),
        (MCA(5), (x, y), "at most 4"),
        (MCA(), (x,), "two fields"),
        (MCA(second={"wieghts": "coslat"}), (x, y), "Did you mean 'weights'"),
    ]:
        with pytest.raises(PCADistError, match=words):
            model.fit(*fields)


@pytest.mark.slow
def test_the_permutation_test_keeps_its_rate_on_red_noise():
    """The fields share one mode, so the second is a false finding, as is any of unrelated ones."""
    rng, found = np.random.default_rng(0), []
    for trial in range(200):
        x, y, shared = (red_noise((160, size), 0.8, rng) for size in (6, 5, 1))
        shared *= 2 * (related := trial % 2)
        model = (MCA if trial % 4 < 2 else CCA)(2, n_permutations=59, random_state=trial)
        p_values = model.fit(x + shared, y + shared).p_values_
        assert not related or p_values[0] <= 0.05
        found.append(p_values[related] <= 0.05)
    assert 0.015 <= np.mean(found) <= 0.09  # 2.5 standard errors around 5%


def test_covariates_leave_both_fields_and_gaps_take_the_mean():
    x, y = coupled(80, 8, 6)
    z = np.random.default_rng(1).standard_normal((80, 1))
    first, second = (monthly(v + 5 * z).assign_coords(z=("time", z[:, 0])) for v in (x, y))
    rest = [centred(v) - centred(z) @ np.linalg.lstsq(centred(z), centred(v))[0] for v in (x, y)]
    found = CCA(2, regress_out="z").fit(first, second).correlations_
    np.testing.assert_allclose(found, dense_coupling(*rest, (8, 6))[0][:2], 1e-6)
    x[3, 2] = y[10] = np.nan
    filled = np.delete(np.where(np.isnan(x), np.nanmean(x, axis=0), x), 10, axis=0)
    scores = CCA(2, missing="mean").fit(x, y).transform(filled)
    expected = dense_coupling(filled, np.delete(y, 10, axis=0), (8, 6))[1]
    assert_same_series(scores, expected)


def test_monthly_means_are_not_paired_with_single_days():
    x, y = coupled(731, 6, 4)
    days = monthly(y).assign_coords(time=pd.date_range("2000", periods=731))
    for analyse in (MCA(2).fit, lambda first, second: regress(first[:, 0, 0], second)):
        with pytest.raises(PCADistError, match="time_mean"):
            analyse(monthly(x[:24]), days)
    model = MCA(2, second={"time_mean": "month"}).fit(monthly(x[:24]), days)
    expected = dense_coupling(x[:24], days.resample(time="MS").mean().to_numpy())[0]
    np.testing.assert_allclose(model.singular_values_, expected[:2], 1e-6)


def test_winter_means_pair_with_the_summers_of_their_years_and_predict_those():
    x, y = coupled(240, 6, 4)
    winters, summers = x[11:-1].reshape(19, 12, -1)[:, :3], y[12:].reshape(19, 12, -1)[:, 5:8]
    model = MCA(2, months="DJF", time_mean="year", second={"months": "JJA"})
    model.fit(monthly(x), monthly(y))
    cross = centred(winters.mean(axis=1)).T @ centred(summers.mean(axis=1)) / 18
    np.testing.assert_allclose(model.singular_values_, np.linalg.svdvals(cross)[:2])
    dates = model.predict(monthly(x)).indexes["time"]
    np.testing.assert_array_equal(dates, model.transform(None, monthly(y)).indexes["time"][1:])
    # A winter that is stamped with its December belongs to the next year, or to its own.
    with pytest.raises(PCADistError, match="no samples in common"):
        MCA(2).fit(monthly(x)[11::12], monthly(y)[6::12])


@pytest.mark.slow
def test_mca_iterates_if_neither_the_covariance_nor_a_gram_matrix_fits():
    x, y = coupled(1100, 1200, 1150)
    model = MCA(3, lag=1, memory_limit="22MiB").fit(x, y)
    singular = np.linalg.svdvals(centred(x[:-1]).T @ centred(y[1:]) / 1098)
    np.testing.assert_allclose(model.singular_values_, singular[:3], rtol=1e-6)
    shares = singular[:3] ** 2 / np.square(singular).sum()
    np.testing.assert_allclose(model.squared_covariance_fraction_, shares, rtol=1e-6)
    assert model.plan(x, y).solver == "products"
