"""A job's stages and passes as Prefect tasks, with their progress and convergence."""

import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast
from uuid import UUID

import httpx
from prefect import get_run_logger, task
from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from pca_dist.matrix.progress import Watcher
from pca_dist.sources.locations import is_transient

T = TypeVar("T")

RETRY_DELAYS_SECONDS = [2.0, 10.0, 30.0]
_PROGRESS_SECONDS = 2.0


class _Output:
    """What a task gave. Prefect draws an edge where one is passed on, and does not look inside it,
    so it neither copies nor stores a matrix or a model."""

    def __init__(self, value: Any) -> None:
        self.value = value


# Fits that run side by side each have a chain of passes of their own.
_last_pass: ContextVar[tuple[_Output, ...]] = ContextVar("last_pass", default=())


class FlowTasks(Watcher):
    """Runs the stages and the passes of one flow run."""

    def __init__(self) -> None:
        self._outputs: list[_Output] = []  # of the stages so far
        self._given_up: BaseException | None = None
        self._bar: UUID | None = None
        self._shown_at = -_PROGRESS_SECONDS
        self._iterations: list[dict[str, Any]] = []

    def stage(self, name: str, step: Callable[..., T], /, *inputs: Any) -> T:
        """Run a stage. Those of its inputs that earlier stages gave are its edges in the graph."""
        given = [out for out in self._outputs if any(out.value is value for value in inputs)]
        _last_pass.set(())
        output = self._run(name, lambda: _Output(step(*inputs)), given or self._outputs[-1:])
        self._outputs.append(output)
        if self._iterations:
            create_table_artifact(
                self._iterations, "pca-dist-convergence", f"Convergence of {name}"
            )
            self._iterations = []
        return cast(T, output.value)

    def run_pass(self, stage: str, make: Callable[[], T]) -> T:
        output = self._run(stage, lambda: _Output(make()), list(_last_pass.get()))
        # A summary may be large, so only its caller holds it.
        value, output.value = output.value, None
        _last_pass.set((output,))
        return cast(T, value)

    def advanced(self, stage: str, done: int, total: int) -> None:
        if done < total and time.monotonic() < self._shown_at + _PROGRESS_SECONDS:
            return
        self._shown_at = time.monotonic()
        percent, text = 100 * done / total, f"{stage}: {done:,} of {total:,} blocks"
        with suppress(httpx.HTTPError):  # a server that is away for a while must not end the pass
            if self._bar is None:
                self._bar = cast(UUID, create_progress_artifact(percent, "pca-dist-progress", text))
            else:
                update_progress_artifact(self._bar, percent, text)

    def iterated(self, step: int, error: float, tol: float) -> None:
        self._iterations.append({"step": step, "error": f"{error:.2g}", "goal": f"{tol:g}"})
        get_run_logger().info("Step %d: the error is %.2g, and the goal %g.", step, error, tol)

    def _run(self, name: str, work: Callable[[], _Output], inputs: list[_Output]) -> _Output:
        @task(
            name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(RETRY_DELAYS_SECONDS),
            retry_delay_seconds=list(RETRY_DELAYS_SECONDS),
            retry_condition_fn=self._may_retry,
        )
        def run(inputs: list[_Output]) -> _Output:
            return work()

        try:
            return run(inputs)
        except Exception as error:
            self._given_up = error
            raise

    def _may_retry(self, task: object, task_run: object, state: State[Any]) -> bool:
        """After a transient fault, unless a pass within this stage has had its own tries."""
        error = state.data
        is_new = isinstance(error, BaseException) and error is not self._given_up
        return is_new and is_transient(cast(BaseException, error))
