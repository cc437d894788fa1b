"""The command, as its users see it."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr
import zarr

from pca_dist import PCA, load
from tests.oracles import assert_same_model, climate_field, write_field


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_field("x.zarr", climate_field(), {"time": 10})
    return tmp_path


@pytest.mark.slow
def test_fit_info_and_transform_agree_with_the_estimator(folder, command, solver):
    options = ["--weights", "coslat", "--standardize", "--whiten", "--solver", solver.upper()]
    fitted = command("fit", "x.zarr", "m.zarr", "-k", 3, *options)
    assert (fitted.returncode, fitted.stderr) == (0, "")
    expected = PCA(3, weights="coslat", standardize=True, whiten=True).fit(climate_field())
    assert_same_model(load("m.zarr"), expected)
    for text in (fitted.stdout, command("info", "m.zarr").stdout):
        assert f"{expected.explained_variance_ratio_[0]:.2%}" in text
        assert "4 grid cells with no values" in text
    details = json.loads(command("info", "m.zarr", "--json").stdout)
    np.testing.assert_allclose(
        details["explained_variance"], expected.explained_variance_, rtol=1e-6
    )

    assert (
        command("transform", "m.zarr", "x.zarr", "s.zarr", "--select", "time=2001..").returncode
        == 0
    )
    stored = xr.open_zarr("m.zarr")[["scores", "t2", "q"]].sel(time=slice("2001", None))
    xr.testing.assert_allclose(xr.open_zarr("s.zarr"), stored)
    xr.testing.assert_allclose(load("m.zarr").transform(climate_field()[12:]), stored.scores)


def test_a_fit_can_select_and_leave_out_the_scores(folder, command):
    select = ["--select", "time=2001-03..2003", "--select", "lat=-30,0,60"]
    assert command("fit", "x.zarr", "m.zarr", "-k", "90%", "--no-scores", *select).returncode == 0
    assert "scores" not in xr.open_zarr("m.zarr")
    part = climate_field().sel(time=slice("2001-03", "2003"), lat=[-30, 0, 60])
    assert_same_model(load("m.zarr"), PCA(0.9).fit(part))


def test_plan_reads_no_chunk(folder, command):
    (folder / "x.zarr/sst/c/0/0/0").write_bytes(b"junk")
    done = command("plan", "x.zarr", "-k", 2)
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("48 dates", "gram", "passes", "memory"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit nowhere.zarr m.zarr", "does not exist"),
        ("fit . m.zarr", "inside the input"),
        ("fit x.zarr/zarr.json m.zarr", "format"),
        ("fit x.zarr m.zarr --variable rain", "It holds: sst"),
        ("fit x.zarr m.zarr --sample-dim depth", "time, lat, lon"),
        ("fit x.zarr m.zarr -k 49", "at most 48"),
        ("fit x.zarr m.zarr -k 0", "n_components"),
        ("fit x.zarr m.zarr --solver fast", "'gram'"),
        ("fit x.zarr m.zarr --memory-limit 10MB", "raise memory_limit"),
        ("fit x.zarr m.zarr --cluster lokal", "threads, local"),
        ("fit x.zarr m.zarr --select 2001", "'='"),
        ("fit x.zarr x.zarr/zarr.json/m.zarr", "inside"),
        ("fit gaps.zarr m.zarr", "1 scattered NaN"),
        ("info x.zarr", "not a whole pca-dist result"),
        ("info m.zarr", "no result"),
        ("transform x.zarr x.zarr m.zarr", "not a whole"),
        ("run job.yaml", "job.yaml"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_one_message_and_exit_code_2(folder, command, arguments, message):
    field = climate_field()
    field[3, 0, 0] = np.nan
    write_field("gaps.zarr", field)
    done = command(*arguments.split())
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert sorted(os.listdir()) == ["gaps.zarr", "x.zarr"]


def test_names_are_printed_as_text(folder, command):
    name = "[bold]x\x1b[2J:smile:.zarr"
    os.rename("x.zarr", name)
    done = command("fit", name, "m.zarr", "-k", 1)
    assert r"[bold]x\x1b[2J:smile:.zarr" in done.stdout


@pytest.mark.slow
def test_progress_shows_on_a_terminal(folder):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "pca_dist", "fit", "x.zarr", "m.zarr", "-k", "2"]
    environment = os.environ | {"TERM": "xterm", "TTY_INTERACTIVE": "1"}
    shown = b""
    with subprocess.Popen(
        arguments, stderr=theirs, stdout=subprocess.DEVNULL, env=environment
    ) as fit:
        os.close(theirs)
        # Read while it runs, or a slow fit fills the terminal's buffer. Linux ends with an error.
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while part := terminal.read(4096):
                shown += part
    assert fit.returncode == 0
    assert b"Scoring" in shown


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("shape", [(1_200_000, 128), (1500, 102_400)])
@pytest.mark.slow
def test_the_whole_process_stays_under_its_memory_limit(tmp_path, shape):
    rng, rows = np.random.default_rng(0), shape[0] // 50
    array = zarr.create_array(
        tmp_path / "x.zarr", shape=shape, chunks=(rows, shape[1]), dtype="f4", compressors=None
    )
    patterns = rng.standard_normal((8, shape[1]), np.float32)
    for block in range(50):
        array.blocks[block] = rng.standard_normal((rows, 8), np.float32) @ patterns
    report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    code = f"import atexit, pca_dist.cli; atexit.register(lambda: {report}); pca_dist.cli.main()"
    arguments = [
        "fit",
        tmp_path / "x.zarr",
        tmp_path / "m.zarr",
        "-k",
        "3",
        "--memory-limit",
        "500MiB",
    ]
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    assert 1024 * int(output.split()[-1]) < 500 * 2**20 < array.nbytes


@pytest.mark.parametrize("method", ["sparse-pca", "kernel-pca"])
def test_set_means_the_method_even_if_a_job_has_a_key_of_that_name(folder, command, method):
    done = command("fit", "x.zarr", "m.zarr", "-k", 2, "--method", method, "--set", "alpha=0.02")
    assert done.returncode == 0, done.stderr
    assert load("m.zarr").alpha == 0.02


@pytest.mark.slow
def test_set_takes_a_parameter_back_in_a_refit(folder, command):
    command("update", "model", "x.zarr", "-k", 2, "--set", "effective_samples=9")
    assert load("model").effective_samples == 9
    done = command("update", "model", "x.zarr", "--refit", "--set", "effective_samples=None")
    assert done.returncode == 0, done.stderr
    assert load("model").effective_samples is None


@pytest.mark.parametrize(
    "arguments",
    [
        ["s3://key:hun/ter2@bucket/x.zarr"],
        ["--set", "s3://key:hunter2@bucket"],
        ["--set", "hunter2"],
        ["--set", "tol=https://host.invalid/x?token=hunter2"],
        ["--cluster=tcp://me:hunter2@127.0.0.1"],
        ["--cluster", "me:hunter2@127.0.0.1:9"],
    ],
)
def test_no_argument_with_a_secret_is_repeated(folder, command, arguments):
    done = command("fit", "x.zarr", "m.zarr", *arguments)
    assert done.returncode == 2
    assert "ter2" not in done.stdout + done.stderr
