"""How often a monitor raises an alarm on healthy data, and how often it finds a real shift.

    python -m benchmarks.false_alarms [--runs 50] [--only WORD]

Prints the table of docs/monitoring.md. Every run is seeded, so the figures repeat.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import scipy.signal

from pca_dist import PCA, Monitor

ALPHA = 0.01
BATCH_ROWS = (1, 10, 100, 1000, 4000)
FACTORS = 3
SHIFTED_ROWS = 1000
SHIFTS = (1, 4)  # of one factor, in its standard deviations


@dataclass(frozen=True)
class Case:
    """Three factors and noise. `memory` is the correlation of neighbouring rows."""

    samples: int
    features: int
    k: int | float | None
    noise: float = 0.5
    memory: float = 0.0
    kind: str = "normal"  # or "heavy tails", "skewed", "counter"

    def label(self):
        k = {None: "all", 0.9: "90%"}.get(self.k, self.k)
        shape = f"{self.samples:,} x {self.features:,}"
        return f"{shape} | {k} | {self.noise} | {self.memory} | {self.kind}"


CASES = [
    *(Case(500, 20, k) for k in (3, 10, None)),
    *(Case(500, 200, k, noise=2) for k in (3, 0.9, None)),
    *(Case(150, 600, k, noise=2) for k in (3, 30, 100)),
    Case(40, 10, 3),
    Case(20_000, 10, None),
    Case(500, 20, 10, noise=0.01),
    *(Case(500, 20, k, memory=memory) for memory in (0.9, 0.98) for k in (3, 10, None)),
    Case(500, 200, 0.9, noise=2, memory=0.9),
    Case(150, 600, 30, noise=2, memory=0.8),
    Case(5000, 20, 10, memory=0.98),
    Case(200, 20, 3, memory=0.98),
    *(Case(1000, 20, k, kind=kind) for kind in ("heavy tails", "skewed") for k in (3, None)),
    Case(500, 20, 3, kind="counter"),
]


def sampler(case, seed):
    """A function that draws independent stretches of the case, and the first factor's pattern."""
    rng = np.random.default_rng(seed)
    mixing, drawn = rng.standard_normal((FACTORS, case.features)), 0
    shocks = {
        "heavy tails": lambda size: rng.standard_t(5, size) * np.sqrt(3 / 5),
        "skewed": lambda size: rng.standard_exponential(size) - 1,
    }.get(case.kind, rng.standard_normal)

    def draw(rows):
        nonlocal drawn
        white = shocks((rows, FACTORS + case.features))
        white[1:] *= np.sqrt(1 - case.memory**2)
        series = scipy.signal.lfilter([1], [1, -case.memory], white, axis=0)
        values = series[:, :FACTORS] @ mixing + case.noise * series[:, FACTORS:]
        if case.kind == "counter":
            values[:, -1] = drawn + np.arange(rows)
        drawn += rows
        return values

    return draw, mixing[0]


def simulate(case, runs):
    """The share of healthy samples flagged, that of healthy batches with drift for each length,
    and that of batches with drift after each shift of one factor."""
    flagged, drifted, detected = [], [], []
    for seed in range(runs):
        draw, pattern = sampler(case, seed)
        monitor = Monitor(PCA(case.k), alpha=ALPHA).fit(draw(case.samples))
        checks = [monitor.check(draw(rows)) for rows in BATCH_ROWS]
        flagged.append(float(checks[-1].anomaly.mean()))
        drifted.append([bool(check.drift) for check in checks])
        batch = draw(SHIFTED_ROWS)
        detected.append([bool(monitor.check(batch + size * pattern).drift) for size in SHIFTS])
    return np.mean(flagged), np.mean(drifted, axis=0), np.mean(detected, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=50, help="references for each case")
    parser.add_argument("--only", default="", help="only the rows whose label holds this text")
    arguments = parser.parse_args()
    print("| Reference | k | Noise | Memory | Data | Flagged | Drift | Shift of 1 | Shift of 4 |")
    print("|---|--:|--:|--:|---|--:|--:|--:|--:|")
    by_length = []
    for case in [case for case in CASES if arguments.only in case.label()]:
        flagged, drifted, detected = simulate(case, arguments.runs)
        by_length.append(drifted)
        cells = [f"{flagged:.1%}", f"{drifted.mean():.1%}", *(f"{rate:.0%}" for rate in detected)]
        print(f"| {case.label()} | {' | '.join(cells)} |", flush=True)
    rates = zip(BATCH_ROWS, np.mean(by_length, axis=0), strict=True)
    print(
        "\nDrift by the batch's rows:", ", ".join(f"{rows:,}: {rate:.1%}" for rows, rate in rates)
    )


if __name__ == "__main__":
    main()
