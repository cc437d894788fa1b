"""ExtendedPCA: PCA of windows in time."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from pca_dist.errors import ParameterError
from pca_dist.estimators.containers import with_modes
from pca_dist.estimators.embedded.base import Embedded
from pca_dist.estimators.embedded.gappy_windows import window_scores
from pca_dist.estimators.outputs import fitted
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.matrix import scoring
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Rows
from pca_dist.preprocess.timeline import unbroken_runs
from pca_dist.solvers.operators.embeddings import Embedding, Lagged
from pca_dist.solvers.operators.leading import Modes
from pca_dist.validation import Count, described
from pca_dist.variables.coupled import LAG


@dataclass(eq=False, repr=False)
class ExtendedPCA(Embedded):
    """Extended EOFs, or multichannel singular spectrum analysis: modes that are sequences of maps.

    A score belongs to the window that begins at its sample. It is NaN if that window would reach
    past the end, into another member of an ensemble, or across a gap in time.
    """

    method: ClassVar[str] = "extended-pca"
    takes_series: ClassVar[bool] = True

    lags: Annotated[Count, described("The copies in a window, the unshifted one included.")] = 2
    step: Annotated[Count, described("The time steps from one copy to the next.")] = 1

    components_ = fitted("lagged_components", "(n_components, lags, n_features); NaN where masked.")

    def _embedding(self, data: Matrix, present: Array | None = None) -> Lagged:
        return Lagged(unbroken_runs(data, present), self.lags, self.step, self.center)

    def _check_embedding(self, embedding: Embedding, valid: Array) -> None:
        if (windows := len(embedding.rows)) < 2:
            raise ParameterError(
                f"lags={self.lags} with step={self.step} spans {(self.lags - 1) * self.step + 1} "
                f"time steps, and the longest unbroken run of samples has "
                f"{max(map(len, embedding.runs))}. That leaves {windows} window(s), and at least 2 "
                "are needed. Use fewer lags, or a shorter step."
            )
        super()._check_embedding(embedding, valid)

    def _arrays(self, modes: Modes) -> dict[str, Array]:
        shape = (len(modes.variances), self.lags, -1)
        components, patterns = modes.components.reshape(shape), modes.patterns.reshape(shape)
        return {
            "components": components[:, 0],
            "pattern": patterns[:, 0],
            "lagged_components": components,
            "lagged_pattern": patterns,
            "lagged_mean": modes.means.reshape(self.lags, -1),
            LAG: self.step * np.arange(self.lags),
        }

    def _whole_components(self) -> Array:
        return self.model_.arrays["lagged_components"].reshape(self.n_components_, -1)

    def _outputs(self, data: Matrix) -> dict[str, Rows]:
        model = self.model_
        components, means = model.arrays["lagged_components"], model.arrays["lagged_mean"]
        if data.takes_gaps:
            step = model.parameters.step
            scores = window_scores(data.measured(), model.scaling, components, means, step)
        else:
            scores = self._scores(data) - np.tensordot(components, means)
        return {"scores": scores.astype(scoring.output_dtype(data))}

    def inverse_transform(self, X: object) -> Any:
        """Turn scores back into data. Each sample is the mean of the windows that hold it.

        Parameters
        ----------
        X : array, frame, xarray object or path of shape (*samples, mode)
            As from `transform`, with its NaN. With a `mode` coordinate, it may hold only some of
            the modes, such as the pair of one oscillation.

        Returns
        -------
        array or xarray object
            In the data's own units; NaN at samples that no window holds.
        """
        data, scores = self._read_scores(with_modes(X, self.get_feature_names_out()))
        model = self.model_
        windows = model.parameters._embedding(data)
        terms = np.column_stack([scores, np.ones(len(scores))])[windows.rows]
        terms[np.isnan(terms).any(axis=1)] = 0
        sums = np.zeros((len(scores), terms.shape[1], windows.lags))
        for lag in range(windows.lags):
            sums[windows.rows_at(lag), :, lag] = terms
        means = safe_divide(sums, sums[:, -1:].sum(axis=2, keepdims=True), np.nan)
        fields = np.vstack([*model.arrays["lagged_components"], model.arrays["lagged_mean"]])
        return self._combined(data, means, fields)
