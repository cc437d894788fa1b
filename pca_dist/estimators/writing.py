"""The methods of every estimator that write its model or its scores."""

import os
from typing import TYPE_CHECKING, Any

from pca_dist.estimators import exports
from pca_dist.store.outputs import Output

if TYPE_CHECKING:
    from pca_dist.estimators.estimator import Estimator


def save(self: "Estimator", path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write the model, for `pca_dist.load` and xarray to read.

    Parameters
    ----------
    path : str or path
        A path or a URL. One that ends in .nc gets NetCDF, and any other a Zarr store.
    overwrite : bool, default False
        Replace an earlier result. A failure leaves that in place.
    """
    source = self.model_.provenance["source"]
    exports.save(self, Output.checked(path, "save", overwrite, [source]))


def export(
    self: "Estimator", path: str | os.PathLike[str], X: object = None, *, overwrite: bool = False
) -> None:
    """Write the model or its scores in the format that the suffix names.

    Parameters
    ----------
    path : str or path
        .nc or .zarr for the model; .parquet, .csv or .npy for scores; .npz or .safetensors for
        `matrix` and `offset`; or an existing .h5ad or AnnData Zarr, to add the PCA to.
    X : source, optional
        The samples to score. By default an AnnData's own cells, and for scores the path that
        the model was fitted to.
    overwrite : bool, default False
        Replace an earlier output, or the PCA that an AnnData holds.
    """
    inputs = [self.model_.provenance["source"]]
    inputs += [os.fspath(X)] if isinstance(X, str | os.PathLike) else []
    output = Output.checked(path, "export", overwrite, inputs)
    exports.export(self, output, None if X is None else lambda: exports.scores_of(self, X))


def annotate(self: "Estimator", adata: Any) -> None:
    """Score the cells of an AnnData, and keep the PCA in it as scanpy does.

    Parameters
    ----------
    adata : anndata.AnnData
        Gets `obsm["X_pca"]`, which is NaN for cells that `select` leaves out; `varm["PCs"]`,
        which is 0 for genes that were not analysed; and `uns["pca"]`.
    """
    exports.annotate(self, adata)
