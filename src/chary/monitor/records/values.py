"""What one JSON value or table cell means, so that a log and a live request agree."""

import json
import math
import unicodedata
from typing import Any

import msgspec

from chary.core.tables import is_missing
from chary.core.tables.cells import clean, is_plain_number

MAX_TEXT = 200
_TRUTHS = {"false": "0", "true": "1"}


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
    except (TypeError, ValueError, OverflowError):
        return math.nan


def as_category(value: object) -> str:
    """One spelling for 1, 1.0, True and "1", and for "Cat" and " cat". Missing is ""."""
    text = unicodedata.normalize("NFKC", clean(str(value)[:MAX_TEXT])).casefold()
    if is_missing(text):
        return ""
    if is_plain_number(text) and not text.isdigit():
        return repr(float(text)).removesuffix(".0")
    return _TRUTHS.get(text) or text.encode(errors="replace").decode()
