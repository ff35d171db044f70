"""Noise as users state it: in the units of their own data."""

import math
import re
from collections.abc import Mapping

import numpy as np

from chary.certify.model.columns import Column
from chary.certify.model.schema import Schema
from chary.certify.smoothing.noise import Gaussian, Noise
from chary.core.errors import InputError, listing
from chary.core.tables import normal_name
from chary.core.types import Floats

# A change of category moves two inputs by 1 each. Noise is scaled so that this counts as one unit.
CATEGORY_STEP = math.sqrt(2)

StatedNoise = Noise | float | str | Mapping[str, float]


def noise_for(schema: Schema, stated: StatedNoise) -> Noise:
    """The noise that a σ, or a σ for each of some columns ("age 5, hours 3"), stands for."""
    if isinstance(stated, str):
        try:
            numbers = [float(item) for item in stated.split(",")]
        except ValueError:
            stated = named_numbers(stated, '"age 5, hours 3"')
        else:
            stated = Gaussian(numbers) if len(numbers) > 1 else numbers[0]
    if isinstance(stated, int | float):
        return Gaussian(float(stated))
    if not isinstance(stated, Mapping):
        return stated
    sigmas, spans = np.zeros(schema.inputs), schema.spans
    for name, sigma in stated.items():
        column = _column(schema, name)
        span = spans[column]
        if sigmas[span].any():
            raise InputError(f"The noise names column {column.name!r} twice.")
        if column.categories:
            sigmas[span] = sigma * CATEGORY_STEP
        else:
            sigmas[span.start] = sigma
    return Gaussian(sigmas)


def named_numbers(text: str, example: str) -> dict[str, float]:
    """The pairs in a text such as "age 5, hours=3"."""
    pairs = {}
    for item in filter(str.strip, re.split("[,;]", text)):
        found = re.fullmatch(r"\s*(\S.*?)\s*[\s=:]\s*(\d*\.?\d+(?:[eE][-+]?\d+)?)\s*", item)
        if not found or found[1] in pairs:
            fault = "repeats a name" if found else "is not a name and a number"
            raise InputError(f"{item.strip()!r} {fault}. Write it like {example}.")
        pairs[found[1]] = float(found[2])
    return pairs


def _column(schema: Schema, name: str) -> Column:
    """The column of this name, or else the only one whose name starts with this word."""
    if not schema.columns:
        raise InputError("This model's inputs have no names. Give one σ for all, or a table.")
    key = normal_name(name)
    if key in map(normal_name, schema.left_out):
        raise InputError(f"Column {name!r} is left out of the model, so it needs no noise.")
    matches = [c for c in schema.columns if normal_name(c.name) == key] or [
        c for c in schema.columns if normal_name(c.name).startswith(key + " ")
    ]
    if len(matches) != 1:
        choices = listing([column.name for column in matches or schema.columns], 30)
        raise InputError(f"The noise names {name!r}. Name one of the columns {choices}.")
    return matches[0]


def check_noise(noise: Noise | None, inputs: Floats) -> None:
    """Refuse noise on pixels that is plainly meant for the other scale, 0 to 1 or 0 to 255."""
    white = Schema.plain(inputs.shape[1]).with_pixels(inputs).white
    if noise is None or white is None:
        return
    noise.check_features(inputs.shape[1])
    size = float(noise.deviations(inputs.shape[1]).max())
    if white == 1 and size > 5:
        raise InputError(
            f"The inputs run from 0 to 1, and noise of about {size:.2g} would drown them. "
            "If it is meant for pixels from 0 to 255, divide it by 255. If the model itself "
            "takes 0 to 255, give the pixels as floats, not as uint8."
        )
    if white == 255 and size < 1.25 and inputs.max() == 255 and not (inputs % 1).any():
        raise InputError(
            f"The inputs are pixels from 0 to 255, and noise of about {size:.2g} is one grey level "
            "or less. If it is meant for pixels from 0 to 1, divide the pixels by 255, or "
            "multiply the noise by 255."
        )
