"""Step: a change to the values that is made to each block as it is read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.linalg.feature_moments import FeatureMoments
from pca_dist.linalg.scaling import Recipe, Scaling
from pca_dist.matrix.block import Block

if TYPE_CHECKING:
    from pca_dist.matrix.matrix import Matrix

# A learned array with a value for each feature, or None before the fit.
PerFeature: TypeAlias = Any
# A function of each value by itself, which leaves 0 as it is.
Elementwise: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True)
class Step:
    """A subclass is a frozen dataclass. Its fields have defaults, and are saved with the model:
    plain values as JSON, and `PerFeature` arrays as labelled variables.

    Steps come before centring and scaling. Each method has a default that does nothing.
    """

    name: ClassVar[str]  # in configs and results
    learned: ClassVar[tuple[str, ...]] = ()  # the fields that `fit` fills in
    transient: ClassVar[tuple[str, ...]] = ()  # those that `opened` fills in, which are not saved
    shared: ClassVar[tuple[str, ...]] = ()  # those that `fit` and `loaded` fill in, likewise
    measures: ClassVar[bool] = False  # whether it has a `measure`. Such steps come first
    changes_values: ClassVar[bool] = True  # those of a sample without gaps
    fills_gaps: ClassVar[bool] = False  # in a fit. Scores are then by least squares

    @classmethod
    def of(cls, parameters: Any) -> Self | None:
        """The step that an estimator's named parameters ask for, if they do."""
        return None

    def opened(self, data: "Matrix") -> Self:
        """Check a source with all its features, and take what is needed from its labels."""
        return self

    def measure(self, block: Block) -> Array:
        """Tallies of shape (rows, any), which add up over the tiles of a sample. They run over
        all the source's features, selected or not, and `block.columns` counts those."""
        raise NotImplementedError

    def conclude(self, tallies: Array, samples: Array) -> Array:
        """From the tallies of whole samples to what `apply` finds in `block.per_sample[name]`."""
        return tallies

    @property
    def surveys(self) -> Elementwise | None:
        """If the step learns from moments: the function of the values whose moments it is given.
        Such steps share one pass, so each must allow for those before it."""
        return None

    @property
    def own_passes(self) -> int:
        """How many passes `fit` makes itself."""
        return 0

    @property
    def fits_measurements(self) -> bool:
        """Whether `fit` needs what the step measures of each sample, which is then its pass."""
        return False

    @property
    def most_features(self) -> int | None:
        """How many features `choose` keeps, if that is known beforehand."""
        return None

    def choose(self, moments: FeatureMoments) -> Array | None:
        """For each feature, whether to keep it. The others cost nothing from then on."""
        return None

    def fit(self, data: "Matrix", moments: FeatureMoments | None) -> Self:
        """This step with whatever it learns from the first data, as the earlier steps leave it."""
        return self

    def counting(self, data: "Matrix", moments: FeatureMoments, is_all: bool) -> Self:
        """A fitted step that fills gaps, once it has counted those of some or all the samples."""
        return self

    def after(self, earlier: Self) -> Self:
        """The step of a batch, with its counts added to those of the samples before it."""
        return self

    def fixing(self, recipe: Recipe) -> Recipe:
        """The recipe of the linear stage, with whatever the fitted step has settled of it."""
        return recipe

    def loaded(self, scaling: Scaling) -> Self:
        """The step with what it shares with its model's scaling, and so does not save itself."""
        return self

    @property
    def densifies(self) -> bool:
        """Whether `apply` makes sparse blocks dense."""
        return False

    @property
    def note(self) -> str:
        """What the fitted step did, for the summary."""
        return ""

    def apply(self, block: Block) -> Array:
        """The block's new values. Sparse ones should stay sparse, and the old ones as they are.
        A step that measures must treat all columns alike."""
        return block.values

    def invert(self, values: Array) -> Array:
        """Undo `apply` on dense, whole rows, as far as that is possible."""
        return values

    def folded_into(self, matrix: Array, valid: Array) -> Array | None:
        """The matrix that does to a sample what this step and then `matrix` do, if there is one.
        The sample has values at just the `valid` features."""
        return None if self.changes_values else matrix

    def unfitted(self) -> Self:
        """With only the parameters that its user chose."""
        derived = self.learned + self.transient + self.shared
        return type(self)(**{k: v for k, v in vars(self).items() if k not in derived})

    @property
    def arrays(self) -> dict[str, Array]:
        """What it has learned: a value for each feature, or a table of its own."""
        values = {name: getattr(self, name) for name in self.learned}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def narrowed(self, kept: Array) -> Self:
        """For only the features at these positions."""
        vectors = {name: array for name, array in self.arrays.items() if array.ndim == 1}
        return replace(self, **{name: vector[kept] for name, vector in vectors.items()})
