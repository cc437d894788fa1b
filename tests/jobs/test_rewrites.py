"""A source that changes between a fit and its scores publishes nothing, unless it only grew."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, ForEach, PCADistError, load
from pca_dist.config import make_config
from pca_dist.jobs import run_job
from pca_dist.store.results import resolve
from tests.oracles import assert_exact, decaying, write_array
from tests.updating import K3, append, daily, revise

VALUES = decaying(130, 6)


def run(job, source, output, meanwhile, method=K3):
    def stage(name, step, *inputs):
        if name == "score":
            meanwhile()
        return step(*inputs)

    paths = {"source": str(source), "output": str(output), "cluster": "threads"}
    run_job(make_config({"job": job, "method": method} | paths), stage)


def zarr_store(folder):
    path = write_array(folder / "x.zarr", VALUES[:110], (20, 6))
    return path, lambda: append(path, VALUES[110:]), lambda step: revise(path, step, 5)


def netcdf_file(folder):
    path = folder / "x.nc"
    daily(VALUES[:110]).to_netcdf(path, unlimited_dims="time")

    def write(name, where, values):
        with netCDF4.Dataset(path, "a") as file:
            file[name][where] = values

    def grow():
        write("v", slice(110, 130), VALUES[110:])
        write("time", slice(110, 130), np.arange(110, 130))

    return path, grow, lambda step: write("v", step, 5)


@pytest.mark.parametrize("job", ["fit", "update"])
@pytest.mark.parametrize("make", [zarr_store, netcdf_file])
@pytest.mark.slow
def test_a_source_that_grows_meanwhile_is_scored_as_it_was_fitted(tmp_path, job, make):
    source, grow, _ = make(tmp_path)
    run(job, source, output := tmp_path / "out.zarr", grow)
    assert_exact(pca := load(output), VALUES[:110])
    scores = (VALUES[:110] - VALUES[:110].mean(axis=0)) @ pca.components_.T
    np.testing.assert_allclose(xr.open_zarr(resolve(output)).scores, scores, atol=1e-9)


@pytest.mark.parametrize("job", ["fit", "update"])
@pytest.mark.parametrize("make", [zarr_store, netcdf_file])
@pytest.mark.parametrize(("step", "grows"), [(30, False), (30, True), (105, True)])
@pytest.mark.slow
def test_a_source_that_is_rewritten_meanwhile_publishes_nothing(tmp_path, job, make, step, grows):
    source, grow, rewrite = make(tmp_path)
    with pytest.raises(PCADistError, match="was rewritten while"):
        run(job, source, tmp_path / "out.zarr", lambda: (rewrite(step), grows and grow()))
    assert not list(tmp_path.glob("*out.zarr*/**/zarr.json"))


def test_another_method_notices_too(tmp_path):
    source, grow, rewrite = zarr_store(tmp_path)
    method = K3 | {"name": "ppca"}
    run("fit", source, tmp_path / "grown.zarr", grow, method)
    assert xr.open_zarr(tmp_path / "grown.zarr").scores.shape == (110, 3)
    with pytest.raises(PCADistError, match="was rewritten while"):
        run("fit", source, tmp_path / "out.zarr", lambda: (rewrite(125), grow()), method)


def test_a_fit_for_each_value_notices_in_python(tmp_path):
    path, each = tmp_path / "x.zarr", ForEach(PCA(2), "layer")
    layers = xr.DataArray(VALUES.reshape(2, 65, 6), dims=("layer", "sample", "unit"), name="v")
    layers.to_zarr(path, consolidated=False)
    opened = each.prepare(path)
    np.sqrt(abs(layers)).rename("v").to_zarr(path, mode="r+", consolidated=False)
    with pytest.raises(PCADistError, match="was rewritten while"):
        each.fit_transform(opened)
