"""Honest inputs for an audit, out of a log or a table."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError, listing
from chary.core.files import StrPath
from chary.monitor.features.mapping import (
    CLIENT_NAMES,
    PREDICTION_NAMES,
    Mapping,
    Roles,
    usual_field,
)
from chary.monitor.records.logs import read_head


def read_inputs(
    path: StrPath, features: Sequence[str], ignore: Sequence[str]
) -> tuple[NDArray[np.float32], list[str]]:
    """The model's inputs in the order of their fields, and the names of those fields."""
    log, _ = read_head(path)
    client, prediction = (
        None if features else usual_field(log, names) for names in (CLIENT_NAMES, PREDICTION_NAMES)
    )
    fields = Mapping.infer(log, Roles(client, (prediction or "",)), features, ignore).fields
    if text := [field.name for field in fields if field.kind == "category"]:
        raise InputError(
            f"The audit feeds the model numbers, but {listing(text)} in {path} holds text. "
            "Give the inputs as the model takes them, or leave a field out with --ignore."
        )
    parts = [
        log.vectors(field.name, field.width)
        if field.kind == "vector"
        else log.numbers([field.name])
        for field in fields
    ]
    with np.errstate(over="ignore"):
        return np.concatenate(parts, axis=1, dtype=np.float32), [field.name for field in fields]
