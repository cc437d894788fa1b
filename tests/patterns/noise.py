"""Red noise, and fields with planted modes."""

import numpy as np
import pandas as pd
import scipy.signal
import xarray as xr


def red(rng, shape, memory):
    """Stationary red noise of unit variance along the first axis."""
    shocks = rng.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - memory**2)
    return scipy.signal.lfilter([1], [1, -memory], shocks, axis=0)


def planted(rng, samples, features, memory, variances=(60, 25)):
    """Red modes in red noise of unit variance. Returns the data, its true variances and axes."""
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(features, len(variances))))[0].T
    scores = red(rng, (samples, len(variances)), memory) * np.sqrt(variances)
    return scores @ axes + red(rng, (samples, features), memory), np.add(variances, 1), axes


def monthly(values, *dims, start="2000-01-01"):
    time = pd.date_range(start, periods=len(values), freq="MS")
    return xr.DataArray(values, {"time": time}, ("time", *dims))
