"""HilbertPCA: PCA of the analytic signal."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from pca_dist.errors import DataError
from pca_dist.estimators.embedded.phases import WithPhases
from pca_dist.linalg.arrays import Array, read_only
from pca_dist.matrix.matrix import Matrix
from pca_dist.preprocess.timeline import unbroken_runs
from pca_dist.solvers.operators.embeddings import Analytic, Embedding
from pca_dist.validation import Flag, Positive, described

# A shorter run holds no wave that could be told from its straight line.
_SHORTEST_RUN = 4


@dataclass(eq=False, repr=False)
class HilbertPCA(WithPhases):
    """Hilbert EOFs: each complex mode is a wave, with an amplitude and a phase in space and time.

    Each member of an ensemble, and each run between gaps in time, is transformed on its own.
    """

    method: ClassVar[str] = "hilbert-pca"

    padding: Annotated[
        Flag, described("Continue each series past its ends. Turn it off only for periodic data.")
    ] = True
    decay: Annotated[
        Positive, described("How soon the padding fades to a line, as a share of the series.")
    ] = 0.2

    @property
    def components_(self) -> Array:
        """(n_components, n_features), complex; NaN at masked features."""
        real, imaginary = map(self.model_.public_array, ("components", "imaginary_components"))
        return read_only(real + 1j * imaginary)

    def _embedding(self, data: Matrix, present: Array | None = None) -> Embedding:
        runs = unbroken_runs(data, present)
        for run in (run for run in runs if len(run) < _SHORTEST_RUN):
            raise DataError(
                f"Gaps in time, or its ends, leave a run of only {len(run)} sample(s), from "
                f"{data.describe(run[0])}. A Hilbert transform needs at least {_SHORTEST_RUN} "
                "equal steps in a row. Fill the gaps, or select longer runs."
            )
        return Analytic(runs, self.decay if self.padding else None)

    def _as_features(self, values: Array) -> Array:
        return values.real

    def _whole_components(self) -> Array:
        return self.model_.arrays["components"] + 1j * self.model_.arrays["imaginary_components"]
