"""The `pca-dist` command. Each subcommand imports its own work, so `--help` loads nothing heavy."""

import atexit
import gc
import sys

from pca_dist.cli.commands import app
from pca_dist.errors import PCADistError


def main() -> None:
    atexit.register(gc.freeze)  # or Python would search every library's objects for garbage
    try:
        if any("://" in argument for argument in sys.argv):
            from pca_dist.config.text import screen_for_secrets

            screen_for_secrets(sys.argv[1:])  # Typer repeats an argument that it cannot place
        app()
    except PCADistError as error:
        from pca_dist.cli.display import printable

        print(f"pca-dist: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
