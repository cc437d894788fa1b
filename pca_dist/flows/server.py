"""Check on the Prefect server before a run, or start an embedded one."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from http import HTTPStatus
from importlib import import_module
from threading import Thread

from prefect.client.orchestration import get_client
from prefect.exceptions import PrefectHTTPStatusError
from prefect.settings import get_current_settings

from pca_dist.config import Config
from pca_dist.errors import ParameterError, TransientError
from pca_dist.jobs.stages import cluster_of


@contextmanager
def started_side_by_side(config: Config) -> Iterator[None]:
    """If a run needs an embedded server, start the job's LocalCluster while that starts."""
    if get_current_settings().api.url is not None:
        yield
        return
    # A daemon, so that an interrupt does not wait for it. Prefect stops its server at exit.
    server = Thread(target=copy_context().run, args=[_start_embedded], daemon=True)
    server.start()
    is_local = config.cluster == "local" or not isinstance(config.cluster, str)
    with cluster_of(config) if is_local else nullcontext() as client:
        # The wait also serves for slow imports, unless their memory would count against a limit.
        if config.method.memory_limit is None:
            if client is not None:
                client.run(import_module, "pca_dist.solvers.solve")
            import_module("matplotlib.figure")
        server.join()
        yield


def _start_embedded() -> None:
    with suppress(Exception):  # the flow then tries again, and reports what goes wrong
        get_client(sync_client=True)


def _host(url: str) -> str:
    """The host, which is all of the URL that a message may show."""
    credentials, _, address = url.partition("://")[2].rpartition("@")
    if re.search("[/?#]", credentials):
        raise ParameterError(
            "PREFECT_API_URL holds credentials that would be read as its host. Give the plain URL, "
            "and set PREFECT_API_AUTH_STRING to user:password."
        )
    return re.split("[/?#]", address)[0]


def check_server(required: bool = False) -> None:
    """Raise a short error if the server cannot be used. Prefect's own is a long traceback."""
    url = get_current_settings().api.url
    if url is None and required:
        raise ParameterError(
            "Schedules need a Prefect server, and PREFECT_API_URL is not set. Run `prefect server "
            "start`, and set PREFECT_API_URL=http://127.0.0.1:4200/api."
        )
    if url is None:
        return
    host = _host(url)
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise TransientError(
                f"Could not reach the Prefect server at {host} ({type(error).__name__}). Start it "
                "with `prefect server start`"
                + ("." if required else ", or unset PREFECT_API_URL to use an embedded one.")
            )
        try:
            client.read_flows(limit=1)  # the health check asks for no password
        except PrefectHTTPStatusError as refusal:
            if refusal.response.status_code != HTTPStatus.UNAUTHORIZED:
                raise
            raise ParameterError(
                f"The Prefect server at {host} refused this client. Set PREFECT_API_AUTH_STRING to "
                "its user:password (for Prefect Cloud, PREFECT_API_KEY)."
            ) from None
