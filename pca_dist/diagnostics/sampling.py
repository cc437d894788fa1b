"""North's sampling errors (North and others, 1982), and the effective sample size behind them."""

import numpy as np
import xarray as xr

from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.sources.coordinates import time_dim
from pca_dist.variables import MODE

# This many scores give an autocorrelation to three digits, so a longer record is sampled in runs.
_ENOUGH_VALUES = 2**20
_RUNS = 8


def sampling_errors(known: Array, effective_samples: Array) -> dict[str, Array]:
    """The variables of a result for the leading variances, one for each effective sample size."""
    errors = known[: len(effective_samples)] * np.sqrt(2 / effective_samples)
    return {
        "sampling_error": errors,
        "effective_sample_size": effective_samples,
        "degenerate": degenerate(known, errors),
    }


def degenerate(known: Array, errors: Array) -> Array:
    """Whether each mode lies within a sampling error of a neighbour, its own or the neighbour's.

    `known` may go on past the modes that have errors. If it does not, the last is judged only
    against the one before.
    """
    count = len(errors)
    gaps = -np.diff(known[: count + 1])
    close = gaps <= np.maximum(errors, np.append(errors[1:], 0))[: len(gaps)]
    return np.append(False, close)[:count] | np.append(close, False)[:count]


def autocorrelations(scores: xr.DataArray, mixing: Array) -> Array:
    """The lag-one autocorrelation of each mode of `scores @ mixing`, along time or else the last
    sample dimension. Only pairs of neighbours that both hold values count."""
    along = time_dim(scores) or [str(dim) for dim in scores.dims if dim != MODE][-1]
    length = scores.sizes[along]
    if time_dim(scores) in scores.indexes and not scores.indexes[along].is_monotonic_increasing:
        scores = scores.sortby(along)
    run = max(64, _ENOUGH_VALUES * length // (scores.size * _RUNS))
    starts = np.linspace(0, length - run, _RUNS).astype(int) if _RUNS * run < length else [0]
    sums = np.zeros((2, mixing.shape[1]))
    for start in starts:
        part = scores.isel({along: slice(start, start + run)}) if len(starts) > 1 else scores
        values = part.transpose(along, ..., MODE).to_numpy() @ mixing
        if present := np.count_nonzero(~np.isnan(values)) // values.shape[-1]:
            # Uncentred scores have a mean, which is no persistence.
            values = values - np.nansum(values.reshape(-1, values.shape[-1]), axis=0) / present
        before, after = (v.reshape(-1, mixing.shape[1]) for v in (values[:-1], values[1:]))
        sums += np.nansum(before * after, axis=0), np.nansum(before**2 + after**2, axis=0) / 2
    return safe_divide(sums[0], sums[1])


def effective_sample_size(samples: float, autocorrelation: Array | None) -> Array:
    """The effective size for the variance of red noise (Bretherton and others, 1999). The better
    known formula, with r in place of r², is for a mean."""
    squared = np.square(0 if autocorrelation is None else autocorrelation)
    return (samples * (1 - squared) / (1 + squared)).clip(min(2, samples))
