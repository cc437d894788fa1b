"""`regress` against dense formulas, and its false findings on red noise."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
import xarray as xr
from distributed import Client

from pca_dist import PCA, PCADistError, regress
from tests.oracles import CountingStore, climate_field, peak_bytes, small_blocks, write_field
from tests.patterns.noise import monthly, red


def two_series(months=48):
    values = red(np.random.default_rng(0), (months, 2), 0.6)
    return monthly(values, "mode").assign_coords(mode=[2, 5])


def assert_dense(result, scores, field):
    correlations = xr.corr(scores, field, "time")
    both = scores.notnull() & field.notnull()
    slopes = xr.cov(scores, field, "time") / scores.where(both).var("time", ddof=1)
    np.testing.assert_allclose(result.correlation, correlations.transpose(*result.slope.dims), 1e-7)
    np.testing.assert_allclose(result.slope, slopes.transpose(*result.slope.dims), 1e-7)


@pytest.fixture
def gappy():
    field = climate_field() + 1e6
    return field.where(np.random.default_rng(1).random(field.shape) > 0.1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # xarray's own, over land
@pytest.mark.parametrize("chunks", [{"time": 1}, {"lon": 5}, {"time": 7, "lat": 3}])
def test_slopes_use_each_features_own_samples_in_one_read_of_any_chunks(tmp_path, gappy, chunks):
    store, scores = CountingStore(write_field(tmp_path / "x.zarr", gappy, chunks)), two_series()
    with small_blocks():
        result = regress(scores, store)
    assert set(store.reads.values()) == {1}
    assert_dense(result, scores, gappy)
    xr.testing.assert_allclose(result, regress(scores, gappy), rtol=1e-6)
    assert result.slope.units == "K"
    assert list(result.mode) == [2, 5]
    assert not result.significant[:, 2, 3].any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_samples_are_matched_by_label(gappy):
    scores = two_series(60)[10:]
    scores[5] = np.nan
    mid_month = scores.assign_coords(time=scores.time + np.timedelta64(14, "D"))[::-1]
    result = regress(mid_month, gappy)
    assert_dense(result, *xr.align(scores, gappy))
    shuffled = gappy.isel(time=np.random.default_rng(0).permutation(48))
    with small_blocks():
        xr.testing.assert_allclose(regress(scores, shuffled), result, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_field_is_prepared_as_asked_and_keeps_its_units(gappy):
    result = regress(two_series(), gappy, anomalies="month", weights="coslat")
    anomalies = gappy.groupby("time.month") - gappy.groupby("time.month").mean()
    np.testing.assert_allclose(result.slope, regress(two_series(), anomalies).slope, atol=1e-7)


def test_the_field_can_follow_the_scores_by_a_lag():
    series = two_series().sel(mode=2, drop=True)
    later = (3 * series.shift(time=2)).expand_dims(x=1, axis=1)
    np.testing.assert_allclose(regress(series, later, lag=2).slope, 3)


def test_plain_series_tables_and_sparse_fields_are_taken():
    rng = np.random.default_rng(0)
    series, values = rng.normal(size=50), rng.poisson(0.5, (50, 4)).astype(float)
    expected = np.polyfit(series, values, 1)[0]
    frame = pd.DataFrame(values, columns=list("abcd"))
    for given in [
        (series, values),
        (pd.Series(series), frame),
        (series, scipy.sparse.csr_array(values)),
    ]:
        np.testing.assert_allclose(regress(*given).slope, expected)
    np.testing.assert_allclose(regress(series, values[:, 0]).slope, expected[0])


def test_the_pattern_of_a_model_is_the_regression_on_its_scores():
    field = climate_field()
    pca = PCA(3, weights="coslat", rotation="promax").fit(field)
    result = regress(pca.transform(field), field)
    np.testing.assert_allclose(result.pattern, pca.to_dataset().pattern, atol=1e-9)


def test_significant_is_the_rule_of_benjamini_and_hochberg():
    rng = np.random.default_rng(0)
    series = rng.normal(size=200)
    result = regress(
        series, np.outer(series, np.linspace(0, 0.3, 300)) + rng.normal(size=(200, 300)), alpha=0.1
    )
    adjusted = scipy.stats.false_discovery_control(result.p_value)
    np.testing.assert_array_equal(result.significant, adjusted <= 0.1)
    assert 50 < result.significant.sum() < 250
    assert result.effective_sample_size.mean() > 190


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["whole", "gaps", "winters", "members"])
def test_false_findings_on_red_noise_keep_their_rate(layout):
    rng = np.random.default_rng(0)
    scores, field = (
        monthly(red(rng, (480, 100), 0.8), "mode"),
        monthly(red(rng, (480, 200), 0.8), "x"),
    )
    if layout == "gaps":
        field = field.where(rng.random(field.shape) > 0.3)
    if layout == "members":
        scores, field = (
            each.coarsen(time=120)
            .construct(time=("member", "step"))
            .drop_vars("time")
            .rename(step="time")
            for each in (scores, field)
        )
    result = regress(scores, field, months="DJF" if layout == "winters" else None)
    assert 0.03 < (result.p_value < 0.05).mean() < 0.06
    # Of 100 maps of noise, over 10 have a finding once in a hundred times at a rate of 5%.
    assert result.significant.any("x").sum() <= 10


@pytest.mark.slow
def test_memory_follows_the_limit(tmp_path):
    rng = np.random.default_rng(0)
    field = monthly(rng.normal(size=(1200, 5000)).astype("f4"), "x").rename("v")
    path, scores = write_field(tmp_path / "x.zarr", field, {"time": 40}), two_series(1200)
    result, peak = peak_bytes(lambda: regress(scores, path, memory_limit="24MiB"))
    assert peak < 24 * 2**20
    assert_dense(result.isel(x=[0, -1]), scores, field[:, [0, -1]].astype(float))
    with pytest.raises(PCADistError, match="memory_limit"):
        regress(scores, path, memory_limit="1MiB")


def test_a_cluster_gives_the_same(scheduler, tmp_path, gappy):
    path = write_field(tmp_path / "x.zarr", gappy, {"time": 12})
    with Client(scheduler), small_blocks():
        result = regress(two_series(), path)
    xr.testing.assert_allclose(result, regress(two_series(), gappy), rtol=1e-6)


@pytest.mark.parametrize(
    ("scores", "field", "message"),
    [
        (monthly(np.arange(9.0), start="1900"), climate_field(), "no samples in common"),
        (np.arange(9.0), np.ones((8, 2)), "no labels"),
        (np.ones(48), climate_field(), "scores that vary"),
        (np.arange(3.0), [[1.0], [np.inf], [2.0]], "infinite"),
        (climate_field(), two_series(), "as a field has"),
    ],
)
def test_bad_input_is_refused(scores, field, message):
    with pytest.raises(PCADistError, match=message):
        regress(scores, field)


@pytest.mark.slow
def test_correlations_are_those_of_xeofs_and_eofs(data):
    xeofs, tools = pytest.importorskip("xeofs"), pytest.importorskip("eofs.tools.standard")
    path = data / "climate/sst_ndjfm_anom.nc"
    sst = xr.open_dataset(path).sst
    scores = xeofs.single.EOF(2, use_coslat=True, solver="full").fit(sst, "time").scores()
    expected = tools.correlation_map(scores.T.values, sst.values)
    np.testing.assert_allclose(regress(scores, path).correlation, expected, atol=1e-10)
    ours = PCA(2, weights="coslat").fit(path).orient(scores).to_dataset()
    np.testing.assert_allclose(ours.loadings, expected, atol=1e-6)  # xeofs weights in float32
