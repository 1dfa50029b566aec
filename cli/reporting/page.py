"""One self-contained HTML page, made of blocks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2

from evohpo.cli.common.files import format_json, write_atomic


@dataclass(frozen=True)
class Callout:
    """What a reader must not miss."""

    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Table:
    # The first is the header.
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Chart:
    # Plotly's JSON.
    figure: dict[str, Any]
    # How to read it.
    caption: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Images:
    # Each is a JPEG file in base64, and its caption.
    items: Sequence[tuple[str, str]]


# A string is a paragraph.
Block = str | Callout | Table | Chart | Code | Images


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def write_page(path: Path, title: str, sections: list[Section]) -> None:
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    write_atomic(
        path,
        template.render(
            title=title,
            sections=[section for section in sections if section.blocks],
            plotly=_read_plotly_script(),
            get_kind=lambda block: type(block).__name__,
            drop_infinities=lambda figure: json.loads(format_json(figure)),
        ),
    )


def _read_plotly_script() -> str:
    """As `plotly.offline.get_plotlyjs`, without its slow imports."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
