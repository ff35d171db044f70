"""From the user's arguments to a newly drawn study."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from chary.core import checks
from chary.core.files import StrPath
from chary.core.randomness import Coins
from chary.core.types import Floats
from chary.covert.designs import drawing
from chary.covert.designs.drawing import ReferenceSpec
from chary.covert.designs.ledger import Ledger
from chary.covert.designs.record import (
    check_columns,
)
from chary.covert.designs.reference import check_results
from chary.covert.options.request import MAX_ROWS, Handling, Request
from chary.covert.sheets import reading
from chary.covert.space.bits import Packed
from chary.covert.space.defining import Changes, Forbidden, SpaceSpec, define
from chary.covert.space.rules import Space
from chary.covert.studies.study import Study


def design(
    factors: SpaceSpec = None,
    budget: int | None = None,
    *,
    forbid: Forbidden = None,
    changes: Changes = None,
    candidates: Any = None,
    suspects: Iterable[int | str] | None = None,
    responses: Sequence[str] = ("result",),
    reference: ReferenceSpec = None,
    ledger: StrPath | Ledger | None = None,
    **options: Any,
) -> Study:
    """Design experiments that tell the labs nothing of what you look for.

    Args:
        factors: As for `define`, or a `Space`.
        budget: The rows over all labs. If left out, as many as `plan` suggests.
        forbid: As for `define`.
        changes: As for `define`.
        candidates: As for `define`.
        suspects: The secret factors that the analysis will look at. All, if left out.
        responses: The names of the result columns.
        reference: A number of rows to draw for you to measure in private, or rows that you have
            measured: `(rows, results)` or a file.
        ledger: The file that records which reference rows were sent, so that none is sent twice.
            By default it lies in your data folder.
        **options: The fields of `Request` and `Handling`.
    """
    responses = (responses,) if isinstance(responses, str) else tuple(responses)
    space = define(
        factors, forbid=forbid, changes=changes, candidates=candidates, responses=responses
    )
    return draw_study(
        Coins(),
        space,
        budget,
        suspects=suspects,
        responses=responses,
        reference=reference,
        ledger=ledger,
        **options,
    )


def draw_study(
    coins: Coins,
    factors: SpaceSpec,
    budget: int | None = None,
    *,
    suspects: Iterable[int | str] | None = None,
    responses: Sequence[str] = ("result",),
    reference: ReferenceSpec = None,
    ledger: StrPath | Ledger | None = None,
    **options: Any,
) -> Study:
    """`design` with given coins, for rehearsals that keep no secret."""
    handled = {each.name: options.pop(each.name, None) for each in fields(Handling)}
    request, handling, space = Request.of(options), Handling.of(handled), define(factors)
    secret = (
        tuple(range(len(space.factors))) if suspects is None else space.factors.indices(suspects)
    )
    budget = None if budget is None else checks.whole(budget, "budget")
    check_columns(space.factors, responses, handling)
    source = _reference(reference, space, responses[0], request)
    ledger = ledger if isinstance(ledger, Ledger) else Ledger(ledger)
    return drawing.draw(
        Study, coins, space, budget, secret, responses, source, ledger, request, handling
    )


def _reference(
    given: ReferenceSpec, space: Space, response: str, request: Request
) -> int | tuple[Packed, Floats]:
    if not isinstance(given, tuple | list | str | os.PathLike):
        return checks.whole(given or 0, "reference", most=MAX_ROWS)
    if isinstance(given, tuple | list):
        pair = len(given) == 2
        checks.require(pair, "`reference` must be a number of rows to draw, or (rows, results).")
    measured = tuple(given) if isinstance(given, list) else given
    rows, results = reading.read_measured(measured, space.factors, response)
    checks.require(not np.isnan(results.values).all(), "Each reference row needs one result.")
    check_results(results.values, request.response_range)
    return rows, results.values
