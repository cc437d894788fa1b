"""PCA's relatives: against their peers on the same arrays, and on the `tall` store in 1 GiB."""

import subprocess
import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from functools import partial

import numpy as np
import pyppca
import pyrpca
import rpca
import xarray as xr
from sklearn import decomposition, kernel_approximation, metrics, mixture, pipeline
from statsmodels.multivariate import factor, pca

import pca_dist.estimators.methods  # now, so that no import is timed
from benchmarks.interfaces import METHODS, command_options
from benchmarks.stores import CASES, ensure
from benchmarks.timing import heading, parser, row, timed


def low_rank(rng, samples, features, rank):
    return rng.standard_normal((samples, rank)) @ rng.standard_normal((rank, features))


def relative(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


# Each contest gives the name of its measure of error, that measure, and the contenders.


def ppca(rng, scale):
    truth = low_rank(rng, int(50_000 * scale), 100, 5)
    gaps = rng.random(truth.shape) < 0.2
    x = np.where(gaps, np.nan, truth + rng.standard_normal(truth.shape))
    options = {"standardize": False, "missing": "fill-em", "method": "eig", "tol_em": 1e-3}
    return (
        "error of filled values",
        lambda filled: relative(filled[gaps], truth[gaps]),
        {
            "pca-dist": lambda: pca_dist.ProbabilisticPCA(5).fit(x).impute(x),
            "pyppca": lambda: pyppca.ppca(x.copy(), 5, False)[-1],
            "statsmodels": lambda: pca.PCA(x.copy(), 5, **options).projection,
        },
    )


def mixture_ppca(rng, scale):
    each = int(20_000 * scale)
    x = np.concatenate([low_rank(rng, each, 128, 4) + rng.normal(size=128) for _ in range(5)])
    x += rng.standard_normal(x.shape)
    return (
        "1 - adjusted Rand index",
        lambda labels: 1 - metrics.adjusted_rand_score(np.arange(len(x)) // each, labels),
        {
            "pca-dist": lambda: pca_dist.MixturePPCA(4, n_clusters=5).fit(x).predict(x),
            "scikit-learn": lambda: mixture.GaussianMixture(5, random_state=0).fit_predict(x),
        },
    )


def factor_analysis(rng, scale):
    x, noise = low_rank(rng, int(200_000 * scale), 100, 8), rng.uniform(0.5, 3, 100)
    x += np.sqrt(noise) * rng.standard_normal(x.shape)
    return (
        "error of uniquenesses",
        lambda found: relative(found, noise),
        {
            "pca-dist": lambda: pca_dist.FactorAnalysis(8).fit(x).noise_variance_,
            "scikit-learn": lambda: decomposition.FactorAnalysis(8).fit(x).noise_variance_,
            "statsmodels": lambda: factor.Factor(x, 8, method="ml").fit().uniqueness * x.var(0),
        },
    )


def sparse_pca(rng, scale):
    truth = np.kron(np.eye(10)[:5], np.full(10, 10**-0.5))
    x = rng.standard_normal((int(100_000 * scale), 5)) * [7, 6, 5, 4, 3] @ truth
    x += rng.standard_normal(x.shape)
    options = {"alpha": 0.1 * np.sqrt(len(x)), "random_state": 0}
    return (
        "1 - least cosine to the true loadings",
        lambda found: 1 - np.abs(found @ truth.T).max(axis=0).min(),
        {
            "pca-dist": lambda: pca_dist.SparsePCA(5, alpha=0.1).fit(x).components_,
            "scikit-learn": lambda: decomposition.SparsePCA(5, **options).fit(x).components_,
        },
    )


def robust_pca(rng, scale):
    truth = low_rank(rng, int(30_000 * scale), 200, 10)
    x = truth + (rng.random(truth.shape) < 0.1) * rng.uniform(-50, 50, truth.shape)

    def projections():
        model = rpca.RobustPCA(11, tol=1e-7, verbose=False)  # one more for the mean
        with redirect_stdout(sys.stderr):
            model.fit(x)
        return model.low_rank_ + model.mean_

    return (
        "error of the low-rank part",
        lambda found: relative(found, truth),
        {
            "pca-dist": lambda: pca_dist.RobustPCA().fit(x).decompose(x)[0],
            "pyrpca": lambda: pyrpca.rpca_pcp_ialm(x, len(x) ** -0.5, verbose=False)[0],
            "rpca, given the rank": projections,
        },
    )


def kernel_contest(x, peers, **options):
    """Judged by the variance that the scores capture, against more landmarks."""
    best = pca_dist.KernelPCA(8, gamma=0.005, n_landmarks=2048).fit(x).explained_variance_
    return (
        "worst error of a variance",
        lambda scores: np.abs(scores.var(axis=0, ddof=1) / best - 1).max(),
        {"pca-dist": lambda: pca_dist.KernelPCA(8, gamma=0.005, **options).fit_transform(x)}
        | {name: lambda peer=peer: peer.fit_transform(x) for name, peer in peers.items()},
    )


def kernel_pca_exact(rng, scale):
    peers = {
        f"scikit-learn {solver}": decomposition.KernelPCA(
            8, kernel="rbf", gamma=0.005, eigen_solver=solver, random_state=0
        )
        for solver in ("dense", "arpack", "randomized")
    }
    return kernel_contest(low_rank(rng, max(200, int(2000 * scale)), 32, 4), peers)


def kernel_pca(rng, scale):
    peers = {
        f"scikit-learn, {count} landmarks": pipeline.make_pipeline(
            kernel_approximation.Nystroem(gamma=0.005, n_components=count, random_state=0),
            decomposition.PCA(8),
        )
        for count in (256, 512, 1024)
    }
    return kernel_contest(low_rank(rng, int(100_000 * scale), 32, 4), peers, n_landmarks=512)


CONTESTS = [
    ppca,
    mixture_ppca,
    factor_analysis,
    sparse_pca,
    robust_pca,
    kernel_pca_exact,
    kernel_pca,
]
RELATIVES = [method for method in METHODS if method != "pca"]


def peers(scale):
    np.random.seed(0)  # noqa: NPY002 (pyppca starts from the global generator)
    heading("method", "contender", "seconds", "/ pca-dist", "error", "measure")
    for contest in CONTESTS:
        measure, error, contenders = contest(np.random.default_rng(0), scale)
        seconds = {}
        for name, work in contenders.items():
            seconds[name], answer = timed(work)
            ratio = f"{seconds[name] / seconds['pca-dist']:.1f}"
            row(contest.__name__, name, seconds[name], ratio, f"{error(answer):.2g}", measure)


def large(source, methods):
    """Each in a process of its own, which has not loaded the peers."""
    heading("method", "seconds", "passes", "iterations", "peak GiB")
    for method in methods:
        with tempfile.TemporaryDirectory() as folder:
            output = f"{folder}/result.zarr"
            options = [*command_options(method), "-k", "5", "--memory-limit", "1GiB", "--no-scores"]
            command = [sys.executable, "-c", _MEASURED, "fit", source, output, *options]
            seconds, done = timed(partial(subprocess.run, command, capture_output=True, text=True))
            if done.returncode:
                row(method, f"failed: {done.stderr.strip().splitlines()[-1]}")
                continue
            attrs, peak = xr.open_zarr(output).attrs, float(done.stdout.split()[-1])
            row(method, f"{seconds:.1f}", attrs["passes"], attrs.get("iterations", ""), peak)


_MEASURED = """
from benchmarks.timing import peak_gib
from pca_dist.cli.commands import app
app(standalone_mode=False)
print(peak_gib())
"""


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--part", choices=["peers", "large"], default="peers")
    arguments.add_argument(
        "--methods", nargs="+", choices=RELATIVES, default=list(RELATIVES), help="for large"
    )
    arguments.add_argument("--scale", type=float, default=1.0, help="of the peers' row counts")
    options = arguments.parse_args()
    warnings.simplefilter("ignore")
    if options.part == "peers":
        peers(options.scale)
    else:
        ensure(CASES["tall"], options.folder)
        large(str(CASES["tall"].path(options.folder)), options.methods)


if __name__ == "__main__":
    main()
