"""What an update costs beside a refit, and partial_fit beside scikit-learn's IncrementalPCA."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import scipy.linalg
import zarr
from sklearn.decomposition import IncrementalPCA

from benchmarks.stores import CASES, ensure
from benchmarks.timing import heading, parser, row, timed, worst_error
from pca_dist import PCA
from pca_dist.config import make_config
from pca_dist.jobs import run_job

# The first rows of each store, so that scikit-learn finishes in well under a minute.
STREAMED_CHUNKS = {"tall": 16, "embed": 8, "wide": 16}


def job(kind, source, output, k, **keys):
    """The seconds that a job takes in all, and in each of its stages."""
    stages = {}

    def stage(name, step):
        stages[name], outcome = timed(step)
        return outcome

    paths = {"source": str(source), "output": str(output), "cluster": "threads"}
    config = make_config({"job": kind, "method": {"n_components": k}} | paths | keys)
    return timed(lambda: run_job(config, stage))[0], stages


def link(source, target):
    """Chunks are shared with the original. Metadata is copied, since it is about to change."""
    (shutil.copy if source.endswith(".json") else os.link)(source, target)


def resize(source, rows):
    """Zarr's own resize would delete the chunks beyond the end, which are wanted back."""
    metadata = json.loads((source / "zarr.json").read_text())
    metadata["shape"][0] = rows
    (source / "zarr.json").write_text(json.dumps(metadata))


def folding(case, folder, scale):
    heading("1% new rows in `tall`", "update, s", "refit, s", "update / refit")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source = shutil.copytree(case.path(folder), Path(scratch, "x.zarr"), copy_function=link)
        rows = int(case.samples * scale)

        resize(source, int(0.99 * rows))
        job("update", source, first := Path(scratch, "first"), case.k, scores=False)
        resize(source, rows)
        whole, stages = job("fit", source, Path(scratch, "fit.zarr"), case.k)
        bare, _ = job("fit", source, Path(scratch, "bare.zarr"), case.k, scores=False)

        def update(name, **keys):
            copies = (shutil.copytree(first, Path(scratch, f"{name}{n}")) for n in range(3))
            runs = [job("update", source, copy, case.k, **keys) for copy in copies]
            return min(runs, key=lambda run: run[0])

        plain, parts = update("plain", scores=False, check=False)
        table = {
            "the fold alone, with the new rows in memory": (
                parts["decompose"],
                stages["decompose"],
            ),
            "the job, model only": (plain, bare),
            "the job, with scores": (update("scores", scores=True, check=False)[0], whole),
            "the job, with scores and the check": (update("check", scores=True)[0], whole),
        }
    for name, (ours, refit) in table.items():
        row(name, f"{ours:.3f}", refit, f"{ours / refit:.1%}")


def streamed(estimator, batches):
    for batch in batches:
        estimator.partial_fit(batch)
    return estimator.explained_variance_


def exact_variances(values, k):
    centred = values - values.mean(axis=0, dtype=np.float64)
    gram = centred.T @ centred if len(values) > values.shape[1] else centred @ centred.T
    return scipy.linalg.eigvalsh(gram)[::-1][:k] / (len(values) - 1)


def streaming(folder, scale):
    print()
    heading(
        "stream", "batches", "pca-dist, s", "IncrementalPCA, s", "speed-up", "error", "its error"
    )
    for name, chunks in STREAMED_CHUNKS.items():
        case, count = CASES[name], max(2, int(chunks * scale))
        ensure(case, folder)
        values = zarr.open_array(case.path(folder), mode="r")[: count * case.chunks[0]]
        batches, exact = np.split(values, count), exact_variances(values, case.k)
        rivals = PCA(case.k, solver="incremental"), IncrementalPCA(case.k)
        (ours, found), (theirs, other) = (
            timed(lambda rival=rival, batches=batches: streamed(rival, batches)) for rival in rivals
        )
        size = f"{count} x {case.chunks[0]:,} rows"
        figures = (f"{figure:.1f}" for figure in (ours, theirs, theirs / ours))
        row(name, size, *figures, worst_error(found, exact), worst_error(other, exact))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scale", type=float, default=1.0, help="the share of the rows to use")
    options = arguments.parse_args()
    ensure(CASES["tall"], options.folder)
    folding(CASES["tall"], options.folder, options.scale)
    streaming(options.folder, options.scale)


if __name__ == "__main__":
    main()
