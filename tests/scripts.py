"""Run the scripts of flows/ and examples/ in this process, which spares each a start of Python."""

import runpy
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


def run_script(path, *arguments):
    """As `python path arguments`. Returns the script's global names."""
    with patch.object(sys, "argv", [str(path), *map(str, arguments)]):
        return runpy.run_path(str(path), run_name="__main__")


@contextmanager
def on_server(url):
    """Flows run on this Prefect server. Yields a client of it."""
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: url}), get_client(sync_client=True) as client:
        yield client
