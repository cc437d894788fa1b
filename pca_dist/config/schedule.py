"""When a served job runs."""

import re
from collections.abc import Mapping
from typing import Annotated
from zoneinfo import ZoneInfo

import pydantic
from dask.utils import parse_timedelta
from pydantic import AfterValidator, BeforeValidator, Field

from pca_dist.validation import validated

_Seconds = Annotated[float, Field(ge=1, le=1e9)]
_CRON_ALIASES = ("@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually")
# The range and the words of each field, as Prefect reads them. The last two are optional.
_CRON_FIELDS = (
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, "l w lw"),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 7, "mon tue wed thu fri sat sun l"),
    (0, 59, ""),
    (1970, 2099, ""),
)


def _cron(text: str | None) -> str | None:
    """Refuse what is no cron expression. Prefect checks the finer points before any run."""
    if text is None or text.lower() in _CRON_ALIASES:
        return text
    fields = text.lower().split()
    if 5 <= len(fields) <= len(_CRON_FIELDS) and all(map(_is_cron_field, fields, _CRON_FIELDS)):
        return text
    raise ValueError("give a minute, hour, day, month and weekday, such as '0 3 * * *'")


def _is_cron_field(field: str, allowed: tuple[int, int, str]) -> bool:
    low, high, words = allowed
    without_steps = re.sub(r"[/#][0-9]+", "", field)
    return all(
        low <= int(token) <= high if token.isdecimal() else token in (*words.split(), *"*?,-")
        for token in re.findall(r"[0-9]+|[a-z]+|.", without_steps)
    )


def _seconds(value: object) -> object:
    try:
        return parse_timedelta(value.strip()) if isinstance(value, str) else value
    except (IndexError, KeyError, ValueError):
        raise ValueError("give a duration such as '6h' or '90 s'") from None


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, OSError, ValueError):
        raise ValueError("give a zone such as 'UTC' or 'Europe/Oslo'") from None


class Schedule(pydantic.BaseModel):
    """Either `cron` or `interval`."""

    model_config = pydantic.ConfigDict(extra="forbid", hide_input_in_errors=True)

    cron: Annotated[str | None, AfterValidator(_cron)] = Field(
        None, description="Such as '0 3 * * *'."
    )
    interval: Annotated[_Seconds | None, BeforeValidator(_seconds)] = Field(
        None, description="Such as '6h', or in seconds."
    )
    timezone: Annotated[str, AfterValidator(_zone)] = Field(
        "UTC", description="Such as 'Europe/Oslo'."
    )


def as_schedule(value: object) -> object:
    """Validate the value of the key `schedule`. Text alone is a cron expression."""
    value = {"cron": value} if isinstance(value, str) else value
    if not isinstance(value, Mapping):
        return value
    schedule = validated(Schedule, value, section="schedule")
    if (schedule.cron is None) == (schedule.interval is None):
        raise ValueError("give either cron, as in '0 3 * * *', or interval, as in 6h")
    return schedule
