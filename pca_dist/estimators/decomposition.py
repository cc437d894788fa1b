"""Decomposition: an estimator that turns samples into scores. Every method is one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike
from sklearn.base import TransformerMixin

from pca_dist.errors import ParameterError
from pca_dist.estimators.containers import as_configured, with_modes
from pca_dist.estimators.orientation import Orientable
from pca_dist.estimators.outputs import beside_result, fitted, split_outputs, times
from pca_dist.estimators.rewrites import check_fit_not_rewritten
from pca_dist.linalg.arrays import Array, read_only, to_host
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix import scoring
from pca_dist.matrix.block import Block
from pca_dist.matrix.learning import as_expected
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import RowMap, Rows, Scorer
from pca_dist.matrix.sizing import Needs, Plan, plan_for
from pca_dist.model.format import model_from_dataset
from pca_dist.model.model import Model, along_features
from pca_dist.model.provenance import provenance_of
from pca_dist.model.variables import on_samples
from pca_dist.plots import Plots
from pca_dist.preprocess import labelling
from pca_dist.preprocess.base_period import check_dates_cover
from pca_dist.preprocess.covariances import Sufficient
from pca_dist.preprocess.design import with_design
from pca_dist.preprocess.opening import open_for_fit
from pca_dist.preprocess.parameters import RUNTIME_PARAMETERS, CommonParameters
from pca_dist.preprocess.preprocessor import Preprocessor
from pca_dist.preprocess.series import as_table
from pca_dist.solvers.goal import Goal


@dataclass(kw_only=True, eq=False, repr=False)
class Decomposition(TransformerMixin, CommonParameters, Orientable):  # type: ignore[misc]
    """A method adds its parameters, `_needs` and `_fit`. If its scores are no plain projection
    onto its `components`, it also adds `_scorer` and `_decoder`."""

    if TYPE_CHECKING:
        n_components: Any  # every method declares it, as its first parameter

    takes_gaps: ClassVar[bool] = False
    takes_sample_weight: ClassVar[bool] = False
    runs_on_gpu: ClassVar[bool] = False
    always_centres: ClassVar[bool] = False
    takes_series: ClassVar[bool] = False  # a vector, such as an index, as samples of one feature
    scores_each_sample: ClassVar[bool] = True  # from that sample of one field alone
    sufficient: ClassVar[Sufficient] = "samples"

    def _needs(self, data: Matrix) -> Needs:
        """The memory of a fit."""
        raise NotImplementedError

    def _scorer(self, model: Model[Any]) -> Scorer:
        """How samples become `scores`, and any other values for each sample."""
        outputs = {"scores": model.n_components}
        return Scorer.linear(model.scaling, model.arrays["components"], outputs)

    def _decoder(self, model: Model[Any], dtype: DTypeLike) -> RowMap:
        """From scores to prepared samples, along all the features."""
        return times(model.arrays["components"], dtype)

    def _model_of(
        self,
        data: Matrix,
        scaling: Scaling,
        arrays: Mapping[str, Array],
        facts: Mapping[str, Any],
        attempts: Sequence[str],
        passes: int,
    ) -> Model[Self]:
        """The model of a fit. `arrays` lie along the active features; `facts` hold `n_samples`."""
        whole = dict(arrays)
        for name in filter(along_features, arrays):
            whole[name] = np.zeros((*arrays[name].shape[:-1], len(scaling.active)))
            whole[name][..., scaling.active] = arrays[name]
        provenance = provenance_of(data, facts["n_samples"], attempts, passes)
        return Model(self.method, self, Preprocessor.of(data, scaling), whole, facts, provenance)

    def validated(self) -> Self:
        parameters, name = super().validated(), type(self).__name__
        if parameters.device != "cpu" and not self.runs_on_gpu:
            raise ParameterError(f"{name} has no GPU code: device='cuda' is for PCA. Use 'cpu'.")
        if self.always_centres and not parameters.center:
            raise ParameterError(f"{name} always centres, so center=False is not valid. Omit it.")
        return parameters

    def _common_parameters(self) -> CommonParameters:
        return self

    def _open(self, X: object, sample_weight: object) -> Matrix:
        if sample_weight is not None and not self.takes_sample_weight:
            raise ParameterError(f"{type(self).__name__} takes no sample_weight. Leave it out.")
        counts = self.sufficient == "covariances" and isinstance(self.n_components, str)  # a rule
        sufficient = "covariances and count" if counts else self.sufficient
        X = as_table(X) if self.takes_series else X
        data = open_for_fit(X, self, sample_weight, sufficient)
        if data.is_on_gpu and not self.runs_on_gpu:
            raise ParameterError(f"{type(self).__name__} has no GPU code. Pass a NumPy array.")
        return data

    def _match(self, X: object, chosen: CommonParameters) -> Matrix:
        is_series = self.takes_series and self.n_features_in_ == 1
        return super()._match(as_table(X) if is_series else X, chosen)

    def _plan(self, data: Matrix) -> Plan:
        return plan_for(data, self._needs(data))

    def _check(self, data: Matrix) -> None:
        check_dates_cover(data)
        if not data.per_sample.get("weight", np.ones(1)).any():
            raise ParameterError("sample_weight needs a weight that is not zero.")
        self._goal().check(*data.shape, data.layout.nouns)

    def _goal(self) -> Goal:
        """What is asked of the principal components, from which most methods start."""
        return Goal(self.n_components, seed=self.random_state)

    def plan_scores(self, X: object) -> Plan:
        """The plan for scoring the samples of a fit beside its result, from metadata alone."""
        return self.validated()._plan_scores(self.prepare(X))

    def _plan_scores(self, data: Matrix, fits: int = 1) -> Plan:
        data = as_expected(data)
        count = self._goal().expected_count(*data.shape)
        needs = scoring.scoring_needs(data.shape[1], count + 2)
        return plan_for(beside_result(data, count, fits), needs)

    def fit_transform(self, X: object, y: object = None, **options: Any) -> Any:
        """Fit the model, and score the same samples.

        Parameters
        ----------
        X, y, **options
            As for `fit`. The source is opened once, so a store that grows meanwhile is scored as
            it was fitted.

        Returns
        -------
        array or xarray.DataArray
            As from `transform`.
        """
        data = self.prepare(X, options.pop("sample_weight", None)).measured()
        scores = self.fit(data, **options)._transform(data)
        check_fit_not_rewritten(self, data)
        return scores

    def transform(self, X: object) -> Any:
        """Score samples.

        Parameters
        ----------
        X : source
            Raw data. It is matched to the model by label, and prepared as in the fit.

        Returns
        -------
        array or xarray.DataArray of shape (*samples, mode)
            Labelled for paths and xarray objects, and lazy for paths, Zarr and Dask. A sample
            that is all NaN scores NaN.
        """
        return self._transform(X)

    def _transform(self, X: object) -> Any:
        data = self._for_scoring(X)
        return as_configured(self, self._output(data, "scores"), data)

    def score_dataset(self, X: object) -> xr.Dataset:
        """Score samples, with the method's other values for each, in one read.

        Parameters
        ----------
        X : source
            Raw data, as for `transform`.

        Returns
        -------
        xarray.Dataset
            `scores`, and for `PCA` also Hotelling's `t2` and the squared reconstruction error `q`.
            Lazy if the data is.
        """
        data = self._for_scoring(X)
        return on_samples(self._outputs(data), data)

    def inverse_transform(self, X: object) -> Any:
        """Turn scores back into data.

        Parameters
        ----------
        X : array, frame, xarray object or path of shape (*samples, mode)
            With a `mode` coordinate, it may hold only some of the modes.

        Returns
        -------
        array or xarray object
            In the data's own units, with its mask, seasonal cycle and trend restored.
        """
        return self._restored(with_modes(X, self.get_feature_names_out()), self.model_.scaling)

    def _restored(self, scores: object, scaling: Scaling, decoder: RowMap | None = None) -> Any:
        model = self.model_
        data, modes = labelling.open_scores(scores, model.n_components, self.validated())
        data, size = with_design(data, scaling), model.layout.whole.size
        # Another decoder gives something else than data, to which the steps do not apply.
        undo = model.layout.spread if decoder else model.preprocessor.restored
        decoder = decoder or self._decoder(model, scoring.output_dtype(data))
        kernel = partial(_decoded, modes, model.n_components, decoder, scaling, undo)
        values = scoring.map_rows(data, kernel, size, 2 * size, "Reconstructing", equal_blocks=True)
        return labelling.as_data(values, data, model.layout.whole)

    def _for_scoring(self, X: object) -> Matrix:
        """New data matched to the model, with what centres each sample."""
        data, model = self.match(X), self.model_
        if isinstance(X, Matrix) and X.made_with is not None:
            data = beside_result(data, model.n_components)
        return with_design(data, model.scaling)

    def _scoring(self, X: object) -> tuple[Matrix, list[Scorer]]:
        return self._for_scoring(X), [self._scorer(self.model_)]

    def _outputs(self, data: Matrix) -> dict[str, Rows]:
        scorer = self._scorer(self.model_)
        return split_outputs(scoring.score(data, scorer), scorer.outputs)

    def _output(self, data: Matrix, name: str) -> Any:
        """One output: labelled if the data is, and else a plain array."""
        values = self._outputs(data)[name]
        if data.source.xarray_out:
            return on_samples({name: values}, data)[name]
        return values.copy()

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        return cls.of_model(model_from_dataset(groups[""], cls))

    @classmethod
    def of_model(cls, model: Model[Any]) -> Self:
        """The fitted estimator of a model. The limits of the machine that fitted it are dropped."""
        given = model.parameters._parameters()
        estimator = cls(**{name: given[name] for name in given if name not in RUNTIME_PARAMETERS})
        estimator._model = model
        return estimator

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The names of the columns that `transform` gives, such as "pca0"."""
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(self.n_components_)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.takes_gaps or self.missing == "mean"
        return tags

    @property
    def plot(self) -> Plots:
        """`scree()`, `components()`, `scores(X)` and `biplot(X)`, as Matplotlib objects."""
        return Plots(self)

    @property
    def feature_names_in_(self) -> Array:
        """The features' names. Only if they lie along one dimension with text labels."""
        layout = self.model_.layout
        dims = [dim for variable in layout.variables for dim in variable.dims]
        if len(dims) == 1 and layout.coords is not None and dims[0] in layout.coords.indexes:
            names = layout.coords.indexes[dims[0]]
            if names.inferred_type == "string":
                return read_only(np.asarray(names, object))
        raise AttributeError("The features of this model have no names.")

    @property
    def n_components_(self) -> int:
        """How many components were kept."""
        return self.model_.n_components

    passes_ = fitted("passes", "How many times the last fit read its input, rounded up.")
    solver_ = fitted("solver", "The solver that gave the answer.")
    mean_ = fitted("mean", "What is subtracted from each feature; NaN at masked ones.")
    scale_ = fitted("scale", "What divides each centred feature; NaN at masked ones.")
    n_samples_ = fitted("n_samples", "How many samples held values.")
    components_ = fitted("components", "(n_components, n_features); NaN at masked features.")
    explained_variance_ = fitted("explained_variance", "By component, as the method defines it.")
    explained_variance_ratio_ = fitted("explained_variance_ratio")


def _decoded(
    modes: Array, count: int, decoder: RowMap, scaling: Scaling, undo: RowMap, slab: Block
) -> Array:
    """Turn a slab of scores into data. Modes that they lack count as 0."""
    scores = np.zeros((len(slab.values), count))
    scores[:, modes] = to_host(slab.values)
    return undo(scaling.restored(decoder(scores), slab.per_sample))
