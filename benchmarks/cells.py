"""scanpy's recipe on a gzipped h5ad of raw counts, from the file to each cell's scores."""

import tempfile
import zlib
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.timing import heading, in_new_process, parser, peak_gib, row, timed, worst_error

CELLS, GENES, GENES_PER_CELL, TYPES = 100_000, 20_000, 1100, 60
COUNT, TOP, BOUND = 50, 2000, 10
# The file repeats this many cells, so that its chunks are compressed only once.
DISTINCT, CHUNK_CELLS = 5000, 50


def distinct_cells():
    """The genes and the counts of each cell. Each type of cell has markers of its own."""
    rng = np.random.default_rng(0)
    markers = rng.random((TYPES, GENES)) < 0.01
    levels = (rng.normal(0, 1.5, GENES) + 3 * markers).astype("f4")
    genes, counts = np.empty((2, DISTINCT, GENES_PER_CELL), np.int32)
    for cell, kind in enumerate(rng.integers(TYPES, size=DISTINCT)):
        urges = levels[kind] + rng.gumbel(size=GENES)
        genes[cell] = np.sort(np.argpartition(-urges, GENES_PER_CELL)[:GENES_PER_CELL])
        counts[cell] = 1 + rng.poisson(np.exp(levels[kind, genes[cell]] - 3))
    return {"indices": genes, "data": counts.astype("f4")}


def write_counts(path, cells):
    names = {"obs": ("cell", cells), "var": ("gene", GENES)}
    tables = {
        k: pd.DataFrame(index=[f"{n}{i}" for i in range(size)]) for k, (n, size) in names.items()
    }
    anndata.AnnData(**tables).write_h5ad(path)
    with h5py.File(path, "a") as file:
        group, length = file.create_group("X"), CHUNK_CELLS * GENES_PER_CELL
        group.attrs.update(
            {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (cells, GENES)}
        )
        group["indptr"] = np.arange(cells + 1, dtype="i4") * GENES_PER_CELL
        for name, values in distinct_cells().items():
            chunks = [zlib.compress(chunk, 4) for chunk in values.reshape(-1, length)]
            stored = group.create_dataset(
                name, cells * GENES_PER_CELL, values.dtype, chunks=(length,), compression="gzip"
            )
            for number in range(cells // CHUNK_CELLS):
                stored.id.write_direct_chunk((number * length,), chunks[number % len(chunks)])


def ours(path):
    from pca_dist.config import make_config
    from pca_dist.jobs import run_job

    method = {"n_components": COUNT, "normalize": "counts", "top_features": TOP}
    method |= {"standardize": True, "clip": BOUND, "memory_limit": "2GiB"}
    output = path.with_suffix(".zarr")
    config = make_config({"source": str(path), "output": str(output), "method": method})
    seconds, _ = timed(lambda: run_job(config))
    result = xr.open_zarr(output)
    return seconds, peak_gib(), result.attrs["passes"] + 1, result.explained_variance.to_numpy()


def scanpy(path):
    import scanpy as sc

    def recipe():
        cells = sc.read_h5ad(path)
        sc.pp.normalize_total(cells, target_sum=1e4)
        sc.pp.log1p(cells)
        sc.pp.highly_variable_genes(cells, n_top_genes=TOP, subset=True)
        sc.pp.scale(cells, max_value=BOUND)
        sc.pp.pca(cells, COUNT)
        return cells.uns["pca"]["variance"]

    seconds, variances = timed(recipe)
    return seconds, peak_gib(), 1, variances


def main():
    arguments = parser(__doc__)
    arguments.add_argument(
        "--factor", type=float, default=1.0, help="times 100,000 cells, up to 10"
    )
    options = arguments.parse_args()
    cells = CHUNK_CELLS * round(options.factor * CELLS / CHUNK_CELLS)
    options.folder.mkdir(parents=True, exist_ok=True)
    heading("cells", "contender", "seconds", "peak GiB", "reads", "variances differ by")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        write_counts(path := Path(folder, "cells.h5ad"), cells)
        first = None
        for name, contender in {"pca-dist": ours, "scanpy": scanpy}.items():
            if contender is scanpy and options.factor > 1:
                break  # it would hold all the counts, and then the dense scaled genes
            *figures, variances = in_new_process(contender, path)
            row(
                f"{cells:,}",
                name,
                *figures,
                "-" if first is None else worst_error(variances, first),
            )
            first = variances


if __name__ == "__main__":
    main()
