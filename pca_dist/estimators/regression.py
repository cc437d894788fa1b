"""`regress`: any field on scores or other series, with the significance of each slope."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import xarray as xr

from pca_dist.diagnostics.significance import SeriesMemory, correlation_p_values, discoveries
from pca_dist.errors import DataError, MemoryLimitError
from pca_dist.linalg.arrays import Array, dense, numbers, safe_divide, slabs, to_host
from pca_dist.linalg.differences import most_loose_ends, neighbour_links
from pca_dist.linalg.projection import SLAB_BYTES
from pca_dist.linalg.scaling import Scaling, at_rows
from pca_dist.linalg.slopes import SlopeSums
from pca_dist.matrix.block import Block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.series import by_step
from pca_dist.matrix.sizing import Needs, Plan, plan_for
from pca_dist.model.variables import to_variables
from pca_dist.preprocess.opening import open_for_fit, opened
from pca_dist.preprocess.pairing import check_same_periods, paired_rows
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.preprocess.series import Series, as_table, series_positions
from pca_dist.solvers.relatives.prepared import PreparedRows, needs_in_floats
from pca_dist.validation import as_names, described, validated_dataclass
from pca_dist.variables.inference import REGRESSION

_LEAST_SAMPLES = 3
_SLAB_ROWS, _SLAB_COLUMNS = 128, 2048
# Any of these asks for the linear stage of the preparation, which is learned in a pass of its own.
_LINEAR = ("anomalies", "detrend", "regress_out", "standardize")
# The sums of each run of features, by its first, with the numbers of them all.
_Sums = dict[int, tuple[Array, SlopeSums]]


@dataclass(kw_only=True, eq=False, repr=False)
class _Parameters(CommonParameters):
    alpha: Annotated[float, described("The false discovery rate.", gt=0, lt=1)] = 0.05
    lag: Annotated[int, described("Time steps by which the field follows the scores.")] = 0


def regress(
    scores: object, field: object, *, alpha: float = 0.05, lag: int = 0, **preparation: Any
) -> xr.Dataset:
    """Regress each feature of a field on each mode's scores, in one pass over the field.

    Parameters
    ----------
    scores : array, series, frame, xarray object or path
        One series, or one for each `mode`, such as the scores in a result.
    field : source
        Anything that `fit` takes. Its samples are matched to the scores by label, and each
        feature uses those at which it has a value.
    alpha : float, default 0.05
        The share of the `significant` features of a map that may be false findings.
    lag : int, default 0
        Take the field so many time steps after the scores, or before them if it is negative.
    **preparation
        Parameters of every estimator, such as `variables`, `select`, `anomalies` or
        `memory_limit`. They apply to the field. Those that are learned from it take another pass.

    Returns
    -------
    xarray.Dataset
        On the field's own coordinates: `slope` for each unit of the scores, `pattern` for one
        standard deviation of them, `correlation`, `p_value` and `significant`.
    """
    parameters = validated_dataclass(_Parameters, preparation | {"alpha": alpha, "lag": lag})
    series = Series.of(scores, parameters)
    data = _open_field(field, series.matrix, parameters)
    check_same_periods(series.matrix, data)
    return _regression(series, data, parameters)


def correlations_at_common_dates(scores: object, field: object, memory_limit: object) -> Array:
    """Correlate as `regress` does, also if the steps differ, which is enough to tell a sign."""
    parameters = validated_dataclass(_Parameters, {"memory_limit": memory_limit})
    series = Series.of(scores, parameters)
    data = _open_field(field, series.matrix, parameters)
    return _regression(series, data, parameters)["correlation"].to_numpy()


def _regression(series: Series, data: Matrix, parameters: _Parameters) -> xr.Dataset:
    ours, theirs = paired_rows(series.matrix, data, parameters.lag)
    on_rows = np.full((data.shape[0], series.matrix.shape[1]), np.nan)
    on_rows[theirs] = series.values()[ours]
    data = data.measured()
    scaling = _scaling(data) if any(getattr(parameters, name) for name in _LINEAR) else None
    arrays = _regressed(data, on_rows, scaling)
    arrays["significant"] = discoveries(arrays["p_value"], parameters.alpha)
    result = to_variables(arrays, data.layout, REGRESSION)
    result.attrs["false_discovery_rate"] = parameters.alpha
    for name in map(str, result.data_vars):
        variable = result[name]
        if name.startswith("significant"):  # the features that were left out are no findings
            result[name] = variable.fillna(False).astype(bool)
        if name.startswith("slope") and "units" in variable.attrs and series.units:
            variable.attrs["units"] += f" / ({series.units})"
    return series.labelled(result)


def _open_field(field: object, scores: Matrix, parameters: CommonParameters) -> Matrix:
    """By default it has the scores' sample dimensions, as an ensemble's members and times."""
    given = opened(as_table(field), as_names(parameters.variables), parameters)
    if not parameters.sample_dims and {*scores.sample_dims} <= {*given.source.fields[0].dims}:
        parameters = replace(parameters, sample_dims=list(scores.sample_dims))
    return open_for_fit(given, parameters)


def _scaling(data: Matrix) -> Scaling:
    """What the preparation subtracts and divides by. Weights would only spoil the units."""
    features = data.shape[1]
    data = replace(data, recipe=replace(data.recipe, weights=np.ones(features)))
    summary = 3 * (data.recipe.n_groups + 2) * features
    needs = needs_in_floats("preparation", 4 * features, summary, summary, sweeps=1)
    return PreparedRows(data, needs, 0, gaps=True).scaling


def _regressed(data: Matrix, series: Array, scaling: Scaling | None) -> dict[str, Array]:
    """The variables of the result. `series` are NaN at the samples that have no scores."""
    if np.isinf(series).any():
        raise DataError("The scores hold infinite values. Replace them, or make them NaN.")
    series[:, np.isnan(series).all(axis=0)] = 0  # modes that one of several fits lacks
    used = ~np.isnan(series).any(axis=1)
    series -= series[used.argmax()].copy()  # so that a constant one becomes exactly 0
    used &= series[used].any()
    if used.sum() < _LEAST_SAMPLES:
        raise DataError(
            f"The field has {used.sum()} sample(s) with scores that vary, and a regression needs "
            f"{_LEAST_SAMPLES}. Check the labels of both."
        )
    series -= series[used].mean(axis=0)
    positions, links = series_positions(data)[used], np.zeros((len(series), 3), int)
    links[used], memory = neighbour_links(positions), partial(SeriesMemory, positions=positions)
    free = 1.0
    if scaling is not None and scaling.cycle is not None:  # each season's mean uses up a sample
        free -= (np.isfinite(scaling.cycle).any(axis=1).sum() - 1) / len(series)
    steps = by_step(data, used[:, None]).any(axis=(0, 2))
    data = data.with_per_sample(series=series, links=links, used=used).take(np.flatnonzero(steps))
    plan, together = _plan(data, series.shape[1], most_loose_ends(positions))
    shape, blocks = (series.shape[1], data.shape[1]), Blocks.of(data, plan)
    arrays = {name: np.empty(shape) for name in REGRESSION if name != "significant"}
    for modes in slabs(len(series.T), together):
        sums = blocks.reduce(partial(_sums_of, modes, scaling), "Regressing", _merged)
        known, deviations = memory(series[used, modes]), series[used, modes].std(axis=0, ddof=1)
        for columns, part in sums.values():
            if np.isnan(part.squares).any():
                place = data.layout.describe(columns[np.isnan(part.squares)][0])
                raise DataError(f"The field has an infinite value at {place}. Make it NaN.")
            for name, values in _statistics(part, known, deviations, free).items():
                arrays[name][modes, columns] = values
    return arrays | {"n_samples": arrays["n_samples"][0].astype(int)}


def _plan(data: Matrix, count: int, loose_ends: int) -> tuple[Plan, int]:
    """The plan of a pass, and for how many of the series there is room in one."""
    (samples, features), together = data.shape, count
    resident = 8 * ((len(REGRESSION) + 2) * count * features + (4 * count + 12) * samples)
    while True:
        summary = 8 * (3 * together + 6 + loose_ends) * features
        needs = Needs("regression", "tiles", per_task=summary + 16 * SLAB_BYTES, summary=summary)
        try:
            return plan_for(data, replace(needs, resident=resident)), together
        except MemoryLimitError:
            if together == 1:
                raise
            together = (together + 1) // 2


def _sums_of(modes: slice, scaling: Scaling | None, block: Block) -> _Sums:
    sums: _Sums = {}
    (height, width), vectors = block.values.shape, block.per_sample
    length = max(_SLAB_ROWS, SLAB_BYTES // 8 // width)
    features = numbers(block.columns)  # once, since each part's view keeps all of it alive
    for part in slabs(width, _SLAB_COLUMNS):
        columns, run = features[part], block.values[:, part]
        for rows in slabs(height, length):
            used = vectors["used"][rows]
            if not used.any():
                continue
            picks = rows if used.all() else rows.start + np.flatnonzero(used)
            values, known = to_host(dense(run[picks, :])), at_rows(vectors, picks)
            if scaling is None:
                values = values.astype(np.float64)
            else:
                values = scaling.prepared(values, known, columns)
                values[:, ~scaling.valid[columns]] = np.nan
            with np.errstate(invalid="ignore"):  # infinities are reported once they are summed
                more = SlopeSums.of(values, known["series"][:, modes], known["links"])
            sums = _merged(sums, {int(columns[0]): (columns, more)})
    return sums


def _merged(first: _Sums, second: _Sums) -> _Sums:
    with np.errstate(invalid="ignore"):
        shared = first.keys() & second.keys()
        return first | second | {n: (first[n][0], first[n][1].merge(second[n][1])) for n in shared}


def _statistics(
    sums: SlopeSums, memory: SeriesMemory, deviations: Array, free: float
) -> dict[str, Array]:
    """The variables for some features. The preparation has left this share of the samples free."""
    counts, differences = sums.counts, sums.differences
    spreads = np.where(counts >= _LEAST_SAMPLES, sums.series_squares, 0)
    varies = sums.squares > counts * np.square(8 * np.spacing(sums.means))
    slopes = safe_divide(sums.products * varies, spreads, np.nan)
    lengths = np.sqrt(spreads) * np.sqrt(sums.squares) * varies
    correlations = safe_divide(sums.products, lengths, np.nan).clip(-1, 1)
    persistence = differences.autocorrelation(safe_divide(sums.squares, counts - 1), counts)
    sizes = free * memory.effective_samples(persistence, counts, differences.pairs)
    return {
        "slope": slopes,
        "pattern": slopes * deviations[:, None],
        "correlation": correlations,
        "p_value": correlation_p_values(correlations, sizes),
        "effective_sample_size": np.where(np.isnan(correlations), np.nan, sizes),
        "n_samples": counts,
    }
