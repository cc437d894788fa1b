"""Check on the Prefect server before a run."""

import re
from http import HTTPStatus

from prefect.client.orchestration import get_client
from prefect.exceptions import PrefectHTTPStatusError
from prefect.settings import get_current_settings

from pca_dist.errors import ParameterError, TransientError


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
