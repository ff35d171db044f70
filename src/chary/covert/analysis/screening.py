"""What kind of response the results show, and which of them it cannot have."""

from dataclasses import replace

import numpy as np

from chary.core.errors import InputError
from chary.core.types import Floats
from chary.covert.analysis.terms import Labels
from chary.covert.learning.observations import LARGEST_VALUE
from chary.covert.sheets.results import Results

_LABELS = ((-1.0, 1.0), (0.0, 1.0))
_ABSURD = 100.0  # among results that are otherwise two-valued


def capped(results: Results) -> Results:
    if np.isnan(results.values).all():
        raise InputError(f"There are no results for {results.response!r}: every row is empty.")
    return replace(results, values=np.clip(results.values, -LARGEST_VALUE, LARGEST_VALUE))


def check_coding(parties: dict[str, Floats]) -> None:
    """Results of 1 and 0 beside results of +1 and -1 would pass for real ones, or for a cheat."""
    users = {
        tuple(np.unique(own[~np.isnan(own)])[:3].tolist()): party for party, own in parties.items()
    }
    signs, digits = map(users.get, _LABELS)
    if signs and digits:
        raise InputError(
            f"The results of {signs} are +1 and -1, but those of {digits} are 1 and 0. "
            "Write them all in the same way."
        )


def two_values(results: Results, declared: bool) -> Labels:
    """The two values of a two-valued response. A few absurd results do not make it a real one."""
    values = results.values[~np.isnan(results.values)]
    labels = max(_LABELS, key=lambda pair: np.isin(values, pair).sum())
    others = values[~np.isin(values, labels)]
    if declared and len(others) > len(values) / 2:
        raise InputError(
            "The study declares a `flip_rate`, so its results must be +1 and -1, or 1 and 0. "
            f"Most are not, such as {others[0]:g}."
        )
    stray = len(others) <= len(values) / 10 and (np.abs(others) >= _ABSURD).all()
    return labels if declared or (stray and not results.censored.any()) else None


def possible(results: Results, labels: Labels, span: tuple[float, float] | None) -> Results:
    """Treat a result that the response cannot have as a failed experiment."""
    values = results.values
    can_be = np.abs(values) < LARGEST_VALUE if labels is None else np.isin(values, labels)
    if span is not None:
        can_be &= (span[0] <= values) & (values <= span[1])
    return replace(results, values=np.where(can_be, values, np.nan))
