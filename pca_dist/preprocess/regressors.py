"""The time and the covariates of each sample, and the regressors that are made of them."""

from dataclasses import replace

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.design import Design, Regressor, Trend
from pca_dist.matrix.matrix import Matrix
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.preprocess.seasons import date_coordinate
from pca_dist.sources.coordinates import as_text, flattened, is_time
from pca_dist.sources.units import in_other_units
from pca_dist.validation import as_names

MOST_LEVELS = 1000
# In years, a date lies at the same place in every calendar, to within days.
_YEARS = "years since 2000-01-01"
_DAYS_IN_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_GREGORIAN_YEAR = 365.2425


def design_for(matrix: Matrix, parameters: CommonParameters) -> Design:
    """The regressors of a fit. A later batch keeps those in its recipe, and adds its new levels."""
    regressors = list(matrix.recipe.design.regressors)
    if parameters.detrend and not regressors:
        times, units = _times(matrix)
        middle, powers = float(times.min() + times.max()) / 2, range(1, parameters.detrend + 1)
        regressors += [Regressor(None, power, middle, units) for power in powers]
    for name in dict.fromkeys(as_names(parameters.regress_out) or ()):
        known = {regressor.level for regressor in regressors if regressor.variable == name}
        if None in known:
            continue
        values, units = _covariate(matrix, name, True if known else None)
        if values.dtype != object:
            regressors.append(Regressor(name, 1, float(values.mean()), units))
            continue
        if len(levels := known.union(values)) > MOST_LEVELS:
            raise DataError(
                f"The covariate {name!r} has {len(levels):,} categories, and regress_out takes up "
                f"to {MOST_LEVELS:,}. If it holds numbers, convert it; else use coarser categories."
            )
        regressors += [Regressor(name, level=level) for level in sorted(map(str, levels - known))]
    return Design(tuple(regressors))


def describe_design(design: Design) -> str:
    """The regressors in words, for the summary."""
    degree = sum(regressor.variable is None for regressor in design.regressors)
    parts = [f"a trend of degree {degree}"] if degree else []
    for key, name in {r.key: r.variable for r in design.regressors if r.variable}.items():
        parts.append(f"{name} ({len(design.levels[key])} levels)" if key in design.levels else name)
    return ", ".join(parts)


def with_variables(matrix: Matrix, design: Design) -> Matrix:
    """The matrix with each sample's values of the variables behind these regressors."""
    for key, regressor in {regressor.key: regressor for regressor in design.regressors}.items():
        name, labels = regressor.variable, matrix.source.labels
        if name is None:
            values, units = _times(matrix)
            differs = units != regressor.units
        else:
            values, units = _covariate(matrix, name, regressor.level is not None)
            differs = in_other_units(_as_attrs(units), _as_attrs(regressor.units))
            if labels is not None and name not in labels.coords:
                # Scores then carry it, so that `inverse_transform` can put its effect back.
                labels = labels.set_coords(name)
                matrix = replace(matrix, source=replace(matrix.source, labels=labels))
        if differs:
            raise DataError(
                f"The new data has its {name or 'time'} in {_describe(units)}, and the model in "
                f"{_describe(regressor.units)}. Convert it, and set its `units` to match."
            )
        matrix = matrix.with_per_sample(**{key: values})
    return matrix


def has_fitted_levels(matrix: Matrix, trend: Trend) -> Array:
    """For each sample of `with_variables`, whether the fit met its level of every category."""
    fitted = np.ones(matrix.shape[0], bool)
    for key, levels in trend.design.levels.items():
        met = [level for level, column in levels.items() if not trend.unmet[column]]
        fitted &= pd.Index(matrix.per_sample[key], object).isin(met)
    return fitted


def level_error(matrix: Matrix, design: Design, sample: int) -> DataError:
    """For a sample in a category whose effect is not known."""
    names = {r.key: r.variable for r in design.regressors if r.level is not None}
    levels = ", ".join(f"{name}={matrix.per_sample[key][sample]!r}" for key, name in names.items())
    return DataError(
        f"The fit met no sample with {levels}, as {matrix.describe(sample)} has, so the model "
        "cannot regress that out. Leave those samples out, add them to the fit, or score them "
        "with baseline='own'."
    )


def _times(matrix: Matrix) -> tuple[Array, str]:
    """Each sample's time as a number, and its units."""
    times, units = date_coordinate(matrix), _YEARS
    if times is not None:
        dates, days = times.to_numpy(), _DAYS_IN_YEAR.get(times.dt.calendar, _GREGORIAN_YEAR)
        if dates.dtype == object:
            first = dates.flat[0]
            elapsed = dates - cftime.datetime(
                2000, 1, 1, calendar=first.calendar, has_year_zero=first.has_year_zero
            )
        else:  # nanoseconds span only 292 years
            elapsed = dates.astype("M8[us]") - np.datetime64("2000-01-01")
        elapsed = np.asarray(elapsed, "m8[us]") / np.timedelta64(1, "D")
        return flattened(xr.DataArray(elapsed / days, dims=times.dims), matrix.sample_sizes), units
    coords, dim = matrix.sample_coords, matrix.time_dim
    if coords is None or dim not in coords.coords or coords[dim].dtype.kind not in "iufm":
        along = ", ".join(matrix.sample_dims) or "the samples"
        raise DataError(
            f"detrend needs a time axis, but no coordinate along {along} holds dates or is a "
            "numeric `time`. Add one, check sample_dims, or name a variable in regress_out."
        )
    values, units = flattened(coords[dim], matrix.sample_sizes), coords[dim].attrs.get("units", "")
    if values.dtype.kind == "m":
        values, units = values / np.timedelta64(1, "s"), "s"
    _check_complete(matrix, f"The coordinate {dim!r}", ~np.isfinite(values))
    return values.astype(np.float64), str(units)


def _covariate(matrix: Matrix, name: str, is_category: bool | None) -> tuple[Array, str]:
    """Each sample's value, as a float or as a level's text, and the units. Unless `is_category`
    says otherwise, numbers are quantities, and all else is a category."""
    labels, sizes = matrix.source.labels, matrix.sample_sizes
    variables = {} if labels is None else labels.variables
    offered = [str(other) for other in variables if set(variables[other].dims) <= set(sizes)]
    if labels is None or name not in offered:
        raise DataError(
            f"regress_out needs {name!r} for each sample, but the data has only "
            f"{', '.join(offered) or 'the values'} along {', '.join(sizes) or 'its samples'}. Add "
            "it as a coordinate or a column."
        )
    variable = labels[name]
    values = flattened(xr.DataArray(variable.to_numpy(), dims=variable.dims), sizes)
    is_number = values.dtype.kind in "iuf" and not isinstance(variable.dtype, pd.CategoricalDtype)
    if is_time(variable) or values.dtype.kind in "mc" or (is_category is False and not is_number):
        raise DataError(
            f"The covariate {name!r} holds {variable.dtype} values, where numbers are needed. "
            "Convert it, or use detrend to remove a trend in time."
        )
    if is_number and not is_category:
        _check_complete(matrix, f"The covariate {name!r}", ~np.isfinite(values))
        return values.astype(np.float64), str(variable.attrs.get("units", ""))
    codes, levels = pd.factorize(values)
    texts = np.array([*as_text(levels).tolist(), ""], object)[codes]
    _check_complete(matrix, f"The covariate {name!r}", texts == "")
    return texts, ""


def _check_complete(matrix: Matrix, subject: str, gaps: Array) -> None:
    if gaps.any():
        raise DataError(
            f"{subject} has {gaps.sum():,} missing or infinite value(s), the first at "
            f"{matrix.describe(int(gaps.argmax()))}. Fill them, or leave those samples out."
        )


def _as_attrs(units: str) -> dict[str, str]:
    return {"units": units} if units else {}


def _describe(units: str) -> str:
    return {_YEARS: "dates", "": "plain numbers"}.get(units, repr(units))
