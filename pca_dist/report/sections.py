"""The parts that a page is made of."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVarTuple

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from pca_dist.description.text import Table

Given = TypeVarTuple("Given")

_DPI, _CSS_DPI = 170, 96
# A page has at most seven pictures, so with base64's extra third it stays under 5 MB.
_MOST_PICTURE_BYTES = 500_000


@dataclass(frozen=True)
class Picture:
    alt: str
    format: str
    data: str
    width: int


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    pictures: list[Picture]
    tables: Mapping[str, object] = field(default_factory=dict)  # each a mapping, or a list of rows
    events: Table = field(default_factory=list)  # a table of text, as wide as the page


@dataclass(frozen=True)
class Verdict:
    """What a page opens with."""

    text: str
    is_alarm: bool
    note: str


def picture(alt: str, draw: Callable[[*Given, Figure], object], *given: *Given) -> Picture:
    figure = Figure()
    FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        # Names in a script that the font lacks come out as boxes, which is no reason to complain.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        draw(*given, figure)
        kind, dpi = "png", _DPI
        while True:
            figure.savefig(buffer := io.BytesIO(), format=kind, dpi=dpi)
            if buffer.tell() <= _MOST_PICTURE_BYTES:
                break
            kind, dpi = "jpeg", dpi if kind == "png" else int(0.75 * dpi)
    data = base64.b64encode(buffer.getvalue()).decode()
    return Picture(alt, kind, data, round(_CSS_DPI * figure.get_figwidth()))
