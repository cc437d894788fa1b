"""The whole process of a job stays within its limit, or is refused before it reads values."""

import re
import subprocess
import sys

import numpy as np
import pytest
import zarr

from tests.oracles import decaying, write_array

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

MEASURED = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
from pca_dist.cli import main
main()
"""


def run_within(limit_mib, *arguments):
    line = [sys.executable, "-c", MEASURED, *map(str, arguments), f"--memory-limit={limit_mib}MiB"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert int(re.search(r"VmHWM:\s*(\d+) kB", done.stderr)[1]) <= 1024 * limit_mib, done.stdout
    return done


def laid_out(path, rows, written, dated):
    group, chunk = zarr.open_group(path, mode="w"), 250_000
    shape = {"shape": (rows, 8), "chunks": (chunk, 8), "dimension_names": ("time", "x")}
    values = group.create_array("v", dtype="f4", fill_value=np.nan, compressors=None, **shape)
    values[:written] = np.random.default_rng(0).standard_normal((written, 8), "f4") * np.arange(
        1, 9
    )
    if dated:
        units = {"units": "seconds since 2000-01-01"}
        shape = {"shape": (rows,), "chunks": (chunk,), "dimension_names": ("time",)}
        group.create_array("time", dtype="i8", attributes=units, **shape)[:written] = range(written)
    return path


@pytest.mark.parametrize("rows", [50_000_000, 500_000_000])
def test_a_store_that_is_laid_out_far_ahead_is_planned_in_little_memory(tmp_path, rows):
    done = run_within(512, "plan", laid_out(tmp_path / "x.zarr", rows, 1_000_000, False), "-k3")
    assert f"Plan for {rows:,} dates" in done.stdout


def test_labels_that_cannot_fit_are_refused_before_they_are_loaded(tmp_path):
    done = run_within(700, "plan", laid_out(tmp_path / "x.zarr", 50_000_000, 1000, True), "-k3")
    assert done.returncode == 2
    assert "50,000,000 labels of 'time'" in done.stderr


def test_jobs_on_millions_of_dates_stay_within_the_limit(tmp_path):
    source, folder = laid_out(tmp_path / "x.zarr", 5_000_000, 5_000_000, True), tmp_path / "model"
    assert run_within(700, "fit", source, tmp_path / "fit.zarr", "-k3").returncode == 0
    assert run_within(700, "update", folder, source, "-k3").returncode == 0
    assert run_within(700, "monitor", folder, source, tmp_path / "check.zarr").returncode == 0


def test_an_update_with_no_room_for_its_steps_is_refused(tmp_path):
    source = tmp_path / "x.zarr"
    zarr.create_array(source, data=np.ones((10_000_000, 1), "i1"))
    done = run_within(600, "update", tmp_path / "model", source, "-k1")
    assert "keep track of the 10,000,000 steps" in done.stderr


def test_jobs_on_a_large_model_stay_within_the_limit_or_are_refused(tmp_path, command):
    values = decaying(500, 400) @ np.random.default_rng(0).standard_normal((400, 80_000), "f4")
    source = write_array(tmp_path / "x.zarr", values.astype("f4"), (50, 20_000), compressors=None)
    assert command("fit", source, tmp_path / "fit.zarr", "-k100").returncode == 0
    for limit, job in [
        (450, ["transform", tmp_path / "fit.zarr", source, tmp_path / "scores.zarr"]),
        (512, ["update", tmp_path / "model", source, "-k100"]),
    ]:
        done = run_within(limit, *job)
        assert done.returncode == 0 or "aise memory_limit" in done.stderr


def test_a_job_that_plan_accepts_is_not_refused_later(tmp_path):
    source = write_array(tmp_path / "x.zarr", decaying(200, 30_000), (200, 1000))

    for limit in range(380, 620, 60):
        planned = run_within(limit, "plan", source, "-k60").returncode
        fitted = run_within(limit, "fit", source, tmp_path / f"{limit}.zarr", "-k60")
        assert fitted.returncode == planned
        if not planned:
            break
    assert not planned
