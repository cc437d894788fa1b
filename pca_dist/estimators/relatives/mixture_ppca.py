"""A mixture of probabilistic PCAs (Tipping and Bishop, 1999)."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

from pca_dist.errors import ParameterError
from pca_dist.estimators import parameters as p
from pca_dist.estimators.relatives.base import (
    Components,
    Count,
    Gain,
    MaxIter,
    RowMap,
    explained,
    saved,
)
from pca_dist.estimators.relatives.density import Density, check_room_for_noise, loading_parameters
from pca_dist.estimators.relatives.state import Found
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.linalg.relatives.gaussian import Gaussian
from pca_dist.linalg.relatives.mixture import Mixture
from pca_dist.solvers.problem import Problem
from pca_dist.solvers.relatives.em import maximise
from pca_dist.solvers.relatives.footprint import Footprint, sample_rows
from pca_dist.solvers.relatives.prepared import Prepared
from pca_dist.solvers.relatives.slabs import Slab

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
    n_clusters: Annotated[Count, p.described("How many clusters.")] = 2
    n_init: Annotated[Count, p.described("How many starts to try on a sample.")] = 4
    tol: Gain = 1e-4
    max_iter: MaxIter = 500

    components_ = saved("cluster_components", "(n_clusters, n_components, n_features).")
    weights_ = saved("cluster_weight", "The share of the samples in each cluster.")
    noise_variance_ = saved("cluster_noise_variance", "Of each cluster, about its components.")

    @property
    def means_(self) -> Array:
        """(n_clusters, n_features), in the data's units."""
        return self._found.frame.restore(self._found.arrays["cluster_mean"], None)

    def _footprint(self, problem: Problem, settings: Any) -> Footprint:
        size, width = problem.layout.size, settings.n_clusters * (settings.n_components + 1)
        wanted, least = max(4096, 20 * width), 2 * width
        sample = sample_rows(problem.table, problem.resources, wanted, 6, least)
        own = size * (6 * sample + (40 + 3 * settings.n_init) * width)
        return Footprint("em", 2 * size + 6 * width, 2 * size * width, own, 12, sample)

    def _solve(self, problem: Problem, settings: Any) -> Found:
        rows, count = Prepared(problem, self._footprint(problem, settings)), settings.n_components
        check_room_for_noise(count, rows.frame.size, rows.n_samples)
        if settings.n_clusters > rows.n_samples:
            raise ParameterError(
                f"n_clusters={settings.n_clusters} is more than the {rows.n_samples} samples that "
                "hold values. Ask for fewer."
            )
        floor = _NOISE_FLOOR * rows.variances.mean()
        starts = _starts(rows.sample, settings, floor)
        model, ascent, _ = maximise(rows, starts, count, floor, settings.tol, settings.max_iter)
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
        free = len(parts) * (loading_parameters(rows.frame.size, count) + 2) - 1
        facts = {"iterations": ascent.iterations, "n_parameters": free}
        return Found(rows.frame, arrays, facts, "em", rows.passes, rows.n_samples)

    def _mixture(self) -> Mixture:
        names = ("mean", "components", "variance", "noise_variance")
        parts = map(Gaussian.of_axes, *(self._found.arrays[f"cluster_{name}"] for name in names))
        return Mixture(self.weights_, tuple(parts))

    def _scorer(self) -> tuple[RowMap, dict[str, int]]:
        widths = {"scores": self.n_components_, "log_likelihood": 1, "cluster_label": 1}
        kernel = partial(_columns, model=self._mixture(), stretch=self._stretch.sum())
        return kernel, widths | {"cluster_probability": len(self.weights_)}

    def predict(self, X: Any) -> Any:
        """Each sample's most probable cluster, from 0; -1 for one that holds no value."""
        return self._output(X, "cluster_label")

    def predict_proba(self, X: Any) -> Any:
        """The probability of each cluster, for each sample."""
        return self._output(X, "cluster_probability")

    def reconstruct(self, X: Any) -> Any:
        """Each sample less its noise, according to its most probable cluster."""
        denoise = self._guarded(partial(_denoised, model=self._mixture()))
        kernel = partial(_restored, denoise=denoise, restore=self._found.frame.restore)
        return self._as_data(self._table(X), kernel)[0]

    def inverse_transform(self, X: Any) -> Any:
        raise ParameterError(
            "A mixture's scores do not say which cluster they belong to. Use reconstruct(data)."
        )

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        sizes = rng.multinomial(count, self.weights_ / self.weights_.sum())
        parts = zip(self._mixture().parts, sizes, strict=True)
        return rng.permutation(np.concatenate([part.draw(size, rng) for part, size in parts]))

    def to_dataset(self) -> xr.Dataset:
        return _renamed(super().to_dataset(), "cluster_components", "components")

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        return super().from_datasets({"": _renamed(groups[""], "components", "cluster_components")})


def _renamed(dataset: xr.Dataset, old: str, new: str) -> xr.Dataset:
    names = (str(name) for name in dataset.data_vars if str(name).startswith(old))
    return dataset.rename_vars({name: new + name.removeprefix(old) for name in names})


def _starts(sample: Array, settings: Any, floor: float) -> Iterator[Mixture]:
    """K-means finds clusters that lie apart. Every other start sorts the samples by the line
    through the mean that they are nearest to, which finds subspaces that cross."""
    rng, clusters = np.random.default_rng(settings.random_state), settings.n_clusters
    for trial in range(settings.n_init):
        if trial % 2:
            seeds = sample[rng.choice(len(sample), clusters, replace=False)]
            labels = quotient(np.abs(sample @ seeds.T), np.linalg.norm(seeds, axis=1)).argmax(1)
        else:
            from sklearn.cluster import KMeans  # slow to import

            means = KMeans(clusters, n_init=1, max_iter=20, random_state=rng.integers(2**31))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # an empty cluster is fine
                labels = means.fit(sample).labels_
        yield Mixture.near(sample, labels, clusters, settings.n_components, floor)


def _columns(values: Array, model: Mixture, stretch: float) -> Array:
    likelihood, shares, scores, _ = model.posterior(values)
    labels = shares.argmax(axis=0)
    own = scores[labels, :, np.arange(len(labels))]
    return np.column_stack([own, likelihood + stretch, labels, shares.T])


def _denoised(values: Array, model: Mixture) -> Array:
    _, shares, scores, _ = model.posterior(values)
    labels, result = shares.argmax(axis=0), np.empty_like(values)
    for cluster, part in enumerate(model.parts):
        own = labels == cluster
        result[own] = scores[cluster].T[own] @ part.loadings + part.mean
    return result


def _restored(slab: Slab, denoise: Any, restore: Any) -> Array:
    return restore(denoise(slab), slab)
