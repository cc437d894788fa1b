"""Flows on Prefect's embedded server and on a real one."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.events import emit_event
from prefect.schedules import Cron
from prefect.settings import PREFECT_API_URL, temporary_settings

from pca_dist import PCA, PCADistError, flows, load
from pca_dist.config import make_config, read_config
from pca_dist.demo import PLANTED_VARIANCES
from pca_dist.errors import TransientError
from tests.flows.test_deploy import manifest
from tests.oracles import assert_exact, climate_field, process, write_array, write_field
from tests.scripts import ROOT, run_script
from tests.services import alive, answers, free_port, run_command, running, wait_until
from tests.updating import K3, append, update

pytestmark = pytest.mark.slow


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


def test_stages_are_tasks_and_the_summary_is_an_artifact(prefect_client, tmp_path):
    source = write_field(tmp_path / "<b>[x](y).zarr", climate_field())
    state = flows.fit(job(tmp_path, source), return_state=True)
    # The server is shared, and an unfiltered answer holds only its first 200 records.
    run = FlowRunFilter(id={"any_": [state.state_details.flow_run_id]})
    assert_exact(load(tmp_path / "m.zarr"), climate_field())

    def stages():
        tasks = prefect_client.read_task_runs(flow_run_filter=run)
        return {task.name.split("-")[0] for task in tasks if task.end_time}

    wait_until(lambda: stages() >= {"plan", "decompose", "score", "publish", "report"})
    artifacts = prefect_client.read_artifacts(flow_run_filter=run)
    (artifact,) = [artifact for artifact in artifacts if artifact.type == "markdown"]
    assert f"{load(tmp_path / 'm.zarr').explained_variance_ratio_[0]:.2%}" in artifact.data
    assert "<b>" not in artifact.data
    assert "[x]" not in artifact.data


@pytest.mark.parametrize(
    ("error", "calls"), [(TransientError("busy"), 2), (PCADistError("bad"), 1)]
)
def test_only_transient_faults_are_retried(prefect_client, tmp_path, monkeypatch, error, calls):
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


def test_the_example_configs_run_from_the_entry_script(prefect_client, tmp_path):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    write_field(tmp_path / "pca-demo/field.zarr", climate_field().rename("temperature"))
    for name in ("fit", "transform", "laptop", "monitor"):
        run_script(ROOT / "flows/run.py", tmp_path / f"configs/{name}.yaml")
    fitted, scored, checked = (
        xr.open_zarr(tmp_path / f"pca-demo/{n}.zarr") for n in ("anomalies-pca", "scores", "check")
    )
    xr.testing.assert_allclose(scored.scores, fitted.scores)
    assert checked.anomaly.shape == (48,)
    assert (tmp_path / "pca-demo/check.html").exists()
    assert len(list(tmp_path.glob("pca-demo/model/000001-*.html"))) == 1


@pytest.mark.parametrize("reachable", [True, False])
def test_a_failed_run_is_a_message_without_a_traceback(prefect_server, tmp_path, reachable):
    (tmp_path / "job.yaml").write_text("source: nowhere.zarr\noutput: m.zarr\ncluster: threads")
    url = prefect_server if reachable else f"http://127.0.0.1:{free_port()}/api"
    done = run_command("run", tmp_path / "job.yaml", env={"PREFECT_API_URL": url})
    assert done.returncode == 2
    assert done.stderr.count("does not exist" if reachable else "Could not reach the Prefect") == 1
    assert "Traceback" not in done.stderr


def test_importing_the_flows_turns_usage_reporting_off_and_leaves_matplotlib_alone():
    facts = "s.get_current_settings().server.analytics_enabled, 'matplotlib' in sys.modules"
    code = f"import sys, prefect.settings as s, pca_dist.flows; print({facts})"
    environment = {name: value for name, value in os.environ.items() if "ANALYTICS" not in name}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == ["False", "False"]


def test_drift_is_held_back_and_starts_an_automation(prefect_client, tmp_path):
    draw, folder = process(10, seed=0), tmp_path / "model"
    source = write_array(tmp_path / "x.zarr", draw(300), (100, 10))
    common = "job: update\nsource: x.zarr\noutput: model\ncluster: threads\n"
    (tmp_path / "first.yaml").write_text(common + "method: {n_components: 5}")
    (tmp_path / "later.yaml").write_text(common + "hold_on_drift: true")
    (tmp_path / "answer.yaml").write_text(common + "refit: true")
    (answer,) = flows.deployments._deployments([tmp_path / "answer.yaml"])
    answer_id = answer.apply()
    run_script(ROOT / "flows/on_drift.py", answer.full_name, "--model", folder)
    flows.run_flow(read_config(tmp_path / "first.yaml"))
    append(source, draw(100) + 3)
    assert "held back" in flows.run_flow(read_config(tmp_path / "later.yaml")).title
    assert load(folder).n_samples_ == 300
    answers_only = DeploymentFilter(id={"any_": [answer_id]})
    wait_until(lambda: prefect_client.read_flow_runs(deployment_filter=answers_only), pause=1)


def test_a_held_run_exits_3_and_emits_its_events(prefect_client, tmp_path, command, monkeypatch):
    draw, config, events = process(10, seed=0), tmp_path / "job.yaml", []

    def emit(event, resource, payload):
        events.append((event, payload["held"], payload["gross_errors"]))
        emit_event(event, resource, payload=payload)

    def run(line):
        config.write_text(f"job: update\nsource: x.zarr\noutput: model\ncluster: threads\n{line}")
        return command("run", config)

    monkeypatch.setattr("pca_dist.flows.definitions.emit_event", emit)
    source = write_array(tmp_path / "x.zarr", draw(100), (100, 10))
    update(tmp_path / "model", source, K3)
    append(source, np.insert(draw(20), 5, -9999, axis=0))
    done = run("")
    assert (done.returncode, "if_held: drop" in done.stdout) == (3, True)
    assert events == [("pca-dist.drift", True, 1), ("pca-dist.held", True, 1)]
    assert run("refit: true").returncode == 3
    assert events[2:] == [("pca-dist.held", True, 1)]
    assert run("if_held: drop").returncode == 0
    assert load(tmp_path / "model").n_samples_ == 120


@pytest.mark.parametrize(
    "cron",
    [
        *("@daily", "*/15 8-18 * * MON-fri", "0 22-2 l * *", "0 0 ? jan,jul 7", "0 0 * * fri#2"),
        *("0 0 * * l5", "0 3 * * * 30", "0 3 1 1 * 0 2040", "every night", "61 * * * *", "@often"),
        *("0 3 0 * *", "0 3 * mon *", "h h * * *", "0 3 * * * * * *"),
    ],
)
def test_a_config_takes_the_cron_expressions_that_prefect_takes(cron):
    def accepts(validate):
        with suppress(ValueError):
            return bool(validate(cron))
        return False

    values = {"source": "x.zarr", "output": "m.zarr"}
    assert accepts(lambda text: make_config(values | {"schedule": text})) == accepts(Cron)


def test_a_password_in_the_server_url_is_not_repeated(tmp_path):
    for password in ("hunter2", "hunter2/x"):
        url = f"http://me:{password}@127.0.0.1:{free_port()}/api"
        with temporary_settings({PREFECT_API_URL: url}), pytest.raises(PCADistError) as refusal:
            flows.run_flow(job(tmp_path, "x.zarr"))
        assert "hunter2" not in str(refusal.value)


def test_a_work_pool_runs_the_cluster_config(
    prefect_client, prefect_server, scheduler, tmp_path, capsys
):
    text = (ROOT / "configs/cluster.yaml").read_text()
    text = text.replace("s3://your-bucket", str(tmp_path))
    (tmp_path / "cluster.yaml").write_text(text.replace("tcp://pca-dist-scheduler:8786", scheduler))
    write_field(tmp_path / "field.zarr", climate_field())
    environment = {"PREFECT_API_URL": prefect_server, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    health = {"PREFECT_WORKER_WEBSERVER_HOST": "127.0.0.1"}
    health["PREFECT_WORKER_WEBSERVER_PORT"] = port = str(free_port())
    with pytest.raises(PCADistError, match="no work pool"):
        flows.deploy([tmp_path / "cluster.yaml"], "pca-dist")
    (container,) = manifest("prefect-worker")["spec"]["template"]["spec"]["containers"]
    with running(*container["args"], env=environment | health) as worker:
        wait_until(lambda: alive(worker) and answers(f"http://127.0.0.1:{port}/health"))
        wait_until(prefect_client.read_work_pools)
        run_script(ROOT / "flows/deploy.py", "--pool=pca-dist", tmp_path / "cluster.yaml")
        deployment = prefect_client.read_deployment_by_name(
            capsys.readouterr().out.splitlines()[-1]
        )
        assert deployment.schedules[0].schedule.cron == "0 4 * * 0"
        run = prefect_client.create_flow_run_from_deployment(deployment.id)
        wait_until(lambda: prefect_client.read_flow_run(run.id).state.is_final(), 240, pause=1)
        assert prefect_client.read_flow_run(run.id).state.is_completed()
    assert load(tmp_path / "field-pca.zarr").n_components_ == 10


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("{cron: '0 3 * * *'}", "PREFECT_API_URL is not set"),
        ("{cron: nightly}", "such as '0 3"),
        ("{cron: '*/0 3 * * *'}", "cannot be scheduled"),
        ("{cron: '0 3 * * *', interval: 1h}", "either cron"),
        ("{interval: soon}", "such as '6h'"),
        ("{interval: 1h, timezone: Mars/Base}", "Europe/Oslo"),
    ],
)
def test_serve_names_what_is_wrong(command, tmp_path, schedule, message):
    (tmp_path / "job.yaml").write_text(f"source: x.zarr\noutput: m.zarr\nschedule: {schedule}")
    done = command("serve", tmp_path / "job.yaml")
    assert done.returncode == 2
    assert message in done.stderr
