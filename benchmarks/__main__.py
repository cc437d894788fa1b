"""Run each contender in a process of its own, and print one table."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.contenders import CONTENDERS
from benchmarks.stores import CASES, ensure

# These pin an older BLAS kernel on some machines, which would slow every contender.
_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def measure(contender, case, folder):
    environment = {name: value for name, value in os.environ.items() if name not in _OVERRIDES}
    command = [sys.executable, "-m", "benchmarks.contenders", contender, case.name, str(folder)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stderr[-2000:], file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def warm_cache(path):
    for file in path.rglob("*"):
        if file.is_file():
            file.read_bytes()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--contenders", nargs="*", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--folder", type=Path, default=Path("bench-data"), help="needs 14 GiB")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    print("| case | contender | seconds | / pca-dist | peak GiB | worst error |")
    print("|---|---|--:|--:|--:|--:|")
    for case in map(CASES.get, options.cases):
        exact = ensure(case, options.folder)
        warm_cache(case.path(options.folder))
        names = [name for name in options.contenders if case.kind in CONTENDERS[name][1]]
        results = {name: measure(name, case, options.folder) for name in names}
        ours = (results.get("pca-dist") or {}).get("seconds", np.nan)
        for name, result in results.items():
            cells = ["failed"]
            if result is not None:
                error = (
                    result["variances"] and f"{np.abs(result['variances'] / exact - 1).max():.0e}"
                )
                seconds, peak = result["seconds"], result["peak"] / 2**30
                cells = [f"{seconds:.1f}", f"{seconds / ours:.2f}", f"{peak:.2f}", error or ""]
            print(f"| {' | '.join([case.name, name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
