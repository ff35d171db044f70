"""The one mapping from a record's fields to a client, features and a prediction."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require
from chary.core.errors import InputError, listing
from chary.core.tables import normal_name
from chary.monitor.features.queries import MAX_FEATURES
from chary.monitor.records.columns import Columns
from chary.monitor.records.values import MAX_TEXT, as_category

MAX_CATEGORIES = 64
ANONYMOUS = "anonymous"
CLIENT_NAMES = ("client", "client id", "customer", "customer id", "account", "user", "user id")
PREDICTION_NAMES = ("probabilities", "prediction", "predictions", "label", "output", "y")
_BOOKKEEPING = {"id", "request id", "trace id", "time", "timestamp", "ts", "date", "datetime"}
_BOOKKEEPING |= {"created at", "latency", "latency ms", "duration ms", "status code"}


class Field(Struct, frozen=True):
    """A number is one feature, a vector `width`, and a category one each, plus one for the rest."""

    name: str
    kind: Literal["number", "category", "vector"]
    width: int = 1
    categories: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        widths = {"number": 1, "category": len(self.categories) + 1, "vector": self.width}
        require(0 < self.width == widths[self.kind], "a field has the wrong width")


class Roles(Struct, frozen=True):
    """The fields of a log that are no features: who asked, and what the model answered."""

    client: str | None
    prediction: tuple[str, ...]

    def __post_init__(self) -> None:
        require(self.prediction, "no field holds the prediction")

    @classmethod
    def find(cls, log: Columns, client: str | None, prediction: Sequence[str]) -> Self:
        """The fields asked for, or else those with the usual names."""
        client = client or usual_field(log, CLIENT_NAMES)
        if client:
            require_fields(log, [client])
        if not prediction:
            if not (usual := usual_field(log, PREDICTION_NAMES)):
                raise InputError(
                    f"Which field of {log.source} holds the model's prediction? "
                    f"Name it with --prediction. The fields are {listing(log.names)}."
                )
            prediction = [usual]
        return cls(client, tuple(expanded(log, prediction)))

    def clients(self, log: Columns) -> list[str]:
        ids = log.values(self.client) if self.client else [None] * len(log)
        return [client_name(client) for client in ids]

    def queries(self, log: Columns) -> Columns:
        """Without a table's rows that have neither client nor prediction: units, totals, notes."""
        if log.sparse or not self.client:
            return log
        asked = np.array([client != "" for client in log.values(self.client)], bool)
        if asked.all():
            return log
        for name in self.prediction:
            asked |= np.array([cell != "" for cell in log.values(name)], bool)
        return log.take(np.flatnonzero(asked))

    def predictions(self, log: Columns) -> NDArray[Any]:
        if len(self.prediction) > 1:
            return log.numbers(self.prediction)
        name = self.prediction[0]
        if width := log.width(name):
            return log.vectors(name, width)
        if log.is_numeric(name):
            numbers = log.numbers([name])[:, 0]
            if not np.isnan(numbers).any():
                return numbers
            cells = zip(log.values(name), numbers.tolist(), strict=True)
            return np.array([str(cell) if np.isnan(n) else n for cell, n in cells], object)
        return np.array([str(cell) for cell in log.values(name)], object)


class Mapping(Struct, frozen=True, dict=True):
    fields: tuple[Field, ...]
    roles: Roles
    ignored: tuple[str, ...] = ()

    @classmethod
    def of_arrays(cls, width: int) -> Self:
        return cls((Field("inputs", "vector", width),), Roles("client", ("prediction",)))

    @classmethod
    def infer(
        cls, log: Columns, roles: Roles, features: Sequence[str], ignore: Sequence[str]
    ) -> Self:
        """From rows in the log's order. Unless named in `features`, ids and times are left out."""
        taken = {normal_name(name) for name in (*roles.prediction, roles.client or "")}
        unwanted = {normal_name(name) for name in expanded(log, ignore)}
        fields, ignored = [], []
        for name in expanded(log, features) or log.names:
            if normal_name(name) in taken:
                continue
            field = _describe(log, name)
            if normal_name(name) in unwanted or (not features and _is_bookkeeping(log, field)):
                ignored.append(name)
            else:
                fields.append(field)
        mapping = cls(tuple(fields), roles, tuple(ignored))
        if not 0 < mapping.width <= MAX_FEATURES:
            raise InputError(
                f"{log.source} gives {mapping.width:,} features, and a monitor takes 1 to "
                f"{MAX_FEATURES:,}. Name the model's inputs with --features; log free text as an "
                "embedding."
            )
        return mapping

    @cached_property
    def width(self) -> int:
        return sum(field.width for field in self.fields)

    def features(self, log: Columns) -> NDArray[np.float32]:
        """Numbers come first, then the other fields in order. A missing number is NaN."""
        numbers = [field.name for field in self.fields if field.kind == "number"]
        rows = np.zeros((len(log), self.width), np.float32)
        start = len(numbers)
        with np.errstate(over="ignore"):
            rows[:, :start] = log.numbers(numbers)
            for field in self.fields:
                if field.kind == "vector":
                    rows[:, start : start + field.width] = log.vectors(field.name, field.width)
                elif field.kind == "category":
                    rows[np.arange(len(log)), start + _places(log, field)] = 1
                start += field.width * (field.kind != "number")
        return rows


def client_name(client: object) -> str:
    """An id as text of bounded length. Queries without one share an account."""
    name = "" if client is None else str(client)
    encoded = name.encode(errors="backslashreplace")
    if len(name) > MAX_TEXT:
        return f"sha256:{hashlib.sha256(encoded).hexdigest()}"
    return encoded.decode() or ANONYMOUS


def require_fields(log: Columns, names: Sequence[str]) -> None:
    if absent := [name for name in names if name not in log]:
        raise InputError(
            f"{log.source} has no field {listing(absent)}. Its fields are {listing(log.names)}."
        )


def expanded(log: Columns, names: Sequence[str]) -> list[str]:
    """The name of an object stands for all the fields in it."""
    found: list[str] = []
    for name in names:
        inner = [] if name in log else [n for n in log.names if n.startswith(f"{name}.")]
        found += sorted(inner) or [name]
    require_fields(log, found)
    return found


def usual_field(log: Columns, usual: Sequence[str]) -> str | None:
    """The field or object with the first of these names, at the top or in a "response"."""
    names: dict[str, str] = {}
    for name in log.names:
        outer = "response." if name.startswith("response.") else ""
        head = name.removeprefix(outer).partition(".")[0]
        names.setdefault(normal_name(head), outer + head)
    return next((names[name] for name in usual if name in names), None)


def _categories(log: Columns, name: str) -> list[str]:
    cells = list(map(str, log.values(name)))
    spelled = {cell: as_category(cell) for cell in set(cells)}
    return [spelled[cell] for cell in cells]


def _places(log: Columns, field: Field) -> NDArray[np.intp]:
    places = {category: place for place, category in enumerate(field.categories)}
    return np.array([places.get(c, len(places)) for c in _categories(log, field.name)], np.intp)


def _describe(log: Columns, name: str) -> Field:
    if width := log.width(name):
        return Field(name, "vector", width)
    if log.is_numeric(name):
        return Field(name, "number")
    common = Counter(_categories(log, name)).most_common(MAX_CATEGORIES)
    categories = tuple(sorted(category for category, count in common if count > 1))
    return Field(name, "category", len(categories) + 1, categories)


def _is_bookkeeping(log: Columns, field: Field) -> bool:
    """Clocks and counters drift away from any calibration, and would flag every client."""
    if normal_name(field.name) in _BOOKKEEPING or field.name.startswith("response."):
        return True
    if field.kind == "category":
        return not any(field.categories) or (_places(log, field) == field.width - 1).mean() > 0.9
    if field.kind == "vector":
        return False
    steps = np.diff(log.numbers([field.name])[:, 0])
    rises, falls = (steps > 0).mean(), (steps < 0).mean()
    return bool(max(rises, falls) > 0.5 and min(rises, falls) < 0.05)
