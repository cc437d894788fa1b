"""Results that a release stored open whole, and give the numbers that they gave then.

Each archive in tests/released holds a small input, one result of every method, a model folder
that has seen the first 120 of the input's 144 months, and `expected.npz` with that release's
answers.
"""

import shutil

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, PCADistWarning, load
from pca_dist.variables import MODE, OUTPUTS, SAMPLES
from pca_dist.variables.output import Output
from tests.oracles import assert_exact, decaying
from tests.scripts import ROOT

RESULTS = ["pca", "rotated", "two_variables", "ppca", "mixture", "factor", "sparse", "robust"]
RESULTS += ["kernel", "for_each"]


@pytest.fixture(params=sorted((ROOT / "tests/released").glob("*.tar.gz")), ids=lambda p: p.name)
def expected(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return np.load("expected.npz")


@pytest.mark.parametrize("name", [*RESULTS, "folder"])
@pytest.mark.slow
def test_a_released_model_gives_its_scores_also_when_saved_again(expected, name):
    model = load(name if name == "folder" else f"{name}.zarr")
    model.save("again.zarr")
    for each in (model, load("again.zarr")):
        # The scores may be float32, whose rounding differs between BLAS builds.
        np.testing.assert_allclose(each.transform("field.zarr"), expected[name], 1e-6, 1e-9)


@pytest.mark.parametrize("name", [*RESULTS, "monitor"])
@pytest.mark.slow
def test_a_released_model_keeps_every_variable(expected, name):
    stored, loaded = xr.open_zarr(f"{name}.zarr"), load(f"{name}.zarr").to_dataset()
    for variable in stored.data_vars.keys() - {"scores", "t2", "q"}:
        xr.testing.assert_allclose(loaded[variable], stored[variable], rtol=1e-12, atol=1e-14)


def test_a_released_monitor_gives_its_distances(expected):
    found = load("monitor.zarr").check("field.zarr")
    np.testing.assert_allclose(found.q, expected["monitor"], rtol=1e-6)


def test_a_released_model_folder_goes_on_to_equal_a_refit(expected, command):
    done = command("update", "folder", "field.zarr")
    assert done.returncode == 0, done.stderr
    assert load("folder").n_samples_ == 144
    assert_exact(load("folder"), xr.open_zarr("field.zarr", consolidated=False).sst)


def test_registering_an_output_does_not_rename_the_dimensions_of_a_model(tmp_path, monkeypatch):
    field = xr.DataArray(decaying(30, 5), {"lag": np.arange(5) * 6}, ("time", "lag"))
    pca = PCA(2).fit(field)
    pca.save(tmp_path / "model.zarr")
    monkeypatch.setitem(OUTPUTS, "lag", Output((SAMPLES, MODE), "lag", "A later output."))
    later = load(tmp_path / "model.zarr")
    xr.testing.assert_allclose(later.transform(field[:, ::-1]), pca.transform(field))
    np.testing.assert_array_equal(later.to_dataset().lag, field.lag)
    with pytest.warns(PCADistWarning, match="input_q"):
        assert "input_q" in PCA(2).fit(field.rename(lag="q")).to_dataset().dims
