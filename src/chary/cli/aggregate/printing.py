"""What several aggregate commands print."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from chary.cli.common import aligned, note

if TYPE_CHECKING:
    from chary.aggregate import Summary

ROUNDED_MEAN = "A mean of integers is rounded to a whole number. --sum keeps counts exact."
_FIGURES_SHOWN = 200


def summary_result(summary: "Summary | None") -> dict[str, Any]:
    if summary is None:
        return {}
    return {"rows": summary.rows, "sites": summary.sites, "statistics": summary.records()}


def summary_lines(summary: "Summary | None") -> list[str]:
    if summary is None:
        return []
    records = summary.records()
    formats = {"value": ",.10g", "error": ".2g"} | ({"noise": ".3g"} if summary.epsilon else {})
    names = [*["by"] * bool(summary.by), "column", "statistic", *formats]
    rows = [
        [format(each[n], formats.get(n, "")) for n in names] for each in records[:_FIGURES_SHOWN]
    ]
    lines = [f"{summary.rows:,} rows at {summary.sites} sites.", "", *aligned(names, rows)]
    if len(records) > _FIGURES_SHOWN:
        lines.append(f"and {len(records) - _FIGURES_SHOWN:,} more, which --out and --json give")
    lines += ["", "The error is the most that rounding has moved a value."]
    if summary.epsilon:
        lines.append(f"The noise is a standard deviation. This cost ε = {summary.epsilon:.3g}.")
    return lines


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def narrated() -> Iterator[None]:
    """Show the library's log while the block runs."""
    log, handler = logging.getLogger("chary"), _Notes()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
