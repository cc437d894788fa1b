"""The large stores beside the peers, each contender in a process of its own. Draws the chart."""

import json
import subprocess
import sys

from benchmarks import chart
from benchmarks.contenders import CONTENDERS
from benchmarks.stores import CASES, ensure
from benchmarks.timing import heading, parser, row, worst_error


def measure(contender, case, options):
    command = [sys.executable, "-m", "benchmarks.contenders", contender, case.name]
    command += [options.folder, options.memory]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    arguments.add_argument("--memory", choices=["warm", "cold"], default="warm")
    options, results = arguments.parse_args(), {}
    heading("case", "contender", "seconds", "/ pca-dist", "cores", "peak GiB", "passes", "error")
    for case in map(CASES.get, options.cases):
        exact, found = ensure(case, options.folder), results.setdefault(case.name, {})
        for name in (name for name in options.contenders if case.name in CONTENDERS[name][1]):
            own = found[name] = measure(name, case, options)
            variances, passes = own.pop("outcome")
            own["error"] = worst_error(variances, exact) if variances else ""
            ratio = own["seconds"] / found.get("pca-dist", own)["seconds"]
            figures = own["seconds"], ratio, own["cores"], own["peak_gib"]
            row(case.name, name, *figures, passes, own["error"])
    chart.draw(results, options.folder / f"benchmark-{options.memory}.png")


if __name__ == "__main__":
    main()
