"""What belongs in a gap, in a fit and in new data."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import multivariate_normal

import pca_dist
from pca_dist import (
    PCA,
    FactorAnalysis,
    ForEach,
    KernelPCA,
    MixturePPCA,
    ProbabilisticPCA,
    RobustPCA,
    SparsePCA,
)
from pca_dist.errors import DataError
from tests.updating import daily, update


def low_rank(samples, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(samples, 2)) * [2, 1] @ rng.normal(size=(2, 24))
    return signal + 0.05 * rng.normal(size=signal.shape)


def with_gaps(values, share):
    return np.where(np.random.default_rng(1).random(values.shape) < share, np.nan, values)


@pytest.fixture
def seasonal():
    """Twenty years with a large cycle, a trend, a masked cell and scattered gaps."""
    time = pd.date_range("2000", periods=240, freq="MS")
    cycle = 15 * np.cos(np.pi * time.month.to_numpy() / 6) + np.linspace(0, 20, 240)
    values = with_gaps(280 + low_rank(240) + cycle[:, None], 0.03)
    values[:, 3] = np.nan
    return xr.DataArray(values, {"time": time, "x": np.arange(24)})


def residual_variances(field):
    """Of what a fit of each cell's own values leaves, with zeros in the gaps."""
    days = (field.time - field.time[0]).dt.days.to_numpy() / 1e3
    design = np.column_stack([np.eye(12)[field.time.dt.month - 1], days])
    residuals = np.zeros(field.shape)
    for cell, values in enumerate(field.to_numpy().T):
        if (seen := ~np.isnan(values)).any():
            fit = np.linalg.lstsq(design[seen], values[seen])[0]
            residuals[seen, cell] = values[seen] - design[seen] @ fit
    return np.linalg.svdvals(residuals) ** 2 / (len(field) - 1)


@pytest.mark.parametrize("chunks", [None, {"time": 50, "x": 7}])
def test_a_sample_s_weight_counts_as_copies_in_the_fill(seasonal, chunks):
    copies = np.random.default_rng(2).integers(0, 4, len(seasonal))
    pca = PCA(3, anomalies="month", detrend=True, missing="mean")
    pca.fit(seasonal.chunk(chunks) if chunks else seasonal, sample_weight=copies)
    expected = residual_variances(seasonal[np.arange(len(seasonal)).repeat(copies)])
    np.testing.assert_allclose(pca.explained_variance_, expected[:3], 1e-6)


def test_a_sample_s_weight_counts_as_copies_in_the_field_s_seasons(seasonal):
    copies = np.random.default_rng(2).integers(0, 4, len(seasonal))
    pca = PCA(3, anomalies="month", remove_field_mean=True, missing="mean")
    pca.fit(seasonal, sample_weight=copies)
    months = seasonal[np.arange(len(seasonal)).repeat(copies)].groupby("time.month")
    anomalies = months - months.mean()
    months = (anomalies - anomalies.mean("x")).groupby("time.month")
    singular = np.linalg.svdvals((months - months.mean()).fillna(0))
    np.testing.assert_allclose(pca.singular_values_, singular[:3], 1e-6)


@pytest.mark.parametrize("chunks", [None, {"time": 50, "x": 7}])
def test_a_gap_is_no_anomaly_and_bends_no_trend(seasonal, chunks):
    field = seasonal.chunk(chunks) if chunks else seasonal
    pca = PCA(3, anomalies="month", detrend=True, missing="mean").fit(field)
    np.testing.assert_allclose(pca.explained_variance_, residual_variances(seasonal)[:3], 1e-6)


@pytest.mark.parametrize("first", [5, 120])
def test_later_batches_fill_gaps_by_season_also_once_saved(seasonal, tmp_path, first):
    pca = PCA(2, anomalies="month", detrend=True, missing="mean")
    seasonal[:first] = seasonal[:first].fillna(seasonal[:first].mean("x")).where(seasonal.x != 3)
    pca.partial_fit(seasonal[:first]).partial_fit(seasonal[first:180])
    pca.save(tmp_path / "model.zarr")
    loaded = pca_dist.load(tmp_path / "model.zarr").partial_fit(seasonal[180:])
    pca.partial_fit(seasonal[180:])
    np.testing.assert_allclose(loaded.explained_variance_, pca.explained_variance_, 1e-9)
    # The fills rest on fewer years than those of one fit. One mean for all would add 20%.
    np.testing.assert_allclose(pca.explained_variance_, residual_variances(seasonal)[:2], 0.01)


@pytest.mark.slow
def test_each_value_fills_gaps_from_its_own_seasons(seasonal):
    both = xr.concat([seasonal, -2 * seasonal], pd.Index([0, 1], name="member"))
    pca = PCA(2, anomalies="month", detrend=True, missing="mean")
    each = ForEach(pca, "member").fit(both)
    expected = np.outer([1, 4], residual_variances(seasonal)[:2])
    np.testing.assert_allclose(each.to_dataset().explained_variance, expected, 1e-6)
    alone = pca.fit_transform(seasonal)
    np.testing.assert_allclose(abs(each.transform(both).sel(member=1)), 2 * abs(alone), atol=1e-6)


RELATIVES = [KernelPCA(2, gamma=1e-3), RobustPCA(2), MixturePPCA(2, n_clusters=1)]
RELATIVES += [SparsePCA(2), ProbabilisticPCA(2), FactorAnalysis(2, min_uniqueness=1e-6)]


@pytest.mark.parametrize("missing", ["error", "mean"])
@pytest.mark.parametrize("estimator", RELATIVES, ids=repr)
def test_scores_of_relatives_do_not_shrink_with_gaps(estimator, missing):
    values = low_rank(100)
    whole = estimator.set_params(missing=missing).fit_transform(values)
    half = estimator.transform(estimator.match(with_gaps(values, 0.5), missing="mean"))
    # The noise leaves an error of 1 or 2%, and the mean in the gaps one of 50%.
    assert np.linalg.norm(half - whole) < 0.05 * np.linalg.norm(whole)


def test_a_model_without_missing_scores_gaps_and_absent_features_if_asked():
    table = xr.DataArray(low_rank(60), {"sample": np.arange(60), "x": np.arange(24)})
    pca, new = PCA(2).fit(table), table[:5, 4:].copy()
    new[:, 0] = np.nan
    with pytest.raises(DataError, match="lacks 4"):
        pca.transform(new)
    seen = (table - pca.mean_)[:5, 5:].to_numpy()
    expected = np.linalg.lstsq(np.asarray(pca.components_)[:, 5:].T, seen.T)[0].T
    np.testing.assert_allclose(pca.transform(pca.match(new, missing="mean")), expected, atol=1e-9)


@pytest.mark.parametrize("steps", [{}, {"top_features": 20}])
@pytest.mark.parametrize("form", ["raw", "matched", "lacking"])
def test_each_value_scores_gaps_if_asked(steps, form):
    coords = {"member": [0, 1], "sample": np.arange(60), "x": np.arange(24)}
    both = xr.DataArray(np.stack([low_rank(60), low_rank(60, 1)]), coords)
    each, new = ForEach(PCA(2, **steps), "member").fit(both), both.where(both.x > 5)
    given = {"raw": new, "matched": each.match(new), "lacking": both[..., 6:]}[form]
    scores = each.transform(each.match(given, missing="mean"))
    for member, pca in each.estimators_.items():
        seen = ~np.isnan(rows := new[member].to_numpy() - pca.mean_)[0]
        expected = np.linalg.lstsq(pca.components_[:, seen].T, rows[:, seen].T)[0].T
        np.testing.assert_allclose(scores[member], expected, atol=1e-9)


@pytest.mark.parametrize("code", [-1, 3, 9])
def test_one_code_for_a_missing_call_is_refused(code):
    genotypes = np.random.default_rng(0).binomial(2, 0.4, (400, 30)).astype(np.int8)
    pca = PCA(2, standardize="binomial").fit(genotypes)
    genotypes[7, 7] = code
    for call in (pca.transform, pca.fit):
        with pytest.raises(DataError, match=f"holds {code}"):
            call(genotypes)


@pytest.mark.slow
def test_an_update_fills_gaps_by_season(seasonal, tmp_path):
    source, folder = tmp_path / "field.zarr", tmp_path / "model"
    options = {"n_components": 2, "anomalies": "month", "detrend": True, "missing": "mean"}
    data = seasonal.to_dataset(name="t").chunk(time=60)
    data.isel(time=slice(180)).to_zarr(source, consolidated=False)
    update(folder, source, options)
    data.isel(time=slice(180, None)).to_zarr(source, append_dim="time", consolidated=False)
    update(folder, source)
    variances = pca_dist.load(folder).explained_variance_
    np.testing.assert_allclose(variances, residual_variances(seasonal)[:2], 0.01)


@pytest.mark.slow
def test_a_window_does_not_count_the_gaps_that_have_left_it(tmp_path):
    source, folder = tmp_path / "field.zarr", tmp_path / "model"
    values = low_rank(400)
    values[:100] = with_gaps(values[:100], 0.1)
    values[390, :3] = np.nan
    data = daily(values).to_dataset().chunk(time=20)
    data.isel(time=slice(200)).to_zarr(source, consolidated=False)
    update(folder, source, {"n_components": 2, "missing": "mean"}, window=200)
    for start in (200, 300):
        part = data.isel(time=slice(start, start + 100))
        part.to_zarr(source, append_dim="time", consolidated=False)
        update(folder, source)
    assert "filled 3 gaps" in pca_dist.load(folder).to_dataset().attrs["preparation"]


def log_density(row, mean, covariance):
    seen = ~np.isnan(row)
    return multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(row[seen])


@pytest.mark.parametrize("count", [2, 5])
def test_a_likelihood_is_that_of_the_values_which_a_sample_has(count):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 5)) * [1, 2, 3, 4, 5]
    gappy = np.where(rng.random((20, 5)) < 0.3, np.nan, values[:20])
    pca = PCA(count, standardize=True, missing="mean").fit(values)
    expected = [log_density(row, pca.mean_, pca.get_covariance()) for row in gappy]
    np.testing.assert_allclose(pca.score_samples(gappy), expected, rtol=1e-9)


def test_a_mixture_weighs_its_clusters_by_the_values_which_a_sample_has():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 6)) @ rng.normal(size=(6, 6)) + 4 * (np.arange(400) % 2)[:, None]
    gappy = np.where(rng.random((20, 6)) < 0.3, np.nan, values[:20])
    mixture = MixturePPCA(2, n_clusters=2, missing="mean").fit(values)
    result, joint = mixture.to_dataset(), []
    for number, mean in enumerate(mixture.means_):
        cluster = result.isel(cluster=number)
        axes, noise = cluster.components.values, float(cluster.cluster_noise_variance)
        covariance = axes.T * (cluster.cluster_variance.values - noise) @ axes + noise * np.eye(6)
        densities = [log_density(row, mean, covariance) for row in gappy]
        joint.append(np.log(float(cluster.cluster_weight)) + densities)
    np.testing.assert_allclose(mixture.score_samples(gappy), np.logaddexp(*joint), rtol=1e-9)
