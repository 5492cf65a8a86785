"""A page as HTML: one file, with no script, that fetches nothing.

Its charts are HTML and SVG laid out in percent, so their text keeps its size on a phone.
"""

import base64
from functools import cache
from typing import TYPE_CHECKING

from genbound.report import scales
from genbound.report.blocks import Page, Tone
from genbound.report.text import printable

if TYPE_CHECKING:
    from jinja2 import Environment

SIGNATURE = b'<meta name="generator" content="genbound">'
COLOURS: dict[Tone, str] = {
    "measured": "#33414f",
    "estimate": "#2f74b5",
    "second": "#b0629b",
    "guarantee": "#22795f",
    "flagged": "#c96a1b",
    "faint": "#b9c7d6",
}


def document(page: Page) -> bytes:
    return _environment().get_template("document.html").render(page=page).encode()


def fragment(page: Page) -> str:
    """For a notebook. Its styles reach nothing outside it."""
    return _environment().get_template("article.html").render(page=page)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("genbound.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.globals.update(scales=scales, colours=COLOURS)
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment


def _shown(value: object) -> object:
    is_markup = hasattr(value, "__html__")
    return printable(value) if isinstance(value, str) and not is_markup else value
