"""The `pca-dist` command. Each subcommand imports its own work, so `--help` loads nothing heavy."""

import atexit
import gc
import sys

from pca_dist.cli.commands import app
from pca_dist.errors import PCADistError


def main() -> None:
    # Or Python would search every library's objects for garbage, again and again as they are
    # imported, and once more at exit. Young objects are collected as usual.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    try:
        if any("://" in argument for argument in sys.argv):
            from pca_dist.config.text import screen_for_secrets

            screen_for_secrets(sys.argv[1:])  # Typer repeats an argument that it cannot place
        app()
    except PCADistError as error:
        from pca_dist.cli.display import printable

        print(f"pca-dist: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
