"""The one pass of a bootstrap: sums over short stretches of the fitted samples."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pca_dist.estimators.pca.findings import modes_of, principal_axes
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.differences import Differences, most_loose_ends, neighbour_links
from pca_dist.linalg.replicates import Stretches
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.block import Block
from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Needs
from pca_dist.model.model import Model
from pca_dist.preprocess.series import series_positions

if TYPE_CHECKING:
    from pca_dist.estimators.pca import PCA

# So many give a spread to within 5%. A longer series has several samples in each.
_STRETCHES = 256


@dataclass(frozen=True)
class Summed:
    """A component is the sum of the samples, each times its *dual* score. So the part of them that
    lies outside the basis, the *residual*, adds the variance Σ dual² residual² to it."""

    samples: int
    by_stretch: dict[int, tuple[Array, Array]]  # the products of the scores; the squared residuals
    weighted_squares: Array  # (modes, features): Σ dual² residual²
    squares: Array  # (modes + features,): of the dual scores, and then of the residuals
    differences: Differences  # of the same columns

    def merge(self, other: "Summed") -> "Summed":
        ours, theirs = self.by_stretch, other.by_stretch
        shared = {
            n: (ours[n][0] + theirs[n][0], ours[n][1] + theirs[n][1]) for n in ours.keys() & theirs
        }
        return Summed(
            self.samples + other.samples,
            ours | theirs | shared,
            self.weighted_squares + other.weighted_squares,
            self.squares + other.squares,
            self.differences.merge(other.differences),
        )

    @functools.cached_property
    def stretches(self) -> Stretches:
        in_order = (self.by_stretch[number] for number in sorted(self.by_stretch))
        return Stretches(*map(np.array, zip(*in_order, strict=True)))

    @property
    def stretch_variances(self) -> Array:
        """(stretches, modes): the mean square of each principal score."""
        sums = self.stretches.products.diagonal(axis1=1, axis2=2)
        return safe_divide(sums[:, 1 : 1 + len(self.weighted_squares)], sums[:, :1])

    @property
    def score_persistence(self) -> Array:
        return self._persistence[: len(self.weighted_squares)]

    def outside_variances(self) -> Array:
        """(modes, features): what the residuals add to the variance of each component."""
        both = np.outer(*np.split(self._persistence, [len(self.weighted_squares)]))
        return self.weighted_squares * (1 + both) / (1 - both)

    @property
    def _persistence(self) -> Array:
        return self.differences.autocorrelation(self.squares / self.samples, np.array(self.samples))


def summed_by_stretch(model: Model["PCA"], data: Matrix, basis: Array, replicates: int) -> Summed:
    """One pass over the fitted samples. Its plan has room for so many replicates afterwards."""
    modes, positions, samples = modes_of(model), series_positions(data), data.shape[0]
    precision = safe_divide(1, modes.principal_variances * model.facts["divisor"])
    principal = principal_axes(model).components[:, model.scaling.active] @ basis.T
    duals = modes.components(precision[:, None] * principal).T
    count = min(samples, _STRETCHES)
    stretch = positions.argsort().argsort() * count // samples
    data = data.with_per_sample(stretch=stretch, links=neighbour_links(positions))
    (size, features), kept = basis.shape, model.n_components
    summary = 8 * ((kept + 4 + most_loose_ends(positions)) * features + count * size**2 // 4)
    needs = Needs(
        "the bootstrap",
        per_slab_line=8 * (5 * features + 2 * size),
        per_task=2 * summary,
        summary=summary,
        resident=basis.nbytes + 48 * samples,
        algebra=8
        * (
            (2 * count + kept) * size**2
            + 3 * replicates * kept * size
            + (size + 10 * kept) * features
        ),
    )
    of = functools.partial(_of_block, model.scaling, basis, duals, needs.slab_lines)
    return Blocks.of(data, needs).reduce(of, "Resampling")


def _of_block(scaling: Scaling, basis: Array, duals: Array, slab_rows: int, block: Block) -> Summed:
    sums = (_of_slab(scaling, basis, duals, slab) for slab in block.slabs(slab_rows))
    return functools.reduce(Summed.merge, sums)


def _of_slab(scaling: Scaling, basis: Array, duals: Array, slab: Block) -> Summed:
    values, vectors = scaling.prepared_active(slab.values, slab.per_sample), slab.per_sample
    weights = vectors.get("weight", np.ones(len(values)))
    # The fit has refused any other gaps, so these samples are empty.
    empty = np.isnan(values[:, 0]) | (weights == 0)
    values[empty], weights = 0, np.where(empty, 0, weights)
    scores = values @ basis.T
    columns = np.empty((len(values), duals.shape[1] + values.shape[1]))
    dual, residuals = np.split(columns, [duals.shape[1]], axis=1)
    dual[:] = scores @ duals
    np.subtract(values, scores @ basis, out=residuals)
    squares = np.square(columns)
    dual_squares, residual_squares = np.split(squares, [duals.shape[1]], axis=1)
    rows = np.sqrt(weights)[:, None] * np.column_stack([np.ones(len(scores)), scores])
    outside, by_stretch = weights * residual_squares.sum(axis=1), {}
    for number in np.unique(vectors["stretch"][~empty]):
        within = vectors["stretch"] == number
        by_stretch[int(number)] = rows[within].T @ rows[within], outside[within].sum()
    columns[empty] = np.nan
    return Summed(
        int((~empty).sum()),
        by_stretch,
        (dual_squares.T * weights**2) @ residual_squares,
        squares.sum(axis=0),
        Differences.of(columns, vectors["links"]),
    )
