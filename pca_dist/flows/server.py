"""Check on the Prefect server before a run."""

from urllib.parse import urlsplit

from prefect.client.orchestration import get_client
from prefect.settings import get_current_settings

from pca_dist.errors import TransientError


def check_server() -> None:
    """Prefect's own failure to connect is a long traceback."""
    url = get_current_settings().api.url
    if url is None:
        return
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise TransientError(
                f"Could not reach the Prefect server at {urlsplit(url).netloc.rpartition('@')[2]} "
                f"({type(error).__name__}). Start it with `prefect server start`, or unset "
                "PREFECT_API_URL to use an embedded one."
            )
