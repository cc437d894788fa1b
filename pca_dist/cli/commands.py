"""The subcommands."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from pca_dist import __version__
from pca_dist.cli import options as o

HELD_BACK = 3  # an exit code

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


def _method_options(
    n_components: o.Components = None,
    name: o.Method = None,
    variables: o.Variables = None,
    sample_dims: o.SampleDims = None,
    select: o.Select = None,
    solver: o.Solver = None,
    tol: o.Tolerance = None,
    center: o.Center = None,
    standardize: o.Standardize = None,
    whiten: o.Whiten = None,
    rotation: o.Rotation = None,
    weights: o.Weights = None,
    balance_variables: o.Balance = None,
    sample_weight: o.SampleWeight = None,
    anomalies: o.Anomalies = None,
    base_period: o.BasePeriod = None,
    steps: o.Steps = None,
    unwritten: o.Unwritten = None,
    memory_limit: o.MemoryLimit = None,
    device: o.Device = None,
    others: o.Others = None,
    cluster: o.Cluster = "threads",
) -> None:
    """Only a signature: the options of every subcommand that fits."""


def _with_method_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a signature, so spell out `**options` in it."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = inspect.signature(_method_options).parameters.values()
    ordered = sorted(
        [*shared, *own], key=lambda parameter: parameter.default is not parameter.empty
    )
    command.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in ordered}
    return command


@app.command()
@_with_method_options
def fit(
    source: o.Source,
    output: o.Output,
    for_each: o.ForEach = None,
    scores: o.Scores = True,
    overwrite: o.Overwrite = False,
    **options: Any,
) -> None:
    """Fit a model, and write its components, variances and scores."""
    _run_job("fit", locals())


@app.command()
@_with_method_options
def plan(source: o.Source, for_each: o.ForEach = None, **options: Any) -> None:
    """Show the solver, passes and memory of a fit, from metadata alone."""
    from pca_dist.cli.display import show, watching
    from pca_dist.config import make_config
    from pca_dist.jobs import plan

    given = options | {"source": source, "for_each": for_each, "output": "-"}
    with watching():
        summary = plan.run(make_config(o.config_values("fit", given)))
    show(summary)


@app.command()
@_with_method_options
def update(
    model_folder: o.Folder,
    source: o.Source,
    scores: o.KeptScores = None,
    check: o.Check = None,
    alpha: o.Alpha = None,
    if_held: o.IfHeld = None,
    hold_on_drift: o.Hold = False,
    keep: o.Keep = None,
    refit: o.Refit = False,
    for_each: o.RefusedForEach = None,
    **options: Any,
) -> None:
    """Fold in the samples that the latest version has not seen. The first call fits."""
    own = dict(locals())
    _run_job("update", {"output": own.pop("model_folder")} | own)


@app.command()
def monitor(
    model: o.Model,
    source: o.Source,
    output: o.Output,
    alpha: o.Alpha = None,
    reference: o.Reference = None,
    variables: o.Variables = None,
    select: o.Select = None,
    unwritten: o.Unwritten = None,
    memory_limit: o.MemoryLimit = None,
    cluster: o.Cluster = "threads",
    overwrite: o.Overwrite = False,
) -> None:
    """Find the anomalies among new samples, and test them for drift."""
    _run_job("monitor", locals())


@app.command()
def transform(
    model: o.Model,
    source: o.Source,
    output: o.Output,
    variables: o.Variables = None,
    select: o.Select = None,
    unwritten: o.Unwritten = None,
    memory_limit: o.MemoryLimit = None,
    device: o.Device = None,
    cluster: o.Cluster = "threads",
    overwrite: o.Overwrite = False,
) -> None:
    """Score new samples with a model, matching them to it by label."""
    _run_job("transform", locals())


@app.command()
def info(
    model: o.Model,
    as_json: Annotated[bool, typer.Option("--json", help="Print every detail, as JSON.")] = False,
) -> None:
    """Describe a result, the output of monitor, or a model folder and its history."""
    from pca_dist.cli.display import show
    from pca_dist.jobs.info import described

    words, details = described(model)
    if as_json:
        print(json.dumps(details, indent=2))
    else:
        show(*words)


@app.command()
def report(
    model: o.Model,
    output: Annotated[str, typer.Argument(help="The HTML file to write.")],
    overwrite: o.Overwrite = False,
) -> None:
    """Write one self-contained HTML page about a result."""
    from pca_dist.cli.display import printable
    from pca_dist.report import write_report

    print(printable(write_report(model, output, overwrite=overwrite)))


@app.command()
def run(config: Annotated[str, typer.Argument(help="A YAML file that describes one job.")]) -> None:
    """Run a config as a Prefect flow."""
    from pca_dist.config import read_config

    _run_flow(read_config(config))


@app.command()
def serve(
    configs: Annotated[list[str], typer.Argument(help="YAML files, each with one job.")],
) -> None:
    """Run configs on their schedules, against the Prefect server in PREFECT_API_URL."""
    from pca_dist import flows

    flows.serve(configs)


@app.command()
def demo() -> None:
    """Make a store with planted patterns under ./pca-demo, and run the flow on it."""
    from pca_dist.demo import PLANTED_VARIANCES, prepare_demo

    planted = ", ".join(f"{variance:g}" for variance in PLANTED_VARIANCES)
    print(f"Writing a field with noise and three patterns of variance {planted}.", flush=True)
    _run_flow(prepare_demo(Path("pca-demo")))


def _run_job(job: str, arguments: dict[str, Any]) -> None:
    """`arguments` are a subcommand's own, with any `**options` under that name."""
    from pca_dist.cli.display import watching
    from pca_dist.config import make_config
    from pca_dist.jobs import run_job

    options = arguments.pop("options", {}) | arguments
    with watching():
        summary = run_job(make_config(o.config_values(job, options)))
    _conclude(summary)


def _run_flow(config: Any) -> None:
    from pca_dist.cli.display import watching, without_tracebacks
    from pca_dist.flows import run_flow

    with watching(), without_tracebacks():
        summary = run_flow(config)
    _conclude(summary)


def _conclude(summary: Any) -> None:
    """Show a job's summary, and let a scheduler tell a held update from one that is done."""
    from pca_dist.cli.display import show

    show(summary)
    if getattr(summary, "findings", {}).get("held"):
        raise typer.Exit(HELD_BACK)
