"""The queries in a request's JSON body, and the predictions in a response's."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chary.core.checks import require
from chary.core.errors import InputError
from chary.monitor.features.mapping import Mapping, require_fields
from chary.monitor.features.outcomes import as_predictions
from chary.monitor.records.columns import RecordColumns, as_vector
from chary.monitor.records.values import parse_json

MAX_ROWS = 100_000
MAX_VALUES = 20_000_000


class Asked(NamedTuple):
    rows: NDArray[np.float32]
    client: object


def read_request(mapping: Mapping, body: bytes, query: dict[str, str], rows: str | None) -> Asked:
    """The records of a body, or the query string as one record if there is no body."""
    document: Any = _parsed(body, "The request") if body else query
    items: Any = document.get(rows, [document]) if isinstance(document, dict) else document
    require(isinstance(items, list) and items, "The request holds no query.")
    first, names = mapping.fields[0], [field.name for field in mapping.fields]
    if body and query:  # then one of the two could be a decoy
        spare = RecordColumns(_records([query], "request", names), "")
        require(
            not any(name in spare for name in names), "Inputs are in both the body and the URL."
        )
    bare = len(names) == 1 and first.kind == "vector"  # then a list of numbers is a record too
    if bare and items[0] is document:
        vectors = RecordColumns(_records(items, "request", names), "").values(first.name)[0]
        if isinstance(vectors, list) and vectors and _size(vectors[0]) == first.width:
            items = vectors  # a batch under the vector's own name
    elif bare and not isinstance(items[0], list | dict):
        items = [items]
    most = min(MAX_ROWS, MAX_VALUES // mapping.width)
    require(len(items) <= most, f"The request has over {most:,} queries.")
    if bare:
        items = [item if isinstance(item, dict) else {first.name: item} for item in items]
    require(all(isinstance(item, dict) for item in items), "Each query must be a JSON object.")
    records = RecordColumns(_records(items, "request", names), "The request")
    if not any(name in records for name in names):
        require_fields(records, names)
    heads = [head for head in (document, items[0]) if isinstance(head, dict)]
    role = mapping.roles.client or "client"
    clients = RecordColumns(_records(heads, "request", [role]), "").values(role)
    return Asked(mapping.features(records), next((c for c in clients if c is not None), None))


def read_answers(mapping: Mapping, body: bytes, count: int, width: int) -> NDArray[Any]:
    """An object with the prediction's field, a list of such objects, or the bare predictions.

    There must be `count`, of `width` numbers each, or some queries went unseen and unpaid.
    """
    document, names = _parsed(body, "The response"), list(mapping.roles.prediction)
    if isinstance(document, dict):
        whole = RecordColumns(_records([document], "response", names), "The response")
        if names[0] in whole and len(names) == 1:
            document = whole.values(names[0])[0]
        elif names[0] not in whole and len(document) == 1:
            (document,) = document.values()
    items = document if isinstance(document, list) else [document]
    if count == 1 < len(items) == width and all(type(item) in (int, float) for item in items):
        items = [items]  # one query's probabilities
    require(len(items) == count, f"There are {len(items):,} answers to {count:,} queries.")
    items = [item if isinstance(item, dict) else {names[0]: item} for item in items]
    records = RecordColumns(_records(items, "response", names), "The response")
    require_fields(records, names)
    return as_predictions(mapping.roles.predictions(records), count)


def _parsed(body: bytes, source: str) -> Any:
    try:
        return parse_json(body)
    except ValueError:
        raise InputError(f"{source} is not JSON.") from None


def _records(items: list[Any], side: str, names: list[str]) -> list[dict[str, Any]]:
    """A log may have kept the bodies under "request" and "response"."""
    if any(name.startswith(f"{side}.") for name in names):
        return [{**item, side: item} for item in items]
    return items


def _size(value: Any) -> int:
    vector = as_vector(value)
    return 0 if vector is None else vector.size
