"""Filling gaps by probabilistic PCA, against the values that were hidden."""

import json

import numpy as np
import pytest
import xarray as xr

from benchmarks.recovery import coverage, low_rank, monthly
from pca_dist import ProbabilisticPCA, load
from pca_dist.variables import RESERVED_NAMES
from tests.oracles import latent


@pytest.mark.slow
def test_imputing_ostia_halves_the_error_of_means(data):
    field = xr.load_dataset(data / "climate/ostia_monthly.nc").surface_temperature
    holed = field.where(np.random.default_rng(0).random(field.shape) > 0.2)
    filled = ProbabilisticPCA(10).fit(holed).impute(holed)
    errors = [
        float(np.sqrt(((guess - field) ** 2).where(holed.isnull()).mean()))
        for guess in (filled, holed.mean("time"))
    ]
    assert errors[0] < errors[1] / 2
    assert filled.isnull().equals(field.isnull())
    assert filled.where(holed.notnull()).equals(holed)


@pytest.mark.parametrize(
    "case",
    [
        (15, 100, 3, 3, "gaps"),
        (15, 100, 3, 8, "gaps"),
        (50, 30, 3, 20, "gaps"),
        (200, 20, 3, 3, "gaps"),
        (15, 100, 3, 3, "complete"),
        (50, 30, 10, 20, "complete"),
        (36, 100, 3, 3, "seasons"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_intervals_of_filled_values_hold_95_percent(case):
    # The values of one fit err together, so 1,500 of them measure the share to about 1%.
    assert coverage(*case, least=1500) == pytest.approx(0.95, abs=0.03)


def test_intervals_hold_in_quiet_and_in_noisy_features():
    noise = np.repeat([0.2, 1.0], 20)
    truth, holed = (latent(300, 40, 3, noise=noise, gaps=gaps) for gaps in (0, 0.2))
    filled, std = ProbabilisticPCA(3).fit(holed).impute(holed, return_std=True)
    covered = np.where(np.isnan(holed), np.abs(filled - truth) < 1.96 * std, np.nan)
    for half in np.hsplit(covered, 2):
        assert 0.92 < np.nanmean(half) < 0.995  # one noise for all would give 0.85 and 1


def test_a_feature_with_fewer_values_than_components_is_filled_soundly():
    truth = latent(40, 60, 6)
    holed = truth.copy()
    holed[5:, :10] = np.nan
    filled, std = ProbabilisticPCA(6).fit(holed).impute(holed, return_std=True)
    errors = (filled - truth)[5:, :10]
    assert errors.std() < truth[:, :10].std(axis=0).mean()
    assert (np.abs(errors) < 1.96 * std[5:, :10]).mean() > 0.9


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"base_period": "2000..2002"}])
def test_a_short_seasonal_record_is_filled_to_near_its_noise(options, tmp_path):
    rng = np.random.default_rng(0)
    truth = monthly(2 * low_rank(rng, 48, 80, 3) + 0.2 * rng.standard_normal((48, 80)))
    holed = truth.where(rng.random(truth.shape) > 0.25)
    holed[3::12, 7] = np.nan  # this cell is never seen in April
    model = ProbabilisticPCA(3, anomalies="month", **options).fit(holed)
    filled, std = model.impute(holed, return_std=True)
    errors = np.abs(filled - truth).where(holed.isnull())
    # The observed monthly means would be off by over 2.
    assert errors.median() < 0.25
    assert errors.max() < 5
    assert (errors[3::12, 7] < 3 * std[3::12, 7]).all()
    complete = ProbabilisticPCA(3, anomalies="month", **options).fit(truth)
    if "standardize" not in options:
        np.testing.assert_allclose(model.explained_variance_, complete.explained_variance_, 0.05)
    model.save(tmp_path / "model.zarr")
    xr.testing.assert_allclose(load(tmp_path / "model.zarr").impute(holed, True)[1], std)
    assert set(json.loads(model.to_dataset().fitted)["arrays"]) <= set(RESERVED_NAMES)


def test_a_few_years_of_ostia_are_filled_better_than_by_their_climatology(data):
    field = xr.load_dataset(data / "climate/ostia_monthly.nc").surface_temperature[:40, ::2, ::12]
    holed = field.where(np.random.default_rng(1).random(field.shape) > 0.25)
    filled = ProbabilisticPCA(8, anomalies="month").fit(holed).impute(holed)
    means = holed.groupby("time.month").mean().sel(month=field.time.dt.month)
    ours, plain = (abs(guess - field).where(holed.isnull()) for guess in (filled, means))
    assert (ours**2).mean() < 0.6**2 * (plain**2).mean()
    assert ours.max() < plain.max()
