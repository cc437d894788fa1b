"""What a job has to say, before any layout."""

from dataclasses import dataclass, field

Table = list[dict[str, str]]  # rows, each by column heading


@dataclass(frozen=True)
class Description:
    title: str
    facts: dict[str, str]
    table: Table = field(default_factory=list)


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{plural * (count != 1)}"
