"""Pictures that compare the fits for each value of a dimension."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.plots import style
from pca_dist.variables.pca import MEASURE

_MEASURES = {
    "dimension_90": "modes for 90% of the variance",
    "participation_ratio": "participation ratio",
}
_MOST_LINES = 12
# Smaller variances, relative to the first, would flatten the rest of a logarithmic axis.
_LEAST_SHARE = 1e-8


@dataclass(frozen=True)
class PlotsForEach:
    """What `ForEach.plot` gives. Each method draws on a new pyplot figure unless given axes."""

    model: xr.Dataset
    dim: str

    def dimension(self, *, ax: style.Target = None) -> Axes:
        """Draw two measures of intrinsic dimension by value. A band shows a measure that is only
        known to lie within bounds."""
        if "dimension_measures" not in self.model:
            raise ParameterError("Only a PCA measures the intrinsic dimension. Use plot.scree().")
        ax, measures = style.axes_on(ax, 9.6, 4.0), self.model["dimension_measures"]
        places, label = style.positions(measures, self.dim)
        for (name, text), color in zip(_MEASURES.items(), style.PALETTE, strict=False):
            low, high = measures.sel({MEASURE: name}).to_numpy().T
            ax.fill_between(places, low, high, color=color, alpha=0.2, linewidth=0)
            ax.plot(places, low, "o-", color=color, markersize=4, label=text)
        ax.set(xlabel=label, ylabel="Intrinsic dimension", ylim=(0, None))
        if (names := style.names_along(measures, self.dim)) is not None:
            shown = self._shown()
            texts = [style.literal(name) for name in names[shown]]
            ax.set_xticks(places[shown], texts, rotation=30, ha="right")
        elif places.dtype.kind in "iu":
            ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend(**style.BESIDE)
        return ax

    def scree(self, *, ax: style.Target = None) -> Axes:
        """Draw the known variances of up to twelve values, evenly spread."""
        ax, shown = style.axes_on(ax, 9.6, 4.0), self._shown()
        variances = self.model.get("scree", self.model["explained_variance"]).to_numpy()
        colors = colormaps["viridis"](np.linspace(0, 0.9, len(shown)))
        for at, color in zip(shown, colors, strict=True):
            known = np.where(variances[at] > _LEAST_SHARE * variances[at, 0], variances[at], np.nan)
            label = style.literal(self.model.indexes[self.dim][at])
            ax.loglog(np.arange(len(known)) + 1, known, color=color, label=label)
        ax.set(xlabel="Mode", ylabel="Variance")
        ax.legend(title=style.literal(self.dim), **style.BESIDE)
        return ax

    def _shown(self) -> Array:
        count = self.model.sizes[self.dim]
        return np.linspace(0, count - 1, min(count, _MOST_LINES)).round().astype(int)
