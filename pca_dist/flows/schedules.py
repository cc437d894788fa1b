"""A config's schedule in Prefect's terms."""

from datetime import timedelta

from prefect.schedules import Cron, Interval, Schedule

from pca_dist.config import Config
from pca_dist.errors import ParameterError


def schedules(config: Config) -> list[Schedule]:
    """Without a schedule, a deployment runs when a person or an automation starts it."""
    if (when := config.schedule) is None:
        return []
    if when.cron is None:
        return [Interval(timedelta(seconds=when.interval or 0), timezone=when.timezone)]
    try:
        return [Cron(when.cron, timezone=when.timezone)]
    except ValueError:
        raise ParameterError(
            f"Prefect cannot read schedule.cron={when.cron!r}. Write it as in '0 3 * * *'."
        ) from None
