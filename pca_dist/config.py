"""A config: one job, from YAML, from the command line or from Prefect's form."""

import functools
import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import pydantic
import yaml
from dask.utils import parse_timedelta
from pydantic import BeforeValidator, Field

from pca_dist.data.locations import normalise, storage_errors
from pca_dist.errors import ParameterError
from pca_dist.estimators import parameters as p
from pca_dist.estimators.for_each import ForEach
from pca_dist.estimators.methods import METHODS
from pca_dist.estimators.monitor import Monitor

MAX_CONFIG_BYTES = 2**20
NULLS = ("", "~", "null", "none")
_PATHS = ("source", "output", "model", "reference")
_JOBS_OF = {
    "model": ("transform", "monitor"),
    "alpha": ("update", "monitor"),
    "reference": ("monitor",),
    "for_each": ("fit",),
    **dict.fromkeys(("check", "hold_on_drift", "keep", "refit"), ("update",)),
}


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")


class LocalWorkers(_Strict):
    """A LocalCluster of a chosen size."""

    workers: Annotated[int | None, Field(ge=1, le=1024, description="How many processes.")] = None
    threads: Annotated[int | None, Field(ge=1, le=1024, description="Threads in each.")] = None
    memory: Annotated[p.Size, Field(description="The memory limit of each.")] = None


def _seconds(value: Any) -> Any:
    try:
        return parse_timedelta(value.strip()) if isinstance(value, str) else value
    except (IndexError, KeyError, ValueError):
        raise ValueError("give a duration such as '6h' or '90 s'") from None


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, OSError, ValueError):
        raise ValueError("give a zone such as 'UTC' or 'Europe/Oslo'") from None


class Schedule(_Strict):
    """Either `cron` or `interval`."""

    cron: Annotated[str | None, Field(description="Such as '0 3 * * *'.")] = None
    interval: Annotated[
        Annotated[float, Field(ge=1, le=1e9)] | None,
        BeforeValidator(_seconds),
        Field(description="Such as '6h', or in seconds."),
    ] = None
    timezone: Annotated[
        str, pydantic.AfterValidator(_zone), Field(description="Such as 'Europe/Oslo'.")
    ] = "UTC"


def _schedule(value: Any) -> Any:
    value = {"cron": value} if isinstance(value, str) else value
    if not isinstance(value, Mapping):
        return value
    schedule = p.validated(Schedule, value, section="schedule")
    if (schedule.cron is None) == (schedule.interval is None):
        raise ValueError("give either cron, as in '0 3 * * *', or interval, as in 6h")
    return schedule


def _cluster(value: Any) -> Any:
    if isinstance(value, Mapping):
        return p.validated(LocalWorkers, value, section="cluster")
    if not isinstance(value, str):
        return value
    if (name := value.strip().lower()) in ("threads", "local"):
        return name
    if not value.strip().rpartition(":")[2].rstrip("/").isdigit():
        raise ValueError("give threads, local, or a scheduler's address such as tcp://host:8786")
    return normalise(value.strip()) if "://" in value else value.strip()


def _method_model(estimator: Any) -> type[pydantic.BaseModel]:
    name: Any = (Literal[estimator.method], estimator.method)
    return pydantic.create_model(
        estimator.__name__, __base__=p.parameter_model(estimator), name=name
    )


_METHOD_MODELS = {name: _method_model(estimator) for name, estimator in METHODS.items()}


def parameter_names(method: str | None) -> list[str]:
    """Of a method, by default PCA; none of one that is not known."""
    model = _METHOD_MODELS.get((method or "pca").strip().lower())
    return list(model.model_fields) if model else []


def _method(value: Any) -> Any:
    value = {"name": value} if isinstance(value, str) else {} if value is None else value
    if not isinstance(value, Mapping):
        return value
    name = str(value.get("name", "pca")).strip().lower()
    if name not in METHODS:
        raise ParameterError(
            f"method.name={name!r} is not known. Use one of: {', '.join(METHODS)}."
        )
    return p.validated(_METHOD_MODELS[name], {**value, "name": name}, "method", Config.model_fields)


if TYPE_CHECKING:
    Method = Any
else:
    Method = functools.reduce(operator.or_, _METHOD_MODELS.values())

Location = Annotated[str, Field(min_length=1), pydantic.AfterValidator(normalise)]


class Config(_Strict):
    """One job."""

    job: Annotated[
        Literal["fit", "update", "transform", "monitor"],
        p.AnyCase,
        Field(description="What to do."),
    ] = "fit"
    source: Annotated[Location, Field(description="The data: a path or a URL.")]
    output: Annotated[Location, Field(description="Where the result, or the model folder, goes.")]
    model: Annotated[
        Location | None, Field(description="For transform and monitor: a result or a folder.")
    ] = None
    method: Annotated[
        Method, BeforeValidator(_method), Field(description="The estimator and its parameters.")
    ] = Field(default_factory=_METHOD_MODELS["pca"])
    for_each: Annotated[
        str | None, Field(description="For fit: a dimension whose values each get their own PCA.")
    ] = None
    sample_weight: Annotated[
        str | None, Field(description="The variable of the source that weights the samples.")
    ] = None
    scores: Annotated[bool, Field(description="Also write scores, t2 and q.")] = True
    overwrite: Annotated[bool, Field(description="Replace an earlier result.")] = False
    cluster: Annotated[
        str | LocalWorkers,
        BeforeValidator(_cluster),
        Field(description="threads, local, a scheduler's address, or the size of a LocalCluster."),
    ] = "local"

    check: Annotated[
        bool, Field(description="For update: check new samples against the old model first.")
    ] = True
    alpha: Annotated[
        Annotated[float, Field(gt=0, lt=1)] | None,
        Field(description="The rate of false alarms. By default the model's, or else 0.01."),
    ] = None
    hold_on_drift: Annotated[
        bool, Field(description="For update: publish nothing if the new samples show drift.")
    ] = False
    keep: Annotated[
        Annotated[int, Field(ge=1)] | None,
        Field(description="For update: delete all but so many of the latest versions."),
    ] = None
    refit: Annotated[bool, Field(description="For update: fit all the samples again.")] = False
    reference: Annotated[
        Location | None, Field(description="For monitor: the model's own data, if it has moved.")
    ] = None
    schedule: Annotated[
        Schedule | None, BeforeValidator(_schedule), Field(description="When serve runs the job.")
    ] = None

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
        if self.hold_on_drift and not self.check:
            raise ParameterError("hold_on_drift needs the check, which is off. Turn it on.")
        return self

    @property
    def limit_alpha(self) -> float:
        return self.alpha or Monitor.alpha

    def estimator(self) -> Any:
        parameters = dict(self.method)
        estimator = METHODS[parameters.pop("name")](**parameters)
        return estimator if self.for_each is None else ForEach(estimator, self.for_each)

    def changed_parameters(self) -> dict[str, Any]:
        """Those of `method` that differ from their defaults."""
        return dict(self.method.model_dump(exclude_defaults=True))


def make_config(values: Mapping[str, Any]) -> Config:
    """A config from a mapping. Relative paths start at the working directory."""
    return p.validated(Config, values, misplaced=_METHOD_MODELS["pca"].model_fields)


def read_config(path: str | os.PathLike[str]) -> Config:
    """A config from a YAML file. Relative paths start at the config's folder."""
    file = Path(normalise(path))
    with storage_errors(f"read the config {file}"), file.open("rb") as stream:
        text = stream.read(MAX_CONFIG_BYTES + 1)
    if len(text) > MAX_CONFIG_BYTES:
        raise ParameterError(
            f"{file} is over the limit of 1 MiB for a config. Is it the right file?"
        )
    try:
        values = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ParameterError(
            f"{file} is not a valid config: {' '.join(str(error).split())}"
        ) from None
    if not isinstance(values, dict):
        raise ParameterError(f"{file} must hold keys and values, such as 'source: data.zarr'.")
    paths = {
        k: normalise(v.strip(), file.parent)
        for k, v in values.items()
        if k in _PATHS and v and isinstance(v, str)
    }
    return make_config(values | paths)


class _TextLoader(yaml.BaseLoader):
    """Leaves every value but null as text, for its key's type to read: YAML's own guesses take
    010 for 8 and the variable `no` for false. It builds no objects, so a config runs no code."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            # A few lines of nested aliases can stand for gigabytes.
            alias = self.peek_event()  # type: ignore[no-untyped-call]
            _refuse("aliases are not supported; quote a value that starts with *", alias)
        return super().compose_node(parent, index)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node.tag not in (
            self.DEFAULT_SCALAR_TAG,
            self.DEFAULT_SEQUENCE_TAG,
            self.DEFAULT_MAPPING_TAG,
        ):
            _refuse(f"the tag {node.tag} is not supported", node)
        if isinstance(node, yaml.ScalarNode) and not node.style and node.value.lower() in NULLS:
            return None
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    _refuse(f"the key {key.value!r} appears twice", key)
                seen.add(str(key.value))
        return super().construct_object(node, deep)


def _refuse(problem: str, where: Any) -> None:
    raise yaml.MarkedYAMLError(problem=f"{problem} (line {where.start_mark.line + 1})")
