"""Decide what becomes of a batch: published, published without its gross errors, or held back."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pca_dist.config import Config
from pca_dist.description.checks import describe_check, findings
from pca_dist.errors import DataError, ParameterError
from pca_dist.jobs.update import folding, gross, limits
from pca_dist.jobs.update.batch import Batch, Earlier
from pca_dist.jobs.update.seen import NO_STEPS
from pca_dist.linalg.arrays import Array
from pca_dist.preprocess.clipping import Clip

_IF_HELD = "update with --if-held {0} (in a config, if_held: {0})"


@dataclass(frozen=True)
class Review:
    batch: Batch  # with the steps that are to be dropped
    check: limits.Check | None
    facts: dict[str, str]
    findings: dict[str, Any]
    held_for: str = ""  # what holds the batch back, if anything does


def review(config: Config, earlier: Earlier | None, batch: Batch) -> Review:
    """Check the new samples for drift, and all that the model has not seen for gross errors."""
    check = _checked(earlier, batch)
    errors = np.setdiff1d(_gross_steps(config, earlier, batch, check), batch.excluded.steps)
    # Steps that were dropped stay so for as long as they hold gross errors.
    takes_back = config.refit and config.if_held == "accept"
    known = NO_STEPS if takes_back else np.intersect1d(errors, batch.excluded.were_gross)
    dropped, errors = errors if config.if_held == "drop" else known, np.setdiff1d(errors, known)
    if len(dropped):
        batch = batch.excluding(gross=np.union1d(batch.excluded.gross, dropped))
        check = _checked(earlier, batch)

    facts = {"not checked": check.reason} if check and check.reason else {}
    gist: dict[str, Any] = {}
    if check is not None and check.result is not None:
        facts, gist = describe_check(check.result) | facts, findings(check.result)
    if len(errors):
        facts["gross errors"] = f"at {batch.describe(errors)}"
        gist["gross_errors"] = len(errors)
    has_drifted = bool(config.hold_on_drift and gist.get("drift"))
    if has_drifted and config.if_held == "drop":
        batch = batch.excluding(drifted=np.union1d(batch.excluded.drifted, batch.new_steps))
    causes = ["gross errors"] * bool(len(errors)) + ["drift"] * has_drifted
    if not causes or config.if_held != "wait":
        return Review(batch, check, facts, gist)
    what = "the steps with gross errors" if len(errors) else "all the new samples"
    rest = ", and the other new samples if they still show drift" * (len(causes) > 1)
    facts["to accept"] = _IF_HELD.format("accept")
    facts["to drop"] = f"{_IF_HELD.format('drop')}, which leaves out {what}{rest}"
    return Review(batch, check, facts, gist | {"held": True}, " and ".join(causes))


def _checked(earlier: Earlier | None, batch: Batch) -> limits.Check | None:
    if earlier is None or earlier.config.refit:
        return None
    if not len(kept := np.setdiff1d(batch.new_steps, batch.excluded.steps, assume_unique=True)):
        return None
    try:
        return limits.check(earlier, batch, batch.at(kept))
    except DataError:
        if not len(batch.revised):
            raise
        return None  # the revision has changed which features are masked


def _gross_steps(
    config: Config, earlier: Earlier | None, batch: Batch, check: limits.Check | None
) -> Array:
    steps = None
    if earlier is not None:
        steps = _in_refit(earlier, batch) if config.refit else _in_changes(earlier, batch, check)
    if steps is None:
        data = folding.to_fit(config.estimator(), config, batch)
        unclipped = tuple(step for step in data.steps if not isinstance(step, Clip))
        steps = gross.apart_from_the_rest(replace(data, steps=unclipped).measured(), config)
    return NO_STEPS if steps is None else steps


def _in_changes(earlier: Earlier, batch: Batch, check: limits.Check | None) -> Array | None:
    """Judge the revised and the new steps by the latest version."""
    held_out = check.held_out if check else earlier.held_out
    steps = np.append(batch.revised, NO_STEPS if _has_cleared(check) else batch.new_steps)
    if not len(steps):
        return steps
    over = gross.beyond_limits(batch.at(steps), earlier.pca, held_out, earlier.config)
    return None if over is None else steps[over]


def _has_cleared(check: limits.Check | None) -> bool:
    """Whether the check has measured every new sample, and met none near a gross error."""
    if check is None or check.result is None or check.reason:
        return False
    ratios = sum(check.result[name] / check.result[f"{name}_limit"] for name in ("t2", "q"))
    return not np.any(ratios > gross.GROSS)


def _in_refit(earlier: Earlier, batch: Batch) -> Array | None:
    """Judge all the steps by the latest version, if that is still a model of this source."""
    pca, seen = earlier.pca, min(earlier.seen.steps, batch.whole.n_time_steps)
    if pca.model_.layout.whole.size == batch.whole.layout.whole.size:
        with suppress(DataError, ParameterError):
            matrix = pca.match(batch.whole)
            errors = gross.beyond_limits(matrix, pca, earlier.held_out, earlier.config)
            if errors is not None and np.count_nonzero(errors < seen) <= seen / 2:
                return errors
    return None
