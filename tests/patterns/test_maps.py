"""Maps lie north up on any grid, and plots suit each method."""

import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot

from pca_dist import MCA, PCA, ExtendedPCA, HilbertPCA, PCADistError, plots
from pca_dist.report import write_report
from tests.oracles import climate_field, decaying

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def cartopy(monkeypatch, tmp_path):
    """Cartopy with an empty data folder, and with every download turned into a failure."""
    module = pytest.importorskip("cartopy")
    for key in ("data_dir", "pre_existing_data_dir"):
        monkeypatch.setitem(module.config, key, tmp_path)
    monkeypatch.setattr("cartopy.io.urlopen", lambda *_: pytest.fail("It tried to download."))
    return module


def drawn(ax):
    """The centres of a map's boxes, and their values."""
    corners = np.asarray(ax.collections[0].get_coordinates())
    x, y = np.moveaxis((corners[1:, 1:] + corners[:-1, :-1]) / 2, -1, 0)
    return x, y, ax.collections[0].get_array().filled(np.nan)


def curved(shape=(40, 90)):
    """A sheared grid whose first row is in the north and which crosses the date line."""
    rows, columns = np.indices(shape)
    lat = 70 - 3.0 * rows + 5 * np.sin(columns * np.pi / 45)
    lon = (73 + 4.0 * columns + 0.3 * rows + 180) % 360 - 180
    coords = {"nav_lat": (("y", "x"), lat), "nav_lon": (("y", "x"), lon)}
    return xr.DataArray(lat + 20 * np.cos(np.deg2rad(lon)), coords, ("y", "x"))


@pytest.mark.parametrize("unstructured", [False, True])
def test_every_cell_of_a_curved_grid_lies_at_its_own_place(unstructured):
    field = curved().stack(cell=["y", "x"], create_index=False) if unstructured else curved()
    ax = plots.field(field).axes[0]
    x, y, values = drawn(ax)
    assert np.isfinite(values[(y > -40) & (y < 60)]).all()
    # A cell is 3 by 4 degrees, across which the field changes by up to 5.
    assert np.nanmax(abs(values - y - 20 * np.cos(np.deg2rad(x)))) < 5
    assert not ax.yaxis_inverted()


def test_a_pattern_has_its_units_its_dots_and_an_outline_without_cartopy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cartopy", None)
    pca = PCA(2, weights="coslat").fit(climate_field())
    pattern = pca.to_dataset().pattern
    figure = pca.plot.pattern([2], stipple=(pattern > 0).transpose("lon", ...).sortby("lat", False))
    ax, bar = figure.axes
    np.testing.assert_array_equal(drawn(ax)[2], pattern.sel(mode=2))
    assert bar.get_ylabel() == "K per standard deviation"
    x, y = (xr.DataArray(np.asarray(part)) for part in ax.collections[1].get_offsets().T)
    assert (pattern.sel(mode=2, lon=x, lat=y, method="nearest") > 0).all()
    assert len(x) == (pattern.sel(mode=2) > 0).sum()
    assert (np.nanmin(ax.lines[0].get_ydata()), np.nanmax(ax.lines[0].get_ydata())) == (-45, 15)
    figure.draw_without_rendering()
    assert {"120°E", "180°", "120°W"} <= {label.get_text() for label in ax.get_xticklabels()}
    with pytest.raises(PCADistError, match=r"pca-dist\[maps\]"):
        pca.plot.pattern(projection="Robinson")


def test_a_map_of_the_world_is_not_cut_through_its_pattern():
    coords = {"lat": [-10, 0, 10], "lon": np.arange(0, 360, 10)}
    field = xr.DataArray(np.ones((3, 1)) * np.cos(np.deg2rad(coords["lon"])).clip(0), coords)
    assert plots.field(field).axes[0].get_xlim() == pytest.approx((-185, 175))


def test_a_projection_downloads_nothing(cartopy):
    figure = plots.field(curved(), projection="robinson")
    figure.draw_without_rendering()
    x, y, values = drawn(ax := figure.axes[0])
    points = cartopy.crs.PlateCarree().transform_points(ax.projection, x, y)
    expected = points[..., 1] + 20 * np.cos(np.deg2rad(points[..., 0]))
    assert np.nanmax(abs(values - expected)) < 5


def test_coastlines_on_disk_are_drawn(cartopy, tmp_path):
    import shapefile

    with shapefile.Writer(tmp_path / "shapefiles/natural_earth/physical/ne_110m_coastline") as file:
        file.field("name")
        file.line([[[-100, 10], [-90, 20]]])
        file.record("coast")
    line = PCA(1).fit(climate_field()).plot.pattern().axes[0].lines[0]
    np.testing.assert_allclose(line.get_xydata()[:2], [[260, 10], [270, 20]])


def titles(figure):
    return [title.partition(")")[2] for ax in figure.axes if (title := ax.get_title("left"))]


def test_plots_and_reports_show_two_fields_lags_and_phases(tmp_path):
    field = climate_field(60)
    other = climate_field(60, 5, 8, seed=1).rename("slp").assign_attrs(units="Pa")
    mca = MCA(2).fit(field, other)
    figure = mca.plot.pattern(1)
    assert titles(figure) == [", sst", ", slp"]
    np.testing.assert_allclose(drawn(figure.axes[1])[2], mca.second_.to_dataset().pattern[0])
    assert figure.axes[-1].get_xlabel() == "Pa per standard deviation"
    np.testing.assert_allclose(mca.plot.scree().lines[1].get_ydata(), mca.correlations_)

    lagged = ExtendedPCA(2, lags=3).fit(field)
    figure = lagged.plot.pattern(1)
    assert titles(figure) == [", lag 0", ", lag 1", ", lag 2"]
    np.testing.assert_allclose(drawn(figure.axes[2])[2], lagged.to_dataset().lagged_pattern[0, 2])

    waves = HilbertPCA(2).fit(field)
    figure = waves.plot.components(1)
    assert titles(figure) == [", amplitude", ", phase"]
    assert figure.axes[1].collections[0].get_clim() == (-np.pi, np.pi)

    for model in (mca, lagged, waves):
        model.save(tmp_path / "m.zarr", overwrite=True)
        write_report(tmp_path / "m.zarr", tmp_path / "m.html", overwrite=True)
        assert 'alt="Components"' in (tmp_path / "m.html").read_text()


def test_scores_take_their_colours_from_a_column(tmp_path):
    frame = pd.DataFrame(decaying(30, 3), columns=list("abc")).assign(kind=list("xyz") * 10)
    frame.to_csv(tmp_path / "table.csv", index=False)
    pca = PCA(2).fit(tmp_path / "table.csv")
    ax = pca.plot.scores(color="kind")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list("xyz")
    np.testing.assert_allclose(ax.collections[1].get_offsets(), pca.transform(frame)[1::3])
    np.testing.assert_allclose(
        pca.plot.biplot(frame, color="b").collections[0].get_array(), frame.b
    )
    with pytest.raises(PCADistError, match="kind"):
        pca.plot.scores(color="sort")
