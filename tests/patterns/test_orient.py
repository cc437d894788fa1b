"""`orient` fixes the signs, and they last."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pca_dist import PCA, ForEach, MixturePPCA, PCADistError, SparsePCA, load
from tests.oracles import climate_field, latent, write_field

FIELD = climate_field()


def fitted(**options):
    return PCA(4, weights="coslat", **options).fit(FIELD)


@pytest.mark.parametrize("place", [{"lat": 88, "lon": -61}, "latitude=88, longitude=299"])
def test_a_point_is_positive_and_all_else_follows_and_is_saved(tmp_path, place):
    before = fitted(rotation="promax")
    copy.copy(before).orient(place).save(tmp_path / "m.zarr")
    pca, flips = load(tmp_path / "m.zarr"), np.sign(before.to_dataset().pattern[:, -1, 10].values)
    assert set(flips) == {-1, 1}
    np.testing.assert_allclose(pca.pattern_, before.pattern_ * flips[:, None])
    np.testing.assert_allclose(
        scores := pca.transform(FIELD), before.transform(FIELD) * flips, atol=1e-9
    )
    np.testing.assert_allclose(pca.to_dataset().mode_correlation, np.corrcoef(scores.T), atol=1e-9)
    restored = before.inverse_transform(before.transform(FIELD))
    xr.testing.assert_allclose(pca.inverse_transform(scores), restored)


def test_a_region_across_the_seam_is_positive_by_area():
    pattern = fitted().orient({"lat": (-30, 60), "lon": "-40..70"}).to_dataset().pattern
    box = pattern.sel(lat=slice(-30, 60)).isel(lon=[11, 0, 1, 2])
    assert (box.weighted(np.cos(np.deg2rad(box.lat))).mean(["lat", "lon"]) > 0).all()


def test_a_point_is_found_on_a_curved_grid():
    lat, lon = xr.broadcast(FIELD.lat, FIELD.lon)
    curved = xr.DataArray(FIELD.values, dims=("time", "y", "x"))
    curved = curved.assign_coords(
        nav_lat=(("y", "x"), lat.values), nav_lon=(("y", "x"), (lon + lat).values)
    )
    assert (
        PCA(4).fit(curved).orient({"lat": 31, "lon": 92}).to_dataset().pattern[:, 4, 2] > 0
    ).all()


def test_scores_rise_with_a_series(tmp_path):
    series, path = (
        -FIELD[5:, 1, 1].drop_vars(["lat", "lon"]),
        write_field(tmp_path / "x.zarr", FIELD),
    )
    series.to_netcdf(tmp_path / "series.nc")
    for pca in (
        fitted().orient(series.to_series(), FIELD),
        PCA(4).fit(path).orient(series),
        PCA(4).fit(path).orient(tmp_path / "series.nc"),
    ):
        assert (xr.corr(pca.transform(FIELD), series, "time") > 0).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_another_model_is_followed_on_another_grid_and_in_another_order(tmp_path, sign):
    other = FIELD.rename(lat="latitude").isel(latitude=slice(None, None, -1))
    other = other.assign_coords(lon=(other.lon + 181) % 360 - 180).sortby("lon")
    series = sign * FIELD[:, 1, 1]
    reference = PCA(4, weights="coslat").fit(other).orient(series, other)
    reference.save(tmp_path / "other.zarr")
    expected = fitted().orient(series, FIELD).components_
    for given in (reference, tmp_path / "other.zarr", reference.to_dataset().pattern):
        np.testing.assert_array_equal(fitted().orient(given).components_, expected)


@pytest.mark.parametrize("method", [PCA, SparsePCA])
def test_a_feature_is_named_and_only_the_chosen_modes_turn(method):
    frame = pd.DataFrame(latent(60, 5, 3), columns=list("abcde"))
    before = method(3).fit(frame)
    flips = np.where(before.components_[:, 1] < 0, -1, 1)
    after = copy.copy(before).orient("b")
    assert (flips < 0).any()
    np.testing.assert_allclose(after.transform(frame), before.transform(frame) * flips)
    restored = before.inverse_transform(before.transform(frame))
    np.testing.assert_allclose(after.inverse_transform(after.transform(frame)), restored)
    unturned = (np.flatnonzero(flips > 0) + 1).tolist()
    np.testing.assert_array_equal(
        copy.copy(before).orient("b", modes=unturned).components_, before.components_
    )


def test_more_batches_keep_the_signs(tmp_path):
    field = climate_field(400)
    pca = PCA(3).partial_fit(field[:300])
    pca.orient(-pca.to_dataset().components).save(tmp_path / "m.zarr")
    later = load(tmp_path / "m.zarr").partial_fit(field[300:350]).partial_fit(field[350:])
    assert (np.nansum(later.components_ * pca.components_, axis=1) > 0.9).all()


def layers():
    """The same two modes in each, with a largest entry that alternates in sign."""
    scores = np.random.default_rng(0).normal(size=(4, 50, 2)) * [9, 2]
    axes = np.array([[[1 + 0.1 * (-1) ** n, -1, 0], [0, 0, 1]] for n in range(4)])
    return xr.DataArray(
        scores @ axes, {"layer": range(4), "x": list("abc")}, ("layer", "time", "x")
    )


@pytest.mark.parametrize("reference", [None, {"layer": 1}, "layer=2,x=b", "a"])
def test_the_fits_of_a_for_each_are_aligned(tmp_path, reference):
    each = ForEach(PCA(2), "layer").fit(layers())
    assert len(set(np.sign(each.to_dataset().components[:, 0, 0].values))) == 2
    each.orient(reference).save(tmp_path / "m.zarr")
    signs = set(np.sign(load(tmp_path / "m.zarr").to_dataset().components[:, 0, 0].values))
    assert signs == {1 if reference in (None, "a") else -1}


def test_each_fit_follows_a_series():
    series = layers()[0, :, 1].drop_vars(["layer", "x"])
    scores = ForEach(PCA(2), "layer").fit(layers()).orient(series, layers()).transform(layers())
    assert (xr.corr(scores, series, "time") > 0).all()


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({"lat": 0, "lon": 90}, "masked"),
        ({"lat": 150}, "off the grid"),
        ({"lat": "north"}, "no number"),
        ({"depth": 5}, "not among"),
    ],
)
def test_a_reference_that_fixes_no_sign_is_refused(reference, message):
    with pytest.raises(PCADistError, match=message):
        fitted().orient(reference)


def test_a_mixture_is_refused_since_each_cluster_has_its_own_signs():
    values = latent(80, 5, 2)
    with pytest.raises(PCADistError, match="no one sign"):
        MixturePPCA(1).fit(values).orient(values[:, 0], values)


def test_a_series_needs_no_data_after_a_fit_in_memory_and_none_is_pickled():
    pca, series = fitted(), -FIELD.isel(lat=3, lon=2)
    assert (xr.corr(pca.orient(series).transform(FIELD), series, "time") > 0).all()
    with pytest.raises(PCADistError, match=r"orient\(series, X\)"):
        pickle.loads(pickle.dumps(pca)).orient(series)
    members = xr.concat([FIELD, -FIELD], "member")
    each = ForEach(PCA(2), "member").fit(members).orient(series)
    assert (xr.corr(each.transform(members), series, "time") > 0).all()
