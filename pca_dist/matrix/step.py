"""Step: a change to the values that is made to each block as it is read."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

from pca_dist.linalg.arrays import Array
from pca_dist.matrix.block import Block

if TYPE_CHECKING:
    from pca_dist.matrix.matrix import Matrix


@dataclass(frozen=True)
class Step:
    """A subclass is a frozen dataclass of plain parameters, which are saved with the model.

    Steps come before centring and scaling. Only `apply` must be written.
    """

    name: ClassVar[str]  # in configs and results
    learned: ClassVar[tuple[str, ...]] = ()  # the fields that `fit` fills in
    measures: ClassVar[bool] = False  # whether it has a `measure`. Then it must be the first step

    def unfitted(self) -> Self:
        """With only the parameters that its user chose."""
        return type(self)(**{k: v for k, v in vars(self).items() if k not in self.learned})

    def fit(self, data: "Matrix") -> Self:
        """This step with whatever it learns from the first data, as the earlier steps leave it."""
        return self

    def measure(self, data: "Matrix") -> Array:
        """A number for each sample, such as its sum, that `apply` then finds in
        `block.per_sample[self.name]`. `data` has all the features, also those not selected."""
        raise NotImplementedError

    def apply(self, block: Block) -> Array:
        """The block's new values. Sparse ones should stay sparse, and the old ones as they are."""
        raise NotImplementedError
