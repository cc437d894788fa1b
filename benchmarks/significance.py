"""On simulated red noise, the false findings of `regress` and the coverage of `bootstrap`."""

import argparse

import numpy as np

from benchmarks.timing import heading, row
from pca_dist import PCA, regress
from tests.patterns.noise import planted, red

REGRESSIONS = [(50, 0), (50, 0.5), (120, 0.8), (500, 0.9)]
BOOTSTRAPS = [(60, 20, 0), (200, 20, 0.7), (300, 10, 0.9), (150, 300, 0.5)]


def false_findings(rng, samples, memory, trials):
    """The share of p-values below 0.05, and that of maps with any finding."""
    result = regress(red(rng, (samples, trials), memory), red(rng, (samples, 500), memory))
    return (result.p_value.values < 0.05).mean(), result.significant.values.any(axis=1).mean()


def covered(rng, samples, features, memory):
    """The shares of one data set's intervals that hold the truth."""
    values, variances, axes = planted(rng, samples, features, memory)
    result = PCA(2).bootstrap(values, 100)
    truths = {
        "explained_variance": variances,
        "explained_variance_ratio": variances / (variances.sum() + features - 2),
        "components": axes * np.sign((axes * result.components.values).sum(axis=1))[:, None],
    }
    return [
        (
            (result[f"{name}_lower"].values <= truth) & (truth <= result[f"{name}_upper"].values)
        ).mean()
        for name, truth in truths.items()
    ]


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--trials", type=int, default=200)
    trials, rng = arguments.parse_args().trials, np.random.default_rng(0)
    heading("Samples", "Lag-one correlation", "p < 0.05", "Maps with a false finding")
    for case in REGRESSIONS:
        row(*map(str, case), *(f"{rate:.1%}" for rate in false_findings(rng, *case, 5 * trials)))
    print()
    heading("Samples", "Features", "Lag-one correlation", "Variances", "Shares", "Components")
    for case in BOOTSTRAPS:
        rates = np.mean([covered(rng, *case) for _ in range(trials)], axis=0)
        row(*map(str, case), *(f"{rate:.1%}" for rate in rates))


if __name__ == "__main__":
    main()
