"""Flows on Prefect's embedded server and on a real one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, PCADistError, flows, load
from pca_dist.config import make_config
from pca_dist.demo import PLANTED_VARIANCES
from pca_dist.errors import TransientError
from tests.oracles import assert_exact, climate_field, write_field
from tests.services import free_port, run_command, wait_until

ROOT = Path(__file__).parents[1]


@pytest.fixture
def api(prefect_server):
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with (
        temporary_settings({PREFECT_API_URL: prefect_server}),
        get_client(sync_client=True) as client,
    ):
        yield client


def job(folder, source, **method):
    paths = {"source": str(source), "output": str(folder / "m.zarr")}
    return make_config(paths | {"cluster": "threads", "method": {"n_components": 3} | method})


def test_the_demo_finds_its_planted_patterns_on_the_embedded_server(tmp_path):
    done = run_command("demo", cwd=tmp_path, env={"PREFECT_HOME": str(tmp_path / "prefect")})
    assert done.returncode == 0, done.stderr
    assert "pca-demo/field-pca.zarr" in done.stdout
    variances = load(tmp_path / "pca-demo/field-pca.zarr").explained_variance_
    # The noise moves each variance by about 2·0.1·√(variance / 3650).
    np.testing.assert_allclose(variances[:3], PLANTED_VARIANCES, atol=0.4)


def test_stages_are_tasks_and_the_summary_is_an_artifact(api, tmp_path):
    source = write_field(tmp_path / "<b>[x](y).zarr", climate_field())
    state = flows.fit(job(tmp_path, source), return_state=True)
    run = state.state_details.flow_run_id
    assert_exact(load(tmp_path / "m.zarr"), climate_field())

    def stages():
        tasks = [task for task in api.read_task_runs() if task.flow_run_id == run]
        return {task.name.split("-")[0] for task in tasks if task.state.is_completed()}

    wait_until(lambda: stages() == {"plan", "decompose", "score", "publish"})
    (artifact,) = [artifact for artifact in api.read_artifacts() if artifact.flow_run_id == run]
    assert f"{load(tmp_path / 'm.zarr').explained_variance_ratio_[0]:.2%}" in artifact.data
    assert "<b>" not in artifact.data
    assert "[x]" not in artifact.data


@pytest.mark.parametrize(
    ("error", "calls"), [(TransientError("busy"), 2), (PCADistError("bad"), 1)]
)
def test_only_transient_faults_are_retried(api, tmp_path, monkeypatch, error, calls):
    fit, seen = PCA.fit, []

    def failing_once(self, problem):
        seen.append(problem)
        if len(seen) == 1:
            raise error
        return fit(self, problem)

    monkeypatch.setattr(PCA, "fit", failing_once)
    source = write_field(tmp_path / "x.zarr", climate_field())
    state = flows.fit(job(tmp_path, source), return_state=True)
    assert (len(seen), state.is_completed()) == (calls, calls == 2)


def test_ostia_as_zarr(api, data, tmp_path):
    source = write_field(
        tmp_path / "x.zarr", xr.open_dataset(data / "climate/ostia_monthly.nc"), {"time": 6}
    )
    flows.run_flow(job(tmp_path, source, weights="coslat"))
    ratios = load(tmp_path / "m.zarr").explained_variance_ratio_
    np.testing.assert_allclose(ratios, [0.58065, 0.21763, 0.06952], atol=5e-6)


def test_the_example_configs_run_from_the_entry_scripts(prefect_server, tmp_path):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    field = climate_field().rename("temperature")
    write_field(tmp_path / "pca-demo/field.zarr", field)
    for name in ("fit", "transform"):
        script = [sys.executable, ROOT / "flows/run.py", tmp_path / f"configs/{name}.yaml"]
        subprocess.run(script, env=os.environ | {"PREFECT_API_URL": prefect_server}, check=True)
    fitted, scored = (
        xr.open_zarr(tmp_path / f"pca-demo/{n}.zarr") for n in ("anomalies-pca", "scores")
    )
    xr.testing.assert_allclose(scored.scores, fitted.scores)


@pytest.mark.parametrize("reachable", [True, False])
def test_a_failed_run_is_a_message_without_a_traceback(prefect_server, tmp_path, reachable):
    (tmp_path / "job.yaml").write_text("source: nowhere.zarr\noutput: m.zarr\ncluster: threads")
    url = prefect_server if reachable else f"http://127.0.0.1:{free_port()}/api"
    done = run_command("run", tmp_path / "job.yaml", env={"PREFECT_API_URL": url})
    assert done.returncode == 2
    assert done.stderr.count("does not exist" if reachable else "Could not reach the Prefect") == 1
    assert "Traceback" not in done.stderr


def test_usage_reporting_is_off_even_if_prefect_was_imported_first():
    setting = "s.get_current_settings().server.analytics_enabled"
    code = f"import prefect.settings as s, pca_dist.flows; print({setting})"
    environment = {name: value for name, value in os.environ.items() if "ANALYTICS" not in name}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()
        == "False"
    )
