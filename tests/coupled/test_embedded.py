"""ExtendedPCA, HilbertPCA and ComplexPCA against dense formulas."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import xarray as xr

from pca_dist import PCADistError
from pca_dist.estimators.embedded import ComplexPCA, ExtendedPCA, HilbertPCA
from tests.coupled.fields import analytic, assert_modes, centred, coupled, monthly, windows
from tests.oracles import small_blocks, write_field

SHAPES = [(300, 8), (40, 300), (130, 150)]


@pytest.mark.parametrize("shape", [*SHAPES, (200, 1)])
def test_extended_modes_equal_those_of_the_lagged_copies(shape):
    x = coupled(*shape, 1)[0]
    with small_blocks(2**15):
        scores = (model := ExtendedPCA(3, lags=4, step=2)).fit_transform(x)
    assert np.isnan(scores[-6:]).all()
    assert_modes(model, centred(windows(x, 4, 2)), scores[:-6])


@pytest.mark.parametrize("shape", SHAPES)
def test_hilbert_modes_equal_those_of_the_analytic_signal(shape):
    x = coupled(*shape, 1)[0]
    with small_blocks(2**15):
        scores = (model := HilbertPCA(3)).fit_transform(x)
    assert_modes(model, analytic(centred(x)), scores)
    assert_modes(HilbertPCA(3, padding=False).fit(x), scipy.signal.hilbert(centred(x), axis=0))


@pytest.mark.parametrize("shape", SHAPES)
def test_complex_modes_equal_a_complex_svd(shape):
    u, v = coupled(*shape, shape[1])
    wind, model = u + 1j * v[::-1], ComplexPCA(3)
    with small_blocks(2**15):
        scores = model.fit_transform(wind)
    assert_modes(model, centred(wind), scores)
    expected = scores @ model.components_ + wind.mean(axis=0)
    np.testing.assert_allclose(model.inverse_transform(model.transform(wind)), expected)


def test_a_complex_gap_may_be_nan_in_its_real_part_alone():
    u, v = coupled(30, 6, 6)
    (wind := u + 1j * v)[:, 0] = np.nan
    expected = np.linalg.svd(centred(wind[:, 1:]), compute_uv=False)[:2]
    np.testing.assert_allclose(ComplexPCA(2).fit(wind).singular_values_, expected, 1e-6)


def test_wind_is_two_variables_or_one_complex_one_and_is_standardised_as_a_vector(tmp_path):
    u, v = map(monthly, coupled(50, 10, 10))
    wind = centred((u + 3j * v).values)
    stored = write_field(tmp_path / "wind.zarr", (u + 3j * v).rename("wind"), {"time": 20})
    for data, names in (xr.Dataset({"v": 3 * v, "u": u}), ["u", "v"]), (stored, None):
        model = ComplexPCA(2, standardize=True, variables=names).fit(data)
        assert_modes(model, wind / wind.std(axis=0, ddof=1), model.transform(data))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(100, 41000), (41000, 100)])
def test_float32_is_used_where_it_is_exact_enough(shape):
    x = coupled(*shape, 1)[0].astype("f4")
    model = HilbertPCA(2, padding=False).fit(x)
    assert "float64" not in model.to_dataset().attrs["attempts"]
    signal = scipy.signal.hilbert(centred(x), axis=0)
    signal = signal if len(x) < 1000 else signal.T
    exact = np.linalg.eigvalsh(signal @ signal.conj().T)[:-3:-1]
    np.testing.assert_allclose(model.singular_values_**2, exact, 1e-6)


@pytest.mark.slow
def test_a_steep_spectrum_is_done_again_in_float64():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((100, 3)) * [1, 1e-2, 1e-4] @ rng.standard_normal((3, 42000))
    model = ExtendedPCA(3, lags=1).fit(x := x.astype("f4"))
    assert model.to_dataset().attrs["attempts"] == '["gram float32", "gram float64"]'
    assert_modes(model, centred(x))


def test_a_planted_travelling_wave_is_found():
    time, place = np.arange(250)[:, None], np.linspace(0, 2 * np.pi, 24, endpoint=False)
    wave = 2 * np.cos(place - 0.3 * time)
    field = monthly(wave + 0.1 * np.random.default_rng(0).standard_normal(wave.shape))
    model = HilbertPCA(1).fit(field)
    assert model.explained_variance_ratio_[0] > 0.97
    np.testing.assert_allclose(model.amplitude_, 2, 0.05)
    np.testing.assert_allclose(np.diff(np.unwrap(model.phase_[0])), -place[1], atol=0.04)
    scores = model.score_dataset(field)
    assert np.median(np.diff(np.unwrap(scores.score_phase[:, 0]))) == pytest.approx(0.3, 0.02)
    extended = ExtendedPCA(2, lags=21).fit(field)
    assert extended.explained_variance_ratio_.sum() > 0.99
    for each, given in (model, scores), (extended, extended.transform(field)):
        restored = each.inverse_transform(given)
        assert restored.dims == field.dims
        assert (restored.values.reshape(wave.shape) - wave)[40:-40].std() < 0.1  # less the ends
    assert ExtendedPCA(4, lags=5).fit(wave).explained_variance_[2:].tolist() == [0, 0]


def test_all_the_extended_modes_restore_the_data():
    x = coupled(30, 2, 1)[0]
    model = ExtendedPCA(6, lags=3, standardize=True)
    np.testing.assert_allclose(model.inverse_transform(model.fit_transform(x)), x)


def test_nothing_crosses_members_winters_or_empty_samples():
    x = coupled(2 * 48, 6, 1)[0].reshape(2, 48, 6)
    field = xr.concat(list(map(monthly, x)), "member").transpose("time", ...)
    field[5, 1] = np.nan
    field = field.sel(time=field.time.dt.month < 11)[::-1]
    runs = [x[member, year : year + 10] for member in (0, 1) for year in range(0, 48, 12)]
    runs[4:5] = runs[4][:5], runs[4][6:]
    options = {"sample_dims": ["time", "member"]}
    model = ExtendedPCA(2, lags=3, **options).fit(field)
    assert_modes(model, lagged := centred(np.vstack([windows(run, 3) for run in runs])))
    assert model.transform(field).count() == 2 * len(lagged)
    mean = np.vstack(runs).mean(axis=0)
    signal = np.vstack([analytic(run - mean) for run in runs])
    assert_modes(HilbertPCA(2, **options).fit(field), signal)


def test_the_preparation_comes_first():
    x, days = coupled(60, 8, 1)[0] + 1e3 * np.arange(60)[:, None], pd.date_range("2000", periods=60)
    model = ExtendedPCA(2, lags=3, detrend=True, top_features=6).fit(
        monthly(x).assign_coords(time=days)
    )
    kept = ~np.isnan(model.mean_)
    expected = np.linalg.svd(centred(windows(scipy.signal.detrend(x[:, kept], 0), 3)))[1]
    assert kept.sum() == 6
    np.testing.assert_allclose(model.singular_values_, expected[:2], 1e-6)


def test_bad_series_say_why():
    field = monthly(coupled(30, 4, 1)[0])
    days = pd.Timestamp("2000") + pd.to_timedelta([*range(15), *np.arange(15.4, 30)], "D")
    for model, data, words in [
        (ExtendedPCA(lags=31), field, "Use fewer lags"),
        (ExtendedPCA(lags=4, months="DJF"), field, "longest unbroken run of samples has 3"),
        (ExtendedPCA(), field.assign_coords(time=days), "irregular"),
        (HilbertPCA(), field.assign_coords(time=days), "irregular"),
        (HilbertPCA(), field.drop_isel(time=2), "run of only 2"),
        (HilbertPCA(5), field, "at most 4"),
        (ComplexPCA(), field, "two variables on one grid"),
    ]:
        with pytest.raises(PCADistError, match=words):
            model.plan(data)
