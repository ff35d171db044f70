"""A table of honest inputs as one matrix for thieves to work on, and back for the model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chary.core.categories import distinct
from chary.core.errors import InputError, listing
from chary.core.files import StrPath
from chary.core.types import Flags
from chary.monitor.features.inference import infer_mapping
from chary.monitor.features.roles import CLIENT_NAMES, PREDICTION_NAMES, Roles, usual_field
from chary.monitor.records.columns import Columns, as_columns
from chary.monitor.records.logs import read_sample


class Column(NamedTuple):
    name: str
    span: slice
    categories: NDArray[Any] | None  # in the matrix, each is its position here
    whole: bool


class Table:
    def __init__(
        self,
        inputs: Any,
        log: Columns,
        roles: Roles,
        features: Sequence[str],
        ignore: Sequence[str],
    ) -> None:
        only_inputs = inputs is not None  # a file may be a log, with clocks and counters
        fields = infer_mapping(log, roles, lambda _: 1, features, ignore, only_inputs).fields
        if unplayable := [field.name for field in fields if field.kind in ("text", "image")]:
            raise InputError(
                f"The audit plays numbers and categories, but {listing(unplayable)} holds text or "
                "images. Give the embeddings or pixels that the model takes, or use `ignore`."
            )
        self._like, blocks = inputs, []
        self.columns: list[Column] = []
        start = 0
        for field in fields:
            categories = None
            if field.kind == "category":
                cells = [None if cell != cell else cell for cell in log.values(field.name)]
                values, codes = distinct(cells)
                block, categories = codes[:, None].astype(float), np.array(values, object)
            elif field.kind == "vector":
                block = log.vectors(field.name, field.width)
            else:
                block = log.numbers([field.name])
            span = slice(start, start := start + block.shape[1])
            self.columns.append(Column(field.name, span, categories, not (block % 1).any()))
            blocks.append(block)
        self.rows = np.concatenate(blocks, axis=1)

    @property
    def categorical(self) -> Flags:
        widths = [column.span.stop - column.span.start for column in self.columns]
        return np.repeat([column.categories is not None for column in self.columns], widths)

    def as_columns(self, rows: NDArray[Any]) -> dict[str, Any]:
        columns = {}
        for name, span, categories, whole in self.columns:
            values = rows[:, span.start] if span.stop - span.start == 1 else rows[:, span]
            values = values.round().astype(np.int64) if whole else values
            columns[name] = values if categories is None else categories[values]
        return columns

    def as_given(self, rows: NDArray[Any]) -> Any:
        """A data frame or records, if the honest inputs were, and else a dict of columns."""
        columns = self.as_columns(rows)
        lists = {name: column.tolist() for name, column in columns.items()}
        if hasattr(self._like, "columns"):
            return type(self._like)(lists)
        if isinstance(self._like, list | tuple):
            return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
        return columns


def read_inputs(
    inputs: Any | StrPath, features: Sequence[str], ignore: Sequence[str]
) -> Table | None:
    """The inputs of a file, a data frame, a dict of columns or records. None for an array."""
    if isinstance(inputs, str) or hasattr(inputs, "__fspath__"):
        log, _ = read_sample(inputs)
        client, prediction = (
            None if features else usual_field(log, names)
            for names in (CLIENT_NAMES, PREDICTION_NAMES)
        )
        return Table(None, log, Roles(client, (prediction or "",)), features, ignore)
    records = as_columns(inputs)
    return None if records is None else Table(inputs, records, Roles(None, ()), features, ignore)
