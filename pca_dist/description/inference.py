"""The outcomes of `regress` and `bootstrap` in words."""

import numpy as np
import xarray as xr

from pca_dist.description.text import Description, counted
from pca_dist.variables import MODE

_MOST_ROWS = 20


def of_inference(result: xr.Dataset) -> Description | None:
    """Describe the outcome of either, or nothing if the dataset is something else."""
    if "replicates" in result.attrs:
        return of_bootstrap(result)
    return of_regression(result) if "false_discovery_rate" in result.attrs else None


def of_regression(result: xr.Dataset) -> Description:
    result = result if MODE in result.dims else result.expand_dims({MODE: [1]})
    correlations, findings = (
        _side_by_side(result, name) for name in ("correlation", "significant")
    )
    rows = [
        {
            "component": str(mode),
            "significant": f"{found.sum():,} of {np.isfinite(values).sum():,}",
            "strongest correlation": f"{values[np.abs(np.nan_to_num(values)).argmax()]:.3f}",
        }
        for mode, values, found in zip(result[MODE].to_numpy(), correlations, findings, strict=True)
    ]
    title = f"Regression of {counted(findings.shape[1], 'feature')} on {len(rows):,} series"
    rate = {"false discovery rate": f"{result.attrs['false_discovery_rate']:g}"}
    return Description(title, rate | _places(result), rows[:_MOST_ROWS])


def of_bootstrap(result: xr.Dataset) -> Description:
    def interval(name: str, mode: int, form: str) -> str:
        ends = (float(result[f"{name}{end}"][mode]) for end in ("", "_lower", "_upper"))
        return "{} ({} to {})".format(*(format(end, form) for end in ends))

    rows = [
        {
            "component": str(mode + 1),
            "variance": interval("explained_variance", mode, ".4g"),
            "share": interval("explained_variance_ratio", mode, ".1%"),
            "congruence": f"{float(result['congruence'][mode]):.3f}",
        }
        for mode in range(min(result.sizes[MODE], _MOST_ROWS))
    ]
    attrs = result.attrs
    title = f"{100 * (1 - attrs['alpha']):g}% intervals from {attrs['replicates']:,} replicates"
    blocks = {"blocks": f"resampled in blocks of {counted(attrs['block_length'], 'sample')}"}
    blocks["congruence"] = "how alike a component stays when the data is resampled; 1 is the same"
    return Description(title, blocks | _places(result), rows)


def _places(result: xr.Dataset) -> dict[str, str]:
    return {
        name: result.attrs[name] for name in ("source", "model", "result") if name in result.attrs
    }


def _side_by_side(result: xr.Dataset, name: str) -> np.ndarray:
    """(modes, features) of a variable, which is split by the field's variables."""
    parts = [result[key] for key in result.data_vars if str(key).partition("_")[0] == name]
    return np.hstack([part.to_numpy().reshape(result.sizes[MODE], -1) for part in parts])
