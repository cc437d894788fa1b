"""What the methods share that are a PCA of an embedding: the fit, the scores and the way back."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.estimators.coupled.parameters import Tolerance
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.outputs import explained, fitted
from pca_dist.estimators.relative import Components
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix import scoring
from pca_dist.matrix.blocks import read_whole
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Scorer
from pca_dist.matrix.sizing import Plan
from pca_dist.model.model import Model
from pca_dist.preprocess.labelling import open_scores
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.operators import leading
from pca_dist.solvers.operators.embeddings import Embedding
from pca_dist.solvers.operators.leading import Modes
from pca_dist.solvers.operators.planning import batch_bytes_for, plan_products, precision_for
from pca_dist.solvers.operators.prepared import PreparedMatrix
from pca_dist.variables import MODE


@dataclass(eq=False, repr=False)
class Embedded(Decomposition):
    """A method adds its `_embedding`, the `_arrays` of its result, and `_whole_components`."""

    scores_each_sample: ClassVar[bool] = False

    n_components: Components = 2
    tol: Tolerance = field(default=1e-6, kw_only=True)

    singular_values_ = fitted("singular_values")

    def _embedding(self, data: Matrix, present: Array | None = None) -> Embedding:
        """That of the samples that are `present`; by default all."""
        raise NotImplementedError

    def _arrays(self, modes: Modes) -> dict[str, Array]:
        raise NotImplementedError

    def _whole_components(self) -> Array:
        """The model's components, along the columns of the embedding."""
        raise NotImplementedError

    def _prepared(self, data: Matrix, plan: Plan) -> PreparedMatrix:
        return PreparedMatrix(data, plan)

    def _goal(self) -> Goal:
        return Goal(self.n_components, self.tol, seed=self.random_state)

    def _check(self, data: Matrix) -> None:
        Decomposition._check(replace(self, n_components=1), data)
        self._check_embedding(self._embedding(data), np.ones(data.shape[1], bool))

    def _check_embedding(self, embedding: Embedding, valid: Array) -> None:
        self._goal().check(len(embedding.rows), int(embedding.along_columns(valid).sum()))

    def _reduces(self, data: Matrix) -> bool:
        return leading.is_reducible(data) and not self._embedding(data).mixes_features

    def _plan(self, data: Matrix, float64: bool = False) -> Plan:
        embedding, (samples, features) = self._embedding(data), data.shape
        reduces, columns = self._reduces(data), len(embedding.along_columns(np.empty(features)))
        iterated = columns * samples // features if reduces else columns
        held = leading.iteration_floats(self.n_components, len(embedding.rows), iterated)
        held = max(held, 5 * (self.n_components + 1) * columns)
        held *= np.dtype(embedding.dtype).itemsize // 8
        name, sweeps = ("gram", 5) if reduces else ("products", 14)
        dtype = np.float64 if float64 else precision_for(data, self.tol)
        return plan_products(name, data, dtype, max(held, 2 * samples**2 * reduces), sweeps)

    def _fit(self, data: Matrix) -> Model[Self]:
        """Fit in float32 if that is quicker, and again in float64 if it proves too rough."""
        model = self._attempt(data, plan := self._plan(data))
        if (
            plan.needs.centred_itemsize == 4
            and not (model.arrays["error_estimate"] <= self.tol).all()
        ):
            first, model = model.provenance, self._attempt(data, self._plan(data, float64=True))
            model.provenance["attempts"][:0] = first["attempts"]
            model.provenance["passes"] += first["passes"] - data.preliminary_passes
        leading.check_accuracy(model.arrays["error_estimate"], self.tol)
        return model

    def _attempt(self, data: Matrix, plan: Plan) -> Model[Self]:
        matrix = self._prepared(data, plan)
        embedding = self._embedding(data, matrix.present)
        self._check_embedding(embedding, matrix.scaling.valid)
        modes = leading.leading_modes(matrix, embedding, self._goal(), self._reduces(data))
        arrays = explained(modes.variances, modes.total_variance) | self._arrays(modes)
        arrays["singular_values"] = np.sqrt(modes.variances * (len(embedding.rows) - 1))
        arrays["error_estimate"] = modes.errors
        facts = {"n_samples": matrix.n_samples, "total_variance": modes.total_variance}
        attempts = [f"{plan.solver} {matrix.dtype}"]
        model = self._model_of(data, matrix.scaling, {}, facts, attempts, matrix.passes)
        return replace(model, arrays=arrays)

    def _scorer(self, model: Model[Any]) -> Scorer:
        raise ParameterError(
            f"The scores of {type(self).__name__} are no real projection of each sample alone, "
            "which this needs. Use transform."
        )

    def _scoring(self, X: object) -> tuple[Matrix, list[Scorer]]:
        return self._for_scoring(X), [Decomposition._scorer(self, self.model_)]

    def _scores(self, data: Matrix) -> Array:
        """(*samples, mode), computed at once. NaN where the embedding has no row."""
        parameters, components = self.model_.parameters, self._whole_components()
        operand = _Scored(data := data.measured(), self.model_.scaling)
        embedding = parameters._embedding(data)
        series = embedding.scores(operand, components)
        if not operand.present.all():  # which ends a run
            embedding = parameters._embedding(data, operand.present)
            series = embedding.scores(operand, components)
        scores = np.full((data.shape[0], len(components)), np.nan, series.dtype)
        scores *= 1 + 1j if embedding.dtype is complex else 1
        scores[embedding.rows] = series.T
        return scores.reshape(*data.sample_shape, -1)

    def _read_scores(self, scores: object) -> tuple[Matrix, Array]:
        """Real scores as a matrix, and their values on all the modes: 0 on those that they lack."""
        data, modes = open_scores(scores, self.n_components_, self.validated())
        values = np.zeros((data.shape[0], self.n_components_))
        values[:, modes] = read_whole(data, "Reading").values
        return data, values

    def _combined(self, data: Matrix, coefficients: Array, fields: Array) -> Any:
        """Restore the samples of `data`, which have these coefficients on some prepared fields."""
        scores: Any = coefficients.reshape(*data.sample_shape, -1)
        if data.source.xarray_out:
            coords = None if data.sample_coords is None else data.sample_coords.coords
            scores = xr.DataArray(scores, dims=(*data.sample_dims, MODE)).assign_coords(coords)
            scores = scores.assign_coords({MODE: np.arange(1, len(fields) + 1)})
        arrays = {"components": fields, "explained_variance": np.ones(len(fields))}
        twin = replace(self)
        twin._model = replace(self.model_, arrays=arrays)
        return twin._restored(scores, self.model_.scaling)


class _Scored:
    """New data as an operand that can only be projected, with 0 in the samples that score NaN.

    If it takes gaps, each sample is fitted by all the vectors of a product together: the real and
    the imaginary parts of the components.
    """

    def __init__(self, data: Matrix, scaling: Scaling) -> None:
        self._data, self._scaling = data, scaling
        self.shape, self.batch_bytes = (data.shape[0], len(scaling.mean)), batch_bytes_for(data)
        self.present = np.ones(data.shape[0], bool)

    def times(self, vectors: Array) -> Array:
        scorer = Scorer.linear(self._scaling, vectors, {"scores": len(vectors)})
        scores = np.asarray(scoring.score(self._data, scorer, np.float64, lazy=False))
        series = scores.reshape(-1, len(vectors)).T
        self.present = ~np.isnan(series[0])
        return np.nan_to_num(series)
