"""Checks for what would undo a mix: a column that repeats a secret, or telltale round numbers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chary.core.categories import distinct
from chary.core.errors import UnsafeParameters
from chary.core.randomness import Coins
from chary.core.tables import Table
from chary.core.types import Indices
from chary.inject.domains.declared import Domain, Range

_SAMPLE_ROWS = 50_000
_LEAST_EVIDENCE = 10
_ERRORS_LEFT = 0.05


def refuse_copies(
    table: Table,
    released: Sequence[str],
    domains: Mapping[str, Domain],
    secrets: Mapping[str, NDArray[Any]],
    coins: Coins,
) -> None:
    """Refuse a `released` column that all but determines a secret one.

    Sort by the column. It does so if neighbours, or equal neighbours, then differ in the secret
    twenty times less than random rows do. That catches a copy, a recoding, a finer measurement,
    and serial numbers in a table that was sorted by the secret.
    """
    if not released:
        return
    rows = coins.permutation(len(table))[:_SAMPLE_ROWS]
    for name in released:
        ranks = _ranks(table.raw(name)[rows])
        order = np.argsort(ranks, kind="stable")
        equal = np.diff(ranks[order]) == 0
        for secret, codes in secrets.items():
            by_chance, by_column = np.abs(np.diff([codes[rows], codes[rows[order]]]))
            if not isinstance(domains[secret], Range):
                by_chance, by_column = np.sign([by_chance, by_column])
            if any(
                np.count_nonzero(by_chance[pairs]) >= _LEAST_EVIDENCE
                and by_column[pairs].sum() <= _ERRORS_LEFT * by_chance[pairs].sum()
                for pairs in (equal, slice(None))
            ):
                raise UnsafeParameters(
                    f"The column {name!r} gives away {secret!r}: sorting by it brings equal values "
                    f"of {secret!r} together. Declare it too, `drop` it, or release it "
                    "knowingly with `keep`."
                )


def _ranks(column: NDArray[Any]) -> Indices:
    values, positions = distinct(column)
    # Shorter text first, so that "P9" precedes "P10".
    keys: list[Any] = [(len(str(value)), str(value)) for value in values]
    with suppress(ValueError):
        keys = [float(value if value != "" else "inf") for value in values]
    return np.argsort(sorted(range(len(values)), key=keys.__getitem__))[positions]


def refuse_round_numbers(name: str, domain: Range, codes: Indices) -> None:
    """Refuse a grid finer than the one that the genuine values keep to: decoys would stand out."""
    values = np.unique(codes)
    spacing = int(np.gcd.reduce(np.diff(values))) if len(values) > 1 else 1
    if spacing > 1 and (len(values) - 2) * np.log2(spacing) >= _LEAST_EVIDENCE:
        step = spacing * (domain.step or 1)
        raise UnsafeParameters(
            f"The values of {name!r} are all multiples of {step:g} apart, so the decoys between "
            f"them would stand out. Give its range a step of {step:g} (LOW..HIGH:{step:g})."
        )
