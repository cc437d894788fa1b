"""What updates and checkpoints cost, and partial_fit beside scikit-learn's IncrementalPCA.

Each figure is from one run, so that the whole takes about three minutes.
"""

import json
import math
import os
import shutil
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.linalg
import zarr
from sklearn.decomposition import IncrementalPCA

from benchmarks.stores import CASES, ensure
from benchmarks.timing import heading, parser, row, timed, worst_error
from pca_dist import PCA
from pca_dist.config import make_config
from pca_dist.jobs import run_job
from pca_dist.matrix import checkpoints

# The first rows of each store, so that scikit-learn finishes in well under a minute.
STREAMED_CHUNKS = {"tall": 16, "embed": 8, "wide": 16}
# Every so many nights are run, each with the rows of all, and the window holds so many days.
NIGHTS_APART, WINDOW_DAYS = 20, 30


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


@contextmanager
def linked_copy(case, folder):
    """A copy of the case's store that may be changed, and a path for a model beside it."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source = shutil.copytree(case.path(folder), Path(scratch, "x.zarr"), copy_function=link)
        yield source, Path(scratch, "model")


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
    heading("1% new and 1% revised rows in `tall`", "job", "s", "a night's share", "stages, s")
    jobs = {"with scores and the check": {}, "model only": {"scores": False, "check": False}}
    rows = int(case.samples * scale)
    for name, keys in jobs.items():
        with linked_copy(case, folder) as (source, model):
            resize(source, int(0.99 * rows))
            first, first_stages = job("update", source, model, case.k, **keys)
            resize(source, rows)
            revise(source, slice(int(0.9 * rows), int(0.91 * rows)))
            night, stages = job("update", source, model, case.k)
            refit, refit_stages = job("update", source, model, case.k, refit=True)
            fit, fit_stages = job(
                "fit", source, model.with_name("fit.zarr"), case.k, scores=not keys
            )
        runs = {
            "night": (night, stages),
            "first update": (first, first_stages),
            "update --refit": (refit, refit_stages),
            "fit": (fit, fit_stages),
        }
        for run, (seconds, stages) in runs.items():
            parts = ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in stages.items())
            row(name, run, seconds, f"{night / seconds:.1%}", parts)


def many_nights(case, folder, scale):
    """Nights 40 and 400 each add one day to a folder of that age. The store has 400 days."""
    print()
    heading("a window on `tall`", "night 40, s", "night 400, s", "ratio", "folder, MB")
    day, seconds, sizes = max(1, int(case.samples * scale) // 400), {}, {}
    nights = sorted({*range(40, 401, NIGHTS_APART), 38, 39, 399})
    with linked_copy(case, folder) as (source, model):
        for night in nights:
            resize(source, night * day)
            seconds[night], _ = job(
                "update", source, model, case.k, window=WINDOW_DAYS * day, keep=1
            )
            sizes[night] = sum(file.stat().st_size for file in model.rglob("*")) / 1e6
    early, late = seconds[40], seconds[400]
    row(f"{WINDOW_DAYS} days", early, late, late / early, f"{sizes[40]:.0f}, then {sizes[400]:.0f}")


def checkpoint_cost(case, folder, scale):
    """A fit of several passes that saves as a long one does, beside one that never saves."""
    print()
    heading("checkpoints on `wide`", "without, s", "with, s", "cost", "saved", "time in saving")
    saves, save = [], checkpoints._Checkpoints.save

    def timed_save(*arguments):
        seconds, is_saved = timed(lambda: save(*arguments))
        saves.append((seconds, is_saved))
        return is_saved

    def fit(long_seconds):
        with (
            mock.patch.object(checkpoints, "LONG_SECONDS", long_seconds),
            mock.patch.object(checkpoints._Checkpoints, "save", timed_save),
        ):
            return timed(lambda: PCA(case.k, memory_limit="700MiB").fit(source))[0]

    ensure(case, folder)
    with linked_copy(case, folder) as (source, _):
        resize(source, int(case.samples * scale))
        # In turns, since the first run also pays for cold memory.
        plain, saving = np.min([(fit(math.inf), fit(0.0)) for _ in range(2)], axis=0)
    seconds, count = map(sum, zip(*saves, strict=True))
    cost, share = f"{saving / plain - 1:+.1%}", f"{seconds / 2 / saving:.1%}"
    row("under 700 MiB", plain, saving, cost, count // 2, share)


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


PARTS = {
    "night": partial(one_night, CASES["tall"]),
    "nights": partial(many_nights, CASES["tall"]),
    "checkpoints": partial(checkpoint_cost, CASES["wide"]),
    "streaming": streaming,
}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--scale", type=float, default=1.0, help="the share of the rows to use")
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = arguments.parse_args()
    ensure(CASES["tall"], options.folder)
    for name in options.only:
        PARTS[name](options.folder, options.scale)


if __name__ == "__main__":
    main()
