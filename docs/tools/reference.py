"""Write docs/reference/ from the code: `python -m docs.tools.reference`."""

import inspect
import re
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import pydantic
import typer

import pca_dist
from pca_dist import MCA, ExtendedPCA, config, errors, flows, variables
from pca_dist.cli import app
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.methods import METHODS
from pca_dist.estimators.relative import Relative
from pca_dist.plots import Plots, control_chart
from pca_dist.plots import field as draw_field
from pca_dist.report import write_report
from pca_dist.store.results import resolve
from pca_dist.validation import parameter_model
from pca_dist.variables import inference

FOLDER = Path(__file__).parents[1] / "reference"
_NOTICE = "<!-- Generated from the code by `make docs`. Edit the descriptions there. -->"
# Public only so that the package's own layers can call them.
_PLUMBING = {
    "from_datasets",
    "inspection",
    "measure",
    "prepare",
    "of_model",
    "plan_check",
    "plan_scores",
    "refit",
    "scoring_resources",
    "set_runtime_parameters",
    "to_datasets",
    "validated",
    "watching",
}
_FUNCTIONS = {
    "pca_dist": [pca_dist.load, pca_dist.log_normalized, pca_dist.regress],
    "pca_dist.config": [config.make_config, config.read_config],
    "pca_dist.flows": [flows.run_flow, flows.serve, flows.deploy],
    "pca_dist.plots": [control_chart, draw_field],
    "pca_dist.report": [write_report],
    "pca_dist.store.results": [resolve],
}
_VARIABLES = {
    "PCA": variables.pca.OUTPUTS,
    "Monitoring and updates": variables.monitoring.OUTPUTS,
    "Relatives": variables.relatives.OUTPUTS,
    "Coupled, lagged and complex methods": variables.coupled.OUTPUTS,
    "regress": inference.REGRESSION,
    "bootstrap": inference.BOOTSTRAP,
}


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    cells = [[" ".join(cell.replace("|", "\\|").split()) for cell in row] for row in rows]
    lines = [header, ["---"] * len(header), *cells] if cells else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def listed(names: Iterable[Any]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def prose(documented: Any) -> str:
    """Its own docstring in one paragraph, without the examples, for which the manual has pages."""
    text = inspect.cleandoc(documented.__doc__ or "").partition("\n\nExamples\n")[0]
    text = re.sub(r"\n\n(Parameters|Returns|Raises)\n-+\n", r"\n**\1:**\n", text)
    text = re.sub(r"(?m)^([\w*]+) : (.+)\n(?=    )", r"`\1` (\2):", text)
    return re.sub(r"(?m)^(?![ `])(.+)\n(?=    \S)", r"\1:", text)


def call(name: str, function: Any) -> str:
    """The signature without annotations, whose text differs between versions of Python."""
    given = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def declared(model: type[pydantic.BaseModel]) -> dict[str, list[str]]:
    """A row of name, default and meaning for each field."""
    rows = {}
    for name, field in model.model_fields.items():
        required = field.is_required() or field.default is MISSING
        default = "required" if required else f"`{field.default!r}`"
        named = choices(field.annotation)
        meaning = (field.description or "") + (f" One of {listed(named)}." if named[1:] else "")
        rows[name] = [f"`{name}`", "" if field.default_factory else default, meaning]
    return rows


def members(owner: type) -> dict[str, Any]:
    """Public methods and properties that pca-dist defines, as opposed to scikit-learn."""
    found = {}
    for ancestor in reversed(owner.__mro__):
        if ancestor.__module__.startswith("pca_dist"):
            found |= vars(ancestor)
    return {
        name: member
        for name, member in found.items()
        if (inspect.isfunction(member) or isinstance(member, property))
        and not name.startswith("_")
        and name not in _PLUMBING
    }


def interface(owner: type, bases: Iterable[type] = ()) -> Iterator[str]:
    """Tables of what `owner` adds to `bases`, which are described elsewhere."""
    rows, own = declared(parameter_model(owner)), members(owner)
    for base in bases:
        known, inherited = declared(parameter_model(base)), members(base)
        rows = {name: row for name, row in rows.items() if known.get(name) != row}
        # An override is listed again only if it has something to add.
        own = {
            name: member
            for name, member in own.items()
            if name not in inherited or (member is not inherited[name] and member.__doc__)
        }
    positional = [field.name for field in fields(owner) if not field.kw_only]
    order = sorted(rows, key=lambda name: name not in positional)
    yield table(["Parameter", "Default", "Meaning"], [rows[name] for name in order])
    methods = {name: member for name, member in own.items() if inspect.isfunction(member)}
    yield table(["Method", "What it does"], [[call(n, m), prose(m)] for n, m in methods.items()])
    attributes = [[f"`{n}`", prose(member)] for n, member in own.items() if n not in methods]
    yield table(["Attribute", "Meaning"], attributes)


def api() -> Iterator[str]:
    yield "# API reference"
    yield (
        "The estimators are imported from `pca_dist`, and [Python](../python.md) introduces them. "
        "`n_components` may be given by position, and other parameters of a method by name only."
    )
    yield "## Shared by the methods"
    yield from interface(Decomposition)
    exported = [getattr(pca_dist, name) for name in pca_dist.__all__]
    wrappers = [kind for kind in exported if is_dataclass(kind) and kind not in METHODS.values()]
    families = {"the relatives": Relative, "MCA, CCA and RDA": MCA.__base__}
    families["the lagged and complex methods"] = ExtendedPCA.__base__
    described: set[type] = set()
    for kind in METHODS.values():
        title = next((name for name, base in families.items() if issubclass(kind, base)), None)
        base = families.get(title, Decomposition)
        if title and base not in described:
            yield from (f"## Shared by {title}", *interface(base, [Decomposition]))
            described.add(base)
        yield from (f"## {kind.__name__}", prose(kind))
        yield f"Its name in configs and for `--method` is `{kind.method}`."
        yield from interface(kind, [base])
    for kind in wrappers:
        yield from (f"## {kind.__name__}", prose(kind), *interface(kind))
    yield from ("## Plots", prose(Plots))
    drawings = [[call(f"plot.{name}", m), prose(m)] for name, m in members(Plots).items()]
    yield table(["Method", "What it draws"], drawings)
    yield "## Functions"
    yield table(
        ["Function", "Import from", "What it does"],
        [
            [call(function.__name__, function), f"`{module}`", prose(function)]
            for module, functions in _FUNCTIONS.items()
            for function in functions
        ],
    )
    yield from ("## Errors", "From `pca_dist.errors`.")
    kinds = [k for k in vars(errors).values() if inspect.isclass(k) and issubclass(k, Exception)]
    yield table(
        ["Type", "Is also", "Meaning"],
        [[f"`{k.__name__}`", listed(b.__name__ for b in k.__bases__), prose(k)] for k in kinds],
    )


def option_row(option: Any) -> list[str]:
    if option.param_type_name == "argument":
        return [f"`{option.name.upper()}`", option.help]
    flags = listed(f"{flag} {option.metavar or ''}".strip() for flag in option.opts)
    negative = f" / {listed(option.secondary_opts)}" if option.secondary_opts else ""
    default = ""
    if option.default is True or isinstance(option.default, str):
        default = f" Default: {'on' if option.default is True else option.default}."
    return [flags + negative, option.help + default]


def command() -> Iterator[str]:
    commands = typer.main.get_command(app).commands
    rows = {
        name: [option_row(p) for p in own.params if not p.hidden] for name, own in commands.items()
    }
    fitting = ("fit", "plan", "update")
    shared = [row for row in rows["fit"] if all(row in rows[name] for name in fitting)]
    shared = [row for row in shared if row[0].startswith("`-")]
    yield "# Command reference"
    yield "[Command and configs](../command.md) introduces the command."
    for name, own in commands.items():
        given = [p for p in own.params if p.param_type_name == "argument"]
        usage = [p.name.upper() + ("" if p.nargs == 1 else "...") for p in given]
        yield from (f"## {name}", f"`{' '.join(['pca-dist', name, *usage])}`", own.help)
        if name in fitting:
            yield "It also takes the [options of a fit](#options-of-a-fit)."
        rest = [row for row in rows[name] if name not in fitting or row not in shared]
        yield table(["Argument or option", "Meaning"], rest)
    yield from ("## Options of a fit", table(["Option", "Meaning"], shared))


def config_keys() -> Iterator[str]:
    header = ["Key", "Default", "Meaning"]
    yield "# Config reference"
    yield "[Command and configs](../command.md#configs) has an example. `None` is `null` in YAML."
    yield table(header, declared(config.Config).values())
    yield "## method"
    links = (f"[`{name}`](api.md#{kind.__name__.lower()})" for name, kind in METHODS.items())
    yield (
        f"`name` is one of {', '.join(links)}, and by default the first. The other keys are that "
        "estimator's parameters, and the [shared ones](api.md#shared-by-the-methods)."
    )
    for key, model in {"cluster": config.LocalWorkers, "schedule": config.Schedule}.items():
        yield from (f"## {key}", prose(model), table(header, declared(model).values()))


def output_variables() -> Iterator[str]:
    yield "# Output variables"
    yield (
        "What a [result](../result-format.md) may hold. `*features` and `*samples` stand for the "
        "input's own dimensions."
    )
    for title, outputs in _VARIABLES.items():
        rows = [[f"`{n}`", listed(own.dims), own.description] for n, own in outputs.items()]
        yield from (f"## {title}", table(["Variable", "Dimensions", "Meaning"], rows))


def pages() -> dict[Path, str]:
    parts = {"api": api, "command": command, "config": config_keys, "variables": output_variables}
    return {
        FOLDER / f"{name}.md": "\n\n".join(filter(None, [_NOTICE, *write()])) + "\n"
        for name, write in parts.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
