"""The field's mean, where the cells that have values change."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pca_dist
from pca_dist import PCA


@pytest.mark.parametrize(("base_period", "chunks"), [(None, None), ("2002..2007", {"lon": 5})])
def test_the_mean_is_that_of_the_anomalies(tmp_path, base_period, chunks):
    time = pd.date_range("2000", periods=120, freq="MS")
    coords = {"time": time, "lat": np.arange(-75, 90, 30.0), "lon": np.arange(0, 360, 30.0)}
    field = xr.DataArray(np.random.default_rng(0).normal(size=(120, 6, 12)), coords, name="sst")
    area = np.cos(np.deg2rad(field.lat))
    field = field + 30 * area + np.cos(field.time.dt.month) * field.lat / 10 + field.lon / 50
    field[:40, :2, :7] = field[:, 0, 11] = np.nan  # the far south was not observed at first

    def less_seasons(values):
        base = values.sel(time=slice("2002", "2007")) if base_period else values
        return values.groupby("time.month") - base.groupby("time.month").mean()

    anomalies = less_seasons(field)
    anomalies = anomalies - less_seasons(anomalies.weighted(area).mean(["lat", "lon"]))
    north = anomalies.sel(lat=slice(0, 90)).to_numpy().reshape(120, -1)
    expected = np.linalg.svdvals(north - north.mean(axis=0))[:3] ** 2 / 119

    pca = PCA(3, anomalies="month", base_period=base_period, remove_field_mean=True)
    pca.set_params(select={"lat": "0..90"})
    scores = pca.fit_transform(field.chunk(chunks) if chunks else field).compute()
    np.testing.assert_allclose(pca.explained_variance_, expected, 1e-6)

    pca.save(tmp_path / "model.zarr")
    turned = field[:1, ::-1].roll(lon=5, roll_coords=True).transpose("time", "lon", "lat")
    again = pca_dist.load(tmp_path / "model.zarr").transform(turned)
    np.testing.assert_allclose(again, scores[:1], atol=1e-9)
