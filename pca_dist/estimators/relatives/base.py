"""What PCA's relatives share. Each adds its parameters, `_solve`, and its kernels for scoring."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Self, TypeAlias

import numpy as np
import xarray as xr
from pydantic import BeforeValidator, Field
from sklearn.base import TransformerMixin

from pca_dist.data.blocks import Blocks
from pca_dist.data.runner import Runner
from pca_dist.data.table import Table
from pca_dist.errors import ParameterError
from pca_dist.estimators import encoding, inputs, mapping
from pca_dist.estimators import parameters as p
from pca_dist.estimators.base import Estimator, first_recipe, resources_for
from pca_dist.estimators.model import Record
from pca_dist.estimators.relatives.state import Found, State
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.solvers.plan import Plan
from pca_dist.solvers.problem import Goal, Problem
from pca_dist.solvers.relatives.footprint import Footprint, plan_rows
from pca_dist.solvers.relatives.slabs import Frame, Slab
from pca_dist.variables import OUTPUTS

# From some rows to one row of values for each.
RowMap: TypeAlias = Callable[[Array], Array]


def _whole(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a whole number")
    return value


Count = Annotated[int, BeforeValidator(_whole), Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Components = Annotated[Count, p.described("How many components.")]
MaxIter = Annotated[Count, p.described("A fit that needs more iterations is an error.")]
Gain = Annotated[Positive, p.described("Stop at this gain in log-likelihood per sample.")]


def saved(name: str, meaning: str = "") -> Any:
    """A fitted attribute that is this variable or attribute of the result."""
    return property(lambda self: self._saved(name), doc=meaning or OUTPUTS[name].description)


@dataclass(kw_only=True, eq=False, repr=False)
class Relative(TransformerMixin, Estimator):  # type: ignore[misc]
    takes_gaps: ClassVar[bool] = False
    always_centres: ClassVar[bool] = True

    def _footprint(self, problem: Problem, settings: Any) -> Footprint:
        raise NotImplementedError

    def _solve(self, problem: Problem, settings: Any) -> Found:
        raise NotImplementedError

    def _scorer(self) -> tuple[RowMap, dict[str, int]]:
        """A kernel of prepared rows, and the variables in its columns, with `scores` first."""
        raise NotImplementedError

    def _decoder(self) -> RowMap:
        """From scores to prepared rows."""
        return partial(times, matrix=self._found.arrays["components"])

    def _goal(self, settings: Any, recipe: Any) -> Goal:
        return Goal(settings.n_components, recipe, 1e-6)

    def settings(self) -> Any:
        settings, name = super().settings(), type(self).__name__
        if settings.device != "cpu":
            raise ParameterError(f"{name} has no GPU code: device='cuda' is for PCA. Use 'cpu'.")
        if self.always_centres and not settings.center:
            raise ParameterError(f"{name} always centres, so center=False is not valid. Omit it.")
        return settings

    def prepare(self, X: Any, sample_weight: Any = None) -> Problem:
        """Open and check the input without reading its values. The outcome can stand for `X`."""
        if sample_weight is not None:
            raise ParameterError(f"{type(self).__name__} takes no sample_weight. Leave it out.")
        if isinstance(X, Problem):
            return X
        settings = self.settings()
        table, layout = inputs.open_for_fit(X, settings)
        if table.is_on_gpu:
            raise ParameterError(f"{type(self).__name__} has no GPU code. Pass a NumPy array.")
        goal = self._goal(settings, first_recipe(settings, layout, table))
        goal.check(*table.shape)
        table, resources = inputs.with_groups(table, settings, None), resources_for(table, settings)
        return Problem(table, layout, goal, resources, seed=settings.random_state)

    def plan(self, X: Any) -> Plan:
        """The blocks, memory and typical passes of a fit, from metadata alone."""
        problem = self.prepare(X)
        needs = self._footprint(problem, self.settings())
        return plan_rows(problem.table, problem.resources, needs)

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """No `options` are valid. scikit-learn would take a named `sample_weight` for support."""
        for name, value in options.items():
            if name != "sample_weight" or value is not None:
                raise ParameterError(f"{type(self).__name__}.fit takes no {name}. Leave it out.")
        problem, settings = self.prepare(X), self.settings()
        found = self._solve(problem, settings)
        record = Record.of(problem.table, found.n_samples, [found.solver], found.passes)
        self._model = State(settings, record, found)
        return self

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        """`fit`, and the scores of the same samples."""
        problem = self.prepare(X)
        return self.fit(problem, **options)._scores(problem)

    def transform(self, X: Any) -> Any:
        """Scores of shape (*samples, mode). Labelled in, labelled out; lazy in, lazy out."""
        return self._scores(X)

    def _scores(self, X: Any) -> Any:
        table = self.match(X)
        return self._as_configured(self._output(table, "scores"), table)

    def score_dataset(self, X: Any) -> xr.Dataset:
        """`scores` and the method's other values for each sample, in one read."""
        table, (kernel, widths) = self._table(X), self._scorer()
        values = self._mapped(table, self._guarded(kernel), sum(widths.values()))
        ends, arrays = np.cumsum([0, *widths.values()]), {}
        for name, start, stop in zip(widths, ends, ends[1:], strict=False):
            dims = OUTPUTS[name].dims[1:]
            part = values[..., start:stop] if dims else values[..., start]
            if name == "cluster_label":
                part = np.where(np.isnan(part), -1, part).astype(int)
            arrays[name] = inputs.labelled(part, table, dims)
        return encoding.described(arrays)

    def inverse_transform(self, X: Any) -> Any:
        """Data from scores, in its original units, with mask and seasonal cycle restored."""
        scores = self._in_mode_order(X)
        table, modes = mapping.open_scores(scores, self.n_components_, self.settings())
        decode = partial(
            _decoded,
            place=np.eye(self.n_components_)[modes],
            decoder=self._decoder(),
            frame=self._found.frame,
        )
        values = self._mapped(self._with_seasons(table), decode, self.n_features_in_)
        return mapping.as_data(values, table, self.model_.layout)

    def _output(self, X: Any, name: str) -> Any:
        table = self._table(X)
        values = self.score_dataset(table)[name]
        return values if table.source.xarray_out else values.data.copy()

    def _table(self, X: Any) -> Table:
        return self._with_seasons(self.match(X))

    def _with_seasons(self, table: Table) -> Table:
        anomalies, cycle = self.model_.settings.anomalies, self._found.frame.scaling.cycle
        return inputs.with_seasons(table, anomalies, cycle)

    def _guarded(self, kernel: RowMap) -> Callable[[Slab], Array]:
        return partial(self._found.frame.apply, kernel=kernel, gaps=self.takes_gaps)

    def _mapped(self, table: Table, kernel: Callable[[Slab], Array], width: int) -> Any:
        arrays, size = self._found.arrays, self.n_features_in_
        row = 6 * size + 4 * self.n_components_**2 * self.takes_gaps
        row += 2 * len(arrays.get("landmarks", ())) + 3 * width
        model = sum(array.size for array in arrays.values())
        needs = Footprint("scoring", row, model // 3, output=width)
        return _by_slabs(table, kernel, needs, self.settings())

    def _as_data(self, table: Table, kernel: Callable[[Slab], Array], parts: int = 1) -> list[Any]:
        """`kernel` gives this many arrays like the data, side by side. Each is returned in the
        table's own kind of object, and with its features in its own order."""
        layout = self.model_.layout
        values = self._mapped(table, kernel, parts * layout.size)
        spans = (slice(n * layout.size, (n + 1) * layout.size) for n in range(parts))
        return [mapping.like_input(values[..., span], table, layout) for span in spans]

    def to_dataset(self) -> xr.Dataset:
        state: State = self.model_
        return state.to_dataset(self.method)

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        state = State.from_dataset(groups[""], cls)
        estimator = cls(**p.without_circumstances(vars(state.settings)))
        estimator._model = state
        return estimator

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns that `transform` gives."""
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(self.n_components_)], object)

    @property
    def _found(self) -> Found:
        found: Found = self.model_.found
        return found

    @property
    def n_components_(self) -> int:
        """How many components were kept."""
        return len(self.explained_variance_)

    @property
    def n_samples_(self) -> int:
        """How many samples held values."""
        return self._found.n_samples

    @property
    def passes_(self) -> int:
        """How many times the fit read its input, rounded up."""
        return self._found.passes

    @property
    def solver_(self) -> str:
        """The solver that gave the answer."""
        return self._found.solver

    @property
    def mean_(self) -> Array:
        """What is subtracted from each feature; NaN at masked ones."""
        return encoding.masked(self._found.frame.scaling.mean, self._found.frame.scaling)

    @property
    def scale_(self) -> Array:
        """What divides each centred feature; NaN at masked ones."""
        return encoding.masked(self._found.frame.scaling.scale, self._found.frame.scaling)

    components_ = saved("components", "(n_components, n_features); NaN at masked features.")
    explained_variance_ = saved("explained_variance", "By component, as the method defines it.")
    explained_variance_ratio_ = saved("explained_variance_ratio")
    convergence_ = saved("convergence")
    n_iter_ = saved("iterations", "How many iterations the fit took.")

    def _saved(self, name: str) -> Any:
        if name in self._found.facts:
            return self._found.facts[name]
        if name not in self._found.arrays:
            raise AttributeError(f"This {type(self).__name__} has no {name.replace('_', ' ')}.")
        return self._found.spread(name)[()]


def explained(variances: Array, total: float) -> dict[str, Array]:
    return {"explained_variance": variances, "explained_variance_ratio": quotient(variances, total)}


def times(values: Array, matrix: Array) -> Array:
    return values @ matrix


def _by_slabs(
    table: Table, kernel: Callable[[Slab], Array], needs: Footprint, settings: Any
) -> Any:
    """(*samples, needs.output) values of a kernel that needs whole rows. Lazy if the table is."""
    resources, dtype = resources_for(table, settings), mapping.float_for(table)
    plan = plan_rows(table, resources, needs)
    blocks = Blocks(table, plan.grid, Runner(resources, plan.threads)).map(Slab.of)
    finish = partial(Slab.mapped, kernel=kernel, step=needs.slab_rows, dtype=dtype)
    return mapping.evaluated(blocks, finish, needs.output, "Scoring")


def _decoded(slab: Slab, place: Array, decoder: RowMap, frame: Frame) -> Array:
    return frame.restore(decoder(slab.values @ place), slab)
