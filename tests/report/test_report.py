"""Plots, the notebook display, and the report in a real browser."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import xarray as xr
from matplotlib import pyplot

from pca_dist import PCA, Monitor, PCADistError, load
from pca_dist.description import Description
from pca_dist.jobs.fit import with_report
from pca_dist.matrix.resources import Resources
from pca_dist.plots import control_chart
from pca_dist.report import is_report, write_report
from pca_dist.store.outputs import Output
from tests.methods import METHODS
from tests.oracles import climate_field, decaying

pytestmark = pytest.mark.slow

HOSTILE = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', r"$\frac{$", "_{{7*7}}温"]
OFFLINE = "gpu quic background-networking component-update sync"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in OFFLINE.split())]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


def field(months=60):
    values = decaying(months, 48).reshape(months, 6, 8)
    values[:, 0, 0] = np.nan
    time = pd.date_range("2000", periods=months, freq="MS")
    coords = {"time": time, "lat": np.linspace(50, -50, 6), "lon": np.arange(8) * 45.0}
    return xr.DataArray(values, coords, tuple(coords), "sst")


def table(names="abcd"):
    rows = [f"{names[0]} {row}" for row in range(30)]
    coords = {"row": np.array(rows, object), "column": np.array(list(names), object)}
    return xr.DataArray(decaying(30, 4), coords, tuple(coords), "values")


@pytest.fixture
def fitted(tmp_path, command):
    def fit(data, *options):
        source, result = tmp_path / "source.zarr", tmp_path / "result.zarr"
        data.to_zarr(source, consolidated=False)
        done = command("fit", source, result, *options)
        assert done.returncode == 0, done.stderr
        return result

    return fit


def test_the_scree_plot_shows_variances_errors_and_rules():
    pca = PCA(3).fit(decaying(200, 10))
    ax = pca.plot.scree()
    shares = PCA().fit(decaying(200, 10)).explained_variance_ratio_
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 100 * shares)
    bar = ax.containers[0].lines[2][0].get_segments()[0][:, 1]
    np.testing.assert_allclose(bar, 100 * shares[0] * np.array([0.9, 1.1]))
    legend = " ".join(text.get_text() for text in ax.get_legend().get_texts())
    assert f"keep {np.searchsorted(shares.cumsum(), 0.9) + 1} for 90% of the variance" in legend
    assert "error:" not in legend


def test_components_are_maps_images_or_bars():
    pca = PCA(2).fit(field().transpose("time", "lon", "lat"))
    north_up = pca.to_dataset().components.sel(mode=2).sortby("lat").transpose("lat", "lon")
    drawn = pca.plot.components([2]).axes[0].collections[0].get_array()
    np.testing.assert_array_equal(drawn.filled(np.nan), north_up)

    pca = PCA(2).fit(decaying(30, 48).reshape(30, 6, 8))
    image = pca.plot.components().axes[0].images[0]
    np.testing.assert_array_equal(image.get_array().ravel(), pca.components_[0])

    pca = PCA(2).fit(table().to_pandas())
    ax = pca.plot.components(1, loadings=True).axes[0]
    assert [label.get_text() for label in ax.get_yticklabels()] == list("abcd")
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], pca.loadings_[0])


def test_scores_and_biplot_draw_the_samples(tmp_path):
    frame = table().to_pandas()
    pca = PCA(3).fit(frame)
    ax = pca.plot.biplot(frame, (1, 3))
    np.testing.assert_allclose(ax.collections[0].get_offsets(), pca.transform(frame)[:, [0, 2]])
    tips = np.array([next(t.xy for t in ax.texts if t.get_text() == name) for name in "abcd"])
    ratios = tips / pca.components_[[0, 2]].T
    np.testing.assert_allclose(ratios, ratios[0, 0])
    assert len(pca.plot.scores(frame, color=list("xyz") * 10).collections) == 3

    field().to_zarr(tmp_path / "sst.zarr", consolidated=False)
    pca = PCA(2, select={"time": "2001..2002"}).fit(tmp_path / "sst.zarr")
    expected = pca.transform(field().sel(time=slice("2001", "2002"))).sel(mode=1)
    np.testing.assert_allclose(pca.plot.scores().lines[0].get_ydata(), expected)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda plot: plot.scores(), "Pass the samples"),
        (lambda plot: plot.components([5]), "modes 1 to 2"),
        (lambda plot: plot.biplot(table(), [1]), "two modes"),
        (lambda plot: plot.scores(table(), color=[1, 2]), "one for each"),
    ],
)
def test_plots_explain_bad_input(draw, message):
    with pytest.raises(PCADistError, match=message):
        draw(PCA(2).fit(table()).plot)


def test_a_subfigure_keeps_the_size_of_its_figure():
    figure = pyplot.figure(figsize=(7, 3))
    part = PCA(2).fit(field()).plot.components(figure=figure.subfigures(1, 2)[0])
    assert (len(part.axes), *figure.get_size_inches()) == (3, 7, 3)


def test_the_control_chart_shows_limits_and_contributors():
    frame = pd.DataFrame(decaying(200, 4), columns=[*HOSTILE[:3], "d"])
    monitor = Monitor(PCA(2), alpha=1e-6).fit(frame)
    assert len(control_chart(monitor.check(frame[:5])).axes) == 2
    check = monitor.check(frame.assign(d=frame.d + 50))
    t2, _, bars = control_chart(check).axes
    np.testing.assert_allclose(t2.lines[0].get_ydata(), check.t2)
    assert t2.lines[1].get_ydata()[0] == monitor.t2_limit_
    assert bars.get_yticklabels()[0].get_text() == "d"
    assert bars.patches[0].get_width() == check.contribution.max()
    with pytest.raises(PCADistError, match="not the outcome of a check"):
        control_chart(monitor.to_dataset())


def test_the_notebook_display_describes_the_fit_and_escapes_names():
    assert "sk-" in PCA()._repr_html_()
    pca = PCA(2, variables=HOSTILE[0]).fit(table().rename(HOSTILE[0]).to_dataset())
    shown = pickle.loads(pickle.dumps(pca))._repr_mimebundle_()["text/html"]
    assert f"{pca.explained_variance_ratio_[0]:.2%}" in shown
    assert "marchenko-pastur" in shown
    assert "<script>" not in shown


def opened(browser, path):
    """The page, once it is known to load whole, with no error, dialog or request."""
    page, faults = browser.new_page(), []
    for event in ("pageerror", "console", "dialog", "requestfailed"):
        page.on(event, lambda fault: faults.append(fault))  # Playwright 1.50 takes no builtin
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri(), wait_until="load")
    assert faults == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    return page


def test_the_report_opens_offline_and_keeps_names_as_text(browser, fitted, command, tmp_path):
    result = fitted(table(HOSTILE), "-k", 3, "--rotation", "promax")
    assert command("report", result, tmp_path / "page.html").returncode == 0
    page = opened(browser, tmp_path / "page.html")
    headings = ["How many components", "Components", "Scores", "Unusual samples"]
    assert page.locator("h2").all_inner_texts() == headings
    assert page.locator("img").count() == 4
    assert page.locator("script").count() == 0
    assert all(name in page.inner_text("body") for name in HOSTILE)


def test_the_report_of_a_check_shows_anomalies_and_drift(browser, tmp_path):
    values = field(240)
    monitor = Monitor(PCA(3)).fit(values[:180])
    check = monitor.check(values[180:] + 50).assign_attrs(source="")
    output = Output.checked(tmp_path / "check.zarr", "monitor", overwrite=False)
    output.save({"": check}, Resources.detect(None, local=True))
    write_report(tmp_path / "check.zarr", tmp_path / "check.html")
    text = opened(browser, tmp_path / "check.html").inner_text("body")
    assert "60 of 60 checked samples exceed a limit" in text
    assert "show drift" in text


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (field().expand_dims(member=2), ["-k", 1, "--sample-dim", "member,time"]),
        (field().expand_dims(level=[850, 500], axis=1).convert_calendar("noleap"), ["-k", 2]),
        (
            xr.Dataset({"a": field(), "b": field().mean("lat")}),
            ["-k", 2, "--variable", "a,b"],
        ),
        (table() * 0, ["--no-scores"]),
    ],
)
def test_any_layout_has_a_report(fitted, data, options, tmp_path):
    write_report(fitted(data, *options), tmp_path / "page.html")
    assert 'alt="Components"' in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_has_a_report_and_a_display(fitted, method, command, tmp_path):
    rng = np.random.default_rng(0)
    values = 3 * rng.standard_normal((150, 2)) @ rng.standard_normal((2, 8))
    values = xr.DataArray(values + rng.standard_normal((150, 8)), dims=("row", "x"), name="v")
    values = values.assign_coords(x=np.array(list("abcdefgh"), object))
    result = fitted(values, "-k", 2, "--method", method)
    write_report(result, tmp_path / "page.html")
    for text in (tmp_path / "page.html").read_text(), load(result)._repr_html_():
        assert "2 components of 150 samples by 8 features" in text
    assert json.loads(command("info", result, "--json").stdout)["method"] == method


def test_the_report_stays_small_with_millions_of_samples(fitted, tmp_path):
    values = np.random.default_rng(0).standard_normal((2_000_000, 4), np.float32)
    result = fitted(xr.DataArray(values, dims=("time", "x"), name="v").chunk(time=2**18), "-k", 3)
    write_report(result, tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 5e6
    assert "random part of the 2,000,000 samples" in (tmp_path / "page.html").read_text()


def test_the_report_replaces_nothing_that_it_should_not(fitted, tmp_path):
    result, page = fitted(table(), "-k", 2), tmp_path / "result.html"
    page.write_text("mine")
    assert "not written" in with_report(Description("", {}), str(result)).facts["report"]
    for output, overwrite, message in [
        (page, False, "already exists"),
        (tmp_path / "data.nc", True, r"\.html"),
        (result / "page.html", True, "inside"),
        (tmp_path / "source.zarr/page.html", True, "inside"),
    ]:
        with pytest.raises(PCADistError, match=message):
            write_report(result, output, overwrite)
    assert page.read_text() == "mine"
    page.unlink()
    for _ in range(2):
        assert with_report(Description("", {}), str(result)).facts["report"] == str(page)


def test_the_command_allows_for_autocorrelation_and_info_lists_the_rules(fitted, command):
    shocks = np.random.default_rng(0).standard_normal((20_000, 3)) * [4, 2, 1]
    values = scipy.signal.lfilter([1], [1, -0.8], shocks, axis=0)
    result = fitted(xr.DataArray(values, dims=("time", "x"), name="v"), "-k", "kaiser")
    found = json.loads(command("info", result, "--json").stdout)
    assert found["effective_sample_size"] == [pytest.approx(20_000 * 0.36 / 1.64, rel=0.1)]
    assert found["sampling_error"] == xr.open_zarr(result).sampling_error.values.tolist()
    assert found["passes"] == load(result).passes_ == 1
    assert found["rules"]["kaiser"] == {"n_components": 1, "is_minimum": False}
    assert "1 by kaiser" in command("info", result).stdout


def test_a_folder_on_s3_gets_a_report_of_its_latest_version(s3, command, tmp_path):
    import s3fs

    source, folder = tmp_path / "sst.zarr", f"{s3.url}/model"
    for months in (120, 150):
        field(150)[:months].to_zarr(source, mode="w", consolidated=False)
        done = command("update", tmp_path / "model", source, "-k", 3, "--keep", 1)
        assert done.returncode == 0, done.stderr
    s3fs.S3FileSystem().put(str(tmp_path / "model"), folder, recursive=True)
    page = with_report(Description("", {}), folder).facts["report"]
    assert is_report(page)  # so the next run may replace it
    text = s3fs.S3FileSystem().cat_file(page).decode()
    assert "3 components of 150 dates" in text
    assert "of 30 checked samples" in text
    assert command("fit", source, f"{s3.url}/fit.zarr", "-k", 2).returncode == 0
    assert load(f"{s3.url}/fit.zarr").to_dataset().effective_sample_size.max() < 150


def test_a_map_across_the_seam_is_drawn_in_one_piece():
    figure = PCA(2, select={"lon": "290..40"}).fit(climate_field()).plot.components()
    assert figure.axes[0].get_xlim() == pytest.approx((-74.9, 45.1))


def test_colours_are_matched_by_label():
    frame = pd.DataFrame(decaying(8, 3), index=list("abcdefgh"))
    ax = PCA(2).fit(frame).plot.scores(frame, color=frame[0].sort_values())
    np.testing.assert_array_equal(ax.collections[0].get_array(), frame[0])
