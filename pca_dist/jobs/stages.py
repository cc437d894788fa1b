"""What every job does around its own work."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Protocol, TypeVar

import numpy as np

from pca_dist.cluster import connected
from pca_dist.config import Config
from pca_dist.estimators.estimator import Estimator
from pca_dist.matrix.checkpoints import checkpointing
from pca_dist.matrix.lazy import computed
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.resources import limiting_whole_processes
from pca_dist.matrix.spilling import spilling
from pca_dist.store.drafts import local_draft
from pca_dist.store.formats.npy import computed_into
from pca_dist.store.outputs import Datasets, Output

T = TypeVar("T")


class Stage(Protocol):
    """Runs one named step of a job. A flow makes it a task, so a step must be safe to repeat.
    The `inputs` are its arguments: those that earlier stages gave link them in the run's graph."""

    def __call__(self, name: str, step: Callable[..., T], /, *inputs: Any) -> T: ...


def directly(name: str, step: Callable[..., T], /, *inputs: Any) -> T:
    return step(*inputs)


def cluster_of(config: Config) -> AbstractContextManager[Any]:
    """Start or join the job's cluster. It gives the client, if there is one."""
    cluster = config.cluster
    return connected(cluster) if isinstance(cluster, str) else connected("local", **dict(cluster))


@contextmanager
def resources(config: Config) -> Iterator[None]:
    """The job's cluster, with its memory limit counting whole processes, and its scratch."""
    scratch, reads_again = config.method.scratch, config.job == "fit"
    with (
        cluster_of(config),
        limiting_whole_processes(config.method.memory_limit),
        checkpointing(scratch, lambda: (config.job, config.output)),
        spilling(scratch, reads_again),
    ):
        yield


def publish(output: Output, stage: Stage, name: str, write: Callable[..., T], *inputs: Any) -> T:
    """Call `write(draft, *inputs)` in the stage of this name, and publish the draft in one more."""
    with output.draft() as draft:
        filled = stage(name, lambda *given: (draft, write(draft, *given)), *inputs)
        stage("publish", lambda filled: output.publish(filled[0]), filled)
    return filled[1]


def write_scores(
    output: Output, draft: str, datasets: Datasets, estimator: Estimator, data: Matrix
) -> dict[str, str]:
    """Write datasets whose root has the lazy scores of `data`. Returns facts for the summary."""
    resources, unscored = estimator.scoring_resources(data), 0
    with ExitStack() as stack:
        if data.takes_gaps:  # only then can a sample with some values be left unscored
            root = computed_into(datasets[""], stack.enter_context(local_draft()), resources)
            datasets, resources = {**datasets, "": root}, resources.in_this_process()
            is_blank = np.isnan(root["scores"].data[..., 0]).sum()
            unscored = int(computed(is_blank, resources, "Counting"))
        output.write(draft, datasets, resources)
    samples = data.layout.nouns.sample.counted(unscored)
    return {"unscored": f"{samples} with too few values"} if unscored else {}
