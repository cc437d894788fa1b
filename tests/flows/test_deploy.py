"""The files in deploy/: checked by their own validators, and their commands run as processes."""

import base64
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from pca_dist import PCA, load
from pca_dist.store.results import history
from tests.oracles import assert_same_model, climate_field, write_field
from tests.scripts import ROOT
from tests.services import alive, free_port, run_command, running, wait_until
from tests.updating import append_field

pytestmark = pytest.mark.slow

COMPOSE = ROOT / "deploy/compose.yaml"
SECRETS = {"POSTGRES_PASSWORD": "dummy-1", "PREFECT_PASSWORD": "dummy-2"}


def manifest(name):
    return yaml.safe_load((ROOT / f"deploy/kubernetes/{name}.yaml").read_text())


def test_hadolint_accepts_the_dockerfile():
    if not shutil.which("hadolint"):
        pytest.skip("needs hadolint")
    subprocess.run(["hadolint", ROOT / "deploy/Dockerfile"], check=True)
    assert "\nUSER 1000:1000\n" in (ROOT / "deploy/Dockerfile").read_text()


def test_compose_accepts_the_file_only_with_passwords():
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose")
    command = ["docker-compose", "--env-file", os.devnull, "-f", COMPOSE, "config", "--format=json"]
    assert subprocess.run(command, capture_output=True, check=False).returncode
    services = json.loads(subprocess.check_output(command, env=os.environ | SECRETS))["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert [name for name in services if "healthcheck" not in services[name]] == ["certificate"]


@pytest.mark.parametrize("name", ["prefect-worker", "network-policy"])
def test_kubernetes_accepts_the_manifests(name):
    validator = pytest.importorskip("kubernetes_validate")
    assert validator.validate(manifest(name), "1.32", strict=True)


def test_the_operator_accepts_the_dask_cluster():
    import jsonschema

    package = importlib.util.find_spec("dask_kubernetes")
    (path,) = Path(package.origin).parent.glob("**/crds/daskcluster.yaml")
    (version,) = yaml.safe_load(path.read_text())["spec"]["versions"]
    jsonschema.validate(manifest("dask-cluster"), version["schema"]["openAPIV3Schema"])


def localised(folder):
    """The Compose services on loopback, with free ports, and with folders under this one."""
    text = re.sub(
        r"\$\{(\w+)(?::[-?]([^}]*))?}", lambda m: SECRETS.get(m[1], m[2]), COMPOSE.read_text()
    )
    ports = {port: str(free_port()) for port in ("4200", "8080", "8786", "8787", "8788")}

    def local(text):
        text = re.sub(r"(?<=//)(prefect|scheduler)(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(r"\b(4200|8080|878[678])\b", lambda m: ports[m[0]], text)
        return re.sub(r"(?<= )/(certs|configs|data)/", rf"{folder}/\1/", text)

    for name in ("certs", "configs"):
        (folder / name).mkdir()
    nightly = local((ROOT / "configs/nightly.yaml").read_text())
    nightly = nightly.replace('cron: "0 3 * * *"', "interval: 5s")
    (folder / "configs/nightly.yaml").write_text(nightly)
    return yaml.safe_load(local(text))["services"]


def start(stack, service, **more):
    program, *arguments = service["command"]
    given = {name: value for name, value in service["environment"].items() if value} | more
    server = stack.enter_context(running(program.replace("-", "_"), *arguments, env=given))
    probe = [sys.executable, *service["healthcheck"]["test"][2:]]

    def healthy():
        return alive(server) and not subprocess.run(probe, capture_output=True).returncode

    wait_until(healthy, 240, pause=1)


def test_the_compose_services_publish_on_schedule_and_again_after_an_append(tmp_path):
    services, field = localised(tmp_path), climate_field(months=60)
    source, folder = tmp_path / "data/field.zarr", tmp_path / "data/model"
    write_field(source, field[:48], {"time": 12})
    subprocess.run(services["certificate"]["command"], check=True, capture_output=True)
    database = os.environ.get(
        "PCA_DIST_TEST_POSTGRES", f"sqlite+aiosqlite:///{tmp_path}/prefect.db"
    )
    runner = services["runner"]["environment"]
    with ExitStack() as stack:
        start(
            stack,
            services["prefect"],
            PREFECT_HOME=str(tmp_path / "prefect"),
            PREFECT_SERVER_DATABASE_CONNECTION_URL=database,
            PREFECT_SERVER_UI_ENABLED="false",
            PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS="5",
        )
        start(stack, services["scheduler"])
        for _ in range(2):
            start(stack, services["worker"])
        probe = services["scheduler"]["healthcheck"]["test"][-1]
        scheduler = re.search(r"http://[\d.:]+", probe)[0]
        wait_until(lambda: fetch(f"{scheduler}/json/counts.json")["workers"] == 2)
        start(stack, services["runner"], PREFECT_RUNNER_POLL_FREQUENCY="2")
        wait_until(lambda: history(folder), 240, pause=0.5)
        assert_same_model(load(folder), PCA(3, weights="coslat").fit(field[:48]))
        append_field(source, field[48:])
        wait_until(lambda: load(folder).n_samples_ == 60, 240, pause=1)
        assert_same_model(
            latest := load(folder), PCA(3, weights="coslat").fit(field).align_signs(latest)
        )
        assert [version.facts["added"] for version in history(folder)] == [48, 12]
        with urllib.request.urlopen(f"{scheduler}/info/main/logs.html") as page:
            assert b"Receive client connection" in page.read()

        api, password = runner["PREFECT_API_URL"], runner["PREFECT_API_AUTH_STRING"]
        runs = fetch(f"{api}/flow_runs/filter", password)
        assert any(run["auto_scheduled"] and run["state_type"] == "COMPLETED" for run in runs)
        refused = run_command(
            "serve", tmp_path / "configs/nightly.yaml", env={"PREFECT_API_URL": api}
        )
        assert (refused.returncode, "PREFECT_API_AUTH_STRING" in refused.stderr) == (2, True)


def fetch(url, password=None):
    request = urllib.request.Request(url, method="POST" if password else "GET")
    if password:
        request.add_header("Authorization", f"Basic {base64.b64encode(password.encode()).decode()}")
    with urllib.request.urlopen(request) as answer:
        return json.load(answer)
