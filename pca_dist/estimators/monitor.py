"""Find samples and batches that do not look like a reference."""

import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import xarray as xr
from sklearn.base import clone

from pca_dist.data.resources import Resources
from pca_dist.data.runner import Runner
from pca_dist.data.samples import as_series, at_steps, by_step, rows_at, stretches
from pca_dist.data.table import Table
from pca_dist.diagnostics.contributions import contributions
from pca_dist.diagnostics.held_out import FOLDS, LEAST_ROWS, MOST_ROWS, HeldOut, cross_validate
from pca_dist.diagnostics.held_out import measure as measure_table
from pca_dist.diagnostics.watch import Watch
from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators import inputs
from pca_dist.estimators import parameters as p
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.checks import CheckPlan, SampleFindings, check_dataset
from pca_dist.estimators.fitted import Fitted
from pca_dist.estimators.held_out_format import held_out_from, held_out_to_dataset
from pca_dist.estimators.pca import PCA
from pca_dist.linalg.arrays import Array

HELD_OUT = "held_out"
Alpha = Annotated[
    float, p.described("The share of normal samples, and of batches, that raise alarm.", gt=0, lt=1)
]


@dataclass(eq=False, repr=False)
class Monitor(Fitted):
    """Control limits and drift tests around a PCA, calibrated on rows held out of its fit.

    Clocks, counters and other features that only run on are left out of the watch. They are
    listed in `trending_features_`.

    Examples
    --------
    >>> monitor = Monitor(PCA(11, standardize=True)).fit("normal.zarr")  # doctest: +SKIP
    >>> check = monitor.check("tonight.zarr")  # doctest: +SKIP
    >>> int(check.anomaly.sum()), bool(check.drift)  # doctest: +SKIP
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

    def plan_check(self, X: Any) -> CheckPlan:
        """How `check` would use its memory. Reads no values, and raises MemoryLimitError if the
        result cannot be held."""
        table, contributors = self.match(X), self.settings().n_contributors
        resources = resources_for(table, self.estimator_.settings())
        return CheckPlan.of(table, self.held_out_.count, contributors, resources)

    def check(self, X: Any) -> xr.Dataset:
        """`t2`, `q`, their limits and `anomaly` for each sample, the features that contribute most
        to each anomaly, and whether the batch as a whole shows `drift`.

        Reads the data once, and the chunks with anomalies once more.
        """
        return self.inspect(X)[0]

    def inspect(self, X: Any) -> tuple[xr.Dataset, Array]:
        """`check`, and the last samples' measurements, which can join the held-out rows."""
        table, watch, layout = self._table(X), self._watch, self.estimator_.model_.layout
        plan, (t2_limit, q_limit) = self.plan_check(table), watch.limits
        findings = SampleFindings.blank(*table.shape, plan.contributors)
        shares, tally = np.zeros(layout.size), None
        for steps in stretches(table, plan.stretch_rows):
            part, rows = at_steps(table, steps), rows_at(table, steps)
            values = self._measured(part, watch, plan.resources)
            findings.t2[rows], findings.q[rows] = values[:, -1], values[:, -2]
            findings.anomaly[rows] = flagged = (values[:, -2:] > (q_limit, t2_limit)).any(axis=1)
            latest = watch.drift_test.tally(values[:, :-1])
            tally = latest if tally is None else tally.merge(latest)
            if flagged.any():
                suspects = np.flatnonzero(by_step(part, flagged[:, None]).any(axis=(0, 2)))
                within = rows_at(part, suspects)
                causes = contributions(
                    at_steps(part, suspects),
                    values[within],
                    flagged[within],
                    watch.model,
                    watch.limits,
                    plan.contributors,
                    plan.resources,
                )
                findings.top_feature[rows[flagged]] = causes.features
                findings.top_feature_share[rows[flagged]] = causes.shares
                shares += causes.totals
        assert tally is not None
        drift = watch.drift_test.verdict(tally)
        dataset = check_dataset(findings, shares, drift, watch, table, layout)
        return dataset, as_series(part, values)[-MOST_ROWS:].copy()

    def measure(self, X: Any) -> Array:
        """(samples, components + 2) in memory: the scores, neither whitened nor rotated, then `q`
        and `t2`."""
        table = self._table(X)
        return self._measured(table, self._watch, resources_for(table, self.estimator_.settings()))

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
        return self._watch.limits[0]

    @property
    def q_limit_(self) -> float:
        """A larger Q makes a sample an anomaly."""
        return self._watch.limits[1]

    @property
    def n_components_(self) -> int:
        """How many components the model that measures samples has."""
        return len(self._watch.model.variances)

    @property
    def trending_features_(self) -> Array:
        """The numbers of the features that are not watched, because they only run on."""
        return self.held_out_.trending.copy()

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
        return self.estimator_.saved_groups() | {HELD_OUT: held_out_to_dataset(self.held_out_)}

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        pca = PCA.from_datasets(groups)
        monitor = cls(clone(pca), **json.loads(groups[""].attrs.get("monitor", "{}")))
        return monitor.watching(pca, held_out_from(groups[HELD_OUT]))

    @property
    def _watch(self) -> Watch:
        model = self.estimator_.model_
        return Watch(model.spectrum, self.held_out_, model.goal.recipe, self.settings().alpha)

    def _measured(self, table: Table, watch: Watch, resources: Resources) -> Array:
        layout = self.estimator_.model_.layout
        return measure_table(table, layout, watch.model, self.held_out_.count, resources)

    def _table(self, X: Any) -> Table:
        anomalies = self.estimator_.model_.settings.anomalies
        return inputs.with_seasons(self.match(X), anomalies, self._watch.model.scaling.cycle)
