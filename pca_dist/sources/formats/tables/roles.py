"""What a job asks of a table's columns, besides `variables`. Other formats ignore it."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass

from pca_dist.context import setting


@dataclass(frozen=True)
class Roles:
    """The columns that the parameters name, those that a fitted model has, and where to parse."""

    index: str | None = None
    filters: Collection[str] = ()  # needed for each sample, even if they are features too
    covariates: Collection[str] = ()  # needed for each sample, and no features by default
    model_features: Sequence[str] = ()  # those that the table has are its features
    model_index: str | None = None  # is the index, if the table has it
    scratch: str | None = None  # where parsed text is kept, if not in the system's folder

    @property
    def needed(self) -> set[str]:
        """The columns whose values must be at hand for each sample."""
        return {*self.filters, *self.covariates, *filter(None, (self.index, self.model_index))}


_roles: ContextVar[Roles | None] = ContextVar("roles", default=None)


def with_roles(roles: Roles) -> AbstractContextManager[None]:
    """Within this, tables are opened with these roles."""
    return setting(_roles, roles)


def current_roles() -> Roles:
    return _roles.get() or Roles()
