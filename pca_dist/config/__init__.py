"""A config: one job, from YAML, from the command line or from Prefect's form."""

import functools
import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field

import pca_dist
from pca_dist.config.schedule import Schedule, as_schedule
from pca_dist.config.text import read_yaml, screen_for_secrets
from pca_dist.errors import ParameterError
from pca_dist.estimators.methods import METHODS
from pca_dist.sources.choices import as_span
from pca_dist.sources.locations import normalise, normalise_source
from pca_dist.validation import AnyCase, Size, parameter_model, validated

_SOURCES = ("source", "second_source", "reference")
_PATHS = ("output", "model")
_JOBS_OF = {
    "model": ("transform", "monitor", "regress", "bootstrap"),
    "alpha": ("update", "monitor", "regress", "bootstrap"),
    "orient": ("fit", "update"),
    **dict.fromkeys(("replicates", "block_length"), ("bootstrap",)),
    **dict.fromkeys(("reference", "only_new"), ("monitor",)),
    **dict.fromkeys(("fail_on_alarm", "keep"), ("update", "monitor")),
    "baseline": ("transform", "monitor"),
    "for_each": ("fit",),
    "second_source": ("fit",),
    **dict.fromkeys(("check", "if_held", "hold_on_drift", "refit", "window"), ("update",)),
}


class _Strict(pydantic.BaseModel):
    # Prefect logs pydantic's own messages, when it validates the parameters of a run.
    model_config = pydantic.ConfigDict(extra="forbid", hide_input_in_errors=True)


class LocalWorkers(_Strict):
    """A LocalCluster of a chosen size."""

    workers: int | None = Field(None, ge=1, le=1024, description="How many processes.")
    threads: int | None = Field(None, ge=1, le=1024, description="Threads in each.")
    memory: Size = Field(None, description="The memory limit of each.")


def _cluster(value: object) -> object:
    if isinstance(value, Mapping):
        return validated(LocalWorkers, value, section="cluster")
    if not isinstance(value, str):
        return value
    if (name := value.strip().lower()) in ("threads", "local"):
        return name
    if "@" in value:
        raise ParameterError(
            "The address in cluster may not hold credentials, since it is logged and saved. Give "
            "it as in tls://host:8786, and put the certificates in Dask's own configuration."
        )
    if not value.strip().rpartition(":")[2].rstrip("/").isdigit():
        raise ValueError("give threads, local, or a scheduler's address such as tcp://host:8786")
    return normalise(value.strip()) if "://" in value else value.strip()


@functools.cache
def _method_model(method: str) -> type[pydantic.BaseModel]:
    estimator = METHODS[method]
    name: Any = (Literal[estimator.method], estimator.method)
    return pydantic.create_model(estimator.__name__, __base__=parameter_model(estimator), name=name)


def parameter_names(method: str | None) -> list[str]:
    """List the parameters of a method, by default PCA. One that is not known has none."""
    name = (method or "pca").strip().lower()
    return list(_method_model(name).model_fields) if name in METHODS else []


def _method(value: object) -> object:
    value = {"name": value} if isinstance(value, str) else {} if value is None else value
    if isinstance(value, pydantic.BaseModel):
        value = {key: given for key, given in value if key in {"name", *value.model_fields_set}}
    if not isinstance(value, Mapping):
        raise ValueError("give the name of a method, or its parameters by name")
    name = str(value.get("name", "pca")).strip().lower()
    if name not in METHODS:
        raise ParameterError(
            f"method.name={name!r} is not known. Use one of: {', '.join(METHODS)}."
        )
    return validated(_method_model(name), {**value, "name": name}, "method", Config.model_fields)


class _AnyMethod:
    """Describes every method in the schema for Prefect's form. Only that imports them all."""

    def __get_pydantic_json_schema__(self, _: Any, handler: pydantic.GetJsonSchemaHandler) -> Any:
        union: Any = functools.reduce(operator.or_, map(_method_model, METHODS))
        return handler(pydantic.TypeAdapter(union).core_schema)


Job = Literal["fit", "update", "transform", "monitor", "regress", "bootstrap"]
Location = Annotated[str, Field(min_length=1), pydantic.AfterValidator(normalise)]
# Several files are validated into one text, as jobs and results hold them.
if TYPE_CHECKING:
    SourceLocation = str
else:
    SourceLocation = Annotated[
        str | list[str], Field(min_length=1), pydantic.AfterValidator(normalise_source)
    ]


class Config(_Strict):
    """One job."""

    job: Annotated[Job, AnyCase] = Field("fit", description="What to do.")
    source: SourceLocation = Field(description="The data: a path or a URL, or a list of files.")
    second_source: SourceLocation | None = Field(
        None, description="For mca, cca and rda: the second field, unless it is in source too."
    )
    output: Location = Field(description="Where the result, or the model folder, goes.")
    model: Location | None = Field(
        None, description="A result or a folder. For regress, also any file of series."
    )
    method: Annotated[Any, BeforeValidator(_method), _AnyMethod()] = Field(
        default_factory=lambda: _method("pca"), description="The estimator and its parameters."
    )
    for_each: str | None = Field(
        None, description="For fit: a dimension whose values each get their own fit."
    )
    sample_weight: str | None = Field(
        None, description="The variable of the source that weights the samples."
    )
    orient: str | dict[str, Any] | None = Field(
        None, description="Fix the signs: a point, a region, or the path of a series or a result."
    )
    scores: bool = Field(True, description="Also write scores, t2 and q.")
    overwrite: bool = Field(False, description="Replace an earlier result.")
    cluster: Annotated[str | LocalWorkers, BeforeValidator(_cluster)] = Field(
        "local", description="threads, local, a scheduler's address, or the size of a LocalCluster."
    )

    check: bool = Field(
        True, description="For update: check new samples against the old model first."
    )
    alpha: Annotated[float, Field(gt=0, lt=1)] | None = Field(
        None,
        description="The rate of false alarms: by default the model's, or else 0.01. For regress "
        "the false discovery rate, and for bootstrap that of misses: by default 0.05.",
    )
    if_held: Annotated[Literal["wait", "accept", "drop"], AnyCase] = Field(
        "wait", description="For update: what to do with samples that would hold it back."
    )
    hold_on_drift: bool = Field(
        False, description="For update: publish nothing if the new samples show drift."
    )
    keep: int | None = Field(
        None, ge=1, description="For update and monitor: keep only so many versions, or checks."
    )
    window: Annotated[int | str | None, BeforeValidator(as_span)] = Field(
        None, description="For update: model the latest samples, a count or a duration like 365d."
    )
    refit: bool = Field(False, description="For update: fit all the samples again.")
    reference: SourceLocation | None = Field(
        None, description="For monitor: the model's own data, if it has moved."
    )
    only_new: bool | None = Field(
        None,
        description="For monitor: check only the samples that earlier runs have not. By default, "
        "if there is a schedule.",
    )
    fail_on_alarm: bool = Field(
        False, description="For update and monitor: make the command exit 3 on an alarm."
    )
    baseline: Annotated[Literal["model", "own"], AnyCase] = Field(
        "model", description="For transform and monitor: whose mean, seasons and trend to remove."
    )
    replicates: int = Field(1000, ge=2, description="For bootstrap: how many.")
    block_length: int | None = Field(
        None, ge=1, description="For bootstrap: samples in a block. By default it is measured."
    )
    schedule: Annotated[Schedule | None, BeforeValidator(as_schedule)] = Field(
        None, description="When serve runs the job."
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _holds_no_secret(cls, values: object) -> object:
        screen_for_secrets(values)
        return values

    @pydantic.model_validator(mode="after")
    def _keys_suit_the_job(self) -> Self:
        if self.job in _JOBS_OF["model"] and self.model is None:
            raise ParameterError(
                f"The key 'model' is missing: {self.job} needs the result of a fit."
            )
        if self.job == "update" and self.for_each is not None:
            raise ParameterError(
                f"A fit for each {self.for_each!r} cannot be updated. Use fit, or keep one model "
                f"folder for each value, with select, as in --select {self.for_each}=LABEL."
            )
        for key, jobs in _JOBS_OF.items():
            if self.job not in jobs and getattr(self, key) != Config.model_fields[key].default:
                raise ParameterError(
                    f"The key {key!r} is for {' and '.join(jobs)}. Remove it, or change job."
                )
        if self.job == "update" and self.method.name != "pca":
            raise ParameterError(f"Only pca can be updated, not {self.method.name}. Use job: fit.")
        if self.second_source is not None and not self._takes_two_fields():
            raise ParameterError(
                f"{self.method.name} takes one field. Remove second_source, or use mca, cca or rda."
            )
        if self.hold_on_drift and not self.check:
            raise ParameterError("hold_on_drift needs the check, which is off. Turn it on.")
        if self.fail_on_alarm and not self.check:
            raise ParameterError("fail_on_alarm needs the check, which is off. Turn it on.")
        if self.job == "monitor" and self.keep and not self.checks_only_new:
            raise ParameterError("keep is for the checks that only_new keeps. Turn that on.")
        if self.if_held == "drop" and not self.check:
            raise ParameterError("if_held: drop needs the check, which is off. Turn it on.")
        return self

    def _takes_two_fields(self) -> bool:
        from pca_dist.estimators.coupled import Coupled

        return issubclass(METHODS[self.method.name], Coupled)

    @property
    def checks_only_new(self) -> bool:
        return self.schedule is not None if self.only_new is None else self.only_new

    @property
    def limit_alpha(self) -> float:
        return self.alpha or pca_dist.Monitor.alpha

    @property
    def data(self) -> object:
        """What the estimator is fitted to."""
        if self.second_source is None:
            return self.source
        from pca_dist.estimators.coupled import TwoFields

        return TwoFields(self.source, self.second_source)

    def estimator(self) -> Any:
        parameters = dict(self.method)
        estimator = METHODS[parameters.pop("name")](**parameters)
        return estimator if self.for_each is None else pca_dist.ForEach(estimator, self.for_each)

    def changed_parameters(self) -> dict[str, Any]:
        """Return the parameters of `method` that differ from their defaults."""
        return dict(self.method.model_dump(exclude_defaults=True))


def make_config(values: Mapping[str, Any]) -> Config:
    """Validate the keys of one job.

    Parameters
    ----------
    values : mapping
        The keys, as in a YAML config. Relative paths start at the working directory.

    Returns
    -------
    Config
    """
    return validated(Config, values, misplaced=_method_model("pca").model_fields)


def read_config(path: str | os.PathLike[str]) -> Config:
    """Read and validate a config.

    Parameters
    ----------
    path : str or path
        A YAML file. Relative paths in it start at its folder.

    Returns
    -------
    Config
    """
    file = Path(normalise(path))
    values = read_yaml(file)
    paths = {
        k: normalise(v.strip(), file.parent)
        for k, v in values.items()
        if k in _PATHS and v and isinstance(v, str)
    }
    paths |= {
        k: normalise_source(v.strip() if isinstance(v, str) else v, file.parent)
        for k, v in values.items()
        if k in _SOURCES and v and isinstance(v, str | list)
    }
    orient = values.get("orient")
    if isinstance(orient, str) and Path(orient).suffix and "=" not in orient:
        paths["orient"] = normalise(orient.strip(), file.parent)
    return make_config(values | paths)
