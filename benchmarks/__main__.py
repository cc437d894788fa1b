"""Rerun the benchmarks, print their tables, and draw the chart."""

import os
import subprocess
import sys

from benchmarks.timing import parser

PARTS = [
    "peers",
    "scores",
    "small",
    "cluster",
    "varied",
    "scale",
    "interfaces",
    "updates",
    "diagnostics",
    "relatives",
    "tables",
    "files",
    "rereading",
    "outputs",
    "climate",
    "trends",
    "cells",
    "patterns",
    "coupled",
]
# These pin an older BLAS kernel on some machines, which would slow every contender.
_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = arguments.parse_args()
    environment = {name: value for name, value in os.environ.items() if name not in _OVERRIDES}
    for part in options.parts:
        print(f"\n## {part}\n", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{part}", "--folder", options.folder]
        subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main()
