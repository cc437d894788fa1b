"""What every job does around its own work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from pca_dist.cluster import connected
from pca_dist.config import Config
from pca_dist.matrix.checkpoints import checkpointing
from pca_dist.matrix.resources import limiting_whole_processes
from pca_dist.store.outputs import Output

T = TypeVar("T")


class Stage(Protocol):
    """Runs one named step of a job. A flow makes it a task, so a step must be safe to repeat.
    The `inputs` are its arguments: those that earlier stages gave link them in the run's graph."""

    def __call__(self, name: str, step: Callable[..., T], /, *inputs: Any) -> T: ...


def directly(name: str, step: Callable[..., T], /, *inputs: Any) -> T:
    return step(*inputs)


@contextmanager
def resources(config: Config) -> Iterator[None]:
    """The job's cluster, with its memory limit counting whole processes, and its checkpoints."""
    size: dict[str, Any] = {} if isinstance(config.cluster, str) else dict(config.cluster)
    cluster = config.cluster if isinstance(config.cluster, str) else "local"
    saving = checkpointing(config.method.scratch, lambda: (config.job, config.output))
    with connected(cluster, **size), limiting_whole_processes(), saving:
        yield


def publish(output: Output, stage: Stage, name: str, write: Callable[[str], object]) -> None:
    """Fill a draft in the stage of this name, and publish it in one more."""
    with output.draft() as draft:
        stage(name, lambda: write(draft))
        stage("publish", lambda: output.publish(draft))
