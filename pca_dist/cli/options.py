"""Options that several subcommands share. They stay text, which the config then validates."""

from typing import Annotated, Any

from typer import Argument, Option

from pca_dist.errors import ParameterError


def _text(*flags: str, help: str, metavar: str) -> Any:
    return Option(*flags, help=help, metavar=metavar, show_default=False)


Source = Annotated[str, Argument(help="Zarr, NetCDF (or a quoted glob), .npy or AnnData.")]
Output = Annotated[str, Argument(help="Where the result goes: a path or URL of a Zarr store.")]
Model = Annotated[str, Argument(help="The result of a fit, or a model folder.")]
Folder = Annotated[str, Argument(help="The model folder: a path or URL. The first call makes it.")]

Components = Annotated[
    str | None,
    _text(
        "-k",
        "--n-components",
        help="A count, a variance fraction, or a rule: elbow, kaiser, parallel, "
        "marchenko-pastur, aic, bic, cv, error:5% or rmse:0.2. Default: all.",
        metavar="K",
    ),
]
Variables = Annotated[
    list[str] | None,
    _text("--variable", "--layer", help="A variable or AnnData layer. Repeatable.", metavar="NAME"),
]
SampleDims = Annotated[
    list[str] | None,
    _text(
        "--sample-dim",
        help="Counts samples. Default: time, or the first. Repeatable.",
        metavar="DIM",
    ),
]
Select = Annotated[
    list[str] | None,
    _text(
        "--select",
        help="As in time=1990..2020 or level=500,850. Repeatable.",
        metavar="NAME=CHOICE",
    ),
]
ForEach = Annotated[
    str | None, _text("--for-each", help="One fit for each value of this dimension.", metavar="DIM")
]
# Accepted only so that the job can say why it is refused, and what to do instead.
RefusedForEach = Annotated[str | None, Option("--for-each", hidden=True)]
Method = Annotated[
    str | None, _text("--method", help="The estimator. Default: pca.", metavar="NAME")
]
Rotation = Annotated[str | None, _text("--rotation", help="varimax or promax.", metavar="NAME")]
Others = Annotated[
    list[str] | None,
    _text("--set", help="Any other parameter of the method. Repeatable.", metavar="KEY=VALUE"),
]
Solver = Annotated[
    str | None,
    _text("--solver", help="auto, gram, tsqr, randomized or incremental.", metavar="NAME"),
]
Tolerance = Annotated[
    str | None,
    _text("--tol", help="Relative error allowed in a variance. Default: 1e-6.", metavar="TOL"),
]
Center = Annotated[
    bool | None, Option("--center/--no-center", help="Subtract each feature's mean.")
]
Standardize = Annotated[
    bool | None, Option("--standardize/--no-standardize", help="Scale features to unit variance.")
]
Whiten = Annotated[
    bool | None, Option("--whiten/--no-whiten", help="Scale scores to unit variance.")
]
Balance = Annotated[
    bool | None,
    Option("--balance-variables/--no-balance-variables", help="Give each variable equal variance."),
]
Weights = Annotated[
    str | None,
    _text("--weights", help="coslat, or a variable that weights the features.", metavar="NAME"),
]
SampleWeight = Annotated[
    str | None,
    _text("--sample-weight", help="A variable that weights the samples.", metavar="NAME"),
]
Anomalies = Annotated[
    str | None, _text("--anomalies", help="Remove the cycle by month or dayofyear.", metavar="STEP")
]
BasePeriod = Annotated[
    str | None, _text("--base-period", help="Dates that define the cycle.", metavar="START..STOP")
]
Steps = Annotated[
    list[str] | None,
    _text("--step", help="A change to the values, such as counts. Repeatable.", metavar="NAME"),
]
Unwritten = Annotated[
    str | None,
    _text(
        "--unwritten", help="Absent chunks that may be lost: error, fill or skip.", metavar="POLICY"
    ),
]
MemoryLimit = Annotated[
    str | None,
    _text("--memory-limit", help="Peak memory of each process, as in 2GiB.", metavar="SIZE"),
]
Device = Annotated[str | None, _text("--device", help="cpu or cuda.", metavar="NAME")]
Cluster = Annotated[str, Option(help="threads, local, or a scheduler's address.", metavar="WHERE")]
Scores = Annotated[bool, Option("--scores/--no-scores", help="Also write scores, t2 and q.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
KeptScores = Annotated[
    bool | None, Option("--scores/--no-scores", help="Also write scores, t2 and q of new samples.")
]
Check = Annotated[
    bool | None, Option("--check/--no-check", help="Check new samples against the old model first.")
]
Alpha = Annotated[
    str | None, _text("--alpha", help="The rate of false alarms. Default: 0.01.", metavar="RATE")
]
IfHeld = Annotated[
    str | None,
    _text(
        "--if-held",
        help="Samples that hold the update back: wait (and exit 3), accept or drop. Default: wait.",
        metavar="POLICY",
    ),
]
Hold = Annotated[bool, Option("--hold-on-drift", help="Publish nothing if there is drift.")]
Keep = Annotated[
    str | None, _text("--keep", help="Delete all but the last N versions.", metavar="N")
]
Refit = Annotated[
    bool,
    Option(
        "--refit",
        help="Start over: fit all the samples again, with the folder's options unless given.",
    ),
]
Reference = Annotated[
    str | None, _text("--reference", help="The model's own data, to calibrate on.", metavar="PATH")
]

# "none" takes these back, as a refit needs, since it inherits all that is not given.
_REMOVABLE = ("weights", "sample_weight", "anomalies", "base_period", "rotation", "select", "steps")


def config_values(job: str, options: dict[str, Any]) -> dict[str, Any]:
    """A subcommand's arguments, which are named after config keys, laid out as a config."""
    from pca_dist.config import Config, parameter_names
    from pca_dist.config.text import NULLS

    given = {name: value for name, value in options.items() if value not in (None, [], ())}
    removed = [n for n in _REMOVABLE if given.get(n) in ("none", ["none"], ("none",))]
    given |= dict.fromkeys(removed)
    if given.get("select"):
        choices = dict(map(_choice, given["select"]))
        if len(choices) < len(given["select"]):
            raise ParameterError("--select names a coordinate twice. Give one range or one list.")
        given["select"] = choices
    for name in ("variables", "sample_dims", "steps"):
        if given.get(name):
            given[name] = ",".join(given[name])
    pairs = (_pair(text, "--set", "gamma=0.5") for text in given.pop("others", ()))
    others = {name: None if text.strip().lower() in NULLS else text for name, text in pairs}
    # Both a job and some methods have an alpha.
    known = parameter_names((given | others).get("name"))
    method = {name: others.pop(name) for name in known if name in others}
    given |= others
    own = {name: given.pop(name) for name in Config.model_fields if name in given}
    return own | {"job": job, "method": given | method}


def _pair(text: str, option: str, example: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ParameterError(f"A value of {option} has no '='. Write it as in {option} {example}.")
    return name.strip(), value


def _choice(text: str) -> tuple[str, Any]:
    name, choice = _pair(text, "--select", "time=1990..2020")
    labels = [label.strip() for label in choice.split(",")]
    return name, {"labels": labels} if len(labels) > 1 else labels[0]
