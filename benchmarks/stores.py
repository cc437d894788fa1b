"""The benchmark stores, each about 2 GiB, and their exact variances."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
import xarray as xr
import zarr

LATITUDES, LONGITUDES = np.linspace(-89.6, 89.6, 270), np.arange(480) * 0.75


@dataclass(frozen=True)
class Case:
    name: str
    samples: int
    features: int
    chunks: tuple[int, ...]
    k: int
    kind: str = "matrix"  # or "field" (masked, with latitude weights), or "sparse"
    decay: float = 0.5
    dtype: str = "f4"
    encoding: dict = field(default_factory=dict)  # for zarr.create_array

    def path(self, folder):
        return Path(folder) / f"{self.name}.zarr"


CASES = {
    case.name: case
    for case in [
        Case("tall", 2_097_152, 256, (32_768, 256), 20),
        Case("embed", 524_288, 1_024, (8_192, 1_024), 50),
        Case("square", 32_768, 16_384, (1_024, 16_384), 32),
        Case("wide", 3_650, 129_600, (73, 129_600), 20),
        Case("field-time", 4_140, 129_600, (69, 270, 480), 20, "field"),
        Case("field-space", 4_140, 129_600, (4_140, 45, 48), 20, "field"),
        Case("field-both", 4_140, 129_600, (690, 90, 120), 20, "field"),
        Case("sparse", 500_000, 2_000, (), 50, "sparse"),
    ]
}
MATRICES = [case for case in CASES.values() if case.kind == "matrix"]


def signal_blocks(case, rows):
    """A rank-512 signal with singular values falling as i^-decay, a little noise, and a mean."""
    rng = np.random.default_rng(0)
    rank = min(512, case.features)
    basis = np.linalg.qr(rng.standard_normal((case.features, rank), np.float32))[0].T
    basis *= (np.sqrt(case.features) / np.arange(1, rank + 1) ** case.decay / 2)[:, None]
    mean = rng.standard_normal(case.features, np.float32)
    for start in range(0, case.samples, rows):
        count = min(rows, case.samples - start)
        block = rng.standard_normal((count, rank), np.float32) @ basis
        block += mean + 0.05 * rng.standard_normal(block.shape, np.float32)
        yield slice(start, start + count), block


def write_matrix(case, path):
    shape = (case.samples, case.features)
    array = zarr.create_array(
        path, shape=shape, chunks=case.chunks, dtype=case.dtype, overwrite=True, **case.encoding
    )
    rows = (array.shards or case.chunks)[0]
    for part, block in signal_blocks(case, rows * max(1, 2**22 // (rows * case.features))):
        array[part] = (1000 * block).round() if array.dtype.kind == "i" else block


def write_field(case, path):
    values = np.empty((case.samples, case.features), np.float32)
    for rows, block in signal_blocks(case, 69):
        values[rows] = block
    values = values.reshape(-1, len(LATITUDES), len(LONGITUDES))
    y, x = np.meshgrid(np.deg2rad(LATITUDES), np.deg2rad(LONGITUDES), indexing="ij")
    values[:, np.sin(3 * x) * np.cos(2 * y + 1) > 0.3] = np.nan  # about 30% land
    coords = {"time": np.arange(case.samples), "lat": LATITUDES, "lon": LONGITUDES}
    dataset = xr.Dataset({"sst": (("time", "lat", "lon"), values)}, coords)
    dataset.to_zarr(path, mode="w", encoding={"sst": {"chunks": case.chunks}}, consolidated=False)


def write_sparse(case, path):
    """Log counts at 5% density, whose rates follow the same signal."""
    import anndata

    parts = []
    for _, block in signal_blocks(case, 10_000):
        excess = block - block.mean(axis=0) - 2.15
        parts.append(scipy.sparse.csr_array(np.log1p(np.ceil(3 * excess.clip(0)))))
    anndata.AnnData(scipy.sparse.vstack(parts, format="csr")).write_zarr(path)


def load_sparse(path):
    import anndata

    return anndata.io.read_elem(zarr.open_group(path, mode="r")["X"])


def exact_variances(case, path):
    """In float64, by NumPy and SciPy alone."""
    if case.kind == "sparse":
        matrix = load_sparse(path).astype(np.float64)
        mean = np.asarray(matrix.mean(axis=0)).ravel()
        starts = range(0, case.samples, 10_000)
        slabs = (matrix[start : start + 10_000].toarray() - mean for start in starts)
        gram = sum(slab.T @ slab for slab in slabs)
    else:
        if case.kind == "field":
            sst = xr.open_zarr(path, chunks=None, consolidated=False).sst.astype(np.float64)
            matrix = (sst * np.sqrt(np.cos(np.deg2rad(sst.lat)))).values
            matrix = matrix[:, ~np.isnan(matrix[0])]
        else:
            matrix = zarr.open_array(path)[:].astype(np.float64)
        matrix -= matrix.mean(axis=0)
        if min(matrix.shape) > 5000:
            singular = scipy.sparse.linalg.svds(
                matrix, case.k, return_singular_vectors=False, rng=0
            )
            return np.sort(singular)[::-1] ** 2 / (case.samples - 1)
        gram = matrix.T @ matrix if case.samples > case.features else matrix @ matrix.T
    return scipy.linalg.eigvalsh(gram)[::-1][: case.k] / (case.samples - 1)


def ensure(case, folder):
    """Build the store unless it is there, and bring it into the disk cache. Returns its exact
    variances."""
    path, record = case.path(folder), Path(folder) / f"{case.name}.json"
    if not record.exists():
        Path(folder).mkdir(exist_ok=True)
        {"matrix": write_matrix, "field": write_field, "sparse": write_sparse}[case.kind](
            case, path
        )
        record.write_text(json.dumps(exact_variances(case, path).tolist()))
    for file in path.rglob("*"):
        if file.is_file():
            file.read_bytes()
    return np.array(json.loads(record.read_text()))
