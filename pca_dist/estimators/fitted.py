"""What everything with a `fit` shares: its validated parameters, being saved, and being shown."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import sklearn.exceptions
import xarray as xr
from sklearn.base import BaseEstimator

from pca_dist.data.runner import Runner
from pca_dist.data.table import Table
from pca_dist.errors import PCADistError
from pca_dist.estimators import parameters as p
from pca_dist.store.results import save_result


class NotFittedError(PCADistError, sklearn.exceptions.NotFittedError):  # type: ignore[misc]
    """An estimator that is used before it is fitted."""


@dataclass(eq=False, repr=False)
class Fitted(BaseEstimator):  # type: ignore[misc]
    """A subclass is a dataclass of parameters, and its `fit` sets `_model`."""

    method: ClassVar[str]  # its name in configs and results

    def to_dataset(self) -> xr.Dataset:
        """The model on the input's own dimensions and coordinates."""
        raise NotImplementedError

    def saved_groups(self) -> dict[str, xr.Dataset]:
        """State that is saved beside `to_dataset()`, in Zarr groups of these names."""
        return {}

    @classmethod
    def from_datasets(cls, groups: Mapping[str, xr.Dataset]) -> Self:
        """The fitted estimator again, from its root dataset (under "") and its saved groups."""
        raise NotImplementedError

    def runner(self, table: Table | None) -> Runner:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as a Zarr store. A failure leaves an earlier result in place."""
        save_result(path, overwrite, self.to_dataset(), self.runner(None), self.saved_groups())

    def settings(self) -> Any:
        """The parameters, validated and in their standard forms."""
        return p.settings_from(
            type(self), {own.name: getattr(self, own.name) for own in fields(self)}
        )

    @property
    def model_(self) -> Any:
        """The fitted state, one immutable value."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._model

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def _repr_html_(self) -> str:
        from pca_dist.plots.html import notebook_display

        fitted = self.__sklearn_is_fitted__()
        return notebook_display(self) if fitted else str(self._repr_html_inner())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
