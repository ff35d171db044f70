"""The one report writer: a self-contained HTML page with plots, in which text stays text."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from chary.core.errors import InputError
from chary.core.files import StrPath, atomic_write
from chary.core.printable import printable
from chary.core.rounding import rounded
from chary.core.stored import protect_secret

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = ("#1f6f8b", "#d1603d", "#4c956c", "#8a5fa8", "#c9a227", "#6b7280", "#b5446e")

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 56rem; margin: 2rem auto; padding: 0 1.2rem; overflow-wrap: break-word }
h2 { margin-top: 2.2rem; padding-bottom: .2rem; border-bottom: 1px solid #d9dee5 }
.table { overflow-x: auto }
table { border-collapse: collapse; margin: .8rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem; text-align: left; vertical-align: top;
         border-bottom: 1px solid #e6e9ee }
thead th { background: #f3f5f8 }
.number { text-align: right; white-space: nowrap }
.notice { padding: .7rem 1rem; border-left: 4px solid #1f6f8b; background: #eef6f9 }
.notice.good { border-color: #4c956c; background: #eef7f1 }
.notice.warning { border-color: #d1603d; background: #fdf1ec }
figure { margin: 1.2rem 0 }
img { max-width: 100% }
figcaption { color: #566070; font-size: .9rem }
"""


@contextmanager
def canvas(width: float = 7.5, height: float = 3.8) -> Iterator["Figure"]:
    """A figure in the house style. Draw inside the block: there a "$" in a label is just a "$"."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(
        {
            "text.parse_math": False,
            "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
        }
    ):
        yield Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: "Figure", path: StrPath) -> None:
    """Write a plot as PNG, SVG or PDF, by the ending of `path`."""
    ending = Path(path).suffix.lower().removeprefix(".")
    if ending not in ("png", "svg", "pdf"):
        raise InputError(f"The name of a plot must end in .png, .svg or .pdf: {path}")
    protect_secret(path)
    picture = _rendered(figure, ending, 130)
    with atomic_write(path) as file:
        file.write(printable(picture.decode()).encode() if ending == "svg" else picture)


def _rendered(figure: "Figure", ending: str, dpi: int) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        # The warning would print the very character, which may be one that steers the terminal.
        warnings.filterwarnings("ignore", "(?s)Glyph .* missing")
        figure.savefig(picture, format=ending, dpi=dpi)
    return picture.getvalue()


class Report:
    """A page built from top to bottom. Every string passed in is escaped."""

    def __init__(self, title: str) -> None:
        self._title = escape(title)
        self._blocks: list[str] = []

    def heading(self, text: str) -> None:
        self._blocks.append(f"<h2>{escape(text)}</h2>")

    def paragraph(self, text: str) -> None:
        self._blocks.append(f"<p>{escape(text)}</p>")

    def notice(self, text: str, tone: Literal["plain", "good", "warning"] = "plain") -> None:
        self._blocks.append(f'<p class="notice {escape(tone)}">{escape(text)}</p>')

    def bullets(self, items: Iterable[str]) -> None:
        self._blocks.append("<ul>" + "".join(f"<li>{escape(i)}</li>" for i in items) + "</ul>")

    def facts(self, facts: Mapping[str, object]) -> None:
        """Names and their values, one pair a row."""
        rows = (f"<tr>{_cell('th', k)}{_cell('td', v)}</tr>" for k, v in facts.items())
        self._blocks.append(f"<table>{''.join(rows)}</table>")

    def table(self, names: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Columns of numbers are aligned right, and floats show four significant digits."""
        body = list(rows)
        right = [any(isinstance(row[i], Real) for row in body) for i in range(len(names))]

        def line(tag: str, row: Sequence[object]) -> str:
            return "<tr>" + "".join(map(_cell, [tag] * len(row), row, right)) + "</tr>"

        self._blocks.append(
            f'<div class="table"><table><thead>{line("th", names)}</thead>'
            f"<tbody>{''.join(line('td', row) for row in body)}</tbody></table></div>"
        )

    @contextmanager
    def figure(self, caption: str, width: float = 7.5, height: float = 3.8) -> Iterator["Figure"]:
        """Yield a figure to draw on, and add it to the page when the block ends."""
        with canvas(width, height) as figure:
            yield figure
            picture = _rendered(figure, "png", 150)
        data, text = base64.b64encode(picture).decode(), escape(caption)
        self._blocks.append(
            f'<figure><img width="{round(width * 110)}" alt="{text}" '
            f'src="data:image/png;base64,{data}"><figcaption>{text}</figcaption></figure>'
        )

    def html(self) -> str:
        return "\n".join(
            [
                '<!doctype html><html lang="en"><head><meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
                f"<title>{self._title}</title><style>{_STYLE}</style></head><body>",
                f"<h1>{self._title}</h1>",
                *self._blocks,
                "</body></html>\n",
            ]
        )

    def save(self, path: StrPath, *, private: bool = False) -> None:
        """Write the page; with `private`, for its owner's eyes only."""
        protect_secret(path)
        with atomic_write(path, secret=private, replace=True) as file:
            file.write(printable(self.html()).encode())


def _cell(tag: str, value: object, right: bool = False) -> str:
    if isinstance(value, bool):
        text = "yes" if value else "no"
    elif isinstance(value, Integral):
        text = f"{value:,}"
    elif isinstance(value, Real):
        text = rounded(float(value))
    else:
        text = "" if value is None else str(value)
    return f"<{tag}{' class=number' if right else ''}>{escape(text)}</{tag}>"
