"""What one JSON value or table cell means, so that a log and a live request agree."""

import json
import math
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from chary.core.types import Floats

MAX_TEXT = 200
UNREADABLE = (TypeError, ValueError, OverflowError)


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError for what Python's own parser, and so most servers, would refuse."""
    try:
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(text)  # slower, but takes NaN and Infinity
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def as_number(value: Any) -> float:
    """NaN for anything that is no number."""
    try:
        return float(value)
    except UNREADABLE:
        return math.nan


def as_list(value: Any) -> list[Any] | None:
    """A list, also if a table's cell holds it as JSON."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError):
            value = parse_json(value)
    return value if isinstance(value, list) else None


def as_vector(value: Any) -> Floats | None:
    value = as_list(value) or value
    with suppress(*UNREADABLE):
        if isinstance(value, list | tuple | np.ndarray) and len(value):
            return np.array(value, np.float64).ravel()
    return None
