"""Threads, a LocalCluster and a separate scheduler give the same answers."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client, default_client

from pca_dist import PCA, PCADistError
from pca_dist.cluster import connected
from pca_dist.matrix.progress import reporting_to
from tests.oracles import assert_same_model, climate_field, small_blocks, write_field
from tests.services import dask_cluster, free_port, run_command, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def source(tmp_path):
    return write_field(tmp_path / "x.zarr", climate_field(120, 12, 24), {"time": 15})


def test_the_users_client_does_the_work_and_is_left_alone(scheduler, source, solver):
    options = {"n_components": 3, "weights": "coslat", "solver": solver}
    reference, steps = PCA(**options).fit(source), []
    with Client(scheduler) as client, small_blocks(2**14):
        config, environment = repr(dask.config.config), dict(os.environ)
        before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        with reporting_to(lambda *step: steps.append(step)):
            pca = PCA(**options).fit(source)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before
        persisted = xr.open_zarr(source, consolidated=False).persist()
        assert_same_model(PCA(**options).fit(persisted), reference)
        scores = pca.transform(source).compute()
        assert (client.status, repr(dask.config.config), dict(os.environ)) == (
            "running",
            config,
            environment,
        )
    assert_same_model(pca, reference)
    xr.testing.assert_allclose(scores, reference.transform(source), atol=1e-2)
    assert steps[0][1] == 0
    assert steps[-1][1] == steps[-1][2]


def test_the_command_agrees_on_every_cluster(scheduler, source, tmp_path, command):
    results = []
    for number, cluster in enumerate(["threads", "local", scheduler]):
        done = command("fit", source, tmp_path / f"{number}.zarr", "-k", 3, "--cluster", cluster)
        assert done.returncode == 0, done.stderr
        results.append(xr.open_zarr(tmp_path / f"{number}.zarr").drop_vars("error_estimate").load())
    for result in results[1:]:
        xr.testing.assert_allclose(result, results[0], rtol=1e-9, atol=1e-9)


def test_a_changed_store_is_read_afresh(scheduler, source):
    with Client(scheduler):
        first = PCA(2).fit(source)
        write_field(source, 2 * climate_field(120, 12, 24), {"time": 15}, mode="w")
        np.testing.assert_allclose(
            PCA(2).fit(source).explained_variance_, 4 * first.explained_variance_
        )


def test_errors_on_workers_keep_their_type(scheduler, source):
    (source / "sst/c/3/0/0").write_bytes(b"junk")
    with Client(scheduler), pytest.raises(PCADistError, match="sst/c/3/0/0"):
        PCA(2).fit(source)


def test_a_local_cluster_listens_on_loopback_and_leaves_no_trace():
    environment, process = dict(os.environ), psutil.Process()
    with connected("local", workers=1):
        workers = default_client().run(os.getpid).values()
        sockets = [s for p in (process, *map(psutil.Process, workers)) for s in p.net_connections()]
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
    assert dict(os.environ) == environment


def test_an_unreachable_scheduler_ends_in_a_message(source, tmp_path, command):
    done = command(
        "fit", source, tmp_path / "r.zarr", "--cluster", f"tcp://127.0.0.1:{free_port()}"
    )
    assert done.returncode == 2
    assert "Could not reach a Dask scheduler" in done.stderr


def test_a_cluster_without_workers_ends_in_a_message(source):
    with (
        dask_cluster(workers=1) as (address, workers),
        Client(address),
        dask.config.set({"pca_dist.worker_timeout": "1s"}),
    ):
        problem = PCA(2).prepare(source)
        workers[0].kill()
        for given in (problem, source):  # lost in mid-fit, and absent from the start
            with pytest.raises(PCADistError, match="no workers"):
                PCA(2).fit(given)


def test_a_killed_scheduler_ends_in_one_message(source, tmp_path):
    with dask_cluster(workers=1) as (address, (worker,)), ThreadPoolExecutor(1) as pool:
        with Client(address) as client:
            scheduler_id = client.run_on_scheduler(os.getpid)
            worker.send_signal(signal.SIGSTOP)  # so that the fit cannot end first
            job = pool.submit(run_command, "fit", source, tmp_path / "r.zarr", "--cluster", address)
            wait_until(
                lambda: client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
            )
        os.kill(scheduler_id, signal.SIGKILL)
        done = job.result()
    (message,) = done.stderr.splitlines()
    assert message.startswith("pca-dist: The Dask scheduler")
    assert done.returncode == 2
    assert os.listdir(tmp_path) == ["x.zarr"]
