"""What a page is made of, and how it becomes HTML. Every text passes through the escaping."""

import base64
import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
from markupsafe import Markup

from vfl._report.charts import Chart

# Controls, halves of surrogate pairs, and marks that would reverse the text around a name.
_UNSEEN = re.compile("[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Caution:
    text: str


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Tiles:
    """Headline figures, each with a name above and a remark below."""

    figures: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class Bullets:
    title: str
    sentences: Sequence[str]


@dataclass(frozen=True)
class Bar:
    """A cell that is drawn. A signed one starts in the middle."""

    length: float
    """At most 1 in size."""
    signed: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Bar]]
    names: int = 1
    """The columns on the left that hold words, where the rest hold figures."""
    note: str = ""


@dataclass(frozen=True)
class Charts:
    charts: Sequence[Chart]


Block = Text | Caution | Facts | Tiles | Bullets | Table | Charts


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def figure(value: float, form: str = ".4g") -> str:
    if math.isnan(value):
        return "n/a"
    if form.endswith(".4g") and 1e3 <= abs(value) < 1e12:
        form = form.removesuffix(".4g") + ",.0f"
    return format(value + 0.0, form)  # The sum has no negative zero.


def render(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vfl._report"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    style = (resources.files("vfl._report") / "templates/report.css").read_text("utf-8")
    return environment.get_template("report.html").render(
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if section.blocks],
        style=Markup(style),
        style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
    )


def _visible(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], value)
    return value
