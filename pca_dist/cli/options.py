"""The subcommands' arguments and options. They stay text, which the config then validates.

Each is a parameter of a function, which is how Typer takes them, and is named after its config key.
"""

from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from pca_dist.errors import ParameterError

if TYPE_CHECKING:
    from pca_dist.config import Config

# The headings of --help, with the keys of their options. None stands for all that are not listed.
_GROUPS = {
    "Start with these": "n_components variables select standardize overwrite",
    "More options": None,
    "Tables and gaps": "index sample_dims sample_weight missing max_missing unwritten",
    "Maps and time series": "weights anomalies base_period months time_mean detrend "
    "remove_field_mean balance_variables",
    "Counts and embeddings": "normalize target_sum top_features regress_out clip steps",
    "Shaping the components": "center whiten rotation orient",
    "Other methods": "name others second_source second lag lags step",
    "Speed, memory and accuracy": "memory_limit scratch cluster device solver tol",
}
_GROUP_OF = {key: group for group, keys in _GROUPS.items() for key in (keys or "").split()}


class Command(TyperCommand):
    """A subcommand whose help lists its options by subject."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {name: [] for name in ("Arguments", *_GROUPS)}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                group = _GROUP_OF.get(str(parameter.name), "More options")
                sections[group if parameter.param_type_name == "option" else "Arguments"] += [
                    record
                ]
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Take `--standardize binomial`. Typer has no switch that may be followed by a value."""
        for at, word in enumerate(args):
            for words in ([word], args[at : at + 2]):
                if "=".join(words).lower() == "--standardize=binomial":
                    args = [*args[:at], "--set=standardize=binomial", *args[at + len(words) :]]
                    return super().parse_args(ctx, args)
        return super().parse_args(ctx, args)


def _argument(name: str, help: str) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=Annotated[str, Argument(help=help)])


def _option(
    flags: str, kind: object, default: object = None, key: str = "", **settings: Any
) -> Parameter:
    """An option with these flags, apart by spaces. Its key is by default the last one's name."""
    key = key or flags.split()[-1].partition("/")[0].strip("-").replace("-", "_")
    annotation = Annotated[kind, Option(*flags.split(), **settings)]  # type: ignore[valid-type]
    return Parameter(key, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _text(flags: str, metavar: str, help: str, key: str = "") -> Parameter:
    return _option(flags, str | None, key=key, help=help, metavar=metavar)


def _repeated(flags: str, metavar: str, help: str, key: str = "") -> Parameter:
    return _option(flags, list[str] | None, key=key, help=f"{help} Repeatable.", metavar=metavar)


def _switch(name: str, help: str, default: bool | None = None) -> Parameter:
    return _option(f"--{name}/--no-{name}", bool | None, default, help=help)


def _flag(flag: str, help: str) -> Parameter:
    return _option(flag, bool, False, help=help)


SOURCE = _argument("source", "The data: a file, a folder, a quoted glob or a URL.")
OUTPUT = _argument("output", "Where the result goes. Its suffix decides the format.")
MODEL = _argument("model", "The result of a fit, or a model folder.")
FOLDER = _argument("model_folder", "The model folder: a path or URL. The first call makes it.")

VARIABLES = _repeated(
    "--variable --layer", "NAME", "The variable, column or layer to analyse.", "variables"
)
INDEX = _text("--index", "NAME", "The column of a table that labels its samples.")
SELECT = _repeated(
    "--select", "NAME=CHOICE", "Use only a part, as in time=1990..2020 or level=500,850."
)
UNWRITTEN = _text("--unwritten", "POLICY", "Absent chunks that may be lost: error, fill or skip.")
MEMORY_LIMIT = _text("--memory-limit", "SIZE", "Peak memory of each process, as in 2GiB.")
SCRATCH = _text("--scratch", "FOLDER", "For decoded blocks and checkpoints, or false.")
DEVICE = _text("--device", "NAME", "cpu or cuda.")
CLUSTER = _option(
    "--cluster", str, "threads", help="threads, local, or a scheduler's address.", metavar="WHERE"
)
FOR_EACH = _text("--for-each", "DIM", "One fit for each value of this dimension.")
SCORES = _switch("scores", "Also write scores, t2 and q.", default=True)
OVERWRITE = _flag("--overwrite", "Replace an earlier result.")
ALPHA = _text("--alpha", "RATE", "The rate of false alarms. Default: 0.01.")
MISSING = _text("--missing", "POLICY", "Gaps: error, or mean to work from the other values.")
BASELINE = _text("--baseline", "WHOSE", "own: remove the new data's own mean, seasons and trend.")
REFERENCE = _text("--reference", "PATH", "The model's own data, to calibrate on.")
FAIL_ON_ALARM = _flag("--fail-on-alarm", "Exit 3 if the check raises an alarm.")
WATCHING = (
    FAIL_ON_ALARM,
    _switch("only-new", "Check only what earlier runs have not, and keep each in OUTPUT.checks."),
    _text("--keep", "N", "Delete all but the last N of those checks."),
)
AS_JSON = _option("--json", bool, False, "as_json", help="Print every detail, as JSON.")
PAGE = _argument("output", "The HTML file to write.")

READING = (VARIABLES, INDEX, SELECT, UNWRITTEN, MEMORY_LIMIT, SCRATCH)
FITTING = (
    _text(
        "-k --n-components",
        "K",
        "How many components: a count, a share of the variance such as 0.9, or a rule: elbow, "
        "kaiser, parallel, marchenko-pastur, aic, bic, mle, cv, error:5% or rmse:0.2. "
        "Default: all.",
    ),
    _text("--method", "NAME", "The estimator. Default: pca.", "name"),
    VARIABLES,
    INDEX,
    _repeated("--sample-dim", "DIM", "Counts samples. Default: time, or the first.", "sample_dims"),
    SELECT,
    _text("--solver", "NAME", "auto, gram, tsqr, randomized or incremental."),
    _text("--tol", "TOL", "Relative error allowed in a variance. Default: 1e-6."),
    _switch("center", "Subtract each feature's mean."),
    _switch(
        "standardize",
        "Give every feature the same variance, as columns in different units need. "
        "For genotypes, add: binomial.",
    ),
    _switch("whiten", "Scale scores to unit variance."),
    _text("--rotation", "NAME", "varimax or promax."),
    _text("--orient", "REFERENCE", "Fix the signs, as by lat=0,lon=240, a series or a result."),
    _text("--weights", "NAME", "coslat, area, or a variable that weights the features."),
    _switch("balance-variables", "Give each variable equal variance."),
    _text("--sample-weight", "NAME", "A variable that weights the samples."),
    _text("--anomalies", "STEP", "Remove the cycle by month or dayofyear."),
    _text("--base-period", "START..STOP", "Dates that define the mean and the cycle."),
    _text("--months", "MONTHS", "Keep these, as in DJF or 12,1,2."),
    _text("--time-mean", "PERIOD", "Average by month, season or year."),
    _switch("remove-field-mean", "Subtract each sample's mean over the whole field."),
    _text("--detrend", "DEGREE", "Remove a polynomial in time; 1 is a line."),
    _repeated("--regress-out", "NAME", "Remove this per-sample variable."),
    _text("--normalize", "KIND", "counts (scale, then log1p) or l2 (unit length)."),
    _text("--target-sum", "TOTAL", "For counts: a number, or median. Default: 10000."),
    _text("--top-features", "N", "Keep the N most variable features."),
    _text("--max-missing", "SHARE", "Mask features with more than this share of gaps."),
    MISSING,
    _text("--clip", "BOUND", "Bound the standardised values."),
    _repeated("--step", "NAME", "A change to the values, such as counts.", "steps"),
    UNWRITTEN,
    MEMORY_LIMIT,
    SCRATCH,
    DEVICE,
    _text("--second-source", "PATH", "For mca, cca and rda: the second field."),
    _repeated(
        "--second", "KEY=VALUE", "Its own preparation, as in variables=z or select.lat=0..60."
    ),
    _text("--lag", "STEPS", "Take the second field so many time steps later."),
    _text("--lags", "N", "For extended-pca: the copies in a window, the unshifted one included."),
    _text("--lag-step", "STEPS", "The time steps from one copy to the next.", "step"),
    _repeated("--set", "KEY=VALUE", "Any other parameter of the method.", "others"),
    CLUSTER,
)
SERIES = _argument("model", "A result that holds scores, or a file of one or more series.")
_OF_A_FIELD = {"variables", "index", "sample_dims", "select", "standardize", "months", "time_mean"}
_OF_A_FIELD |= {"anomalies", "base_period", "remove_field_mean", "detrend", "regress_out"}
_OF_A_FIELD |= {"normalize", "target_sum", "unwritten", "memory_limit", "others", "cluster"}
REGRESSING = (
    _text("--alpha", "RATE", "The false discovery rate. Default: 0.05."),
    *(option for option in FITTING if option.name in _OF_A_FIELD),
)
RESAMPLING = (
    _text("-n --replicates", "N", "How many. Default: 1000."),
    _text("--alpha", "RATE", "How often an interval may miss. Default: 0.05."),
    _text("--block-length", "N", "Samples in a block. Default: by their persistence."),
    *(option for option in FITTING if option.name in ("sample_weight", "others")),
    UNWRITTEN,
    MEMORY_LIMIT,
    CLUSTER,
)
UPDATING = (
    _switch("scores", "Also write scores, t2 and q of new samples."),
    _switch("check", "Check new samples against the old model first."),
    ALPHA,
    _text(
        "--if-held",
        "POLICY",
        "Samples that hold the update back: wait (and exit 3), accept or drop. Default: wait.",
    ),
    FAIL_ON_ALARM,
    _flag("--hold-on-drift", "Publish nothing if there is drift."),
    _text("--window", "SPAN", "Model only the latest samples: a count, or a duration like 365d."),
    _text("--keep", "N", "Delete all but the last N versions."),
    _flag(
        "--refit", "Start over: fit all the samples again, with the folder's options unless given."
    ),
    # Accepted only so that the job can say why it is refused, and what to do instead.
    _option("--for-each", str | None, hidden=True),
)

# "none" takes these back, as a refit needs, since it inherits all that is not given.
_REMOVABLE = (
    "window",
    *("weights", "sample_weight", "anomalies", "base_period", "rotation", "select", "steps"),
    *("months", "time_mean", "regress_out", "normalize", "top_features", "max_missing", "clip"),
)


def config_of(job: str, options: dict[str, Any]) -> "Config":
    """Make a config from a subcommand's arguments."""
    from pca_dist.config import Config, make_config, parameter_names
    from pca_dist.config.text import NULLS

    given = {name: value for name, value in options.items() if value not in (None, [], ())}
    removed = [n for n in _REMOVABLE if given.get(n) in ("none", ["none"], ("none",))]
    given |= dict.fromkeys(removed)
    if given.get("select"):
        choices = dict(map(_choice, given["select"]))
        if len(choices) < len(given["select"]):
            raise ParameterError("--select names a coordinate twice. Give one range or one list.")
        given["select"] = choices
    for name in ("variables", "sample_dims", "steps", "regress_out"):
        if given.get(name):
            given[name] = ",".join(given[name])
    pairs = (_pair(text, "--set", "gamma=0.5") for text in given.pop("others", ()))
    others = {name: None if text.strip().lower() in NULLS else text for name, text in pairs}
    # Both a job and some methods have an alpha.
    known = parameter_names((given | others).get("name"))
    method = {name: others.pop(name) for name in known if name in others}
    given |= others
    job_keys = {name: given.pop(name) for name in Config.model_fields if name in given}
    return make_config(job_keys | {"job": job, "method": given | method})


def _pair(text: str, option: str, example: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ParameterError(f"A value of {option} has no '='. Write it as in {option} {example}.")
    return name.strip(), value


def _choice(text: str) -> tuple[str, object]:
    name, choice = _pair(text, "--select", "time=1990..2020")
    labels = [label.strip() for label in choice.split(",")]
    return name, {"labels": labels} if len(labels) > 1 else labels[0]
