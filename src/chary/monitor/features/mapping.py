"""The one mapping from a record's fields to features, for logs and live requests alike."""

from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.categories import Vocabulary, distinct, one_hot, spelling
from chary.core.checks import require
from chary.core.tables import is_missing
from chary.core.types import Singles
from chary.monitor.features.images import is_image_width, read_images
from chary.monitor.features.roles import Roles
from chary.monitor.features.text import Embedder, as_text, hashed_words
from chary.monitor.records.columns import UNNAMED, Columns
from chary.monitor.records.values import MAX_TEXT

MAX_FEATURES = 200_000
MAX_CATEGORIES = 64


class Inputs(NamedTuple):
    #: NaN stands for a missing value, and infinity for a category that calibration did not see.
    rows: Singles
    words: NDArray[Any] | None = None  #: for each row, an array of its texts' hashed words


class Field(Struct, frozen=True, dict=True):
    """A number is one feature. A category has one for each value, and a spare one."""

    name: str
    kind: Literal["number", "category", "vector", "text", "image"]
    width: int = 1
    categories: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        width = {"number": 1, "category": len(self.categories) + 1}.get(self.kind, self.width)
        fits = 0 < self.width == width and (self.kind != "image" or is_image_width(width))
        fits = fits and len(self.categories) <= MAX_CATEGORIES
        require(fits, "a field has the wrong width")

    def encode(self, values: list[Any]) -> Singles:
        """A category's values, one-hot."""
        cells, places = distinct([v if type(v) is str else spelling(v) for v in values])
        return self._encodings[np.array([self._code(cell) for cell in cells], np.intp)[places]]

    def _code(self, cell: str) -> int:
        code = self._vocabulary.code(cell[:MAX_TEXT])
        if code >= 0 and self.categories[code]:
            return code
        return -2 if is_missing(cell) else -1

    @cached_property
    def _encodings(self) -> Singles:
        """A row for each category, then for a missing value, and for an unknown one."""
        rows: Singles = one_hot(np.arange(self.width + 1) % self.width, self.width, np.float32)
        rows[-2], rows[-1] = np.nan, np.inf
        return rows

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.categories)


class Mapping(Struct, frozen=True, dict=True):
    fields: tuple[Field, ...]
    roles: Roles
    ignored: tuple[str, ...] = ()

    @classmethod
    def of_arrays(cls, width: int, roles: Roles) -> Self:
        return cls((Field(UNNAMED, "vector", width),), roles)

    @cached_property
    def width(self) -> int:
        return sum(field.width for field in self.fields)

    @cached_property
    def spans(self) -> list[tuple[Field, slice]]:
        """Where each field's features lie: numbers first, then the other fields in order."""
        ordered = sorted(self.fields, key=lambda field: field.kind != "number")
        ends = np.cumsum([field.width for field in ordered]).tolist()
        return [(f, slice(end - f.width, end)) for f, end in zip(ordered, ends, strict=True)]

    def names(self, kind: str) -> list[str]:
        return [field.name for field in self.fields if field.kind == kind]

    def read(self, log: Columns, embedder: Embedder | None = None) -> Inputs:
        rows, numbers, said = np.empty((len(log), self.width), np.float32), self.names("number"), []
        with np.errstate(over="ignore"):
            rows[:, : len(numbers)] = log.numbers(numbers)
            for field, span in self.spans[len(numbers) :]:
                if field.kind == "vector":
                    rows[:, span] = log.vectors(field.name, field.width)
                elif field.kind == "category":
                    rows[:, span] = field.encode(log.values(field.name))
                elif field.kind == "image":
                    rows[:, span] = read_images(log.values(field.name), field.width)
                elif embedder:
                    said.append(list(map(as_text, log.values(field.name))))
                    rows[:, span] = embedder.embed(said[-1])
        if not said:
            return Inputs(rows)
        words = (hashed_words(" ".join(texts)) for texts in zip(*said, strict=True))
        return Inputs(rows, np.fromiter(words, object, len(log)))
