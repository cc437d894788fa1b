"""The rule "mle": Minka (2000), "Automatic choice of dimensionality for PCA"."""

import numpy as np
from scipy.special import gammaln

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array

# Of the first variance. It keeps the logarithms finite where variances are 0 or tied.
_FLOOR = 1e-15


def check_tall(samples: int, features: int) -> None:
    if samples < features:
        raise ParameterError(
            f"n_components='mle' is only supported if n_samples >= n_features, and the data has "
            f"{samples:,} and {features:,}. Use a rule that suits wide data, such as 'parallel'."
        )


def most_likely_count(variances: Array, samples: int) -> int:
    """The k with the most evidence, by Laplace's approximation, given all the variances."""
    size = len(variances)
    if size < 2:
        return 1
    variances = variances / variances[0]
    counts = np.arange(1, min(size - 1, int((variances >= _FLOOR).sum())) + 1)
    kept, rest = variances[: len(counts)], size - counts
    noise = (np.cumsum(variances[::-1])[::-1][counts] / rest).clip(_FLOOR)
    angles = size * counts - counts * (counts + 1) / 2  # the free parameters of k axes
    prior = np.cumsum(gammaln((rest + 1) / 2) - (rest + 1) / 2 * np.log(np.pi) - np.log(2))
    fit = -samples / 2 * (np.cumsum(np.log(kept)) + rest * np.log(noise))
    # The Hessian has a factor for each pair of directions of which the first is kept.
    gaps = [
        _log_product(value - variances[at + 1 :]) + _log_product(1 / value - 1 / kept[:at])
        for at, value in enumerate(kept)
    ]
    to_noise = [_log_product(1 / level - 1 / kept[: at + 1]) for at, level in enumerate(noise)]
    hessian = np.cumsum(gaps) + rest * to_noise
    volume = (angles + counts) * np.log(2 * np.pi / samples) - hessian
    return int(counts[np.argmax(prior + fit + volume / 2)])


def _log_product(values: Array) -> float:
    return float(np.log(values.clip(_FLOOR)).sum())
