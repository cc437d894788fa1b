"""`bootstrap` against refits of resampled data, and its coverage on red noise."""

import numpy as np
import pytest
import xarray as xr
from distributed import Client

from pca_dist import PCA, PCADistError
from tests.oracles import CountingStore, climate_field, peak_bytes, small_blocks, write_field
from tests.patterns.noise import monthly, planted


def refitted_spreads(pca, values, rng, count=150):
    """The spreads of the log variances and of the components, over fits of resampled rows."""
    logs, components = [], []
    for _ in range(count):
        drawn = values[rng.integers(len(values), size=len(values))]
        if pca.rotation:
            fit = PCA(2, rotation=pca.rotation).fit(drawn)
            order = abs(pca.components_ @ fit.components_.T).argmax(axis=1)
            variances, axes = fit.explained_variance_[order], fit.components_[order]
        else:
            _, singular, axes = np.linalg.svd(drawn - drawn.mean(axis=0), full_matrices=False)
            variances, axes = singular[:2] ** 2, axes[:2]
        logs.append(np.log(variances))
        components.append(axes * np.sign((axes * pca.components_).sum(axis=1))[:, None])
    return np.std(logs, axis=0), np.std(components, axis=0).mean(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("samples", "features", "rotation"), [(600, 8, None), (140, 200, None), (600, 8, "varimax")]
)
def test_intervals_are_as_wide_as_refits_of_resampled_rows_say(samples, features, rotation):
    rng = np.random.default_rng(0)
    values = planted(rng, samples, features, 0, (400, 60))[0]
    pca = PCA(2, rotation=rotation).fit(values)
    result = pca.bootstrap(values, 400, block_length=1)
    logs, components = refitted_spreads(pca, values, rng)
    # Each spread from 150 refits is uncertain by 6%, and ours by 4%.
    widths = np.log(result.explained_variance_upper / result.explained_variance_lower)
    np.testing.assert_allclose(widths / (2 * 1.96), logs, rtol=0.2)
    widths = (result.components_upper - result.components_lower).values.mean(axis=1)
    np.testing.assert_allclose(widths / (2 * 1.96), components, rtol=0.2)


@pytest.mark.slow
def test_95_percent_intervals_cover_90_to_98_percent_on_red_noise():
    rng, covered = np.random.default_rng(0), []
    for _ in range(120):
        values, variances, axes = planted(rng, 250, 8, 0.7)
        result = PCA(2).bootstrap(values, 60)
        axes = axes * np.sign((axes * result.components.values).sum(axis=1))[:, None]
        covered.append(
            [
                (
                    (result[f"{name}_lower"].values <= truth)
                    & (truth <= result[f"{name}_upper"].values)
                ).mean()
                for name, truth in (("explained_variance", variances), ("components", axes))
            ]
        )
    assert all(0.9 <= rate <= 0.98 for rate in np.mean(covered, axis=0))


def test_modes_that_swap_places_are_matched_and_a_degenerate_pair_is_shown():
    values = planted(np.random.default_rng(0), 300, 6, 0, (100, 20, 20))[0]
    congruence = PCA(3).bootstrap(values, 200).congruence
    assert congruence[0] > 0.99
    # Matching leaves a turn of at most 45 degrees within the pair.
    assert ((congruence[1:] > 0.8) & (congruence[1:] < 0.99)).all()


def test_the_result_is_labelled_and_does_not_depend_on_chunks_or_take_more_reads(tmp_path):
    field = climate_field(120)
    field[7] = np.nan
    pca = PCA(2, weights="coslat", anomalies="month").fit(field).orient({"lat": 60, "lon": 0})
    expected, reads = pca.bootstrap(field, 50), []
    path = write_field(tmp_path / "x.zarr", field.isel(lat=slice(None, None, -1)), {"time": 9})
    for count in (500, 50):
        with small_blocks():
            result = pca.bootstrap(store := CountingStore(path), count)
        reads.append(max(store.reads.values()))
    assert reads[0] == reads[1] <= 3
    xr.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-9)
    xr.testing.assert_allclose(result.components, pca.to_dataset().components)
    assert (result.explained_variance_lower < pca.explained_variance_).all()
    assert (result.explained_variance_upper > pca.explained_variance_).all()


def test_blocks_follow_the_persistence():
    lengths = [
        PCA(2)
        .bootstrap(monthly(planted(np.random.default_rng(0), 2000, 5, memory)[0], "x"), 20)
        .block_length
        for memory in (0, 0.95)
    ]
    assert lengths[0] < 30 < 60 < lengths[1]


@pytest.mark.slow
def test_memory_follows_the_limit(tmp_path):
    values = planted(np.random.default_rng(0), 60_000, 200, 0)[0].astype("f4")
    field = xr.DataArray(values, dims=("time", "x"), name="v")
    path = write_field(tmp_path / "x.zarr", field, {"time": 1000})
    pca = PCA(2, memory_limit="40MiB").fit(path)
    result, peak = peak_bytes(lambda: pca.bootstrap(path, 50))
    assert peak < 40 * 2**20 < values.nbytes
    assert (result.congruence > 0.999).all()


def test_a_cluster_gives_the_same(scheduler, tmp_path):
    path = write_field(tmp_path / "x.zarr", field := climate_field(), {"time": 12})
    pca = PCA(2).fit(field)
    with Client(scheduler), small_blocks():
        result = pca.bootstrap(path, 20)
    xr.testing.assert_allclose(result, pca.bootstrap(field, 20), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("part", "options", "message"),
    [
        (slice(30), {}, "not the samples of the fit"),
        (slice(None), {"n": 1}, "n=1"),
        (slice(None), {"block_length": 20}, "too few blocks"),
    ],
)
def test_bad_input_is_refused(part, options, message):
    with pytest.raises(PCADistError, match=message):
        PCA(2).fit(climate_field()).bootstrap(climate_field()[part], **options)
