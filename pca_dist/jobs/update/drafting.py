"""Write the next version of a model folder, with its scores and summaries, as a draft."""

import json
from dataclasses import asdict, dataclass

import numpy as np
import xarray as xr

from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.monitor.readings_format import READINGS, readings_to_dataset
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.pca.findings import principal_axes
from pca_dist.estimators.rewrites import check_not_rewritten
from pca_dist.jobs.update import options
from pca_dist.jobs.update.batch import Batch, Plan
from pca_dist.jobs.update.growth import is_snapshot
from pca_dist.jobs.update.review import Review
from pca_dist.jobs.update.summaries import Node, SummaryFiles, Tree
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.resources import Resources
from pca_dist.model.format import model_to_dataset
from pca_dist.model.variables import to_variables
from pca_dist.sources.selection import POSITIONS
from pca_dist.store.folders import Folder, Version
from pca_dist.store.formats.zarr_result import CHECK, seal, write_draft
from pca_dist.validation import as_names


@dataclass(frozen=True)
class Fitted:
    pca: PCA
    held_out: HeldOut | None
    tree: Tree


@dataclass(frozen=True)
class Draft:
    version: Version
    model: xr.Dataset
    nodes: list[Node]


def sealed_draft(
    folder: Folder, latest: Version | None, plan: Plan, reviewed: Review, fitted: Fitted
) -> Draft:
    config, batch, pca, files = plan.config, reviewed.batch, fitted.pca, SummaryFiles(folder)
    model, where = _with_angles(pca, plan), batch.whole.resources
    groups = (Monitor().watching(pca, fitted.held_out) if fitted.held_out else pca).to_datasets()
    if reviewed.check and reviewed.check.result is not None:
        groups[CHECK] = reviewed.check.result
        if (readings := reviewed.check.readings) and len(readings.gaps):
            groups[READINGS] = readings_to_dataset(readings)
    root = model
    if config.scores:
        scores, where = _scores(pca, batch)
        root = model.merge(scores, compat="override", join="exact")
    draft = folder.draft(latest)
    nodes = files.nodes(fitted.tree, draft)
    state = {
        "options": options.kept(config),
        "seen": asdict(batch.seen(config)),
        "summaries": nodes,
    }
    groups[""] = root.assign_attrs(update=json.dumps(state, separators=(",", ":")))
    try:
        write_draft(folder.path(draft.result), groups, where)
        files.write(fitted.tree, draft, pca.validated().tol)
        if not is_snapshot(batch.source):
            variables = as_names(pca.validated().variables)
            check_not_rewritten(batch.whole.source, variables, batch.has_same_values)
        seal(folder.path(draft.result))
    except BaseException:
        folder.discard(draft)
        raise
    return Draft(draft, model, nodes)


def _with_angles(pca: PCA, plan: Plan) -> xr.Dataset:
    alpha = json.dumps({"alpha": plan.config.limit_alpha})
    model = model_to_dataset(pca.model_).assign_attrs(monitor=alpha)
    if plan.earlier is None or plan.config.refit:
        return model
    turned = to_variables(_angles(plan.earlier.pca, pca), pca.model_.layout)
    return model.assign({name: variable.variable for name, variable in turned.data_vars.items()})


def _scores(pca: PCA, batch: Batch) -> tuple[xr.Dataset, Resources]:
    """Those of the revised and the new steps, lazily, and where to compute them."""
    steps = np.append(batch.revised, batch.new_steps)
    steps = steps if len(steps) else batch.steps
    scored, dim = batch.without_excluded(steps), batch.whole.series_dim
    scores = pca.score_dataset(scored)
    if len(batch.revised) and dim in scores.dims and dim not in scores.coords:
        scores = scores.assign_coords({dim: (dim, batch.start + steps, POSITIONS)})
    return scores, pca.scoring_resources(scored)


def _angles(old: PCA, new: PCA) -> dict[str, Array]:
    """How far each new mode has turned, in degrees; NaN for those that the old model lacks."""
    before, after = principal_axes(old.model_).components, principal_axes(new.model_).components
    products = after @ before.T
    cosines = {
        "component_angle": np.abs(products.diagonal()),
        "principal_angle": np.linalg.svd(products, compute_uv=False),
    }
    missing = np.full(len(after) - min(products.shape), np.nan)
    return {
        name: np.append(np.degrees(np.arccos(values.clip(max=1))), missing)
        for name, values in cosines.items()
    }
