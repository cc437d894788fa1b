"""Each command imports only what it needs, and a flow starts its server and cluster together."""

import subprocess
import sys
from threading import Event

import pytest
from distributed import default_client
from distributed.system import MEMORY_LIMIT
from prefect.settings import PREFECT_API_URL, temporary_settings

from pca_dist import PCA
from pca_dist.config import Config, make_config
from pca_dist.estimators.methods import METHODS
from pca_dist.flows import server
from pca_dist.jobs import stages
from pca_dist.matrix.resources import machine_bytes
from tests.oracles import climate_field, write_field

NEVER = {"distributed", "matplotlib", "prefect", "h5py", "pyarrow.parquet", "scipy.signal"}
OTHER_WORK = {
    f"pca_dist.{name}"
    for name in ("estimators.kernel_pca", "estimators.coupled", "estimators.monitor", "jobs.update")
}
PROGRAM = """
import atexit, sys
atexit.register(lambda: print("\\n", *sys.modules))
from pca_dist.cli import main
main()
"""


def imported_by(*arguments):
    command = [sys.executable, "-c", PROGRAM, *map(str, arguments)]
    return set(subprocess.check_output(command, text=True).splitlines()[-1].split())


@pytest.fixture
def store(tmp_path):
    return write_field(tmp_path / "x.zarr", climate_field(60, 8, 6), {"time": 20})


@pytest.mark.slow
def test_fit_imports_no_cluster_and_no_other_method(store, tmp_path):
    modules = imported_by("fit", store, tmp_path / "m.zarr", "-k", 2)
    assert "pca_dist.estimators.pca" in modules
    assert not modules & (NEVER | OTHER_WORK)


@pytest.mark.slow
def test_info_imports_no_estimator(store, tmp_path):
    PCA(2).fit(store).save(tmp_path / "m.zarr")
    modules = imported_by("info", tmp_path / "m.zarr")
    assert "pca_dist.description" in modules
    unused = {"sklearn", "scipy.stats", "scipy.optimize", "narwhals", "pca_dist.estimators"}
    assert not modules & (NEVER | unused)


def test_methods_are_registered_under_their_own_names_and_all_are_in_the_form():
    assert all(kind.method == name for name, kind in METHODS.items())
    schema = Config.model_json_schema()
    offered = [one["$ref"].rpartition("/")[2] for one in schema["properties"]["method"]["anyOf"]]
    assert [schema["$defs"][one]["properties"]["name"]["default"] for one in offered] == [*METHODS]


def test_the_machines_memory_is_what_dask_finds():
    assert machine_bytes() == MEMORY_LIMIT


@pytest.mark.slow
def test_the_cluster_starts_while_the_server_does_and_then_serves_the_job(monkeypatch):
    cluster_is_up, waits = Event(), []
    monkeypatch.setattr(server, "_start_embedded", lambda: waits.append(cluster_is_up.wait(120)))
    monkeypatch.setattr("pca_dist.cluster.wait_for_workers", lambda _: cluster_is_up.set())
    config = make_config({"source": "x.zarr", "output": "m.zarr", "cluster": {"workers": 1}})
    with temporary_settings({PREFECT_API_URL: None}), server.started_side_by_side(config):
        client = default_client()
        with stages.resources(config):
            assert default_client() is client
        (modules,) = client.run(eval, "list(__import__('sys').modules)").values()
    assert waits == [True]
    assert client.status == "closed"
    assert "pca_dist.solvers.solve" in modules
    assert not {"sklearn", "scipy.stats", "matplotlib", "prefect"} & set(modules)
