"""`transform` of embeddings into each format, beside scoring them into memory."""

import os
import tempfile

import numpy as np
import xarray as xr

from benchmarks.timing import best, heading, parser, row
from pca_dist import PCA

FEATURES, COMPONENTS = 128, 32
NAMES = ["s.zarr", "s.nc", "s.npy", "s.parquet", "s.csv"]


def write_source(path, rows):
    values = np.random.default_rng(0).standard_normal((rows, FEATURES), np.float32)
    ids = np.char.add("doc-", np.arange(rows).astype(str)).astype(object)
    source = xr.Dataset({"embedding": (("id", "feature"), values)}, {"id": ids})
    encoding = {"embedding": {"chunks": (50_000, FEATURES), "compressors": None}}
    source.to_zarr(path, encoding=encoding, consolidated=False)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--rows", type=int, default=1_000_000)
    options = arguments.parse_args()
    options.folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        write_source(source := f"{folder}/x.zarr", options.rows)
        pca = PCA(COMPONENTS, memory_limit="1GiB").fit(source)
        heading("output", "s", "peak GiB", "MiB")
        alone = best(lambda: pca.score_dataset(source).compute(), warm_bytes=options.rows * 1024)
        row("memory", alone.seconds, alone.peak_gib, "")
        for path in (f"{folder}/{name}" for name in NAMES):
            run = best(
                lambda path=path: pca.export(path, source, overwrite=True),
                warm_bytes=options.rows * 1024,
            )
            size = os.path.getsize(path) / 2**20 if os.path.isfile(path) else ""
            row(os.path.basename(path), run.seconds, run.peak_gib, size)


if __name__ == "__main__":
    main()
