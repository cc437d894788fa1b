"""Long work goes on after a kill, and only from checkpoints of the same data and parameters."""

import os
import signal
import subprocess
import sys

import anndata
import numpy as np
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA, PCADistError, load
from pca_dist.matrix import checkpoints
from pca_dist.sources.scratch import private_path
from tests.matrix.long_fit import counting_blocks, fit
from tests.oracles import assert_exact, with_spectrum, write_array
from tests.scripts import ROOT

pytestmark = pytest.mark.slow
VALUES = with_spectrum(1 / np.arange(1, 61) ** 0.5, 8000, 60)


def written(folder, kind="zarr", values=VALUES):
    path = folder / f"x.{kind}"
    if kind == "zarr":
        write_array(path, values, (250, 60), overwrite=True)
    elif kind == "nc":
        field = xr.DataArray(values, dims=("time", "cell"), name="v")
        field.to_netcdf(path, encoding={"v": {"chunksizes": (250, 60), "zlib": True}})
    else:
        anndata.AnnData(scipy.sparse.csr_matrix(values)).write_h5ad(path)
    return str(path)


def files_in(scratch):
    return [path for path in scratch.rglob("*") if path.is_file()]


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def interrupted(tmp_path):
    """A source, and the scratch folder of a fit of it that was stopped in its third pass."""
    source, scratch = written(tmp_path), tmp_path / "scratch"
    with counting_blocks(interrupt, 80), pytest.raises(KeyboardInterrupt):
        fit(source, scratch)
    assert files_in(scratch)
    return source, scratch


@pytest.mark.parametrize(
    ("kind", "on_cluster"), [("zarr", False), ("nc", False), ("h5ad", False), ("zarr", True)]
)
def test_a_killed_fit_goes_on_to_the_same_result(tmp_path, request, kind, on_cluster):
    source, scratch = written(tmp_path, kind), tmp_path / "scratch"
    address = [request.getfixturevalue("scheduler")] if on_cluster else []
    with counting_blocks() as fresh:
        expected = fit(source, False, *address)
    arguments = [source, scratch, str(int(0.8 * len(fresh))), *address]
    killed = subprocess.run([sys.executable, "-m", "tests.matrix.long_fit", *arguments], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    with counting_blocks() as again:
        resumed = fit(source, scratch, *address)
    assert 0 < len(again) <= len(fresh) / 3
    np.testing.assert_array_equal(resumed.components_, expected.components_)
    assert_exact(resumed, VALUES)
    assert not list(scratch.iterdir())


def test_a_checkpoint_of_other_data_is_not_used(interrupted, tmp_path):
    changed = VALUES.copy()
    changed[:250] *= 3
    with counting_blocks():
        assert_exact(fit(written(tmp_path, values=changed), interrupted[1]), changed)
    assert not files_in(interrupted[1])


def test_a_checkpoint_of_other_parameters_is_not_used(interrupted):
    with counting_blocks():
        assert_exact(fit(*interrupted, standardize=True), VALUES, standardize=True)


def test_the_command_goes_on_after_an_interruption(tmp_path, command):
    source, scratch = written(tmp_path), tmp_path / "scratch"
    options = "-k", 4, "--solver", "randomized", "--scratch", scratch
    with counting_blocks() as fresh:
        assert command("fit", source, tmp_path / "fresh.zarr", *options).returncode == 0
    with counting_blocks(interrupt, 0.8 * len(fresh)):
        assert command("fit", source, tmp_path / "m.zarr", *options).returncode != 0
    with counting_blocks() as again:
        assert command("fit", source, tmp_path / "m.zarr", *options).returncode == 0
    assert len(again) <= len(fresh) / 3
    assert_exact(load(tmp_path / "m.zarr"), VALUES)
    assert not files_in(scratch)


def test_a_short_fit_writes_nothing(tmp_path):
    PCA(4, solver="randomized", scratch=tmp_path / "scratch").fit(written(tmp_path))
    assert not (tmp_path / "scratch").exists()


def test_a_full_disk_only_means_no_checkpoint(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    source = written(tmp_path)
    monkeypatch.setattr(checkpoints.os, "fsync", full)
    with counting_blocks():
        assert_exact(fit(source, tmp_path / "scratch"), VALUES)


def test_a_folder_that_is_open_to_others_costs_no_fit_and_gets_no_checkpoint(tmp_path):
    folder = private_path(str(tmp_path / "scratch"))
    (folder / "checkpoints").mkdir(parents=True)
    folder.chmod(0o755)
    with counting_blocks():
        assert_exact(fit(written(tmp_path), tmp_path / "scratch"), VALUES)
    assert not any((folder / "checkpoints").iterdir())


def test_checkpoints_are_private_and_those_in_an_open_folder_are_not_read(interrupted):
    folder = private_path(interrupted[1])
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    with pytest.raises(PCADistError, match="open to other users"):
        fit(*interrupted)
