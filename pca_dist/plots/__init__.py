"""Pictures and HTML of a result's dataset. Matplotlib is imported only when something is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import xarray as xr

from pca_dist.errors import ParameterError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def control_chart(check: xr.Dataset, *, figure: Any = None) -> "Figure":
    """T² and Q against their limits, beside the features that contribute most to the anomalies.

    `check` is what `Monitor.check` returns, or the output of a monitor job, opened with xarray.
    """
    from pca_dist.plots.charts import draw_check

    if not isinstance(check, xr.Dataset) or "contributors" not in check.attrs:
        raise ParameterError(
            f"This {type(check).__name__} is not the outcome of a check. Pass monitor.check(X), "
            "or xarray.open_zarr of the output of `pca-dist monitor`."
        )
    return draw_check(check, figure)


@dataclass(frozen=True)
class Plots:
    """What `estimator.plot` gives. Each method draws on a new pyplot figure unless given one."""

    estimator: Any

    def scree(self, modes: int | None = None, *, log: bool | None = None, ax: Any = None) -> "Axes":
        """The first `modes` variances, with North's errors and the k of each rule."""
        from pca_dist.plots.scree import draw_scree

        if modes is not None and not (isinstance(modes, Integral) and modes > 0):
            raise ParameterError(f"modes={modes!r} is not a count. Say how many modes to show.")
        return draw_scree(self.estimator.to_dataset(), modes, log, ax)

    def components(
        self,
        modes: int | Sequence[int] | None = None,
        *,
        loadings: bool = False,
        figure: Any = None,
    ) -> "Figure":
        """Maps or images for 2-D features, bars for named ones, and else lines.

        `modes` is how many to show, or their numbers. `loadings` shows correlations instead.
        """
        from pca_dist.plots.components import draw_components

        name = "loadings" if loadings else "components"
        return draw_components(self.estimator.to_dataset(), modes, name, figure)

    def scores(
        self,
        X: Any = None,
        modes: Sequence[int] | None = None,
        *,
        color: Any = None,
        ax: Any = None,
    ) -> "Axes":
        """The scores of `X`: against time if it has any, and else one mode against another.

        `color` has a number or a label for each sample, and asks for the latter kind.
        """
        from pca_dist.plots.scores import draw_scores

        return draw_scores(self.estimator.to_dataset(), self._scores(X), modes, color, ax)

    def biplot(
        self, X: Any = None, modes: Sequence[int] = (1, 2), *, color: Any = None, ax: Any = None
    ) -> "Axes":
        """The scores of `X` on two modes, with arrows for the features that load most on them."""
        from pca_dist.plots.scores import draw_biplot

        return draw_biplot(self.estimator.to_dataset(), self._scores(X), modes, color, ax)

    def _scores(self, X: Any) -> xr.DataArray:
        if X is None:
            source = self.estimator.to_dataset().attrs["source"]
            if not source:
                raise ParameterError(
                    "This model was fitted on data in memory, and keeps no copy of it. Pass the "
                    "samples to plot, as in plot.scores(X) or plot.biplot(X)."
                )
            X = self.estimator.match(source, select=self.estimator.validated().select)
        scores: xr.DataArray = self.estimator.score_dataset(X)["scores"]
        return scores
