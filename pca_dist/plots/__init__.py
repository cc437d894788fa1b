"""Pictures and HTML of a result's dataset. Matplotlib is imported only when something is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

import xarray as xr
from numpy.typing import ArrayLike

from pca_dist.errors import ParameterError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pca_dist.estimators.decomposition import Decomposition


def control_chart(check: xr.Dataset, *, figure: "Figure | None" = None) -> "Figure":
    """Draw T² and Q against their limits, beside the features behind the anomalies.

    Parameters
    ----------
    check : xarray.Dataset
        What `Monitor.check` returns, or the output of a monitor job, opened with xarray.
    figure : matplotlib.figure.Figure, optional
        Where to draw, in place of a new pyplot figure.

    Returns
    -------
    matplotlib.figure.Figure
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
    """What `estimator.plot` gives. Each method draws on `ax` or `figure`, or on a new one."""

    estimator: "Decomposition"

    def scree(
        self, modes: int | None = None, *, log: bool | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw the leading variances, with North's errors and the k of each rule.

        Parameters
        ----------
        modes : int, optional
            How many to show.
        log : bool, optional
            Whether the axis is logarithmic. By default it is if the variances fall steeply.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pca_dist.plots.scree import draw_scree

        if modes is not None and not (isinstance(modes, Integral) and modes > 0):
            raise ParameterError(f"modes={modes!r} is not a count. Say how many modes to show.")
        return draw_scree(self.estimator.to_dataset(), modes, log, ax)

    def components(
        self,
        modes: int | Sequence[int] | None = None,
        *,
        loadings: bool = False,
        figure: "Figure | None" = None,
    ) -> "Figure":
        """Draw maps or images for 2-D features, bars for named ones, and else lines.

        Parameters
        ----------
        modes : int or list of int, optional
            How many to show, or their numbers from 1.
        loadings : bool, default False
            Show each feature's correlation with the scores instead.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pca_dist.plots.components import draw_components

        name = "loadings" if loadings else "components"
        return draw_components(self.estimator.to_dataset(), modes, name, figure)

    def scores(
        self,
        X: object = None,
        modes: Sequence[int] | None = None,
        *,
        color: ArrayLike | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw scores against time if the samples have any, and else one mode against another.

        Parameters
        ----------
        X : source, optional
            The samples. By default, those at the path that was fitted.
        modes : list of int, optional
            Their numbers from 1.
        color : array-like, optional
            A number or a label for each sample. It asks for one mode against another.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pca_dist.plots.scores import draw_scores

        return draw_scores(self.estimator.to_dataset(), self._scores(X), modes, color, ax)

    def biplot(
        self,
        X: object = None,
        modes: Sequence[int] = (1, 2),
        *,
        color: ArrayLike | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the scores on two modes, with arrows for the features that load most on them.

        It takes and returns what `scores` does.
        """
        from pca_dist.plots.scores import draw_biplot

        return draw_biplot(self.estimator.to_dataset(), self._scores(X), modes, color, ax)

    def _scores(self, X: object) -> xr.DataArray:
        if X is None:
            source = self.estimator.to_dataset().attrs["source"]
            if not source:
                raise ParameterError(
                    "This model was fitted on data in memory, and keeps no copy of it. Pass the "
                    "samples to plot, as in plot.scores(X) or plot.biplot(X)."
                )
            X = self.estimator.match(source, select=self.estimator.validated().select)
        return self.estimator.score_dataset(X)["scores"]
