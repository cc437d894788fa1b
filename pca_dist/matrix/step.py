"""Step: a change to the values that is made to each block as it is read."""

from dataclasses import dataclass, fields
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

    def parameters(self) -> dict[str, object]:
        """Its name and what its user chose, without the fields that `fit` fills in."""
        chosen = (field.name for field in fields(self) if field.name not in self.learned)
        return {name: getattr(self, name) for name in ("name", *chosen)}

    def fit(self, data: "Matrix") -> Self:
        """This step with whatever it learns from the first data, for good."""
        return self

    def measure(self, data: "Matrix") -> Array | None:
        """A number for each sample, such as its sum, that `apply` then finds in
        `block.per_sample[self.name]`. `data` has all the features, also those not selected."""
        return None

    def apply(self, block: Block) -> Array:
        """The block's new values. Sparse ones should stay sparse, and the old ones as they are."""
        raise NotImplementedError
