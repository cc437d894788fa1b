"""A config's text: read as YAML that runs no code, and screened for secrets."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from pca_dist.errors import ParameterError
from pca_dist.sources.locations import normalise, storage_errors

MAX_CONFIG_BYTES = 2**20
NULLS = ("", "~", "null", "none")
_PLAIN_TAGS = [f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")]
_KEYS_BEFORE = re.compile(r"^[^:]*=")


def screen_for_secrets(value: object) -> None:
    """Refuse a URL with a secret anywhere in these keys, values or arguments, without repeating
    it. This comes before all other validation, whose messages quote what they refuse."""
    if isinstance(value, str) and "://" in value:
        normalise(_KEYS_BEFORE.sub("", value.strip()))
    elif isinstance(value, Mapping):
        screen_for_secrets([*value, *value.values()])
    elif isinstance(value, list | tuple | set):
        for item in value:
            screen_for_secrets(item)


def read_yaml(file: Path) -> dict[str, Any]:
    """Read the keys and values of a config. Every value is text, a collection or None."""
    with storage_errors(f"read the config {file}"), file.open("rb") as stream:
        text = stream.read(MAX_CONFIG_BYTES + 1)
    if len(text) > MAX_CONFIG_BYTES:
        raise ParameterError(
            f"{file} is over the limit of 1 MiB for a config. Is it the right file?"
        )
    try:
        values = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ParameterError(f"{file} is not a valid config: {_problem(error)}") from None
    if not isinstance(values, dict):
        raise ParameterError(f"{file} must hold keys and values, such as 'source: data.zarr'.")
    return values


def _problem(error: Exception) -> str:
    """Describe a YAML error without quoting its line, which may hold a secret."""
    if not isinstance(error, yaml.MarkedYAMLError):
        return " ".join(str(error).split())
    marks = (mark for mark in (error.context_mark, error.problem_mark) if mark)
    lines = " to ".join(dict.fromkeys(f"line {mark.line + 1}" for mark in marks))
    return f"{error.problem} ({lines})"


class _TextLoader(yaml.BaseLoader):
    """Leaves every value but null as text, for its key's type to read: YAML's own guesses take
    010 for 8 and the variable `no` for false. It builds no objects, so a config runs no code."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            # A few lines of nested aliases can stand for gigabytes.
            alias = self.peek_event()  # type: ignore[no-untyped-call]
            _refuse("aliases are not supported; quote a value that starts with *", alias)
        return super().compose_node(parent, index)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        if node.tag not in _PLAIN_TAGS:
            _refuse("tags are not supported", node)
        if isinstance(node, yaml.ScalarNode) and not node.style and node.value.lower() in NULLS:
            return None
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    screen_for_secrets(key.value)
                    _refuse(f"the key {key.value!r} appears twice", key)
                seen.add(str(key.value))
        return super().construct_object(node, deep)


def _refuse(problem: str, where: Any) -> None:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)
