"""The subcommands."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pca_dist import __version__
from pca_dist.cli import options as o
from pca_dist.cli.imports import importing

if TYPE_CHECKING:
    from pca_dist.config import Config
    from pca_dist.description import Description

NEEDS_ATTENTION = 3  # the exit code of a held update, and if asked of an alarm

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pca-dist {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Exact PCA of arrays larger than memory."""


def _command(*parameters: inspect.Parameter) -> Callable[[Callable[..., None]], object]:
    """Register a subcommand with these arguments and options, which Typer reads as a signature."""

    def register(function: Callable[..., None]) -> object:
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {given.name: given.annotation for given in parameters}
        return app.command(cls=o.Command)(function)

    return register


@_command(o.SOURCE, o.OUTPUT, *o.FITTING, o.FOR_EACH, o.SCORES, o.OVERWRITE)
def fit(**options: object) -> None:
    """Fit a model, and write its components, variances and scores."""
    _run_job("fit", options)


@_command(o.SOURCE, *o.FITTING, o.FOR_EACH)
def plan(**options: object) -> None:
    """Show the time and memory that a fit would take.

    This reads only the source's metadata.
    """
    from pca_dist.cli.display import show, watching
    from pca_dist.jobs import plan

    with watching():
        summary = plan.run(o.config_of("fit", options | {"output": "-"}))
    show(summary)


@_command(o.FOLDER, o.SOURCE, *o.FITTING, *o.UPDATING)
def update(model_folder: str, **options: object) -> None:
    """Add new samples to a model. The first call fits one."""
    _run_job("update", options | {"output": model_folder})


@_command(
    o.MODEL,
    o.SOURCE,
    o.OUTPUT,
    o.ALPHA,
    o.REFERENCE,
    *o.WATCHING,
    o.BASELINE,
    *o.READING,
    o.CLUSTER,
    o.OVERWRITE,
)
def monitor(**options: object) -> None:
    """Check new samples for anomalies, drift and stuck sensors."""
    _run_job("monitor", options)


@_command(
    o.MODEL, o.SOURCE, o.OUTPUT, o.BASELINE, o.MISSING, *o.READING, o.DEVICE, o.CLUSTER, o.OVERWRITE
)
def transform(**options: object) -> None:
    """Score new samples with a model, matching them to it by label."""
    _run_job("transform", options)


@_command(o.SERIES, o.SOURCE, o.OUTPUT, *o.REGRESSING, o.OVERWRITE)
def regress(**options: object) -> None:
    """Regress a field on scores, and find where that is significant."""
    _run_job("regress", options)


@_command(o.MODEL, o.SOURCE, o.OUTPUT, *o.RESAMPLING, o.OVERWRITE)
def bootstrap(**options: object) -> None:
    """Find confidence intervals for a PCA, by resampling."""
    _run_job("bootstrap", options)


@_command(o.MODEL, o.AS_JSON)
def info(model: str, as_json: bool) -> None:
    """Describe a result, a check or a model folder."""
    from pca_dist.cli.display import show

    with importing():
        from pca_dist.jobs.info import described

    words, details = described(model)
    if as_json:
        print(json.dumps(details, indent=2))
    else:
        show(*words)


@_command(o.MODEL, o.PAGE, o.OVERWRITE)
def report(model: str, output: str, overwrite: bool) -> None:
    """Write an HTML page on a result, a check or a model folder."""
    from pca_dist.cli.display import printable
    from pca_dist.report import write_report

    print(printable(write_report(model, output, overwrite=overwrite)))


@_command(o.MODEL, o.OUTPUT, o.OVERWRITE)
def export(model: str, output: str, overwrite: bool) -> None:
    """Write a result in the format that the output's suffix names.

    .nc or .zarr for all of it; .parquet, .csv or .npy for the scores; .npz or .safetensors for a
    matrix and an offset; or an existing .h5ad or AnnData Zarr, to add the PCA to.
    """
    from pca_dist.cli.display import printable, watching
    from pca_dist.jobs import export

    with watching():
        location = export.run(model, output, overwrite)
    print(printable(location))


@app.command()
def run(config: Annotated[str, typer.Argument(help="A YAML file that describes one job.")]) -> None:
    """Run a config as a Prefect flow."""
    with importing():
        from pca_dist.config import read_config

    _run_flow(read_config(config))


@app.command()
def serve(
    configs: Annotated[list[str], typer.Argument(help="YAML files, each with one job.")],
) -> None:
    """Run configs on their schedules.

    This needs a Prefect server, at the address in PREFECT_API_URL.
    """
    from pca_dist import flows

    flows.serve(configs)


@app.command()
def demo() -> None:
    """Find the patterns in simulated data, under ./pca-demo."""
    from pca_dist.demo import PLANTED_VARIANCES, prepare_demo

    planted = ", ".join(f"{variance:g}" for variance in PLANTED_VARIANCES)
    print(f"Simulating ten years of sea temperatures, with patterns of variance {planted}.")
    config = prepare_demo(Path("pca-demo"))
    print("Finding them with a Prefect flow, whose server takes a while to start.", flush=True)
    _run_flow(config)


@app.command()
def sample(
    name: Annotated[str, typer.Argument(help="sea, cells, people, embeddings or plant.")],
) -> None:
    """Write a tutorial's simulated files into a new folder."""
    from pca_dist.demo.samples import write_sample

    print(*write_sample(name, Path(name)), sep="\n")


def _run_job(job: str, options: dict[str, object]) -> None:
    from pca_dist.cli.display import watching
    from pca_dist.jobs import run_job

    with watching():
        with importing():
            config = o.config_of(job, options)
        summary = run_job(config)
    _conclude(summary, config)


def _run_flow(config: "Config") -> None:
    from pca_dist.cli.display import watching, without_tracebacks

    with importing():
        from pca_dist.flows import run_flow

    with watching(), without_tracebacks():
        summary = run_flow(config)
    _conclude(summary, config)


def _conclude(summary: "Description", config: "Config") -> None:
    """Show a job's summary, and let a scheduler tell one that needs attention."""
    from pca_dist.cli.display import show

    show(summary.in_brief())
    findings = getattr(summary, "findings", {})
    if findings.get("held") or (config.fail_on_alarm and findings.get("alarm")):
        raise typer.Exit(NEEDS_ATTENTION)
