"""What the methods with complex modes share. A result holds them as real variables."""

from typing import Any

import numpy as np
import xarray as xr

from pca_dist.estimators.containers import as_configured
from pca_dist.estimators.embedded.base import Embedded
from pca_dist.estimators.outputs import fitted
from pca_dist.linalg.arrays import Array
from pca_dist.matrix import scoring
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import Rows
from pca_dist.model.model import Model
from pca_dist.model.variables import on_samples
from pca_dist.solvers.operators.leading import Modes


class WithPhases(Embedded):
    """The complex matrix is about `scores @ components_`."""

    amplitude_ = fitted("amplitude")
    phase_ = fitted("phase")

    def _as_features(self, values: Array) -> Array:
        """Complex values along the embedding's columns, as the real data that they stand for."""
        raise NotImplementedError

    def _on_features(self, values: Array) -> Array:
        """Real values along the embedding's columns, on each of the features that they are of."""
        return values

    def _arrays(self, modes: Modes) -> dict[str, Array]:
        return {
            "components": self._as_features(modes.components),
            "imaginary_components": self._as_features(-1j * modes.components),
            "pattern": self._as_features(modes.patterns),
            "amplitude": self._on_features(np.abs(modes.patterns)),
            "phase": self._on_features(np.angle(modes.patterns)),
        }

    def _flipped(self, flips: Array) -> Model[Any]:
        phase = np.angle(np.exp(1j * self.model_.arrays["phase"]) * flips[:, None])
        return super()._flipped(flips).with_arrays(phase=phase)

    def _outputs(self, data: Matrix) -> dict[str, Rows]:
        scores = self._scores(data)
        parts = {"scores": scores.real, "imaginary_scores": scores.imag}
        parts |= {"score_amplitude": np.abs(scores), "score_phase": np.angle(scores)}
        return {name: part.astype(scoring.output_dtype(data)) for name, part in parts.items()}

    def _transform(self, X: object) -> Any:
        data = self._for_scoring(X)
        scores: Any = self._scores(data).astype(np.result_type(scoring.output_dtype(data), 1j))
        if data.source.xarray_out:
            scores = on_samples({"scores": scores}, data)["scores"]
        return as_configured(self, scores, data)

    def inverse_transform(self, X: object) -> Any:
        """Turn complex scores back into data.

        Parameters
        ----------
        X : array or xarray object of shape (*samples, mode)
            From `transform` or `score_dataset`. With a `mode` coordinate, it may hold only some of
            the modes.

        Returns
        -------
        array or xarray object
            In the data's own units, with its mask and its seasonal cycle restored.
        """
        if isinstance(X, xr.Dataset):
            X = X["scores"] + 1j * X["imaginary_scores"]
        scores = X if isinstance(X, xr.DataArray) else np.asarray(X)
        (data, real), (_, imaginary) = map(self._read_scores, (scores.real, scores.imag))
        arrays = self.model_.arrays
        fields = np.vstack([arrays["components"], -arrays["imaginary_components"]])
        return self._combined(data, np.hstack([real, imaginary]), fields)
