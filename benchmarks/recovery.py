"""Seeded simulations of what PCA's relatives promise. It prints the tables of docs/relatives.md.

python -m benchmarks.recovery [robust kernel sparse factors intervals]
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
import scipy.sparse.linalg
import xarray as xr
from sklearn import datasets, decomposition, metrics

from pca_dist import (
    PCA,
    FactorAnalysis,
    KernelPCA,
    PCADistError,
    PCADistWarning,
    ProbabilisticPCA,
    RobustPCA,
    SparsePCA,
)


def low_rank(rng, samples, features, rank):
    """Every component has the same variance, and a feature's is 1 on average."""
    axes = np.linalg.qr(rng.standard_normal((features, rank)))[0].T
    return rng.standard_normal((samples, rank)) @ axes * np.sqrt(features / rank)


def robust_outcome(seed, samples, features, rank, noise, errors):
    """The rank that is found, or None if the fit is refused, and the error of the variance ratio.
    `errors` is the share of the entries that have a gross error."""
    rng = np.random.default_rng(seed)
    clean = low_rank(rng, samples, features, rank)
    clean += noise * rng.standard_normal(clean.shape)
    gross = (rng.random(clean.shape) < errors) * rng.uniform(-25, 25, clean.shape)
    try:
        model = RobustPCA().fit(clean + gross)
    except PCADistError:
        return None, 0.0
    squares = np.linalg.svd(clean - clean.mean(axis=0), compute_uv=False) ** 2
    expected = squares[: model.n_components_].sum() / squares.sum()
    return model.n_components_, abs(model.explained_variance_ratio_.sum() - expected)


def kernel_errors(model, values):
    """Against exact kernel PCA: the worst relative error of a variance, and the least cosine
    between a score and the exact scores whose variances are within 3% of its own."""
    matrix = metrics.pairwise_kernels(
        values, metric=model.kernel, filter_params=True, gamma=model.gamma_
    )
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    count, start = model.n_components_, np.random.default_rng(0).standard_normal(len(values))
    exact, vectors = scipy.sparse.linalg.eigsh(matrix, count + 10, which="LA", v0=start, tol=1e-8)
    exact, vectors, scores = exact[::-1], vectors[:, ::-1], model.transform(values)
    cosines = (scores / np.linalg.norm(scores, axis=0)).T @ vectors
    tied = np.abs(exact - exact[:count, None]) < 0.03 * exact[:count, None]
    error = np.abs(model.eigenvalues_ / exact[:count] - 1).max()
    return error, np.linalg.norm(cosines * tied, axis=1).min()


def factor_data(seed, samples, features, factors):
    """Features of very different scales, each of which has about half of the factors."""
    rng = np.random.default_rng(seed)
    loadings = rng.standard_normal((factors, features)) * (rng.random((factors, features)) < 0.5)
    noise = rng.standard_normal((samples, features)) * rng.uniform(0.2, 1.5, features)
    values = rng.standard_normal((samples, factors)) @ loadings + noise
    return values * rng.lognormal(size=features)


def factor_shortfall(values, count, starts):
    """How far the mean log-likelihood is below scikit-learn's best from this many starts."""
    rng, best = np.random.default_rng(0), -np.inf
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PCADistWarning)  # Heywood cases
        warnings.filterwarnings("ignore", "FactorAnalysis did not converge")
        for _ in range(starts):
            noise = values.var(axis=0) * rng.uniform(0.05, 1, values.shape[1]) ** 2
            options = {"noise_variance_init": noise, "svd_method": "lapack", "max_iter": 100}
            best = max(
                best, decomposition.FactorAnalysis(count, **options).fit(values).score(values)
            )
        return best - FactorAnalysis(count).fit(values).score(values)


def monthly(values):
    """With a seasonal cycle that is several times the anomalies."""
    time = pd.date_range("2000", periods=len(values), freq="MS")
    phases = np.linspace(0, 3, values.shape[1])
    cycle = 280 + 4 * np.sin(2 * np.pi * time.month.to_numpy()[:, None] / 12 + phases)
    return xr.DataArray(values + cycle, {"time": time}, ("time", "cell"))


def coverage(samples, features, rank, count, kind, gaps=0.2, noise=0.5, least=3000):
    """The share of at least `least` filled values that lie within 1.96 standard deviations.

    The `kind` of fit is to the "gaps" themselves, the same with "seasons", or to "complete" data,
    after which other rows are filled.
    """
    covered, rng = [], np.random.default_rng(0)
    while len(covered) < least:
        truth = low_rank(rng, samples * (1 + (kind == "complete")), features, rank)
        truth += noise * rng.standard_normal(truth.shape)
        model = ProbabilisticPCA(count, anomalies="month" if kind == "seasons" else None)
        if kind == "complete":
            model.fit(truth[samples:])
        truth, hidden = truth[:samples], rng.random((samples, features)) < gaps
        holed = np.where(hidden, np.nan, truth)
        if kind == "seasons":
            truth, holed = monthly(truth).to_numpy(), monthly(holed)
        if kind != "complete":
            model.fit(holed)
        filled, std = map(np.asarray, model.impute(holed, return_std=True))
        covered.extend((np.abs(filled - truth) < 1.96 * std)[hidden & np.isfinite(filled)])
    return np.mean(covered)


def robust():
    yield "Samples × features", "Rank", "Right rank", "Refused", "Worst error of the ratio"
    shapes = (500, 8, 4), (500, 20, 3), (500, 20, 10), (500, 20, 15), (300, 60, 30), (60, 300, 20)
    for samples, features, rank in shapes:
        cases = product(range(3), (0.03, 0.3), (0, 0.01, 0.05))
        outcomes = [robust_outcome(seed, samples, features, rank, *case) for seed, *case in cases]
        ranks, errors = zip(*outcomes, strict=True)
        right = f"{ranks.count(rank)} of {len(ranks)}"
        yield f"{samples} × {features}", rank, right, ranks.count(None), f"{max(errors):.3f}"


def kernel():
    yield "6,000 samples of", "Kernel", "Landmarks", "Worst variance", "Least cosine of scores"
    rng, roll = np.random.default_rng(0), datasets.make_swiss_roll(6000, random_state=0)[0]
    plane = low_rank(rng, 6000, 100, 5) + 0.3 * rng.standard_normal((6000, 100))
    cases = [("a Swiss roll", roll, {"gamma": gamma}) for gamma in (0.01, 0.05, 0.1, 1)]
    cases += [(f"noise in {size} features", rng.normal(size=(6000, size)), {}) for size in (8, 50)]
    cases += [("rank 5 in 100 features", plane, {"kernel": name}) for name in ("rbf", "sigmoid")]
    cases += [("heavy tails", rng.standard_t(3, (6000, 30)), {"kernel": "poly"})]
    for name, values, options in cases:
        model = KernelPCA(10, **options).fit(values)
        error, cosine = kernel_errors(model, values)
        used = f"{model.to_dataset().sizes['landmark']:,}"
        yield name, f"{model.kernel}, γ = {model.gamma_:.2g}", used, f"{error:.2%}", f"{cosine:.3f}"


def sparse():
    yield "Samples × features", "Nonzero loadings", "Empty components", "Of PCA's variance"
    for samples, features in (200, 12), (500, 100), (50, 1000):
        shares, kept, empty = [], [], 0
        for seed, count, noise in product(range(4), (2, 5), (0.1, 1)):
            rng = np.random.default_rng(seed)
            values = low_rank(rng, samples, features, 4) + rng.normal(0, noise, (samples, features))
            values *= rng.lognormal(sigma=seed / 2, size=features)
            model = SparsePCA(count).fit(values)
            shares.append((model.components_ != 0).mean())
            empty += (~model.components_.any(axis=1)).sum()
            whole = PCA(count).fit(values).explained_variance_.sum()
            kept.append(model.explained_variance_.sum() / whole)
        spans = (f"{min(each):.0%} to {max(each):.0%}" for each in (shares, kept))
        yield f"{samples} × {features}", next(spans), empty, next(spans)


def factors():
    yield "Samples × features", "Fits", "Below scikit-learn's best of 10 starts by over 0.001"
    for samples, features, seeds in (60, 10, 8), (200, 15, 8), (500, 30, 8), (60, 600, 3):
        cases = list(product(range(seeds), (2, 3, 5) if features < 600 else (2, 4)))
        gaps = [factor_shortfall(factor_data(s, samples, features, 4), k, 10) for s, k in cases]
        yield f"{samples} × {features}", len(cases), sum(gap > 1e-3 for gap in gaps)


def intervals():
    yield "Samples × features", "Rank", "k", "Fit with gaps", "Complete fit", "Monthly anomalies"
    cases = (15, 100, 3, 3), (15, 100, 3, 8), (20, 10, 2, 2), (24, 200, 3, 3), (50, 30, 10, 10)
    for case in (*cases, (50, 30, 3, 20), (50, 400, 5, 20), (300, 20, 3, 3)):
        kinds = ("gaps", "complete", "seasons")[: 2 + (case[0] >= 24)]
        shares = [np.mean([coverage(*case, kind, noise=n) for n in (0.1, 1)]) for kind in kinds]
        cells = [f"{share:.1%}" for share in shares]
        yield f"{case[0]} × {case[1]}", *case[2:], *cells, *[""] * (3 - len(cells))


def main():
    for table in (robust, kernel, sparse, factors, intervals):
        if table.__name__ in (sys.argv[1:] or [table.__name__]):
            for number, cells in enumerate(table()):
                print("|", " | ".join(map(str, cells)), "|", flush=True)
                if not number:
                    print("|---" + "|--:" * (len(cells) - 1) + "|")
            print()


if __name__ == "__main__":
    main()
