"""Write a result in another format."""

import math

import xarray as xr

from pca_dist.estimators import exports
from pca_dist.estimators.loading import load
from pca_dist.matrix.resources import Resources
from pca_dist.store import labels
from pca_dist.store.formats.table import sample_dims_of
from pca_dist.store.outputs import Content, Output
from pca_dist.store.results import open_lazily, read_model, resolve

_CHUNK_VALUES = 2**20


def run(location: str, path: str, overwrite: bool) -> str:
    """Returns where the output is. The scores are the result's own, if it holds them."""
    result, resources = resolve(location), Resources.detect(None, local=True)
    groups = read_model(result)
    attrs = groups[""].attrs
    output = Output.checked(path, "export", overwrite, [location, attrs.get("source")])
    with open_lazily(result) as opened:
        stored = _in_chunks(labels.with_multi_indexes(opened.drop_encoding()))
        if output.format.content is Content.RESULT:
            output.save(groups | {"": stored}, resources)
        elif "method" not in attrs and output.format.content in (Content.TABLE, Content.SCORES):
            output.save({"": stored}, resources)
        else:
            # A version of a model folder holds only the scores of the samples that it added.
            is_scored = "scores" in stored and "update" not in attrs
            scored = (lambda: (stored, resources)) if is_scored else None
            exports.export(load(result), output, scored)
    return output.location


def _in_chunks(dataset: xr.Dataset) -> xr.Dataset:
    """With the variables along the samples as lazy arrays, so that they stream."""
    dims_of = sample_dims_of(dataset)
    widest = max((dataset[name].size for name in dims_of), default=0)
    lazy = {}
    for name, dims in dims_of.items():
        chunks, size = {}, widest
        for dim in dims:  # the leading dimensions are cut first
            size //= dataset.sizes[dim]
            chunks[dim] = math.ceil(_CHUNK_VALUES / size)
        lazy[name] = dataset[name].variable.chunk(chunks)
    return dataset.assign(lazy)
