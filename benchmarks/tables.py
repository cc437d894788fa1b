"""Parquet shards of embeddings beside faiss and scikit-learn, and a CSV file beside its parser."""

import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.timing import best, heading, parser, row, timed, worst_error
from pca_dist import PCA, load

SHARDS, SHARD_ROWS, WIDTH, K = 8, 40_000, 768, 128
CSV_BYTES, CSV_COLUMNS, CSV_K = 10**9, 50, 10
# Runs the command, and prints its own peak.
COMMAND = """
from benchmarks.timing import peak_gib
from pca_dist.cli import main
try:
    main()
finally:
    print(peak_gib())
"""


def samples(rows, width, seed):
    """Float32 samples whose variances fall off as those of embeddings do."""
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0]
    mixing = (axes / np.sqrt(np.arange(1, width + 1))).T.astype(np.float32)
    return np.random.default_rng(seed).standard_normal((rows, width), np.float32) @ mixing


def write_shards(folder, rows):
    """Write the shards as pyarrow does by default, and give their exact variances."""
    folder.mkdir(parents=True)
    products, sums = 0, 0
    for number in range(SHARDS):
        values = samples(rows, WIDTH, number + 1)
        lists = pa.ListArray.from_arrays(np.arange(rows + 1) * WIDTH, values.ravel())
        ids = [f"doc-{number * rows + place:09d}" for place in range(rows)]
        pq.write_table(pa.table({"id": ids, "embedding": lists}), folder / f"{number}.parquet")
        values = values.astype(np.float64)
        products, sums = products + values.T @ values, sums + values.sum(axis=0)
    scatter = products - np.outer(sums, sums) / (SHARDS * rows)
    return np.linalg.eigvalsh(scatter)[::-1][:K] / (SHARDS * rows - 1)


def read_embeddings(folder):
    lists = pq.read_table(folder)["embedding"]
    return np.concatenate([chunk.flatten() for chunk in lists.chunks]).reshape(-1, WIDTH)


def with_faiss(folder):
    import faiss

    values, pca = read_embeddings(folder), faiss.PCAMatrix(WIDTH, K)
    pca.max_points_per_d = len(values)
    pca.train(values)
    return faiss.vector_to_array(pca.eigenvalues)[:K] / (len(values) - 1)


def with_scikit_learn(folder):
    from sklearn import decomposition

    return decomposition.PCA(K).fit(read_embeddings(folder)).explained_variance_


def compare_on_parquet(folder, rows):
    exact = write_shards(folder / "shards", rows)
    contenders = {
        "pca-dist": lambda shards: PCA(K).fit(shards).explained_variance_,
        "faiss": with_faiss,
        "scikit-learn": with_scikit_learn,
    }
    heading("Parquet", "seconds", "/ pca-dist", "peak GiB", "error")
    timings = {}
    for name, fit in contenders.items():
        own = timings[name] = best(lambda fit=fit: fit(folder / "shards"))
        ratio = own.seconds / timings["pca-dist"].seconds
        row(name, own.seconds, ratio, own.peak_gib, worst_error(own.outcome, exact))
    # Links stand for ten times the shards. Their ids repeat, so each copy is a partition.
    larger = folder / "larger"
    for copy in range(10):
        (partition := larger / f"copy={copy}").mkdir(parents=True)
        for shard in (folder / "shards").iterdir():
            (partition / shard.name).hardlink_to(shard)
    options = ["-k", K, "--index", "id", "--memory-limit", "1GiB", "--no-scores"]
    command = [sys.executable, "-c", COMMAND, "fit", larger, folder / "model.zarr", *options]
    seconds, output = timed(lambda: subprocess.check_output(list(map(str, command)), text=True))
    exact *= 10 * (SHARDS * rows - 1) / (10 * SHARDS * rows - 1)
    error = worst_error(load(folder / "model.zarr").explained_variance_, exact)
    row("the command, on 10x under 1 GiB", seconds, "", float(output.split()[-1]), error)


def compare_on_csv(path, size):
    values = samples(min(50_000, size // 500), CSV_COLUMNS, 1)
    table, text = pa.table({f"x{n}": c for n, c in enumerate(values.T)}), pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, text)
    header, _, body = text.getvalue().to_pybytes().partition(b"\n")
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[body] * max(1, round(size / len(body)))])
    alone = best(lambda: pyarrow.csv.read_csv(path).num_rows)
    fit = best(lambda: PCA(CSV_K).fit(path).explained_variance_)
    exact = np.linalg.eigvalsh(np.cov(values.T, ddof=0))[::-1][:CSV_K]
    error = worst_error(fit.outcome, exact * alone.outcome / (alone.outcome - 1))
    heading(f"CSV of {path.stat().st_size / 1e9:.2f} GB", "seconds", "/ parser", "error")
    row("pyarrow.csv.read_csv", alone.seconds, 1.0, "")
    row("pca-dist", fit.seconds, fit.seconds / alone.seconds, error)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--size", type=float, default=1.0, help="a share of the full size")
    arguments.add_argument("--formats", nargs="+", default=["parquet", "csv"])
    options = arguments.parse_args()
    (folder := options.folder / "tables").mkdir(parents=True)
    try:
        if "parquet" in options.formats:
            compare_on_parquet(folder, int(SHARD_ROWS * options.size))
        if "csv" in options.formats:
            compare_on_csv(folder / "table.csv", int(CSV_BYTES * options.size))
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
