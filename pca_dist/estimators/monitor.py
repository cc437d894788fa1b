"""Find samples and batches that do not look like a reference."""

import functools
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import xarray as xr
from sklearn.base import clone

from pca_dist.data.layout import Layout
from pca_dist.data.runner import Runner
from pca_dist.data.samples import as_series, at_steps, by_step, rows_at, stretches
from pca_dist.data.table import Table
from pca_dist.diagnostics.contributions import contributions
from pca_dist.diagnostics.control_limits import control_limits
from pca_dist.diagnostics.drift import Drift, DriftTest, Tally
from pca_dist.diagnostics.held_out import FOLDS, LEAST_ROWS, MOST_ROWS, HeldOut, cross_validate
from pca_dist.diagnostics.held_out import measure as measure_table
from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators import encoding, inputs
from pca_dist.estimators import parameters as p
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.fitted import Fitted
from pca_dist.estimators.pca import PCA
from pca_dist.linalg.arrays import Array
from pca_dist.solvers.problem import Spectrum
from pca_dist.variables.monitoring import CONTRIBUTOR

HELD_OUT = "held_out"
Alpha = Annotated[
    float, p.described("The share of normal samples, and of batches, that raise alarm.", gt=0, lt=1)
]
# Q is a difference of squares, so this share of the total variance is lost to rounding.
_NOISE = 1e-13
# The unit of a feature that never varied: a share of its size well above float32's rounding.
_RESOLUTION = 1e-6
_NEGLIGIBLE = 1e-12


@dataclass(eq=False, repr=False)
class Monitor(Fitted):
    """Control limits and drift tests around a PCA, calibrated on rows held out of its fit.

    Examples
    --------
    >>> monitor = Monitor(PCA(11, standardize=True)).fit("normal.zarr")  # doctest: +SKIP
    >>> found = monitor.check("tonight.zarr")  # doctest: +SKIP
    >>> int(found.anomaly.sum()), bool(found.drift)  # doctest: +SKIP
    """

    method: ClassVar[str] = "monitor"

    estimator: Annotated[Any, p.described("A PCA. By default, of 90% of the variance.")] = None
    _: KW_ONLY
    alpha: Alpha = 0.01
    n_contributors: Annotated[
        int, p.described("How many features to name, for each anomaly and in all.", ge=1)
    ] = 3

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a copy of the estimator to normal data, and calibrate the limits."""
        given = self.settings().estimator
        if not isinstance(given, PCA | None):
            raise ParameterError(f"Monitor needs a PCA, not {given!r:.60}. Use Monitor(PCA(10)).")
        pca = PCA(0.9) if given is None else clone(given)
        problem = pca.prepare(X)
        return self.calibrate(pca.fit(problem), problem)

    def calibrate(self, pca: PCA, X: Any) -> Self:
        """Watch over a PCA that is already fitted, given the data that it was fitted to."""
        problem = pca.prepare(X)
        held_out = cross_validate(problem, pca.model_.spectrum)
        if not held_out.is_enough:
            raise DataError(
                f"Limits need {LEAST_ROWS} held-out samples that vary, and {FOLDS} folds of these "
                f"{problem.table.shape[0]} gave {len(held_out.values)} for {held_out.count} "
                "components. Give a longer reference, or ask for fewer components."
            )
        return self.watching(pca, held_out)

    def watching(self, pca: PCA, held_out: HeldOut) -> Self:
        """`calibrate`, from rows that have been held out already."""
        self._model = pca, held_out
        return self

    def match(self, X: Any, variables: p.Names = None, select: p.Selection = None) -> Table:
        """Open new data and match it to the model by label, without reading its values."""
        return self.estimator_.match(X, variables, select)

    def check(self, X: Any) -> xr.Dataset:
        """`t2`, `q`, their limits and `anomaly` for each sample, the features that contribute most
        to each anomaly, and whether the batch as a whole shows `drift`.

        Reads the data once, and the chunks with anomalies once more.
        """
        return self.inspect(X)[0]

    def inspect(self, X: Any) -> tuple[xr.Dataset, Array]:
        """`check`, and the last samples' measurements, which can join the held-out rows."""
        table, settings, limits = self._table(X), self.settings(), self._limits
        layout, test = self.estimator_.model_.layout, self._drift_test()
        resources = resources_for(table, self.estimator_.settings())
        samples, top = table.shape[0], min(settings.n_contributors, layout.size)
        t2, q, anomaly = np.empty(samples), np.empty(samples), np.empty(samples, bool)
        features, shares = np.full((samples, top), -1, np.int32), np.full((samples, top), np.nan)
        totals, tallies = np.zeros(layout.size), []
        # Scores are held for one stretch at a time, in a few copies.
        room = resources.own_memory_bytes // (64 * (self.held_out_.count + 2))
        for steps in stretches(table, max(room, 1024)):
            part, rows = at_steps(table, steps), rows_at(table, steps)
            values = self.measure(part)
            t2[rows], q[rows] = values[:, -1], values[:, -2]
            anomaly[rows] = flagged = (t2[rows] > limits[0]) | (q[rows] > limits[1])
            tallies.append(test.tally(values[:, :-1]))
            if flagged.any():
                suspects = np.flatnonzero(by_step(part, flagged[:, None]).any(axis=(0, 2)))
                within, narrowed = rows_at(part, suspects), at_steps(part, suspects)
                found = contributions(
                    narrowed, values[within], flagged[within], self._watched, limits, top, resources
                )
                features[rows[flagged]], shares[rows[flagged]] = found.features, found.shares
                totals += found.totals
        drift = test.verdict(functools.reduce(Tally.merge, tallies))
        mean_shares = encoding.masked(totals / max(1, anomaly.sum()), self._watched.scaling)
        overall = _drift_variables(drift, settings.alpha) | {"contribution": mean_shares}
        per_sample = {
            "t2": t2,
            "q": q,
            "t2_limit": np.full(samples, limits[0]),
            "q_limit": np.full(samples, limits[1]),
            "anomaly": anomaly,
            "top_feature": features,
            "top_feature_share": shares,
        }
        dataset = _on_samples(per_sample, table).merge(
            encoding.to_variables(overall, layout), compat="override"
        )
        named = json.dumps(_main_contributors(mean_shares, layout, top))
        dataset = dataset.assign_attrs(alpha=settings.alpha, contributors=named)
        return dataset, as_series(part, values)[-MOST_ROWS:]

    def measure(self, X: Any) -> Array:
        """(samples, components + 2) in memory: the scores, neither whitened nor rotated, then `q`
        and `t2`."""
        table, pca = self._table(X), self.estimator_
        resources = resources_for(table, pca.settings())
        return measure_table(
            table, pca.model_.layout, self._watched, self.held_out_.count, resources
        )

    def feature_label(self, feature: int) -> str:
        """A value of `top_feature` in words, such as 'pressure' or 'lat 10.0, lon 140.0'."""
        if not 0 <= int(feature) < self.n_features_in_:
            raise ParameterError(
                f"feature={int(feature)} is not between 0 and {self.n_features_in_ - 1}. Take it "
                "from top_feature at an anomaly; other samples have -1 there."
            )
        return str(self.estimator_.model_.layout.name(int(feature)))

    @property
    def estimator_(self) -> PCA:
        """The fitted PCA."""
        pca: PCA = self.model_[0]
        return pca

    @property
    def held_out_(self) -> HeldOut:
        """The measurements that the limits and the drift tests rest on."""
        held_out: HeldOut = self.model_[1]
        return held_out

    @property
    def t2_limit_(self) -> float:
        """A larger T² makes a sample an anomaly."""
        return self._limits[0]

    @property
    def q_limit_(self) -> float:
        """A larger Q makes a sample an anomaly."""
        return self._limits[1]

    @property
    def n_components_(self) -> int:
        """How many components the PCA kept."""
        return self.estimator_.n_components_

    @property
    def n_features_in_(self) -> int:
        """How many features a sample has, the masked ones included."""
        return self.estimator_.n_features_in_

    def runner(self, table: Table | None) -> Runner:
        return self.estimator_.runner(table)

    def to_dataset(self) -> xr.Dataset:
        """The PCA's dataset, with the monitor's parameters as an attribute."""
        own = {name: value for name, value in vars(self.settings()).items() if name != "estimator"}
        return self.estimator_.to_dataset().assign_attrs(
            method=self.method, monitor=json.dumps(own)
        )

    def saved_groups(self) -> dict[str, xr.Dataset]:
        rows = xr.Dataset({"rows": (("row", "column"), self.held_out_.values)})
        return self.estimator_.saved_groups() | {HELD_OUT: rows}

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        pca = PCA.from_datasets(groups)
        monitor = cls(clone(pca), **json.loads(groups[""].attrs.get("monitor", "{}")))
        return monitor.watching(pca, HeldOut(groups[HELD_OUT]["rows"].to_numpy()))

    @property
    def _watched(self) -> Spectrum:
        spectrum: Spectrum = self.estimator_.model_.spectrum
        settings = self.estimator_.model_.settings
        if not settings.standardize:
            return spectrum
        return _with_constants_magnified(spectrum, settings.balance_variables)

    @property
    def _limits(self) -> tuple[float, float]:
        noise, values = _NOISE * self._watched.total_variance, self.held_out_.values
        return control_limits(values[:, -1], values[:, -2], self.settings().alpha, noise)

    def _drift_test(self) -> DriftTest:
        reference = self.held_out_.values[:, :-1].copy()
        if self.estimator_.model_.settings.center:
            # The rows were centred by the means of other fits. This model's own is 0.
            reference[:, :-1] -= reference[:, :-1].mean(axis=0)
        return DriftTest(reference, _NOISE * self._watched.total_variance)

    def _table(self, X: Any) -> Table:
        anomalies = self.estimator_.model_.settings.anomalies
        return inputs.with_seasons(self.match(X), anomalies, self._watched.scaling.cycle)


def _with_constants_magnified(model: Spectrum, balanced: bool) -> Spectrum:
    """Standardising leaves a constant feature in its own units, although any move of it is
    infinitely many standard deviations."""
    scaling = model.scaling
    suspects = np.flatnonzero(scaling.valid & ((scaling.scale == 1) | balanced))
    loadings = model.components[:, suspects][model.variances > 0]
    constant = suspects[(np.abs(loadings) < _NEGLIGIBLE).all(axis=0)]
    if not len(constant):
        return model
    size = np.abs(scaling.mean[constant])
    if scaling.cycle is not None:
        size += np.abs(np.nan_to_num(scaling.cycle[:, constant])).max(axis=0)
    scale, components = scaling.scale.copy(), model.components.copy()
    scale[constant] *= np.where(size > 0, _RESOLUTION * size, _NEGLIGIBLE).clip(max=1)
    components[:, constant] = 0
    return replace(model, components=components, scaling=replace(scaling, scale=scale))


def _main_contributors(shares: Array, layout: Layout, count: int) -> dict[str, float]:
    """By name, the largest first. Features of one name add up."""
    named: Counter[str] = Counter()
    for feature in np.argsort(-np.nan_to_num(shares), kind="stable")[:count]:
        if shares[feature] > 0:
            named[layout.name(int(feature))] += shares[feature]
    return dict(named.most_common())


def _on_samples(arrays: Mapping[str, Array], table: Table) -> xr.Dataset:
    shape = tuple(table.sample_sizes.values())
    return encoding.described(
        {
            name: inputs.labelled(
                values.reshape(shape + values.shape[1:]), table, (CONTRIBUTOR,) * (values.ndim - 1)
            )
            for name, values in arrays.items()
        }
    )


def _drift_variables(drift: Drift, alpha: float) -> dict[str, Array]:
    kinds = {
        "statistic": drift.statistics,
        "p_value": drift.p_values,
        "effect_size": drift.effect_sizes,
    }
    tests: dict[str, Any] = {"drift": slice(-2), "q_drift": -2, "mean_drift": -1}
    found = {f"{t}_{kind}": values[at] for t, at in tests.items() for kind, values in kinds.items()}
    return found | {"drift": np.array((drift.p_values < alpha).any())}
