"""Choose robust PCA's subspace on a sample, and refuse data whose errors cannot be told from it."""

from dataclasses import dataclass

import numpy as np

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, Positions, safe_divide
from pca_dist.linalg.relatives.gaussian import LOG_2PI
from pca_dist.linalg.relatives.pursuit import CROWDED
from pca_dist.linalg.relatives.regression import GROSS
from pca_dist.linalg.relatives.spreads import distinct, median_spreads, pooled
from pca_dist.linalg.relatives.subspace import OWN_AXIS, Subspace
from pca_dist.linalg.relatives.trimming import trimmed_fit

# In median absolute deviations. A gross error acts only by its sign, so clipping it there leaves
# the answer as it is, and keeps it out of the norms that set levels and goals.
_CLIP = 100
# In the same unit: a value that is suspect whatever the rest of its row holds.
_OUTLYING = 4.5
# The first share of gross errors is accepted however few the features are. Beyond the second,
# pursuit can settle on a wrong subspace however many they are.
_MOST_ERRORS = (0.2, 1 / 3)
# A share of the entries that tails of the noise may fill.
_FEW_ERRORS = 0.01
# The narrowest range that holds 30% of normal noise is 0.23 of the range that holds 90%. It is
# 0.15 for heavy tails. Below this, the "noise" is a narrow core and a crowd of errors.
_NARROW_CORE = 0.115
# A ratio of variances at which the low-rank part dwarfs the noise, or the noise dwarfs it.
_CLEAR_SIGNAL = 10
# The same ratio when the noise is only rounding.
_EXACT = 1e8
# A noise this many times that of trimmed PCA holds components.
_COLLAPSE = 2
# The share of the rows that may have more errors than their fit can outvote.
_MOST_LOST_ROWS = 1 / 3
# Of the least variance that noise leaves in a direction: less is no chance, unless it is only the
# rounding that a repeated feature leaves.
_EMPTY, _ROUNDING = 0.7, 1e-9
# Of the size of a standard normal value.
_UPPER_QUARTILE = 1.15
_REMEDY = (
    "If the features differ in scale, use standardize=True. If you know which values are wrong, "
    "make them NaN and use ProbabilisticPCA."
)


@dataclass(frozen=True)
class _Split:
    """The sample as a subspace divides it."""

    model: Subspace
    scores: Array
    residuals: Array  # (rows, noisy features)

    @classmethod
    def of(cls, model: Subspace, values: Array, noisy: Positions) -> "_Split":
        scores = model.scores(values)
        return cls(model, scores, (values - scores @ model.axes - model.offset)[:, noisy])

    @property
    def gross(self) -> Array:
        return np.abs(self.residuals) > GROSS * self.model.noise

    @property
    def signal(self) -> float:
        """The low-rank part's variance over the noise's."""
        variance = np.square(self.scores).mean(axis=0).sum() / self.residuals.shape[1]
        return float(variance / self.model.noise**2)

    def description_lengths(self) -> Array:
        """In nats: the scores to the precision of the noise, the noise, the errors and their
        places, and the axes. The shorter of two descriptions is the better explanation.

        One length is of all the rows, and one takes the median row for every row.
        """
        (rows, size), rank, noise = self.residuals.shape, len(self.model.axes), self.model.noise
        gross, sizes = self.gross, np.abs(self.residuals)
        short, long = sorted((rows, size))
        # By quantiles, since a few rows with more errors than can be mended would decide a sum.
        squares = rows * np.quantile(np.square(self.scores), 0.75, axis=0) / _UPPER_QUARTILE**2
        length = long / 2 * (np.log1p(squares / long / noise**2) + 1).sum()
        by_value = np.square(sizes / noise) / 2 + np.log(noise) + LOG_2PI / 2
        if 0 < (share := gross.mean()) < 1:
            of_error = np.log(2 * sizes[gross].mean() / share) + 1
            by_value = np.where(gross, of_error, by_value - np.log1p(-share))
        length += np.log(long) / 2 * rank * (short - rank / 2)
        by_row = by_value.sum(axis=1)
        return length + rows * np.array([by_row.mean(), np.median(by_row)])


def find_subspace(values: Array, rank: int | None, center: bool, penalty: float) -> Subspace:
    """Run pursuit, and take trimmed PCA instead if pursuit seems to fail and that fits better."""
    values = distinct(values)
    median, spreads = median_spreads(values)
    reach = _CLIP * pooled(spreads)
    values = values.clip(median - reach, median + reach)
    # Constant features have no noise, and would outvote those that have.
    noisy = slice(None) if spreads.all() or not spreads.any() else spreads > 0
    model, gross = Subspace.by_pursuit(values, median * center, rank, center, penalty, noisy)
    split = _Split.of(model, values, noisy)
    obstacle = _obstacle(split, gross)
    failed = bool(obstacle) or len(model.axes) < (rank or 0)
    exact = split.signal > _EXACT and min(split.residuals.shape) > 4 * len(model.axes)
    if obstacle or not (exact or (_is_plainly_low_rank(split) and not failed)):
        low = split.scores @ model.axes + model.offset
        suspect = np.abs(values - low) > GROSS * model.noise
        suspect &= np.abs(values - median) > _OUTLYING * pooled(spreads)
        plain = trimmed_fit(values, low, suspect, center)
        trimmed = _Split.of(plain.subspace(rank or plain.rank()), values, noisy)
        fullest = _Split.of(plain.subspace(plain.bic_rank()), values, noisy)
        # With next to no errors, a component that pursuit dropped cannot have been made of them.
        dropped = len(model.axes) < (rank or 0) and trimmed.gross.mean() < _FEW_ERRORS
        if (dropped and gross < CROWDED) or _is_better(trimmed, fullest, split, failed):
            split, gross = trimmed, float(trimmed.gross.mean())
            obstacle = _obstacle(split, gross) or _lost_rows(split)
    if obstacle:
        raise DataError(
            f"{gross:.0%} of the values lie far from the subspace of rank "
            f"{len(split.model.axes)}, and {obstacle}. {_REMEDY}"
        )
    _check_noise(split, values[:, noisy])
    if rank is None:
        _check_rank(split)
    return split.model


def _is_better(trimmed: _Split, fullest: _Split, pursued: _Split, failed: bool) -> bool:
    """Whether trimmed PCA is to replace pursuit. `fullest` is the former at its best rank, which
    speaks for it where pursuit has `failed`, so that noise of uneven size does not count."""
    has_clear_signal = trimmed.signal > _CLEAR_SIGNAL
    collapse = 1 if has_clear_signal else _COLLAPSE
    if pursued.signal < 1 and collapse * trimmed.model.noise < pursued.model.noise:
        return True
    failed |= pursued.gross.mean() > 2 * trimmed.gross.mean() + _FEW_ERRORS
    if not failed and len(trimmed.model.axes) == len(pursued.model.axes):
        return False
    rivals = (trimmed, fullest) if failed else (trimmed,)
    lengths = pursued.description_lengths()
    return any((rival.description_lengths() < lengths).any() for rival in rivals)


def _lost_rows(split: _Split) -> str:
    """Why too many rows cannot be mended; empty if they can."""
    spare = split.residuals.shape[1] - len(split.model.axes)
    if (2 * split.gross.sum(axis=1) > max(0, spare)).mean() <= _MOST_LOST_ROWS:
        return ""
    return "too few features are left over to tell which of a row's values are wrong"


def _is_plainly_low_rank(split: _Split) -> bool:
    """Whether the rank is well within pursuit's reach, and leaves only a little noise."""
    narrow = min(split.residuals.shape) < max(50, 8 * len(split.model.axes))
    return split.signal > _CLEAR_SIGNAL and not narrow


def _obstacle(split: _Split, gross: float) -> str:
    """Why this share of gross errors cannot be separated; empty if it can.

    A row or feature is surely recovered while its errors are fewer than half of the values that
    its fit leaves free. That must hold at two standard deviations above their mean count.
    """
    axes, short_side = split.model.axes, min(split.residuals.shape)
    most = np.clip(0.5 - len(axes) / short_side / 2 - 1 / np.sqrt(short_side), *_MOST_ERRORS)
    if gross > most:
        return f"in data of this shape only {most:.0%} of gross errors can be told from it"
    has_lone_axis = np.square(axes).sum(axis=0).max() > OWN_AXIS + 2 * len(axes) / axes.shape[1]
    if gross > CROWDED and has_lone_axis:
        return "one feature has a component to itself, which may hold nothing but its errors"
    return ""


def _check_rank(split: _Split) -> None:
    """Refuse a faint subspace whose "noise" is the components of a rank that is nearly full.

    Those fill some directions and leave others much emptier than independent noise would.
    """
    sound = split.residuals[~split.gross.any(axis=1)]
    (rows, size), rank = sound.shape, len(split.model.axes)
    if split.signal >= 1 or rows < 3 * size or size < rank + 2:
        return
    sound = safe_divide(sound, sound.std(axis=0))  # noise may be of uneven size
    variances = np.linalg.eigvalsh(sound.T @ sound / rows)[rank:]
    least_of_noise = (1 - np.sqrt(size / rows)) ** 2  # Marchenko and Pastur
    empty = (variances > _ROUNDING) & (variances < _EMPTY * least_of_noise)
    if empty.sum() >= 2:
        raise DataError(
            f"The {size} features have too many components to tell which of a row's values are "
            f"wrong. Give n_components, or use PCA. {_REMEDY}"
        )


def _check_noise(split: _Split, values: Array) -> None:
    """Refuse errors in nearly half of the entries, which pass for noise with a narrow core."""
    # Counts and rainfall have a core of their own, made of ties.
    ordered = np.sort(values, axis=0)
    tied = (ordered[len(ordered) // 10 + 1 :] == ordered[: -(len(ordered) // 10 + 1)]).any(axis=0)
    residuals = np.where(split.gross, 0, split.residuals)[:, ~tied]
    if min(residuals.shape) < 2 * len(split.model.axes) + 8 or residuals.size < 1000:
        return
    if split.signal > _CLEAR_SIGNAL:
        return
    # So would a mixture of quiet and noisy features, or rows.
    for axis in (0, 1):
        residuals = safe_divide(residuals, residuals.std(axis=axis, keepdims=True))
    residuals = np.sort(residuals[~split.gross[:, ~tied]])
    core, (start, stop) = int(0.3 * len(residuals)), np.quantile(residuals, [0.05, 0.95])
    narrow = (residuals[core:] - residuals[:-core]).min() < _NARROW_CORE * (stop - start)
    # Errors of one size make a hump of their own. Sound data can too, but then it has a signal.
    counts = np.histogram(residuals, 9, (start, stop))[0]
    humps = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    if narrow or (split.signal < 1 / _CLEAR_SIGNAL and (counts < humps / 2).any()):
        raise DataError(
            f"What the subspace of rank {len(split.model.axes)} leaves is a narrow core among a "
            "crowd of large values. That is the mark of gross errors in 40% of the entries or "
            f"more, and at most a third can be told from the subspace. {_REMEDY}"
        )
