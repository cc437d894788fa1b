"""Work with a result's values by sample, which may be too many to load."""

import xarray as xr

from pca_dist.sources.formats.zarr_reader import StrictStore
from pca_dist.sources.locations import is_remote, retrying, zarr_store
from pca_dist.store.labels import with_original_names
from pca_dist.store.results import TIMEDELTAS


def open_lazily(location: str, group: str | None = None) -> xr.Dataset:
    """A result or a draft. Values are read when they are indexed, and are not cached."""

    def opened() -> xr.Dataset:
        store = StrictStore(zarr_store(location))
        dataset = xr.open_dataset(
            store,  # type: ignore[arg-type]
            engine="zarr",
            group=group,
            cache=False,
            decode_timedelta=TIMEDELTAS,
            zarr_format=3,
            consolidated=False,
        )
        return with_original_names(dataset)

    return retrying(
        f"read the result {location}, which may be damaged", opened, is_remote(location)
    )
