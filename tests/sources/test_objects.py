"""Python objects keep their masks and labels, and unknown ones are refused."""

import anndata
import dask.array as da
import h5py
import netCDF4
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
from anndata.experimental import AnnCollection, read_lazy

from pca_dist import PCA, PCADistError, load
from tests.oracles import assert_exact, climate_field, coslat, counts, decaying, small_blocks

NAMES = list("abcde")


def with_gaps():
    """Whole numbers with a masked sample and a masked feature, which hide wild values."""
    values = (100 * decaying(30, 5)).round().astype("i4")
    mask = np.zeros(values.shape, bool)
    mask[4] = mask[:, 2] = True
    return np.ma.masked_array(np.where(mask, -99999, values), mask)


def arrow_table(masked):
    return pa.table({name: pa.array(column) for name, column in zip(NAMES, masked.T, strict=True)})


MASKED = {
    "list of rows": list,
    "nested lists": lambda m: [list(row) for row in m],
    "lists with None": lambda m: m.tolist(),
    "tuple of Dask rows": lambda m: tuple(da.from_array(m)),
    "records": lambda m: np.ma.masked_array(
        np.rec.fromarrays(m.data.T, names=NAMES), np.rec.fromarrays(m.mask.T, names=NAMES)
    ),
    "nullable pandas": lambda m: pd.DataFrame(m.tolist()).astype("Int32"),
    "objects with NA": lambda m: pd.DataFrame(m.tolist()).astype("Int32").to_numpy(),
    "pandas on Arrow": lambda m: arrow_table(m).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow table": arrow_table,
    "Arrow batch": lambda m: arrow_table(m).to_batches()[0],
    "polars": lambda m: pl.from_arrow(arrow_table(m)),
    "polars with an untyped column": lambda m: pl.DataFrame(m.tolist(), NAMES, orient="row"),
    "undecoded xarray": lambda m: xr.DataArray(m.data, attrs={"_FillValue": -99999}),
}


@pytest.mark.parametrize("container", MASKED)
def test_a_container_keeps_its_mask(container):
    masked = with_gaps()
    assert_exact(PCA(2).fit(MASKED[container](masked)), masked.astype(float).filled(np.nan))


@pytest.mark.parametrize("automatic", [True, False])
def test_a_netcdf4_variable_keeps_its_mask_and_labels(tmp_path, automatic):
    field = climate_field()
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}
    stored = field.rename(time="day").transpose("lon", "day", "lat")
    stored.to_netcdf(tmp_path / "x.nc", encoding={"sst": packing})
    decoded = xr.load_dataarray(tmp_path / "x.nc").transpose("day", "lat", "lon")
    with netCDF4.Dataset(tmp_path / "x.nc") as file, small_blocks(4096):
        file.set_auto_maskandscale(automatic)
        assert_exact(PCA(3).fit(file["sst"]), decoded.transpose("day", "lon", "lat"))
        pca = PCA(3).fit(decoded[:, ::-1])
        xr.testing.assert_allclose(pca.transform(file["sst"]), pca.transform(decoded))
        assert file["sst"].mask == file["sst"].scale == automatic


def test_a_variable_of_several_netcdf_files_keeps_its_mask_and_grid(tmp_path):
    field = climate_field()
    options = {"format": "NETCDF3_CLASSIC", "unlimited_dims": ["time"]}
    for name, part in (("a", field[:20]), ("b", field[20:])):
        part.to_netcdf(tmp_path / f"{name}.nc", encoding={"sst": {"_FillValue": -9.0}}, **options)
    with netCDF4.MFDataset(str(tmp_path / "*.nc")) as files:
        pca = PCA(3).fit(files["sst"])
    assert_exact(pca, field)
    xr.testing.assert_allclose(pca.transform(field[:, ::-1]), pca.transform(field))


def test_a_netcdf_variable_opened_with_h5py_is_masked(tmp_path):
    climate_field().to_netcdf(tmp_path / "x.nc", encoding={"sst": {"_FillValue": -9.0}})
    with h5py.File(tmp_path / "x.nc") as file:
        assert_exact(PCA(3).fit(file["sst"]), climate_field())


def test_a_packed_data_array_is_unpacked_once():
    masked = with_gaps()
    attrs = {"scale_factor": 0.5, "missing_value": "-99999"}
    values = 0.5 * masked.astype(float).filled(np.nan)
    for stored in (masked.data, values):
        data = xr.DataArray(stored, attrs=attrs)
        assert_exact(PCA(2).fit(data), values)
        assert data.attrs == attrs


def test_an_unwritten_netcdf_record_is_missing_by_every_way_in(tmp_path):
    values = decaying(30, 5)
    with netCDF4.Dataset(tmp_path / "x.nc", "w") as file:
        file.createDimension("time", 31), file.createDimension("x", 5)
        file.createVariable("t", "f8", ("time", "x"))[:30] = values
        assert_exact(PCA(2).fit(file["t"]), values)
    with h5py.File(tmp_path / "x.nc") as file:
        assert_exact(PCA(2).fit(file["t"]), values)
    with xr.open_dataset(tmp_path / "x.nc") as dataset:
        for listed in ([dataset], [dataset.t]):
            assert_exact(PCA(2).fit(listed), values)


def test_an_iris_cube_keeps_its_mask_and_labels():
    pytest.importorskip("iris")
    field = climate_field().round()
    cube = field.to_iris()
    cube.data = np.ma.masked_equal(field.fillna(-9).values.astype("i4"), -9)
    pca = PCA(3).fit(cube)
    assert_exact(pca, field)
    np.testing.assert_allclose(pca.transform(cube[:, ::-1]), pca.transform(cube), atol=1e-4)


def test_quantities_keep_their_units():
    quantity = pytest.importorskip("pint").UnitRegistry().Quantity
    field = climate_field()
    pca = PCA(3).fit(field.copy(data=quantity(field.values, "K")).drop_attrs())
    assert_exact(pca, field)
    np.testing.assert_allclose(pca.transform(quantity(field.values, "K")), pca.transform(field))
    for celsius in (
        quantity(field.values, "degC"),
        field.copy(data=quantity(field.values, "degC")),
    ):
        with pytest.raises(PCADistError, match="Celsius"):
            pca.transform(celsius)
    radians = quantity(np.deg2rad(field.lat.values), "radian")
    wrapped = field.drop_vars("lat").rename(lat="y").assign_coords(lat=("y", radians))
    np.testing.assert_allclose(
        PCA(3, weights="coslat").fit(wrapped).explained_variance_,
        PCA(3, weights="coslat").fit(field).explained_variance_,
    )


def test_coordinates_and_weights_may_be_quantities():
    pytest.importorskip("pint_xarray")
    field = climate_field()
    wrapped = field.assign_coords(lat=field.lat.assign_attrs(units="degree")).pint.quantify()
    expected = PCA(3, weights="coslat").fit_transform(field)
    weights = wrapped[0].copy(data=coslat(field).reshape(7, 12))
    for data in (wrapped, wrapped.to_dataset(), [wrapped]):
        for pca in (PCA(3, weights="coslat"), PCA(3, weights=weights)):
            xr.testing.assert_allclose(pca.fit_transform(data), expected)


class Labelled:
    """Some library's table, whose labels NumPy would drop."""

    columns = NAMES

    def __array__(self, dtype=None, copy=None):
        return decaying(30, 5)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Labelled(), "Labelled.*lose labels"),
        ([Labelled(), Labelled()], "Labelled.*lose labels"),
        ([pd.DataFrame(decaying(9, 5))] * 3, "DataFrame.*lose labels"),
        ({"a": [1.0, 2.0]}, "dict"),
        (iter([[1.0, 2.0]]), "iterator"),
        (pl.DataFrame({"note": ["x", "y"]}), "'note'.*text"),
        (pa.table([[1.0, 2.0], [3.0, 5.0]], names=["a", "a"]), "are called .a."),
    ],
)
def test_what_cannot_be_read_without_loss_is_refused(data, message):
    with pytest.raises(PCADistError, match=message):
        PCA(1).fit(data)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_arrays_without_labels_are_read_as_they_are(tmp_path):
    values = decaying(30, 5)
    np.save(tmp_path / "x.npy", values)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    with h5py.File(tmp_path / "x.h5", "w") as file, small_blocks():
        stored = file.create_dataset("x", data=values, chunks=(7, 2))
        for data in (values.tolist(), np.matrix(values), memoryview(values), mapped, stored):
            assert_exact(PCA(2).fit(data), values)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda frame: pl.from_pandas(frame).to_struct(),
        lambda frame: frame.to_records(index=False),
        lambda frame: list(frame.itertuples(index=False)),
        lambda frame: [row for _, row in frame.iterrows()],
    ],
)
def test_tables_are_matched_by_their_column_names(convert):
    frame = pd.DataFrame(decaying(30, 5), index=np.arange(30) ** 2, columns=NAMES)
    pca = PCA(2).fit(convert(frame))
    assert_exact(pca, frame)
    assert list(pca.feature_names_in_) == NAMES
    expected = (frame - frame.mean()).to_numpy() @ pca.components_.T
    for shuffled in (frame[list("cebad")], convert(frame[list("cebad")])):
        np.testing.assert_allclose(pca.transform(shuffled), expected, atol=1e-9)
    with pytest.raises(PCADistError, match=r"lacks 1 .* first c"):
        pca.transform(convert(frame.rename(columns={"c": "z"})))
    assert_exact(PCA(2, variables=["d", "a"]).fit(convert(frame)), frame[["d", "a"]])


def test_variables_are_refused_for_data_that_has_none(tmp_path):
    field, values = climate_field(), decaying(30, 5)
    np.save(tmp_path / "x.npy", values)
    for data in (values, scipy.sparse.csr_array(values), da.from_array(values), tmp_path / "x.npy"):
        with pytest.raises(PCADistError, match="has no variables"):
            PCA(2, variables="a").fit(data)
    with pytest.raises(PCADistError, match="holds only sst"):
        PCA(2, variables="wind").fit(field)
    pca = PCA(2, variables="sst").fit(field)
    with pytest.raises(PCADistError, match="holds only sst"):
        pca.match(field, variables="wind")
    for unnamed in (field.rename("forecast"), field.values):
        np.testing.assert_allclose(pca.transform(unnamed), pca.transform(field))


@pytest.mark.parametrize("kind", ["arrays", "datasets", "unnamed"])
@pytest.mark.slow
def test_a_list_of_labelled_arrays_is_several_variables(tmp_path, kind):
    sst = climate_field().assign_coords(height=0)
    wind = climate_field(48, 7, 5, seed=1).rename("wind").rename(lon="x").assign_coords(height=10)
    listed = [sst, wind[::-1, ::-1]]
    if kind != "arrays":
        listed = [a.to_dataset() if kind == "datasets" else a.rename(None) for a in listed]
    PCA(3).fit(listed).save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr")
    assert_exact(pca, np.hstack([a.values.reshape(48, -1) for a in (sst, wind)]))
    scores = pca.transform(listed if kind == "unnamed" else listed[::-1]).sortby("time")
    xr.testing.assert_allclose(scores, pca.transform(listed))


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (lambda f: [f[:20], f[20:]], "called 'sst'.*concat"),
        (lambda f: [step.rename(None) for step in f], "own 'time'.*concat"),
        (lambda f: [f[1:], f[:-1].rename("u")], "differ along 'time'"),
        (lambda f: [f, f[:, 1:].rename("u")], "differ along 'lat'"),
        (lambda f: [f, f.values], "mixes"),
    ],
)
def test_a_list_that_does_not_line_up_is_refused(listed, message):
    with pytest.raises(PCADistError, match=message):
        PCA(2).fit(listed(climate_field()))


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize(
    "form", ["dok_array", "dok_matrix", "lil_array", "dia_array", "bsr_matrix"]
)
def test_every_scipy_format_equals_dense(form):
    values, convert = counts(40, 12), getattr(scipy.sparse, form)
    for data in (convert(values), da.from_array(values, (25, -1)).map_blocks(convert)):
        assert_exact(PCA(2).fit(data), values)


@pytest.mark.slow
def test_the_sparse_package_equals_dense_also_inside_xarray():
    sparse = pytest.importorskip("sparse")
    values = counts(40, 12)
    for form in (sparse.COO, sparse.GCXS, sparse.DOK):
        assert_exact(PCA(2).fit(form.from_numpy(values)), values)
    cube = sparse.COO.from_numpy(values.reshape(40, 3, 4))
    labelled = xr.DataArray(cube, dims=("time", "y", "x"))
    for data in (cube, labelled, labelled.chunk(time=25)):
        assert_exact(PCA(2).fit(data), values)
    values[:, 3] = np.nan
    assert_exact(PCA(2).fit(sparse.COO.from_numpy(values, fill_value=np.nan)), values)


def cells_of(values, form=scipy.sparse.csr_matrix):
    obs = pd.DataFrame({"keep": np.arange(len(values)) % 3 > 0}).rename("cell{}".format)
    var = pd.DataFrame(index=[f"gene{n}" for n in range(values.shape[1])])
    return anndata.AnnData(form(values), obs, var, layers={"root": form(np.sqrt(values))})


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, scipy.sparse.csc_matrix])
def test_backed_and_lazy_anndata_equal_the_matrix(tmp_path, form):
    values, path = counts(60, 12), tmp_path / "cells.h5ad"
    cells = cells_of(values, form)
    cells.raw = cells_of(2 * values[:, :9], form)
    cells.write_h5ad(path)
    backed = anndata.read_h5ad(path, backed="r")
    with h5py.File(path) as file, small_blocks():
        for opened in (backed, read_lazy(file)):
            assert_exact(PCA(2, select={"keep": True}).fit(opened), values[cells.obs.keep])
            assert_exact(PCA(2, variables="root").fit(opened), np.sqrt(values))
            assert list(PCA(2).fit_transform(opened).obs.values) == list(cells.obs_names)
        assert_exact(PCA(2, variables="raw").fit(backed), 2 * values[:, :9])
        assert_exact(PCA(2).fit(backed[10:]), values[10:])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_a_collection_is_its_members_matched_by_gene(form):
    values = counts(60, 12)
    cells = cells_of(values, form)
    collection = AnnCollection([cells[:25].copy(), cells[25:, ::-1].copy()], join_vars="inner")
    values = values[:, cells.var_names.get_indexer(collection.var_names)]
    with small_blocks():
        assert_exact(PCA(2, select={"keep": True}).fit(collection), values[cells.obs.keep])
        assert_exact(PCA(2, variables="root").fit(collection), np.sqrt(values))
        assert_exact(PCA(2).fit(collection[10:]), values[10:])


@pytest.fixture(params=["in memory", "saved"])
def given(request, tmp_path):
    """Hands AnnData over as an object, or as the path of a file."""

    def give(cells):
        cells.write_h5ad(tmp_path / "cells.h5ad")
        return cells if request.param == "in memory" else tmp_path / "cells.h5ad"

    return give


def test_a_categorical_index_and_flags_with_gaps_are_read(given):
    values = counts(60, 12)
    cells = cells_of(values)
    cells.var.index = pd.CategoricalIndex(cells.var_names)
    cells.obs["sure"] = pd.array([True, False, None] * 20)
    pca = PCA(2, select={"sure": False}).fit(given(cells))
    assert_exact(pca, values[1::3])
    assert list(pca.feature_names_in_) == list(cells.var_names)


@pytest.mark.parametrize("name", ["X", "raw"])
def test_a_layer_called_like_a_matrix_is_never_taken_for_it(given, name):
    values = counts(60, 12)
    cells = cells_of(values)
    cells.layers[name] = values**2
    if name == "raw":
        assert_exact(PCA(2, variables="raw").fit(given(cells)), values**2)
        cells.raw = cells_of(values)
    source = given(cells)
    with pytest.raises(PCADistError, match=f"'adata.{name}' or 'layers.{name}'"):
        PCA(2, variables=name).fit(source)
    assert_exact(PCA(2, variables=f"layers.{name}").fit(source), values**2)
    assert_exact(PCA(2, variables=f"adata.{name}").fit(source), values)
    scores = PCA(2).fit(source).transform(source)
    np.testing.assert_allclose(scores, PCA(2).fit_transform(values), atol=1e-4)


def test_a_column_of_both_cells_and_genes_must_be_spelt_out(given):
    values = counts(60, 12)
    cells = cells_of(values)
    cells.var["keep"] = np.arange(12) < 8
    with pytest.raises(PCADistError, match=r"'obs\.keep' or 'var\.keep'"):
        PCA(2, select={"keep": True}).fit(given(cells))
    pca = PCA(2, select={"obs.keep": True, "var.keep": True}).fit(given(cells))
    assert_exact(pca, values[cells.obs.keep, :8])


@pytest.mark.parametrize("choice", [{"variables": ["a", "b"]}, {"select": {"feature": ["a", "b"]}}])
def test_a_repeated_column_name_chooses_nothing(choice):
    with pytest.raises(PCADistError, match="columns are called 'a'"):
        PCA(1, **choice).fit(pd.DataFrame(decaying(30, 4), columns=list("abca")))
