"""What a job has to say, before any layout."""

from dataclasses import dataclass, field, replace
from typing import Self

Table = list[dict[str, str]]  # rows, each by column heading


class Detail(str):
    """The text of a fact that a command's summary leaves to `info` and the report."""


@dataclass(frozen=True)
class Description:
    title: str
    facts: dict[str, str]
    table: Table = field(default_factory=list)

    def in_brief(self) -> Self:
        """Without the details."""
        facts = {name: text for name, text in self.facts.items() if not isinstance(text, Detail)}
        return replace(self, facts=facts)


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"
