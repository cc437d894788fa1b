"""Simulated raw files for the tutorials, as each field holds them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from pca_dist.demo import planted_field
from pca_dist.errors import OutputExistsError, ParameterError, require
from pca_dist.sources.locations import storage_errors


def _sea(folder: Path, rng: np.random.Generator) -> None:
    """Forty years of monthly sea temperature, with seasons and a warming trend."""
    require("netCDF4", "netcdf", "This sample")
    field = planted_field(days=480, periods=(43, 190, 17)).temperature.compute()
    field["time"] = pd.date_range("1985-01-01", periods=480, freq="MS")
    seasons = np.cos(2 * np.pi * (field.time.dt.month - 8) / 12) * field.lat / 12
    warming = xr.DataArray(np.linspace(0, 0.6, 480), dims="time")
    sst = (field + seasons + warming).astype(np.float32).assign_attrs(units="K")
    sst.to_dataset(name="sst").to_netcdf(folder / "sst.nc")


def _cells(folder: Path, rng: np.random.Generator) -> None:
    """Counts of five types of cell, each with its marker genes, at uneven depth."""
    anndata = require("anndata", "h5ad", "This sample")
    types = np.array(["B", "CD4 T", "CD8 T", "Monocyte", "NK"])
    rates = rng.lognormal(-1.5, 1.2, 3000) * np.exp(2 * (rng.random((len(types), 3000)) < 0.04))
    kinds, depth = rng.integers(len(types), size=1500), rng.lognormal(0, 0.4, 1500)
    depth[::50] /= 40  # nearly empty droplets
    counts = scipy.sparse.csr_matrix(rng.poisson(rates[kinds] * depth[:, None]).astype(np.float32))
    cells = pd.DataFrame({"cell_type": types[kinds]}, [f"cell{n}" for n in range(1500)])
    genes = pd.DataFrame(index=[f"gene{n}" for n in range(3000)])
    anndata.AnnData(counts, cells, genes).write_h5ad(folder / "cells.h5ad", compression="gzip")


def _people(folder: Path, rng: np.random.Generator) -> None:
    """Genotypes of three populations, and of new people who lack half their calls."""
    bed_reader = require("bed_reader", "plink", "This sample")
    ancestral = rng.uniform(0.1, 0.9, 5000)
    frequencies = rng.beta(30 * ancestral, 30 * (1 - ancestral), (3, 5000))
    for name, count, gaps in ("people", 450, 0.01), ("new", 45, 0.5):
        populations = np.arange(count) % 3
        calls = rng.binomial(2, frequencies[populations]).astype(np.float32)
        calls[rng.random(calls.shape) < gaps] = np.nan
        labels = {
            "fid": np.array(["North", "South", "East"])[populations],
            "iid": [f"{name}{n}" for n in range(count)],
            "sid": [f"rs{n}" for n in range(1, 5001)],
        }
        bed_reader.to_bed(folder / f"{name}.bed", calls, labels)


def _embeddings(folder: Path, rng: np.random.Generator) -> None:
    """Four shards of vectors with ids, whose variance fades over their 384 directions."""
    require("pyarrow", "tables", "This sample")
    axes = np.linalg.qr(rng.normal(size=(384, 384)))[0] / np.arange(1, 385)[:, None] ** 0.8
    (folder / "embeddings").mkdir()
    for shard in range(4):
        vectors = (rng.normal(size=(2000, 384)) @ axes).astype(np.float32)
        table = pd.DataFrame({"id": [f"doc{shard}-{n}" for n in range(2000)], "vector": [*vectors]})
        table.to_parquet(folder / "embeddings" / f"part-{shard}.parquet", index=False)


def _plant(folder: Path, rng: np.random.Generator) -> None:
    """Twenty normal days of a plant, and a day on which one flow drifts and one level sticks."""
    sensors = [f"{kind}_{n}" for kind in ("flow", "level", "pressure", "temp") for n in (1, 2, 3)]
    times = pd.date_range("2026-03-01", periods=21 * 288, freq="5min", name="time")
    values = rng.normal(size=(len(times), 3)) @ rng.normal(size=(3, len(sensors)))
    values += 50 + 0.2 * rng.normal(size=values.shape)
    values[-100:, 1] += np.linspace(0, 4, 100)
    values[-60:, 5] = values[-61, 5]
    values[rng.random(values.shape) < 0.003] = np.nan
    table = pd.DataFrame(values, times, sensors).round(3)
    table[:-288].to_csv(folder / "normal.csv")
    table[-288:].to_csv(folder / "today.csv")


SAMPLES: dict[str, Callable[[Path, np.random.Generator], None]] = {
    "sea": _sea,
    "cells": _cells,
    "people": _people,
    "embeddings": _embeddings,
    "plant": _plant,
}


def write_sample(name: str, folder: Path) -> list[Path]:
    """Write a sample's files into a new folder, and list them."""
    if name not in SAMPLES:
        raise ParameterError(f"There is no sample {name!r}. Use one of: {', '.join(SAMPLES)}.")
    if folder.is_file() or any(folder.glob("*")):
        raise OutputExistsError(f"{folder} is there already. Remove it, or run this elsewhere.")
    with storage_errors(f"write {folder}"):
        folder.mkdir(exist_ok=True)
        SAMPLES[name](folder, np.random.default_rng(0))
    return sorted(path for path in folder.rglob("*") if path.is_file())
