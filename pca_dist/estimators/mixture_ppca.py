"""A mixture of probabilistic PCAs (Tipping and Bishop, 1999)."""

import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pca_dist.errors import ParameterError
from pca_dist.estimators.density import Density, check_room_for_noise, loading_parameters
from pca_dist.estimators.outputs import explained, fitted
from pca_dist.estimators.relative import Components, Gain, MaxIter
from pca_dist.linalg.arrays import Array, read_only, safe_divide, spread
from pca_dist.linalg.relatives.gaussian import Gaussian
from pca_dist.linalg.relatives.mixture import Mixture
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import MarginalScorer, Scorer
from pca_dist.matrix.sizing import Needs
from pca_dist.model.model import Model
from pca_dist.solvers.relatives.em import maximise
from pca_dist.solvers.relatives.prepared import PreparedRows, needs_in_floats, sample_rows
from pca_dist.validation import Count, described

# As a share of the mean variance. Distances are expanded into products, which cancel digits.
_NOISE_FLOOR = 1e-9


@dataclass(eq=False, repr=False)
class MixturePPCA(Density):
    """Clusters that each have their own mean, components and noise, in order of their weights.

    Several starts are tried on a sample, and the best goes on by EM, one pass for each iteration.
    A sample's scores are its posterior means in its most probable cluster.
    """

    method: ClassVar[str] = "mixture-ppca"

    n_components: Components = 1
    _: KW_ONLY
    n_clusters: Annotated[Count, described("How many clusters.")] = 2
    n_init: Annotated[Count, described("How many starts to try on a sample.")] = 4
    tol: Gain = 1e-4
    max_iter: MaxIter = 500

    components_ = fitted("cluster_components", "(n_clusters, n_components, n_features).")
    weights_ = fitted("cluster_weight", "The share of the samples in each cluster.")
    noise_variance_ = fitted("cluster_noise_variance", "Of each cluster, about its components.")

    @property
    def means_(self) -> Array:
        """(n_clusters, n_features), in the data's units."""
        model = self.model_
        return read_only(model.scaling.restored_active(model.active("cluster_mean"), None))

    def _needs(self, data: Matrix) -> Needs:
        size, width = data.layout.size, self.n_clusters * (self.n_components + 1)
        wanted, least = max(4096, 20 * width), 2 * width
        sample = sample_rows(data, wanted, 6, least)
        resident = size * (4 * sample + (40 + 3 * self.n_init) * width)
        row, summary = 2 * size + 6 * width, 2 * size * width
        return needs_in_floats("em", row, summary, resident, sweeps=12, sample=sample * size)

    def _fit(self, data: Matrix) -> Model[Self]:
        rows, count = PreparedRows(data, self._needs(data), self.random_state), self.n_components
        check_room_for_noise(count, rows.size, rows.n_samples)
        if self.n_clusters > rows.n_samples:
            raise ParameterError(
                f"n_clusters={self.n_clusters} is more than the {rows.n_samples} samples that "
                "hold values. Ask for fewer."
            )
        floor = _NOISE_FLOOR * rows.variances.mean()
        starts = _starts(rows.sample, self, floor)
        model, ascent, _ = maximise(rows, starts, count, floor, self.tol, self.max_iter)
        order = np.argsort(-model.weights, kind="stable")
        weights, parts = model.weights[order], [model.parts[cluster] for cluster in order]
        axes, variances = map(np.array, zip(*(part.principal() for part in parts), strict=True))
        arrays = explained(weights @ variances, rows.variances.sum() * (1 - 1 / rows.n_samples))
        arrays |= {
            "cluster_components": axes,
            "cluster_mean": np.array([part.mean for part in parts]),
            "cluster_weight": weights,
            "cluster_variance": variances,
            "cluster_noise_variance": np.array([part.noise for part in parts]),
            "convergence": ascent.history,
        }
        free = len(parts) * (loading_parameters(rows.size, count) + 2) - 1
        facts = {"iterations": ascent.iterations, "n_parameters": free, "n_samples": rows.n_samples}
        return self._model_of(data, rows.scaling, arrays, facts, ["em"], rows.passes)

    def _scorer(self, model: Model["MixturePPCA"]) -> Scorer:
        mixture, scaling, count = _mixture(model), model.scaling, model.n_components
        kernel = partial(_columns, model=mixture, stretches=np.log(scaling.active_factor))
        outputs = {"scores": count, "log_likelihood": 1, "cluster_label": 1}
        outputs["cluster_probability"] = clusters = len(mixture.parts)
        scratch = 6 * clusters * (count + 1) + 6 * scaling.n_active + 4 * count**2
        return MarginalScorer.of_rows(scaling, kernel, outputs, scratch)

    def predict(self, X: object) -> Any:
        """The most probable cluster of each sample of `X`, from 0; -1 if it holds no value."""
        return self._output(self._for_scoring(X), "cluster_label")

    def predict_proba(self, X: object) -> Any:
        """The probability of each cluster for each sample of `X`, of shape (*samples, cluster)."""
        return self._output(self._for_scoring(X), "cluster_probability")

    def reconstruct(self, X: object) -> Any:
        """`X` with each sample less its noise, according to its most probable cluster."""
        return self._split(X, partial(_denoised, model=_mixture(self.model_)), parts=1)[0]

    def inverse_transform(self, X: object) -> Any:
        raise ParameterError(
            "A mixture's scores do not say which cluster they belong to. Use reconstruct(data)."
        )

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        sizes = rng.multinomial(count, self.weights_ / self.weights_.sum())
        parts = zip(_mixture(self.model_).parts, sizes, strict=True)
        drawn = rng.permutation(np.concatenate([part.draw(size, rng) for part, size in parts]))
        return spread(drawn, self.model_.scaling.active)


def _mixture(model: Model["MixturePPCA"]) -> Mixture:
    """The model's mixture, on the active features."""
    shapes = model.active("cluster_mean"), model.active("cluster_components")
    variances = model.arrays["cluster_variance"], model.arrays["cluster_noise_variance"]
    parts = tuple(map(Gaussian.of_axes, *shapes, *variances))
    return Mixture(model.arrays["cluster_weight"], parts)


def _starts(sample: Array, parameters: MixturePPCA, floor: float) -> Iterator[Mixture]:
    """The starts for EM. K-means finds clusters that lie apart. Every other start sorts the samples
    by the line through the mean that they are nearest to, which finds subspaces that cross."""
    rng, clusters = np.random.default_rng(parameters.random_state), parameters.n_clusters
    for trial in range(parameters.n_init):
        if trial % 2:
            seeds = sample[rng.choice(len(sample), clusters, replace=False)]
            labels = safe_divide(np.abs(sample @ seeds.T), np.linalg.norm(seeds, axis=1)).argmax(1)
        else:
            from sklearn.cluster import KMeans  # slow to import

            means = KMeans(clusters, n_init=1, max_iter=20, random_state=rng.integers(2**31))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # an empty cluster is fine
                labels = means.fit(sample).labels_
        yield Mixture.near(sample, labels, clusters, parameters.n_components, floor)


def _columns(values: Array, model: Mixture, stretches: Array) -> Array:
    """`stretches` take each feature's density from the prepared units to its own."""
    gaps = np.isnan(values)
    posterior = model.posterior_with_gaps if gaps.any() else model.posterior
    likelihood, shares, scores = posterior(values)[:3]
    labels = shares.argmax(axis=0)
    chosen = scores[labels, :, np.arange(len(labels))]
    return np.column_stack([chosen, likelihood + ~gaps @ stretches, labels, shares.T])


def _denoised(values: Array, model: Mixture) -> Array:
    _, shares, scores, _ = model.posterior(values)
    labels, result = shares.argmax(axis=0), np.empty_like(values)
    for cluster, part in enumerate(model.parts):
        members = labels == cluster
        result[members] = scores[cluster].T[members] @ part.loadings + part.mean
    return result
