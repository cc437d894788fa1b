"""`device="cuda"` beside `torch.pca_lowrank`, on the four matrices. Needs CuPy and PyTorch."""

from functools import partial

import cupy
import numpy as np
import torch

from benchmarks.stores import MATRICES, signal_blocks
from benchmarks.timing import heading, row, timed, worst_error
from pca_dist import PCA

TOL = 1e-6


def best_of_three(work):
    times, variances = zip(*(timed(work) for _ in range(4)), strict=True)
    return min(times[1:]), variances[-1]  # the first run compiles kernels


def exact_variances(values, k):
    matrix = torch.as_tensor(values, device="cuda").double()
    matrix -= matrix.mean(dim=0)
    gram = matrix.T @ matrix if len(matrix) > matrix.shape[1] else matrix @ matrix.T
    return torch.linalg.eigvalsh(gram).flip(0)[:k].cpu().numpy() / (len(matrix) - 1)


def with_torch(values, k, dtype, width, iterations):
    matrix = torch.as_tensor(values, device="cuda").to(dtype)
    singular = torch.pca_lowrank(matrix, q=width, niter=iterations)[1][:k]
    return singular.double().cpu().numpy() ** 2 / (len(matrix) - 1)


def quickest_accurate_torch(values, k, exact):
    """The best setting that reaches the tolerance, found with the answer in hand."""
    found = []
    for dtype in (torch.float32, torch.float64):
        for width in (2 * k, 4 * k):
            for iterations in (2, 3, 4, 6, 8, 12):
                work = partial(with_torch, values, k, dtype, width, iterations)
                if np.abs(work() / exact - 1).max() <= TOL:
                    found.append(best_of_three(work))
                    break
    return min(found, key=lambda run: run[0])


def with_pca_dist(values, k):
    return PCA(k, device="cuda").fit(values).explained_variance_


def main():
    torch.manual_seed(0)
    heading("case", "data in", "pca-dist s", "error", "torch s", "error", "torch / pca-dist")
    for case in MATRICES:
        host = np.concatenate([block for _, block in signal_blocks(case, case.chunks[0])])
        exact = exact_variances(host, case.k)
        for place, values in [("GPU memory", cupy.asarray(host)), ("host memory", host)]:
            ours = best_of_three(partial(with_pca_dist, values, case.k))
            theirs = quickest_accurate_torch(values, case.k, exact)
            cells = [f"{t:.3f} | {worst_error(v, exact)}" for t, v in (ours, theirs)]
            row(case.name, place, *cells, f"{theirs[0] / ours[0]:.1f}")
            torch.cuda.empty_cache()
            cupy.get_default_memory_pool().free_all_blocks()


if __name__ == "__main__":
    main()
