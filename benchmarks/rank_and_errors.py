"""How often the rules for k are right, and how North's errors compare with the true spread.

    python -m benchmarks.rank_and_errors [--runs 100]

Prints the tables of docs/choosing.md and docs/diagnostics.md. Every run is seeded, so the figures
repeat.
"""

import argparse
import itertools

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist import PCA

RULES = ["parallel", "marchenko-pastur", "aic", "bic"]
SHAPES = [(200, 10), (1000, 50), (100, 500)]
# The correlation of neighbouring samples, from the first feature's to the last one's.
EVEN_MEMORIES = {"0": (0, 0), "0.5": (0.5, 0.5), "0.9": (0.9, 0.9)}
MEMORIES = EVEN_MEMORIES | {"0 to 0.9": (0, 0.9)}
# Each planted variance, as a multiple of the first variance of the noise alone.
SIGNALS = NOISE, STRONG, WEAK = [], [20, 10, 5], [3, 2.5, 2]
SEPARATED = [64, 16, 4]  # far enough apart that the modes do not mix
NORTH_RUNS = 3  # times as many, since a spread is harder to measure than a rate


def record(shape, memory, strengths, seed):
    """Dated samples of noise and planted modes, which have the mean memory of the noise."""
    (samples, features), rank, rng = shape, len(strengths), np.random.default_rng(seed)
    kept = np.append(np.full(rank, np.mean(memory)), np.linspace(*memory, features))
    series = rng.standard_normal((samples, rank + features))
    series[1:] *= np.sqrt(1 - kept**2)
    for step in range(1, samples):
        series[step] += kept * series[step - 1]
    scores, noise = series[:, :rank], series[:, rank:]
    largest = np.linalg.norm(noise - noise.mean(axis=0), 2) ** 2 / (samples - 1)
    axes = np.linalg.qr(rng.standard_normal((features, rank)))[0].T
    values = scores * np.sqrt(strengths) @ axes + noise / np.sqrt(largest)
    return xr.DataArray(values, {"time": pd.date_range("2000", periods=samples)}, ("time", "x"))


def excess_components(shape, memory, strengths, runs):
    """(runs, rules): how many more components each rule keeps than were planted."""
    fits = (PCA().fit(record(shape, memory, strengths, seed)) for seed in range(runs))
    counts = [fit.to_dataset().suggested_components.loc[RULES].to_numpy() for fit in fits]
    return np.array(counts) - len(strengths)


def error_ratios(shape, memory, runs):
    """For each mode, its mean sampling error over the standard deviation of its variance."""
    fits = [PCA(len(SEPARATED)).fit(record(shape, memory, SEPARATED, s)) for s in range(runs)]
    spread = np.std([fit.explained_variance_ for fit in fits], axis=0, ddof=1)
    return np.mean([fit.sampling_error_ for fit in fits], axis=0) / spread


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_rules(runs):
    print(f"Percent of the runs: {' / '.join(RULES)}\n")
    print_row(["Samples × features", "r", "Signal in noise", "3 strong", "3 weak", "Too many"])
    print("|---|---|---|---|---|---|")
    for shape, (name, memory) in itertools.product(SHAPES, MEMORIES.items()):
        noise, strong, weak = (excess_components(shape, memory, s, runs) for s in SIGNALS)
        outcomes = (noise > 0, strong == 0, weak == 0, np.vstack([strong, weak]) > 0)
        cells = [" / ".join(f"{100 * share:.0f}" for share in o.mean(axis=0)) for o in outcomes]
        print_row([f"{shape[0]:,} × {shape[1]}", name, *cells])


def print_errors(runs):
    print("\nNorth's error over the true spread, for modes 1 / 2 / 3\n")
    print_row(["Samples × features", *(f"r = {name}" for name in EVEN_MEMORIES)])
    print("|---|---|---|---|")
    for shape in SHAPES:
        ratios = (error_ratios(shape, memory, runs) for memory in EVEN_MEMORIES.values())
        cells = [" / ".join(f"{ratio:.2f}" for ratio in by_mode) for by_mode in ratios]
        print_row([f"{shape[0]:,} × {shape[1]}", *cells])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100, help="records for each case")
    runs = parser.parse_args().runs
    print_rules(runs)
    print_errors(NORTH_RUNS * runs)


if __name__ == "__main__":
    main()
