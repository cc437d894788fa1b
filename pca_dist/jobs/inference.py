"""Regress a field on a result's scores, or bootstrap a result, and publish what comes of it."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import xarray as xr

from pca_dist.config import Config
from pca_dist.description import Description
from pca_dist.description.inference import of_bootstrap, of_regression
from pca_dist.errors import ParameterError
from pca_dist.estimators.loading import load
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.regression import regress
from pca_dist.jobs.stages import Stage, publish, resources
from pca_dist.preprocess.opening import resources_for
from pca_dist.preprocess.parameters import RUNTIME_PARAMETERS, CommonParameters
from pca_dist.store.outputs import Output


def run_regress(config: Config, stage: Stage) -> Description:
    given = _given(config, [field.name for field in fields(CommonParameters)])
    given |= config.model_dump(include={"alpha"}, exclude_none=True)
    return of_regression(_run(config, stage, lambda: regress(config.model, config.source, **given)))


def run_bootstrap(config: Config, stage: Stage) -> Description:
    given = _given(config, [*RUNTIME_PARAMETERS, "random_state"])
    asked = config.model_dump(include={"alpha", "block_length", "sample_weight"}, exclude_none=True)

    def intervals() -> xr.Dataset:
        pca = load(str(config.model))._sample_scorer()
        if not isinstance(pca, PCA):
            raise ParameterError(
                f"{config.model} holds a {type(pca).__name__}, and a bootstrap is for one PCA."
            )
        pca.set_params(**given)
        return pca.bootstrap(config.source, config.replicates, **asked)

    return of_bootstrap(_run(config, stage, intervals))


def _given(config: Config, allowed: list[str]) -> dict[str, Any]:
    """The parameters under `method` that differ from their defaults."""
    given = {name: getattr(config.method, name) for name in config.changed_parameters()}
    if others := [name for name in given if name not in allowed]:
        raise ParameterError(f"method.{others[0]} has no meaning for {config.job}. Remove it.")
    return given


def _run(config: Config, stage: Stage, work: Callable[[], xr.Dataset]) -> xr.Dataset:
    """Do the work and publish its dataset, which then also says where it lies."""
    inputs = [config.source, config.model]
    output = Output.checked(config.output, config.job, config.overwrite, inputs)
    with resources(config):
        result = stage(config.job, work).assign_attrs(model=config.model, source=config.source)
        here = resources_for(None, CommonParameters(memory_limit=config.method.memory_limit))
        publish(
            output, stage, "write", lambda at, given: output.write(at, {"": given}, here), result
        )
    return result.assign_attrs(result=output.location)
