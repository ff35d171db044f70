"""The fields of a log that are no inputs: who asked, and what the model answered."""

import hashlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.categories import spelling
from chary.core.errors import InputError, listing
from chary.core.tables import normal_name
from chary.monitor.features.outcomes import as_predictions
from chary.monitor.records.columns import Columns
from chary.monitor.records.values import MAX_TEXT

ANONYMOUS = "anonymous"
CLIENT_NAMES = ("client", "client id", "customer", "customer id", "account", "user", "user id")
PREDICTION_NAMES = ("probabilities", "prediction", "predictions", "label", "output", "y")


class Roles(Struct, frozen=True):
    client: str | None
    prediction: tuple[str, ...]  # none, one, or one for each probability

    @classmethod
    def find(cls, log: Columns, client: str | None, prediction: Sequence[str]) -> Self:
        """The fields asked for, or else those with the usual names."""
        client = client or usual_field(log, CLIENT_NAMES)
        if client:
            require_fields(log, [client])
        if not prediction and (usual := usual_field(log, PREDICTION_NAMES)):
            prediction = [] if _is_generated(log, usual) else [usual]
        return cls(client, tuple(expanded(log, prediction)))

    def clients(self, log: Columns) -> list[str]:
        ids = log.values(self.client) if self.client else [None] * len(log)
        return [client_name(client) for client in ids]

    def queries(self, log: Columns) -> Columns:
        """Without a table's rows that have neither client nor prediction: units, totals, notes."""
        if log.sparse or not self.client or not self.prediction:
            return log
        asked = np.array([client != "" for client in log.values(self.client)], bool)
        if asked.all():
            return log
        for name in self.prediction:
            asked |= np.array([cell != "" for cell in log.values(name)], bool)
        return log.take(np.flatnonzero(asked))

    def predictions(self, log: Columns) -> NDArray[Any] | None:
        return as_predictions(self._answers(log), len(log)) if self.prediction else None

    def _answers(self, log: Columns) -> NDArray[Any]:
        if len(self.prediction) > 1:
            return log.numbers(self.prediction)
        name = self.prediction[0]
        if width := log.width(name):
            return log.vectors(name, width)
        cells = log.values(name)
        if log.is_numeric(name):
            numbers = log.numbers([name])[:, 0]
            if not np.isnan(numbers).any():
                return numbers
            cells = [c if np.isnan(n) else n for c, n in zip(cells, numbers.tolist(), strict=True)]
        return np.array(list(map(spelling, cells)), object)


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


def _is_generated(log: Columns, name: str) -> bool:
    """Whether a field holds a language model's replies, which are no classes."""
    texts = [str(value) for value in log.sample(name)]
    spoken = [text for text in texts if text.count(" ") >= 3 and any(map(str.isalpha, text[:9]))]
    return 2 * len(set(spoken)) > len(texts)
