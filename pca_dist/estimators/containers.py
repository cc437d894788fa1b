"""scikit-learn's `set_output`: scores as data frames, and the way back from those."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import sklearn
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.sources.coordinates import zoned_index
from pca_dist.sources.formats.frames import from_frame, is_frame
from pca_dist.sources.source import Source
from pca_dist.variables import MODE


def as_configured(estimator: object, output: Any, matrix: Matrix) -> Any:
    """Turn output into what `set_output` can wrap: it makes a frame only of a matrix in memory,
    and takes an index only from a pandas frame."""
    config = getattr(estimator, "_sklearn_output_config", {})
    container = config.get("transform", sklearn.get_config()["transform_output"])
    if container == "default":
        return output
    parts = output.data_vars.values() if isinstance(output, xr.Dataset) else [output]
    values = np.hstack([np.asarray(part).reshape(matrix.shape[0], -1) for part in parts])
    # These leave other rows than those of the frame, whose index would not fit.
    has_own_rows = any(getattr(estimator, name, None) for name in ("months", "time_mean"))
    labelled = (
        output if matrix.source.xarray_out else matrix.sample_coords if has_own_rows else None
    )
    if container != "pandas" or labelled is None or not matrix.sample_dims:
        return values
    labels = [zoned_index(labelled, dim) for dim in matrix.sample_dims]
    return pd.DataFrame(
        values, labels[0] if len(labels) == 1 else pd.MultiIndex.from_product(labels)
    )


def with_modes(scores: object, columns: Array) -> object:
    """A frame of scores with the mode of each column, since those may have been reordered or
    dropped. `columns` are the names that `transform` gives. Other scores stay as they are."""
    scores = scores.to_frame().T if isinstance(scores, pd.Series) else scores
    if not is_frame(scores):
        return scores
    names, source = pd.Index(columns), from_frame(scores, None)
    if source.labels is None or "feature" not in source.labels.indexes:
        return source
    given = source.labels.indexes["feature"]
    # A file of scores has them under these names, beside other numbers.
    written = pd.Index([f"PC{mode}" for mode in range(1, len(names) + 1)])
    if len(present := written.intersection(given)):
        names, given, source = written, present, from_frame(scores, list(present))
        assert source.labels is not None
    if isinstance(scores, pd.DataFrame) and scores.columns.name == MODE:
        modes = given  # as from `DataArray.to_pandas`
    elif given.isin(names).all():
        modes = names.get_indexer(given) + 1
    elif given.isin(names).any():
        raise DataError(
            f"The scores have the column {given[~given.isin(names)][0]!r}, which is none of "
            f"the model's {names[0]} to {names[-1]}. Drop it."
        )
    else:
        return source
    assert source.labels is not None
    field = replace(source.fields[0], dims=(source.fields[0].dims[0], MODE))
    labels = source.labels.drop_vars("feature").assign_coords({MODE: np.asarray(modes)})
    return Source((field,), labels, lazy=source.lazy)
