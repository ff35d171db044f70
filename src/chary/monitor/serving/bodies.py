"""The queries in a request's JSON body, and the predictions in a response's."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from chary.core.checks import require
from chary.core.errors import InputError
from chary.monitor.features.images import count_pixels
from chary.monitor.features.mapping import Field, Mapping
from chary.monitor.features.roles import require_fields
from chary.monitor.records.columns import UNNAMED, RecordColumns
from chary.monitor.records.values import as_vector, parse_json

MAX_ROWS = 100_000
MAX_VALUES = 20_000_000
#: A small body can hold many minutes of embedding or decoding, which other clients would wait for.
MAX_TEXTS, MAX_TOTAL_PIXELS = 4096, 1_000_000_000
#: Where a monitor that was calibrated on a list of texts or images looks for them.
USUAL_NAMES = (UNNAMED, "messages", "prompt", "input", "text", "query", "image")


class Asked(NamedTuple):
    mapping: Mapping  # by which to read the records
    records: RecordColumns
    client: object


def read_request(mapping: Mapping, body: bytes, query: dict[str, str], rows: str | None) -> Asked:
    """The records of a body, or the query string as one record if there is no body."""
    document: Any = _parsed(body, "The request") if body else query
    items: Any = document.get(rows, [document]) if isinstance(document, dict) else document
    require(isinstance(items, list) and items, "The request holds no query.")
    head = _columns([items[0]] if isinstance(items[0], dict) else [], "request", mapping)
    mapping = _as_sent(mapping, head)
    names = [field.name for field in mapping.fields]
    if body and query:  # then one of the two could be a decoy
        spare = _columns([query], "request", mapping)
        require(
            not any(name in spare for name in names), "Inputs are in both the body and the URL."
        )
    items = _batch(mapping, items, head if items[0] is document else None)
    most = min(MAX_ROWS, MAX_VALUES // mapping.width)
    if texts := mapping.names("text"):
        most = min(most, MAX_TEXTS // len(texts))
    require(len(items) <= most, f"The request has over {most:,} queries.")
    require(all(isinstance(item, dict) for item in items), "Each query must be a JSON object.")
    records = _columns(items, "request", mapping)
    if not any(name in records for name in names):
        require_fields(records, names)
    pixels = sum(count_pixels(records.values(name)) for name in mapping.names("image"))
    require(pixels <= MAX_TOTAL_PIXELS, f"The request has over {MAX_TOTAL_PIXELS:,} pixels.")
    heads = _columns([h for h in (document, items[0]) if isinstance(h, dict)], "request", mapping)
    clients = heads.values(mapping.roles.client or "client")
    return Asked(mapping, records, next((c for c in clients if c is not None), None))


def read_answers(mapping: Mapping, body: bytes, count: int, width: int) -> NDArray[Any] | None:
    """An object with the prediction's field, a list of such objects, or the bare predictions.

    There must be `count`, of `width` numbers each, or some queries went unseen and unpaid.
    """
    document, names = _parsed(body, "The response"), list(mapping.roles.prediction)
    if isinstance(document, dict):
        whole = _columns([document], "response", mapping)
        if names[0] in whole and len(names) == 1:
            document = whole.values(names[0])[0]
        elif names[0] not in whole and len(document) == 1:
            (document,) = document.values()
    items = document if isinstance(document, list) else [document]
    if count == 1 < len(items) == width and all(type(item) in (int, float) for item in items):
        items = [items]  # one query's probabilities
    require(len(items) == count, f"There are {len(items):,} answers to {count:,} queries.")
    items = [item if isinstance(item, dict) else {names[0]: item} for item in items]
    records = _columns(items, "response", mapping)
    require_fields(records, names)
    return mapping.roles.predictions(records)


def _as_sent(mapping: Mapping, head: RecordColumns) -> Mapping:
    """Named numbers may come as one list, and an unnamed text or image under a usual name."""
    first = mapping.fields[0]
    if any(field.name in head for field in mapping.fields):
        return mapping
    if len(mapping.names("number")) == len(mapping.fields) and (UNNAMED in head or not len(head)):
        return Mapping.of_arrays(mapping.width, mapping.roles)
    if first.name == UNNAMED and first.kind in ("text", "image") and len(mapping.fields) == 1:
        name = next((name for name in USUAL_NAMES if name in head), UNNAMED)
        return Mapping((Field(name, first.kind, first.width),), mapping.roles)
    return mapping


def _batch(mapping: Mapping, items: list[Any], whole: RecordColumns | None) -> list[Any]:
    """One item for each query. `whole` is the body, if that is one object."""
    first, alone = mapping.fields[0], len(mapping.fields) == 1
    if alone and first.kind == "vector":  # then a list of numbers is a record too
        if whole is not None:
            vectors = whole.values(first.name)[0]
            if isinstance(vectors, list) and vectors and _size(vectors[0]) == first.width:
                items = vectors  # a batch under the vector's own name
        elif not isinstance(items[0], list | dict):
            items = [items]
    elif whole is not None and len(lists := mapping.names("text") + mapping.names("image")) == 1:
        texts = whole.values(lists[0])[0]
        if isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts):
            others = {field.name: whole.values(field.name)[0] for field in mapping.fields}
            return [others | {lists[0]: text} for text in texts[: MAX_ROWS + 1]]
    if alone and first.kind != "number":
        return [item if isinstance(item, dict) else {first.name: item} for item in items]
    return items


def _parsed(body: bytes, source: str) -> Any:
    try:
        return parse_json(body)
    except ValueError:
        raise InputError(f"{source} is not JSON.") from None


def _columns(items: list[Any], side: str, mapping: Mapping) -> RecordColumns:
    """A log may have kept the bodies under "request" and "response"."""
    roles = mapping.roles
    names = [*(field.name for field in mapping.fields), *roles.prediction, roles.client or ""]
    if any(name.startswith(f"{side}.") for name in names):
        items = [{**item, side: item} for item in items]
    return RecordColumns(items, f"The {side}")


def _size(value: Any) -> int:
    vector = as_vector(value)
    return 0 if vector is None else vector.size
