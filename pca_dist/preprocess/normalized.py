"""`log_normalized`: counts, marked to be normalised by whatever is fitted to them."""

from dataclasses import replace

from pca_dist.matrix.blocks import Blocks
from pca_dist.matrix.layout import Layout
from pca_dist.preprocess.counts import LogNormalize
from pca_dist.preprocess.opening import Input, as_matrix, check_variables, opened
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.preprocess.steps import steps_of
from pca_dist.validation import as_names, validated_dataclass


def log_normalized(
    counts: object,
    total: float = 1e4,
    *,
    variables: str | None = None,
    memory_limit: int | str | None = None,
) -> Input:
    """Take log(1 + `total` · count / the sum of its row), as the counts are read.

    Parameters
    ----------
    counts : source
        Cells by genes. This call reads it once, for the sums.
    total : float, default 1e4
        What each row adds up to before the logarithm.
    variables : str, optional
        The layer of an AnnData that holds the counts.
    memory_limit : int or str, optional
        For that read.

    Returns
    -------
    Input
        To pass as `X` to any estimator. The model remembers the step, and then takes raw counts.
    """
    step = validated_dataclass(LogNormalize, {"total": total, "restores_logs": True})
    options = {"variables": variables, "memory_limit": memory_limit}
    parameters = validated_dataclass(CommonParameters, options)
    given = opened(counts, as_names(parameters.variables), parameters)
    if given.steps:
        return replace(given, steps=steps_of(parameters, [*given.steps, step]))
    check_variables(as_names(parameters.variables), source := given.source)
    layout = Layout.of(source, source.fields[0].dims[:1], ())
    matrix = as_matrix(source, layout, layout.sample_dims, parameters).with_steps([step])
    return Input(source, (step,), Blocks.measure(matrix).per_sample)
