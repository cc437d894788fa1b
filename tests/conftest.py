"""Real services on loopback, and the sample data beside the checkout."""

import gc
import os
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from pathlib import Path

# Before anything imports Prefect or botocore: no usage reports, no real credentials, no real hosts.
for name in [name for name in os.environ if name.startswith(("AWS_", "PREFECT_"))]:
    del os.environ[name]
_HOME = tempfile.TemporaryDirectory(prefix="pca-dist-tests-")
os.environ.update(
    OPENBLAS_NUM_THREADS="1",  # the tests run on every core already
    DO_NOT_TRACK="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_HOME=_HOME.name,
    MPLBACKEND="agg",
    # Clusters idle for most of a run, and would spend a tenth of it on watching themselves.
    DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False",
    DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL="500ms",
    DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL="5s",
    DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL="500ms",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_ACCESS_KEY_ID="dummy-key-id",
    AWS_SECRET_ACCESS_KEY="dummy-secret-value",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402
from hypothesis.internal.conjecture import providers  # noqa: E402

from tests.scripts import EXAMPLES, on_server, run_script  # noqa: E402
from tests.services import (  # noqa: E402
    alive,
    answers,
    dask_cluster,
    free_port,
    running,
    s3_server,
    wait_until,
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Even when seeded, Hypothesis draws literals from whichever of our modules are imported by then,
# so that its examples would depend on the tests that ran before. It has no setting for this.
providers.is_local_module_file = lambda path: False

SOLVERS = ["auto", "gram", "tsqr", "randomized", "incremental"]
DATA = Path(os.environ.get("PCA_DIST_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_collection_modifyitems(items):
    for item in items:
        if {"scheduler", "prefect_server", "s3", "example"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or each search for garbage would go through every library that a test imports


@pytest.fixture(params=SOLVERS)
def solver(request):
    return request.param


@pytest.fixture
def data():
    if not DATA.is_dir():
        pytest.skip("set PCA_DIST_TEST_DATA to the folder of sample data")
    return DATA


@pytest.fixture
def paths(tmp_path):
    """Where a model folder and its source go."""
    return tmp_path / "model", tmp_path / "x.zarr"


@pytest.fixture
def by_rows(monkeypatch):
    """Make the planner take blocks of rows, straight from the source."""
    from pca_dist.solvers import planner

    def routes(matrix, goal, kinds, count, float64):
        return [(s, False) for s in kinds[0](matrix, goal, count, True, float64).variants()]

    monkeypatch.setattr(planner, "_routes", routes)


@pytest.fixture
def no_retry_delays(monkeypatch):
    monkeypatch.setattr("pca_dist.sources.locations.RETRY_DELAYS_SECONDS", (0, 0, 0))


@pytest.fixture
def command(monkeypatch, capsys):
    """Run `pca-dist` in this process. Returns the exit code, standard output and standard error."""
    from pca_dist.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pca-dist", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        output = capsys.readouterr()
        return subprocess.CompletedProcess(arguments, stopped.value.code, output.out, output.err)

    return run


@pytest.fixture
def example(tmp_path, capsys):
    """Run an example. Returns its global names, with what it printed under "printed"."""
    from matplotlib import pyplot
    from threadpoolctl import threadpool_limits

    def run(name, *arguments):
        with threadpool_limits(1):  # t-SNE's threads crawl when other tests share the cores
            names = run_script(EXAMPLES / f"{name}.py", *arguments, "--output", tmp_path / "out")
        assert pyplot.imread(tmp_path / f"out/{name}.png").std() > 0
        return names | {"printed": capsys.readouterr().out}

    yield run
    pyplot.close("all")


@pytest.fixture(scope="session")
def scheduler():
    """The address of a separate `dask scheduler` with two `dask worker` processes."""
    with dask_cluster(workers=2) as (address, _):
        yield address


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The API address of a real `prefect server start`."""
    port = free_port()
    environment = {"PREFECT_HOME": str(tmp_path_factory.mktemp("prefect"))}
    options = ["--host", "127.0.0.1", "--port", port, "--no-ui"]
    with running("prefect", "server", "start", *options, env=environment) as server:
        url = f"http://127.0.0.1:{port}/api"
        wait_until(lambda: alive(server) and answers(f"{url}/health"), seconds=240)
        yield url
        _flush_prefect()


def _flush_prefect():
    """Prefect sends logs and events in the background, the last at exit, when no server is left."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=30)


@pytest.fixture
def prefect_client(prefect_server):
    """A client of that server, which also gets the flows that the test runs in this process."""
    with on_server(prefect_server) as client:
        yield client


@pytest.fixture(scope="session")
def _s3_endpoint():
    with s3_server() as proxy:
        yield proxy


@pytest.fixture
def s3(_s3_endpoint, monkeypatch):
    """A proxy to a real S3 server. `s3.url` is a fresh bucket, and `s3.fault` injects errors."""
    import s3fs

    proxy = _s3_endpoint
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.address)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    s3fs.S3FileSystem.clear_instance_cache()
    bucket = f"bucket-{uuid.uuid4().hex[:8]}"
    proxy.fault, proxy.url = None, f"s3://{bucket}"
    urllib.request.urlopen(
        urllib.request.Request(f"{proxy.address}/{bucket}", method="PUT")
    ).close()
    yield proxy
    proxy.fault = None
