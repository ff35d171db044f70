"""Which of a log's fields are the model's inputs, and of what kind each is."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from chary.core.categories import category_key, spelling, tally
from chary.core.errors import InputError, listing
from chary.core.tables import normal_name
from chary.monitor.features.images import image_width
from chary.monitor.features.mapping import MAX_CATEGORIES, MAX_FEATURES, Field, Mapping
from chary.monitor.features.roles import Roles, expanded
from chary.monitor.features.text import as_text, split_words
from chary.monitor.records.columns import Columns
from chary.monitor.records.values import MAX_TEXT, as_vector

_SENTENCE = 3  # words; a field with fewer on average holds names or codes
_BOOKKEEPING = {"id", "request id", "trace id", "time", "timestamp", "ts", "date", "datetime"}
_BOOKKEEPING |= {"created at", "latency", "latency ms", "duration ms", "status code", "user agent"}
_REPLIES = {"response", "output", "completion", "reply", "choices"}
_ID_NAME = re.compile(r"(^|[ .])(id|uuid|guid|key|hash|ip|session|ticket|email|at|time|date)$")
# A counter or hash with a short label or none, an IP address, or a date with its time.
_ID = re.compile(r"([a-z]{1,12}[-_#]?)?[\da-f]*\d[\da-f:./+ tz_-]*", re.IGNORECASE)
_ID_LENGTH = 80


def infer_mapping(
    log: Columns,
    roles: Roles,
    text_width: Callable[[str], int],
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    only_inputs: bool = False,
) -> Mapping:
    """From rows in the log's order. Unless named in `features`, ids and times are left out.

    `text_width` gives the width of a text field. With `only_inputs`, all but ids are inputs.
    """
    taken = {normal_name(name) for name in (*roles.prediction, roles.client or "")}
    unwanted = {normal_name(name) for name in expanded(log, ignore)}
    fields, ignored, unread = [], [], []
    for name in expanded(log, features) or log.names:
        if normal_name(name) in taken:
            continue
        guessing = not features and not only_inputs
        if normal_name(name) in unwanted or (guessing and _is_bookkeeping(log, name)):
            ignored.append(name)
        elif field := _describe(log, name):
            fields.append(field)
        elif not log.sample(name) or (not features and _is_id(log, name)):
            ignored.append(name)
        elif _words(log, name) >= _SENTENCE or (not guessing and not log.width(name)):
            fields.append(Field(name, "text", text_width(name)))
        else:
            unread.append(name)
    if unread:
        raise InputError(
            f"{log.source}: {listing(unread)} would go unwatched, for it holds neither numbers, "
            "categories, lists of one length, sentences nor images. If the model does not read "
            "it, leave it out with `ignore`. If it does, log an embedding of it, or list it in "
            "`features` to have it watched as text."
        )
    mapping = Mapping(tuple(fields), roles, tuple(ignored))
    if not 0 < mapping.width <= MAX_FEATURES:
        raise InputError(
            f"{log.source} gives {mapping.width:,} features, and a monitor takes 1 to "
            f"{MAX_FEATURES:,}. Name the model's inputs with `features`."
        )
    return mapping


def _describe(log: Columns, name: str) -> Field | None:
    """The field, unless most of what it holds would be lost as a number, list or category."""
    sample = log.sample(name)
    if width := log.width(name):
        sizes = Counter(vector.size for vector in map(as_vector, sample) if vector is not None)
        return Field(name, "vector", width) if sizes[width] >= 0.8 * len(sample) else None
    if log.is_numeric(name):
        return Field(name, "number")
    if width := image_width(sample[:: len(sample) // 20 + 1]):
        return Field(name, "image", width)
    counts = tally([spelling(value) for value in log.values(name)])
    given = {value: count for value, count in counts.items() if category_key(value)}
    common = [value for value, count in given.items() if count > 1][:MAX_CATEGORIES]
    covered = sum(given[value] for value in common) / max(1, sum(given.values()))
    wordy = 2 if covered < 0.5 else _SENTENCE + 1
    if covered < 0.1 or (covered < 0.99 and _words(log, name, common) >= wordy):
        return None
    categories = tuple(sorted({value[:MAX_TEXT] for value in common}))
    return Field(name, "category", len(categories) + 1, categories)


def _words(log: Columns, name: str, besides: Sequence[str] = ()) -> float:
    """The mean number of words in a field's values. An address or a formula counts as one."""
    texts = [as_text(value) for value in log.sample(name) if spelling(value) not in besides]
    counts = [
        sum(map(str.isalpha, split_words(text))) if " " in text or not text.isascii() else 1
        for text in texts
    ]
    return float(np.mean(counts)) if counts else 0.0


def _is_id(log: Columns, name: str) -> bool:
    texts = list(map(spelling, log.sample(name)))
    if max(map(len, texts)) > _ID_LENGTH:
        return False
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    shaped = sum(bool(_ID.fullmatch(text)) for text in texts) > 0.9 * len(texts)
    return shaped or bool(_ID_NAME.search(normal_name(spaced)))


def _is_bookkeeping(log: Columns, name: str) -> bool:
    """Clocks and counters drift away from any calibration, and would flag every client."""
    if normal_name(name) in _BOOKKEEPING or name.startswith("response."):
        return True
    if not log.is_numeric(name):
        return normal_name(name.partition(".")[0]) in _REPLIES
    steps = np.diff(log.numbers([name])[:, 0])
    rises, falls = (steps > 0).mean(), (steps < 0).mean()
    return bool(max(rises, falls) > 0.5 and min(rises, falls) < 0.05)
