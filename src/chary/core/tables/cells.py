"""What one cell means: a name, a missing value, or a number as people write it."""

import re
import unicodedata
from collections.abc import Iterable

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
#: How Python, NumPy and pandas print a value that is not there.
ABSENT = frozenset(["None", "nan", "<NA>", "NaT"])
CURRENCY = re.compile(r"[$¢-¥\u20a0-\u20c0]")

_MISSING = frozenset(
    ["", "-", "--", "–", "—", "?", ".", "na", "n/a", "n.a.", "nan", "null", "none", "missing"]
) | frozenset(["#n/a", "#value!", "#div/0!", "#num!", "#ref!", "#name?", "#null!", "\\n"])
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_MONEY = re.compile(rf"([(+-]?){CURRENCY.pattern} *([^ ].*)|(.*\d) ?{CURRENCY.pattern}(\)?)")
_FRACTION = re.compile(r"-?\d+([.,])(?:\d{1,2}|\d{4,})", re.ASCII)
# For each decimal mark, a number whose thousands are grouped by something else.
_GROUPED = {
    mark: re.compile(
        rf"[+-]?[1-9]\d{{0,2}}([{others}])(\d{{2,3}}\1)*\d{{3}}([{mark}]\d*)?", re.ASCII
    )
    for mark, others in ((".", ", '’"), (",", ". '’"))
}


class StoredNumber(str):
    """A workbook's number: its point is a decimal point, whatever the text cells show."""

    __slots__ = ()


def clean(cell: str) -> str:
    """A cell without its padding, or the apostrophe that keeps it from being a formula."""
    text = cell if cell.isascii() else unicodedata.normalize("NFC", cell.translate(_INVISIBLE))
    text = text.strip()
    return text[1:] if text.startswith("'") and text.startswith(FORMULA_STARTS, 1) else text


def normal_name(name: str) -> str:
    """A form under which "Hours_per week" and "hours-per-week" are one name."""
    folded = unicodedata.normalize("NFKC", clean(name)).casefold()
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", folded)


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or one of the usual ways to write that there is no value."""
    return clean(cell).casefold() in _MISSING


def is_plain_number(cell: str) -> bool:
    return _PLAIN.fullmatch(cell) is not None


def readings(cell: str) -> dict[str, float]:
    """The value of a cell under each decimal mark, "." and ",", that makes it a number."""
    if fraction := _FRACTION.fullmatch(cell):  # the usual case, at a fifth of the cost
        return {fraction[1]: float(cell.replace(",", "."))}
    text = unicodedata.normalize("NFKC", clean(cell)).replace("\u2212", "-").removeprefix("'")
    text = "".join(money.groups("")) if (money := _MONEY.fullmatch(text)) else text
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    values = {}
    for mark, other in (".,", ",."):
        grouped = _GROUPED[mark].fullmatch(text)
        digits = text.replace(grouped[1], "") if grouped else text
        if other not in digits and is_plain_number(digits := digits.replace(mark, ".")):
            values[mark] = float(digits)
    return values


def all_numbers(cells: Iterable[str]) -> bool:
    """Whether every cell is a number or missing, and one is a number."""
    filled = [cell for cell in set(cells) if not is_missing(cell)]
    return bool(filled) and all(map(readings, filled))
