"""Options that several aggregate commands share, and how they are read."""

from dataclasses import fields
from typing import Annotated, Any

from typer import Option

from chary import aggregate
from chary.cli.common import comma_list
from chary.core.errors import InputError

Bounds = Annotated[
    list[str] | None,
    Option(
        "--bound",
        metavar="[TENSOR=]B",
        help="The largest change in a value. Repeat it for single tensors.",
    ),
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="NAME=VALUES",
        help="For statistics: bounds, as age=0:120, or categories, as stage=I,II,III. Repeat it.",
    ),
]
By = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A column of categories to break the rows down by. Repeat it."),
]
Bins = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]BINS",
        help="Bins of a histogram: a number, by default 10, or edges, as age=0,18,65,120.",
    ),
]
Epsilon = Annotated[float | None, Option(help="Add noise for differential privacy.")]
Delta = Annotated[float | None, Option(help="With --epsilon: its delta. By default 1e-6.")]


def changed(options: dict[str, Any]) -> dict[str, Any]:
    """The plan's options that are not at their defaults."""
    defaults = {each.name: each.default for each in fields(aggregate.PlanOptions)}
    return {name: value for name, value in options.items() if value != defaults[name]}


def parse_bounds(items: list[str] | None) -> dict[str, float] | None:
    bounds = {}
    for item in items or []:
        name, _, number = item.rpartition("=")
        bounds[name or "*"] = _number(
            number, f"Write --bound as 8 or as TENSOR=8, not as {item!r}."
        )
    return bounds or None


def parse_privacy(epsilon: float | None, **more: Any) -> "aggregate.Privacy | None":
    given = {name: value for name, value in more.items() if value is not None}
    if epsilon is None and given:
        raise InputError(f"`{min(given)}` is for differential privacy, which needs --epsilon.")
    return None if epsilon is None else aggregate.Privacy(epsilon, **given)


def parse_query(
    columns: list[str] | None, by: list[str] | None, bins: list[str] | None
) -> dict[str, Any]:
    """The keywords `columns`, `by` and `bins`."""
    named: dict[str, Any] = {}
    for item in columns or []:
        name, _, values = item.partition("=")
        fault = f"Write --column once for each, as age=0:120 or stage=I,II,III, not as {item!r}."
        if not values or name in named:
            raise InputError(fault)
        is_range = ":" in values and "," not in values
        ends = (_number(end, fault) for end in values.split(":"))
        named[name] = tuple(ends) if is_range else comma_list(values)
    counts: dict[str, Any] = {}
    for item in bins or []:
        name, _, values = item.rpartition("=")
        fault = f"Write --bins as 20, age=20 or age=0,18,65,120, not as {item!r}."
        numbers = [_number(each, fault) for each in values.split(",")]
        counts[name] = numbers if len(numbers) > 1 else numbers[0]
    if (usual := counts.pop("", None)) is not None:
        counts = {name: usual for name in named if isinstance(named[name], tuple)} | counts
    return {"columns": named or None, "by": by or None, "bins": counts or None}


def _number(text: str, fault: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(fault) from None
