"""Scores and reconstructions of whole stores, beside the reading and writing alone."""

import tempfile

import dask.array as da
import zarr

from benchmarks.contenders import each_chunk
from benchmarks.stores import MATRICES, ensure
from benchmarks.timing import best, heading, parser, row
from pca_dist import PCA


def compare(method, source, target):
    """`method` makes `target` from `source`. The bare copy writes one of its chunks everywhere."""
    ours = best(lambda: method(zarr.open_array(source)).to_zarr(target, mode="w"), 2**30).seconds
    read, written = zarr.open_array(source), zarr.open_array(target)
    chunk, chunks = written.blocks[0], da.from_zarr(target).chunks

    def bare():
        each_chunk(read, lambda at: read[at].size)
        repeated = da.map_blocks(
            lambda block_id: chunk[: chunks[0][block_id[0]]], chunks=chunks, meta=chunk[:0]
        )
        repeated.to_zarr(target, mode="w")

    alone = best(bare, 2**30).seconds
    return ours, alone, ours / alone


def main():
    folder = parser(__doc__).parse_args().folder
    heading("case", "scores s", "alone s", "ratio", "reconstruction s", "alone s", "ratio")
    for case in MATRICES:
        ensure(case, folder)
        pca = PCA(case.k).fit(case.path(folder))
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            scores, data = f"{scratch}/scores.zarr", f"{scratch}/data.zarr"
            there = compare(pca.transform, case.path(folder), scores)
            row(case.name, *there, *compare(pca.inverse_transform, scores, data))


if __name__ == "__main__":
    main()
