"""Pictures and HTML of a result's dataset. Matplotlib is imported only when something is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import xarray as xr
from numpy.typing import ArrayLike

from pca_dist.errors import ParameterError
from pca_dist.variables import MODE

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


def field(
    values: xr.DataArray,
    modes: int | Sequence[int] | None = None,
    *,
    stipple: xr.DataArray | None = None,
    projection: object = None,
    figure: "Figure | None" = None,
) -> "Figure":
    """Draw any labelled field as components are drawn, such as a slope from `regress`.

    Parameters
    ----------
    values : xarray.DataArray
        One field, or one for each `mode`.
    modes, stipple, projection, figure
        As for `plot.components`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    from pca_dist.plots.components import draw_fields
    from pca_dist.plots.fields import Field

    if not isinstance(values, xr.DataArray) or not {*values.dims} - {MODE}:
        raise ParameterError(
            f"This {type(values).__name__} is no field. Pass one labelled array, such as the "
            "`slope` that regress gives."
        )
    if MODE not in values.dims:
        values = values.expand_dims(MODE if MODE in values.coords else {MODE: [""]})
    fields = [Field(values.compute(), str(values.name or ""))]
    return draw_fields(xr.Dataset(), fields, modes, stipple, projection, figure)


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
        show: str | Sequence[str] | None = None,
        stipple: xr.DataArray | None = None,
        projection: object = None,
        figure: "Figure | None" = None,
    ) -> "Figure":
        """Draw maps or images for 2-D features, bars for named ones, and else lines.

        Parameters
        ----------
        modes : int or list of int, optional
            How many to show, or their numbers from 1.
        loadings : bool, default False
            Show each feature's correlation with the scores instead.
        show : str or list of str, optional
            Other variables of the result to show instead, such as "heterogeneous_pattern".
        stipple : xarray.DataArray of bool, optional
            The cells of a map to dot, such as `significant` from `regress`.
        projection : str or cartopy.crs.Projection, optional
            A name such as "Robinson" is centred on the data. It needs the extra `maps`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from pca_dist.plots.components import draw_fields
        from pca_dist.plots.fields import fields_of, models_among, usual_names

        models = models_among(self.estimator.to_datasets())
        names = ["loadings"] if loadings else [show] if isinstance(show, str) else show
        fields = fields_of(models, names or usual_names(models[0], in_units=False))
        return draw_fields(models[0], fields, modes, stipple, projection, figure)

    def pattern(self, modes: int | Sequence[int] | None = None, **options: Any) -> "Figure":
        """Draw the modes in the data's units, for one standard deviation of their scores.

        It takes and returns what `components` does.
        """
        from pca_dist.plots.fields import usual_names

        options.setdefault("show", usual_names(self.estimator.to_dataset(), in_units=True))
        return self.components(modes, **options)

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
        color : str or array-like, optional
            The name of a column of `X`, or a number or a label for each sample. It asks for one
            mode against another.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from pca_dist.plots.scores import draw_scores

        samples, color = self._scored(X, color)
        return draw_scores(self.estimator.to_dataset(), samples, modes, color, ax)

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

        samples, color = self._scored(X, color)
        return draw_biplot(self.estimator.to_dataset(), samples, modes, color, ax)

    def _scored(self, X: object, color: ArrayLike | None) -> tuple[xr.DataArray, ArrayLike | None]:
        """The scores of the samples, and their colours with any name looked up."""
        from pca_dist.preprocess.series import column_of

        estimator, parameters = self.estimator, self.estimator.validated()
        if X is None:
            data = estimator.match(estimator.fitted_source(), select=parameters.select)
        else:
            data = estimator.match(X)
        if isinstance(color, str):
            color = column_of(data, color)
        return estimator.score_dataset(data)["scores"], color
