"""A spectrum as the arrays of a model, and back.

The diagnostics are worked out when they are first asked for, so a fit pays nothing for them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from pca_dist.diagnostics import dimension, sampling
from pca_dist.diagnostics.axes import Axes
from pca_dist.diagnostics.modes import Modes
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.rotation import rotation
from pca_dist.linalg.scaling import Recipe, Scaling
from pca_dist.model.model import Model
from pca_dist.model.provenance import Provenance
from pca_dist.model.summary import SUMMARY
from pca_dist.preprocess.preprocessor import Preprocessor
from pca_dist.solvers.rank import rules
from pca_dist.solvers.rank.scree import Scree
from pca_dist.solvers.spectrum import Spectrum
from pca_dist.variables.pca import BOUND, MEASURE, OTHER_MODE, RULE

if TYPE_CHECKING:
    from pca_dist.estimators.pca import PCA

_Maker: TypeAlias = Callable[["Findings"], dict[str, Array]]


@dataclass(frozen=True)
class Findings(Mapping[str, Array]):
    """The variables of a PCA's result, by name."""

    spectrum: Spectrum
    recipe: Recipe
    turn: Array | None  # the rotation, if there is one
    asked: int | float | str | None  # what chose k
    effective_samples: Array | float  # for all the modes, or for each
    _known: dict[str, Array] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Array:
        if name not in self._known:
            self._known.update(self._makers[name](self))
        return self._known[name]

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)

    @property
    def _makers(self) -> dict[str, _Maker]:
        return _MAKERS if self.turn is None else _MAKERS | _OF_ROTATION

    @cached_property
    def _modes(self) -> Modes:
        return Modes(self.spectrum.variances, self.turn)

    @cached_property
    def _scree(self) -> Scree:
        return self.spectrum.full_scree()

    def _shown(self) -> dict[str, Array]:
        """The modes as users see them, rotated or not."""
        spectrum, modes = self.spectrum, self._modes
        errors = spectrum.errors
        return {
            "components": modes.components(spectrum.components),
            "explained_variance": modes.variances,
            "explained_variance_ratio": safe_divide(modes.variances, spectrum.total_variance),
            "singular_values": np.sqrt(modes.variances * spectrum.divisor),
            "error_estimate": errors if self.turn is None else np.full_like(errors, errors.max()),
            "feature_variance": spectrum.scree.feature_variances,
        }

    def _rotation(self) -> dict[str, Array]:
        assert self.turn is not None
        return {
            "rotation_matrix": self.turn,
            "mode_correlation": self._modes.correlations,
            OTHER_MODE: np.arange(1, len(self.turn) + 1),
        }

    def _known_variances(self) -> dict[str, Array]:
        return {"scree": self._scree.variances}

    def _sampling_errors(self) -> dict[str, Array]:
        sizes = np.full(len(self.spectrum.variances), self.effective_samples)
        return sampling.sampling_errors(self._scree.variances, sizes)

    def _loadings(self) -> dict[str, Array]:
        spectrum, modes, supplementary = self.spectrum, self._modes, self.recipe.supplementary
        loadings = modes.loadings(spectrum.components, spectrum.scree.feature_variances)
        shares = modes.explained(spectrum.components, spectrum.scree.feature_variances)
        loadings[:, supplementary] = modes.rotated(spectrum.supplementary)
        shares[supplementary] = np.square(spectrum.supplementary).sum(axis=0).clip(max=1)
        return {"loadings": loadings, "feature_variance_ratio": shares}

    def _pattern(self) -> dict[str, Array]:
        spectrum = self.spectrum
        deviations = feature_deviations(spectrum.scree.feature_variances, spectrum.scaling)
        deviations[self.recipe.supplementary] = np.sqrt(spectrum.supplementary_variances)
        return {"pattern": self["loadings"] * np.where(spectrum.scaling.valid, deviations, 0)}

    def _suggestions(self) -> dict[str, Array]:
        """Every rule that reads no data, and the one that chose k."""
        uneven = self._scree.samples < (1 - 1e-9) * self.spectrum.n_samples
        unfit = rules.misled(self.recipe.has_base_period, uneven)
        verdicts = {n: rules.verdict(n, self._scree) for n in rules.SIDE_BY_SIDE if n not in unfit}
        if isinstance(self.asked, float | str):
            name = self.asked if isinstance(self.asked, str) else f"{100 * self.asked:.12g}%"
            verdicts[name] = rules.Verdict(len(self.spectrum.variances))
        counts, are_minima = map(np.array, zip(*verdicts.values(), strict=True))
        names = np.array(list(verdicts), object)
        return {RULE: names, "suggested_components": counts, "suggestion_is_minimum": are_minima}

    def _dimension(self) -> dict[str, Array]:
        count, features = len(self.spectrum.variances), int(self.spectrum.scaling.valid.sum())
        measures = dimension.measures(self._scree, count, self.spectrum.n_samples, features)
        return {
            "dimension_measures": np.array(list(measures.values()), float),
            MEASURE: np.array(list(measures), object),
            BOUND: np.array(["lower", "upper"], object),
        }


_MAKERS: dict[str, _Maker] = {
    name: maker
    for maker, names in {
        Findings._shown: "components explained_variance explained_variance_ratio singular_values "
        "error_estimate feature_variance",
        Findings._known_variances: "scree",
        Findings._sampling_errors: "sampling_error effective_sample_size degenerate",
        Findings._loadings: "loadings feature_variance_ratio",
        Findings._pattern: "pattern",
        Findings._suggestions: f"{RULE} suggested_components suggestion_is_minimum",
        Findings._dimension: f"dimension_measures {MEASURE} {BOUND}",
    }.items()
    for name in names.split()
}
_OF_ROTATION: dict[str, _Maker] = dict.fromkeys(
    ("rotation_matrix", "mode_correlation", OTHER_MODE), Findings._rotation
)


def feature_deviations(feature_variances: Array, scaling: Scaling) -> Array:
    """Each feature's standard deviation before scales and weights; NaN where its weight is 0.

    The slope on a series of unit variance is the correlation with it, times this.
    """
    return safe_divide(np.sqrt(feature_variances), scaling.factor, np.nan)


def model_of(
    pca: "PCA", spectrum: Spectrum, prepared: Preprocessor, provenance: Provenance, along_time: bool
) -> Model["PCA"]:
    """The model of a spectrum, rotated as the validated `pca` asks."""
    scree, turn = spectrum.scree, None
    samples: Array | float | str | None = pca.effective_samples
    if pca.rotation:
        turn = rotation(np.sqrt(spectrum.variances)[:, None] * spectrum.components, pca.rotation)
    if not isinstance(samples, float):
        memory = spectrum.autocorrelations if along_time else None
        samples = sampling.effective_sample_size(scree.samples, memory)
    arrays = Findings(spectrum, prepared.recipe, turn, pca.n_components, samples)
    facts = {
        "n_samples": spectrum.n_samples,
        "divisor": spectrum.divisor,
        "total_variance": spectrum.total_variance,
        "rank": scree.rank,
        "independent_samples": scree.samples,
        "means": scree.means,
    }
    groups = {} if spectrum.summary is None else {SUMMARY: spectrum.summary}
    return Model(pca.method, pca, prepared, arrays, facts, provenance, groups)


def modes_of(model: Model["PCA"]) -> Modes:
    """The rotation of a PCA's model, if it has one."""
    if "rotation_matrix" not in model.arrays:
        return Modes(model.arrays["explained_variance"])
    return Modes(model.arrays["scree"][: model.n_components], model.arrays["rotation_matrix"])


def principal_axes(model: Model["PCA"]) -> Axes:
    """A PCA's model before any rotation, and so with orthonormal components."""
    modes = modes_of(model)
    components, facts = modes.principal(model.arrays["components"]), model.facts
    variances, total = modes.principal_variances, facts["total_variance"]
    return Axes(components, variances, model.scaling, total, facts["n_samples"])
