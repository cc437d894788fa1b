"""Configs as Prefect deployments: served by this process, or run by a work pool's workers."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import prefect
from prefect.client.orchestration import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from pca_dist.config import read_config
from pca_dist.errors import ParameterError
from pca_dist.flows.definitions import FLOWS, schedules
from pca_dist.flows.server import check_server

Paths = Sequence[str | os.PathLike[str]]


def serve(paths: Paths) -> None:
    """Run the configs on their schedules until this process is stopped.

    Parameters
    ----------
    paths : sequence of str or path
        YAML configs. Each file's stem names its deployment.
    """
    deployments = _deployments(paths)
    check_server(required=True)
    # Each job plans for the whole cluster and its memory, so they take turns.
    prefect.serve(*deployments, limit=1)


def deploy(paths: Paths, work_pool: str, image: str | None = None) -> list[str]:
    """Hand the configs to a work pool whose workers have pca-dist.

    Parameters
    ----------
    paths : sequence of str or path
        As for `serve`.
    work_pool : str
        The name of an existing pool.
    image : str, optional
        The image, for a pool that runs containers.

    Returns
    -------
    list of str
        The deployments' full names.
    """
    variables = {"image": image} if image else {}
    deployments = _deployments(paths, work_pool_name=work_pool, job_variables=variables)
    check_server(required=True)
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(work_pool)
        except ObjectNotFound:
            raise ParameterError(
                f"There is no work pool {work_pool!r}. Make it with `prefect work-pool create`."
            ) from None
    for deployment in deployments:
        deployment.apply()
    return [deployment.full_name for deployment in deployments]


def _deployments(paths: Paths, **placement: Any) -> list[RunnerDeployment]:
    by_name: dict[str, Any] = {}
    for path in paths:
        config, name = read_config(path), Path(path).stem
        if name in by_name:
            raise ParameterError(f"Two configs are named {name!r}, which names their deployment.")
        try:
            by_name[name] = FLOWS[config.job].to_deployment(
                name,
                schedules=schedules(config),
                # Only the keys that were given, since an update takes the rest from its folder.
                parameters={"config": config.model_dump(mode="json", exclude_unset=True)},
                # A file's path would be wrong wherever else the package is installed.
                entrypoint_type=EntrypointType.MODULE_PATH,
                **placement,
            )
        except (ValueError, prefect.exceptions.InvalidNameError) as error:
            raise ParameterError(f"{path} cannot be scheduled: {error}") from None
    return list(by_name.values())
