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

    def stage(name, step, *inputs):
        stages[name], outcome = timed(lambda: step(*inputs))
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


def revise(source, rows):
    """Change some rows. Their chunks become copies first, since they are links to the original."""
    array = zarr.open_array(source, mode="r+")
    for chunk in range(rows.start // array.chunks[0], (rows.stop - 1) // array.chunks[0] + 1):
        file = source / array.metadata.encode_chunk_key((chunk, 0))
        contents = file.read_bytes()
        file.unlink()
        file.write_bytes(contents)
    array[rows] *= 1.01


def one_night(case, folder, scale):
    columns = "night, s", "update --refit, s", "share", "fit, s", "share", "stages of the night, s"
    heading("1% new and 1% revised rows in `tall`", *columns)
    jobs = {"with scores and the check": {}, "model only": {"scores": False, "check": False}}
    rows = int(case.samples * scale)
    for name, keys in jobs.items():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            source, first = Path(scratch, "x.zarr"), Path(scratch, "first")
            shutil.copytree(case.path(folder), source, copy_function=link)
            resize(source, int(0.99 * rows))
            job("update", source, first, case.k, **keys)
            resize(source, rows)
            revise(source, slice(int(0.9 * rows), int(0.91 * rows)))
            copies = [Path(scratch, f"copy{number}") for number in range(3)]
            for copy in copies:
                shutil.copytree(first, copy, copy_function=link)
            runs = (job("update", source, copy, case.k) for copy in copies)
            night, stages = min(runs, key=lambda run: run[0])
            refit = job("update", source, first, case.k, refit=True)[0]
            fit = job("fit", source, Path(scratch, "fit.zarr"), case.k, scores=not keys)[0]
        parts = ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in stages.items())
        row(name, f"{night:.3f}", refit, f"{night / refit:.1%}", fit, f"{night / fit:.1%}", parts)


def many_nights(case, folder, scale):
    """Every tenth night is run, so it brings ten days' rows, and the window holds thirty days."""
    print()
    heading("a window on `tall`", "nights 40 to 80, s", "nights 360 to 400, s", "folder, MB")
    day, seconds, sizes = int(case.samples * scale) // 400, [], []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source, model = Path(scratch, "x.zarr"), Path(scratch, "model")
        shutil.copytree(case.path(folder), source, copy_function=link)
        for night in range(30, 401, 10):
            resize(source, night * day)
            seconds.append(job("update", source, model, case.k, window=30 * day, keep=1)[0])
            sizes.append(sum(file.stat().st_size for file in model.rglob("*")) / 1e6)
    early, late = np.median(seconds[1:6]), np.median(seconds[-5:])
    row("median", f"{early:.3f}", f"{late:.3f}", f"{sizes[1]:.0f}, then {sizes[-1]:.0f}")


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
    one_night(CASES["tall"], options.folder, options.scale)
    many_nights(CASES["tall"], options.folder, options.scale)
    streaming(options.folder, options.scale)


if __name__ == "__main__":
    main()
