"""How a fitted estimator shows itself."""

from typing import Any

from pca_dist.plots import Plots


class Displayed:
    """For any estimator with `to_dataset` and `score_dataset`. It goes before `BaseEstimator`."""

    @property
    def plot(self) -> Plots:
        """`scree()`, `components()`, `scores(X)` and `biplot(X)`, as Matplotlib objects."""
        return Plots(self)

    def _repr_html_(self) -> str:
        from pca_dist.plots.html import notebook_display

        estimator: Any = super()
        fitted = self.__sklearn_is_fitted__()  # type: ignore[attr-defined]
        return notebook_display(self) if fitted else str(estimator._repr_html_inner())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
