"""`orient`, `regress` and `bootstrap` from the command and as flows."""

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, load, regress
from pca_dist.config import read_config
from pca_dist.store.results import resolve
from tests.oracles import climate_field, write_field
from tests.patterns.test_orient import layers
from tests.updating import append_field

pytestmark = pytest.mark.slow
FIELD = climate_field(120)


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def checked(line):
        done = command(*line.split())
        assert done.returncode == 0, done.stderr
        return done.stdout

    return checked


def test_the_commands_equal_the_functions(run, command):
    write_field("x.zarr", FIELD)
    run("fit x.zarr m.zarr -k 3 --orient lat=60,lon=-30")
    pca = PCA(3).fit(FIELD).orient({"lat": 60, "lon": 330})
    scores = pca.transform(FIELD)
    np.testing.assert_allclose(xr.open_zarr("m.zarr").scores, scores, atol=1e-8)

    assert "Regression of 84 features" in run(
        "regress m.zarr x.zarr r.nc --anomalies month --alpha 0.1"
    )
    expected = regress(scores, FIELD, anomalies="month", alpha=0.1)
    result = xr.load_dataset("r.nc")
    np.testing.assert_allclose(result.slope, expected.slope, atol=1e-9)
    np.testing.assert_array_equal(result.significant, expected.significant)
    run("report r.nc r.html")

    assert "from 30 replicates" in run("bootstrap m.zarr x.zarr b.zarr -n 30")
    xr.testing.assert_allclose(xr.open_zarr("b.zarr"), pca.bootstrap(FIELD, 30), atol=1e-8)
    assert "from 30 replicates" in run("info b.zarr")
    assert command("fit", "x.zarr", "n.zarr", "--orient", "depth=3").returncode == 2


def test_updates_keep_the_orientation(run):
    write_field("x.zarr", FIELD[:100])
    run("update folder x.zarr -k 2 --no-check --orient lat=60,lon=330")
    append_field("x.zarr", FIELD[100:])
    run("update folder x.zarr")
    assert (xr.open_zarr(resolve("folder")).pattern[:, 5, 11] > 0).all()


@pytest.mark.parametrize("reference", ["previous", "layer=0", "series.nc"])
def test_the_command_aligns_fits(run, reference):
    write_field("x.zarr", layers().rename("v"))
    xr.DataArray(layers().values[0, :, 0], dims="time", name="series").to_netcdf("series.nc")
    run(f"fit x.zarr m.zarr -k 2 --for-each layer --orient {reference}")
    result = xr.open_zarr("m.zarr")
    if reference == "series.nc":
        assert (xr.corr(result.scores, xr.load_dataarray("series.nc"), "time") > 0).all()
    else:
        assert (result.components[:, 0, 0] > 0).all()


def test_flows_orient_regress_and_bootstrap(prefect_client, tmp_path):
    from pca_dist.flows import run_flow

    write_field(tmp_path / "x.zarr", FIELD)
    for number, keys in enumerate(
        [
            "method: {n_components: 2}\norient: {lat: [30, 60], lon: 330}",
            "job: regress\nmodel: 0.zarr",
            "job: bootstrap\nmodel: 0.zarr\nreplicates: 20",
        ]
    ):
        text = f"source: x.zarr\noutput: {number}.zarr\ncluster: threads\n{keys}"
        (tmp_path / "job.yaml").write_text(text)
        run_flow(read_config(tmp_path / "job.yaml"))
    pattern = load(tmp_path / "0.zarr").to_dataset().pattern
    assert (pattern[:, 4:6, 11].mean("lat") > 0).all()
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "1.zarr").pattern, pattern, atol=1e-9)
    assert xr.open_zarr(tmp_path / "2.zarr").replicates == 20
