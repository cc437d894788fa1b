"""The `pca-dist` command. Each subcommand imports its own work, so `--help` loads nothing heavy."""

import sys

from pca_dist.cli.commands import app
from pca_dist.errors import PCADistError


def main() -> None:
    try:
        app()
    except PCADistError as error:
        from pca_dist.cli.display import printable

        print(f"pca-dist: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
