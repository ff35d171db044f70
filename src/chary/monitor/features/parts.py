"""The parts of a query, which alarms and notices name, and which an edit changes.

A part is a field. A short list of numbers is a table's row without names, so each of its numbers is
a part, and so is each run of one-hot features among numbers.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal

import numpy as np
from msgspec import Struct

from chary.core.types import Singles
from chary.monitor.features.mapping import Mapping

MAX_CELLS = 100  # a list with more parts than this is one block
_MAX_ENCODED = 4096
_SAMPLE = 20_000


class Part(Struct, frozen=True):
    name: str
    kind: Literal["number", "category", "block", "text"]
    width: int


def field_parts(mapping: Mapping) -> tuple[Part, ...]:
    """One part for each field, in the order of their features."""
    return tuple(
        Part(f.name, "block" if f.kind == "vector" or f.kind == "image" else f.kind, f.width)
        for f, _ in mapping.spans
    )


def find_parts(mapping: Mapping, rows: Singles) -> tuple[Part, ...]:
    numbers, rows = mapping.names("number"), rows[:_SAMPLE]
    parts = list(_cells(numbers, rows[:, : len(numbers)]))
    for (field, span), whole in list(zip(mapping.spans, field_parts(mapping), strict=True))[
        len(numbers) :
    ]:
        cells = []
        if field.kind == "vector" and field.width <= _MAX_ENCODED and not are_pixels(rows[:, span]):
            cells = list(_cells([f"{field.name}[{i}]" for i in range(field.width)], rows[:, span]))
        parts += cells if 0 < len(cells) <= MAX_CELLS else [whole]
    return tuple(parts)


def part_starts(parts: Sequence[Part]) -> list[int]:
    """Where each part's features start, and then where the last one's end."""
    return list(map(int, np.cumsum([0, *(part.width for part in parts)])))


def are_pixels(rows: Singles) -> bool:
    """Whether most features span one common range, with shades between its ends."""
    least, most = np.fmin.reduce(rows), np.fmax.reduce(rows)
    graded = ((rows > least) & (rows < most)).any(axis=0)
    full = (least == np.fmin.reduce(least)) & (most == np.fmax.reduce(most))
    return rows.shape[1] >= 64 and bool(np.mean(graded & full) > 0.5)


def _cells(names: Sequence[str], rows: Singles) -> Iterator[Part]:
    least, most = np.fmin.reduce(rows), np.fmax.reduce(rows)
    high = np.asfortranarray(rows > least)
    two_valued = (~high | (rows == most)).all(axis=0)
    start = 0
    while start < len(names):
        stop, taken = start + 1, high[:, start]
        while stop < len(names) and two_valued[[start, stop]].all():
            if (taken & high[:, stop]).any():
                break
            stop, taken = stop + 1, taken | high[:, stop]
        if stop - start > 1 and taken.mean() > 0.05:
            yield Part(_run_name(names[start:stop]), "category", stop - start)
        else:
            yield from (Part(name, "number", 1) for name in names[start:stop])
        start = stop


def _run_name(names: Sequence[str]) -> str:
    """Gives job for job_clerk and job_nurse, and x[3:9] for x[3] to x[8]."""
    if names[0].endswith("]") and (last := names[-1].rpartition("[")[2][:-1]).isdigit():
        return f"{names[0][:-1]}:{int(last) + 1}]"
    letters = takewhile(lambda column: len(set(column)) == 1, zip(*names, strict=False))
    shared = "".join(column[0] for column in letters).rstrip("_-=. ")
    return shared or f"{names[0]} to {names[-1]}"
