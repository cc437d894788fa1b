"""Passes are tasks of their own, and a run shows its graph, its progress and its convergence."""

import json

import pytest
from prefect.client.schemas.filters import FlowRunFilter

from pca_dist import flows, load
from pca_dist.config import make_config
from pca_dist.errors import TransientError
from pca_dist.matrix.blocks import Blocks
from tests.matrix.long_fit import counting_blocks
from tests.matrix.test_checkpoints import VALUES, written
from tests.oracles import assert_exact
from tests.services import wait_until

pytestmark = pytest.mark.slow


def run_fit(folder):
    method = {"n_components": 4, "solver": "randomized", "scratch": False}
    paths = {"source": written(folder), "output": str(folder / "m.zarr")}
    config = make_config(paths | {"cluster": "threads", "method": method})
    state = flows.fit(config, return_state=True)
    return state, FlowRunFilter(id={"any_": [state.state_details.flow_run_id]})


def test_each_pass_is_a_task_and_the_stages_are_linked(prefect_client, tmp_path):
    with counting_blocks():
        _, run = run_fit(tmp_path)

    def tasks():
        runs = prefect_client.read_task_runs(flow_run_filter=run)
        return {task.name.rpartition("-")[0]: task for task in runs if task.end_time}

    wait_until(lambda: "report" in tasks())
    named, model = tasks(), load(tmp_path / "m.zarr")
    steps = [name for name in named if name.startswith("Krylov step")]
    assert "Summarising" in named
    assert 1 + len(steps) == model.passes_
    for earlier, later in ("plan", "decompose"), ("score", "publish"), ("Summarising", min(steps)):
        assert named[earlier].id in [link.id for link in named[later].task_inputs["inputs"]]
    artifacts = {a.type: a for a in prefect_client.read_artifacts(flow_run_filter=run)}
    assert artifacts["progress"].data == 100
    errors = [float(row["error"]) for row in json.loads(artifacts["table"].data)]
    assert len(errors) == len(steps)
    assert errors[0] > 1e-6 >= errors[-1]


@pytest.mark.parametrize(("faults", "tries"), [(1, 2), (9, 4)])
def test_a_pass_is_retried_alone(prefect_client, tmp_path, monkeypatch, faults, tries):
    merged, stages = Blocks._merged, []

    def failing(self, stage, merge):
        stages.append(stage)
        if stage == "Krylov step 2" and stages.count(stage) <= faults:
            raise TransientError("busy")
        return merged(self, stage, merge)

    monkeypatch.setattr(Blocks, "_merged", failing)
    monkeypatch.setattr("pca_dist.flows.tasks.RETRY_DELAYS_SECONDS", [0, 0, 0])
    with counting_blocks():
        state, _ = run_fit(tmp_path)
    assert (stages.count("Summarising"), stages.count("Krylov step 2")) == (1, tries)
    assert state.is_completed() == (faults < tries)
    if state.is_completed():
        assert_exact(load(tmp_path / "m.zarr"), VALUES)
