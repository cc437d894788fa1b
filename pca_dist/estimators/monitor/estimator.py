"""The Monitor estimator."""

import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, ClassVar, Self, cast

import xarray as xr
from sklearn.base import clone

from pca_dist.diagnostics.held_out import FOLDS, LEAST_ROWS, HeldOut, Summaries, cross_validate
from pca_dist.diagnostics.stuck import Readings, habits_of
from pca_dist.diagnostics.watch import Watch
from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators.estimator import Estimator
from pca_dist.estimators.monitor.checks import CheckPlan, Inspection, inspected
from pca_dist.estimators.monitor.held_out_format import held_out_from, held_out_to_dataset
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.pca.findings import principal_axes
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Scorer
from pca_dist.matrix.sizing import Plan
from pca_dist.model.model import Model
from pca_dist.preprocess.design import with_design
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.validation import described

HELD_OUT = "held_out"
Alpha = Annotated[
    float, described("The share of normal samples, and of batches, that raise alarm.", gt=0, lt=1)
]


@dataclass(eq=False, repr=False)
class Monitor(Estimator):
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

    estimator: Annotated[Any, described("A PCA. By default, of 90% of the variance.")] = None
    _: KW_ONLY
    alpha: Alpha = 0.01
    n_contributors: Annotated[
        int, described("How many features to name, for each anomaly and in all.", ge=1)
    ] = 3

    def validated(self) -> Self:
        if not isinstance(self.estimator, PCA | None):
            raise ParameterError(
                f"Monitor needs a PCA, not {self.estimator!r:.60}. Use Monitor(PCA(10))."
            )
        return super().validated()

    def prepare(self, X: object, sample_weight: object = None) -> Matrix:
        return self.validated()._common_parameters().prepare(X, sample_weight)

    def _common_parameters(self) -> PCA:
        return (PCA(0.9) if self.estimator is None else cast(PCA, self.estimator)).validated()

    def _plan(self, data: Matrix) -> Plan:
        return self._common_parameters()._plan(data)

    def _fitted_to(self, data: Matrix) -> Self:
        pca, data = PCA(0.9) if self.estimator is None else clone(self.estimator), data.measured()
        return self.calibrate(pca.fit(data), data)

    def set_runtime_parameters(self, **parameters: Any) -> None:
        self.estimator_.set_runtime_parameters(**parameters)

    def _scoring(self, X: object) -> tuple[Matrix, list[Scorer]]:
        return self.estimator_._scoring(X)

    def _match(self, X: object, chosen: CommonParameters) -> Matrix:
        return self.estimator_._match(X, chosen)

    def calibrate(self, pca: PCA, X: object) -> Self:
        """Watch over a PCA that is already fitted.

        Parameters
        ----------
        pca : PCA
            It becomes `estimator_`.
        X : source
            The data that it was fitted to.

        Returns
        -------
        self
        """
        held_out = held_out_rows(pca, data := pca.prepare(X))
        if not held_out.is_enough:
            raise DataError(
                f"Limits need {LEAST_ROWS} held-out samples that vary, and {FOLDS} folds of these "
                f"{data.shape[0]} gave {len(held_out.values)} for {held_out.count} "
                "components. Give a longer reference, or ask for fewer components."
            )
        return self.watching(pca, held_out)

    def watching(self, pca: PCA, held_out: HeldOut) -> Self:
        """`calibrate`, from rows that have been held out already."""
        groups = {**pca.model_.groups, HELD_OUT: held_out}
        self._pca, self._model = pca, replace(pca.model_, method=self.method, groups=groups)
        return self

    def plan_check(self, X: object) -> CheckPlan:
        """How `check` would use its memory. Reads no values, and raises MemoryLimitError if the
        result cannot be held."""
        return CheckPlan.of(self.match(X), self.held_out_.count, self.validated().n_contributors)

    def check(self, X: object) -> xr.Dataset:
        """Look for anomalies among new samples, and for drift in all of them together.

        Parameters
        ----------
        X : source
            Raw data, which may have gaps. It is read once, and the chunks with gaps or anomalies
            again.

        Returns
        -------
        xarray.Dataset
            `t2`, `q`, their limits and `anomaly` for each sample, the features that contribute
            most to each anomaly, and whether the batch as a whole shows `drift`. The attribute
            `stuck` names stuck and dead sensors, and `alarm` is the verdict on all of it.
        """
        return self.inspection(X).dataset

    def inspection(self, X: object, before: Readings | None = None) -> Inspection:
        """`check` of samples that follow on those whose readings an earlier inspection gave."""
        matrix, variances = self._for_scoring(X), self.model_.arrays["feature_variance"]
        return inspected(matrix, self._watch, self.plan_check(matrix), variances, before)

    def measure(self, X: object) -> Array:
        """Measure samples as the limits do: their scores, neither whitened nor rotated, then `q`
        and `t2`, side by side in memory."""
        return self._watch.model.measure(self._for_scoring(X), self.held_out_.count)

    def feature_label(self, feature: int) -> str:
        """A value of `top_feature` in words, such as 'pressure' or 'lat 10.0, lon 140.0'."""
        if not 0 <= int(feature) < self.n_features_in_:
            raise ParameterError(
                f"feature={int(feature)} is not between 0 and {self.n_features_in_ - 1}. Take it "
                "from top_feature at an anomaly; other samples have -1 there."
            )
        return str(self.model_.layout.whole.name(int(feature)))

    @property
    def estimator_(self) -> PCA:
        """The fitted PCA."""
        self._stored_model()  # raises unless it is fitted
        return self._pca

    @property
    def held_out_(self) -> HeldOut:
        """The measurements that the limits and the drift tests rest on."""
        held_out: HeldOut = self._stored_model().groups[HELD_OUT]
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
        return self.model_.layout.numbers[self.held_out_.trending]

    @property
    def model_(self) -> Model[Any]:
        """The PCA's model, with the held-out rows and the monitor's present parameters."""
        model, parameters = self._stored_model(), self.validated()._parameters()
        del parameters["estimator"]
        return replace(model, facts={**model.facts, "monitor": json.dumps(parameters)})

    def to_datasets(self) -> dict[str, xr.Dataset]:
        groups = self.estimator_.to_datasets() | super().to_datasets()
        return groups | {HELD_OUT: held_out_to_dataset(self.held_out_)}

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        pca = PCA.from_datasets(groups)
        monitor = cls(clone(pca), **json.loads(groups[""].attrs.get("monitor", "{}")))
        return monitor.watching(pca, held_out_from(groups[HELD_OUT]))

    @property
    def _watch(self) -> Watch:
        model, alpha = self.model_, self.validated().alpha
        return Watch(principal_axes(model), self.held_out_, model.preprocessor.recipe, alpha)

    def _for_scoring(self, X: object) -> Matrix:
        return with_design(self.match(X), self._watch.model.scaling)


def held_out_rows(pca: PCA, data: Matrix, summaries: Summaries | None = None) -> HeldOut:
    """Cross-validate a PCA on the samples that it was fitted to."""
    data = pca.model_.preprocessor.prepared(data)
    goal, axes = pca.validated()._goal(), principal_axes(pca.model_)
    held_out = cross_validate(data, goal, axes, summaries or {})
    return replace(held_out, habits=habits_of(data))
