"""What each format takes of an estimator and its scores."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pca_dist.errors import DataError, NotFoundError, OutputExistsError, ParameterError
from pca_dist.estimators.affine import affine_map
from pca_dist.matrix.lazy import computed
from pca_dist.matrix.resources import Resources
from pca_dist.store.annotation import COMPONENTS, FACTS, SCORES, Annotation
from pca_dist.store.outputs import Content, Output
from pca_dist.store.publishing import members
from pca_dist.store.results import listing

if TYPE_CHECKING:
    from pca_dist.estimators.estimator import Estimator

# Some samples' lazy scores, and where to compute them.
Scored = tuple[xr.Dataset, Resources]
_NAME_THEM = "Name the samples: export(path, X), or pca-dist transform RESULT SOURCE OUTPUT."


def save(estimator: "Estimator", output: Output) -> None:
    """Publish the model alone."""
    if "scores" in members(listing(output.location)):
        raise OutputExistsError(
            f"{output.location} also holds scores, which a saved model does not, so they would be "
            "lost. Save to another path, or delete that result first."
        )
    output.save(estimator.to_datasets(), estimator._resources())


def export(estimator: "Estimator", output: Output, scored: Callable[[], Scored] | None) -> None:
    """Publish what the output's format holds. `scored` gives the samples. Without it, a whole
    result holds none, AnnData takes its own, and any other format those of the model's source."""
    content = output.format.content
    if content is Content.AFFINE:
        resources = estimator._resources()
        return output.save({"": affine_map(estimator._sample_scorer(), resources)}, resources)
    if scored is None and content is Content.RESULT:
        return save(estimator, output)
    scores, resources = scored() if scored else _default_samples(estimator, output)
    if content is Content.RESULT:
        return output.save(with_scores(estimator.to_datasets(), scores), resources)
    return output.save({"": for_format(estimator, scores, content)}, resources)


def _default_samples(estimator: "Estimator", output: Output) -> Scored:
    if output.format.content is Content.ANNOTATION:
        return as_fitted(estimator, output.location)
    if not (source := estimator.model_.provenance["source"]):
        raise ParameterError(
            f"This model was fitted to data in memory, and keeps no scores. {_NAME_THEM}"
        )
    try:
        return as_fitted(estimator, source)
    except NotFoundError as error:
        raise NotFoundError(f"The model's source {source} is gone. {_NAME_THEM}") from error


def scores_of(estimator: "Estimator", X: object) -> Scored:
    """The scores of all the samples of some data."""
    scorer = estimator._sample_scorer()
    data = scorer.match(X)
    return scorer.score_dataset(data), scorer.scoring_resources(data)


def as_fitted(estimator: "Estimator", X: object) -> Scored:
    """The scores of those samples that pass the filters of the fit."""
    scorer = estimator._sample_scorer()
    if scorer.model_.parts:
        return scores_of(scorer, scorer.prepare(X))
    parameters = scorer.validated()._common_parameters()
    return scores_of(scorer, scorer.model_.preprocessor.open_batch(X, parameters, None))


def with_scores(model: dict[str, xr.Dataset], scores: xr.Dataset) -> dict[str, xr.Dataset]:
    """A model's datasets, with scores beside its variables."""
    return model | {"": model[""].merge(scores, compat="override", join="exact")}


def for_format(estimator: "Estimator", scores: xr.Dataset, content: Content) -> xr.Dataset:
    """Scores, with as much of the model as a format needs beside them."""
    if content is not Content.ANNOTATION:
        return scores
    result = with_scores(estimator.to_datasets(), scores)[""]
    return result.drop_attrs(deep=False).assign_attrs(parameters=result.attrs["parameters"])


def annotate(estimator: "Estimator", adata: Any) -> None:
    if not all(hasattr(adata, name) for name in ("obsm", "varm", "uns")):
        raise DataError(f"annotate takes an AnnData object, not a {type(adata).__name__}.")
    scored, resources = as_fitted(estimator, adata)
    result = for_format(estimator, scored, Content.ANNOTATION)
    annotation = Annotation.of(result, adata.obs_names, adata.var_names)
    values, rows = computed(annotation.scores.data, resources, "Scoring"), annotation.rows
    scores = np.full((adata.n_obs, values.shape[1]), np.nan, values.dtype)
    scores[rows] = values
    elements = {SCORES: scores, COMPONENTS: annotation.components, FACTS: annotation.facts}
    for (collection, key), element in elements.items():
        if element is None:  # an earlier one would not belong to these scores
            getattr(adata, collection).pop(key, None)
        else:
            getattr(adata, collection)[key] = element
