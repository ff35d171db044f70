"""Drawing a study."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.randomness import Coins
from chary.covert.designs import reference as references
from chary.covert.designs.covers import draw_round
from chary.covert.designs.ledger import Ledger
from chary.covert.designs.reference import Reference, Stock
from chary.covert.planning.plans import Plan, make_plan
from chary.covert.planning.request import MAX_CELLS, MAX_ROWS, Options, Request, whole
from chary.covert.sheets.results import as_numbers
from chary.covert.space import bits
from chary.covert.space.factors import Factors, FactorSpec
from chary.covert.studies.study import CODE_LENGTH, CODE_LETTERS, Study, check_columns

ReferenceSpec = int | tuple[ArrayLike, ArrayLike] | None

_CANARY_SHARE = 0.1  # of the budget, at most, unless the user sets their number


def design(
    factors: FactorSpec | Factors,
    budget: int | None = None,
    *,
    suspects: Iterable[int | str] | None = None,
    responses: Sequence[str] = ("result",),
    reference: ReferenceSpec = None,
    ledger: StrPath | Ledger | None = None,
    **options: Unpack[Options],
) -> Study:
    """Design experiments that tell the labs nothing of what you look for.

    `budget` counts the rows over all labs, and is the one that `plan` suggests if left out.
    `suspects` are the secret subset of factors among which terms are sought. `reference` is a
    number of rows to draw for you to measure, or (rows, results) that you have measured. The
    `ledger` file, by default in your data folder, records which of those have been sent, so that
    none is sent twice. `Request` explains the options.
    """
    return _design(
        Coins(),
        factors,
        budget,
        suspects=suspects,
        responses=responses,
        reference=reference,
        ledger=ledger,
        **options,
    )


def _design(
    coins: Coins,
    factors: FactorSpec | Factors,
    budget: int | None = None,
    *,
    suspects: Iterable[int | str] | None = None,
    responses: Sequence[str] = ("result",),
    reference: ReferenceSpec = None,
    ledger: StrPath | Ledger | None = None,
    **options: Unpack[Options],
) -> Study:
    request, named = Request.of(options), Factors.of(factors)
    width = len(named)
    responses = (responses,) if isinstance(responses, str) else tuple(responses)
    check_columns(named, responses)
    secret = np.array(range(width) if suspects is None else named.indices(suspects), np.intp)
    budget = None if budget is None else whole(budget, "budget")

    with _reference_source(reference, named, request, ledger) as source:
        plan, canaries = _fit_budget(request, width, len(secret), budget, source)
        _check_size(request.rounds * plan.rows + 4 * plan.twins + canaries, width)
        tests = _test_rounds(coins, request.rounds)
        rounds = [draw_round(coins, plan, width, secret) for _ in range(request.rounds - tests)]
        private = _take_reference(coins, source, plan, width, canaries + tests * plan.rows)

    twins = np.repeat(bits.uniform(coins, plan.twins, width), 2, axis=0)
    held_out = bits.uniform(coins, 2 * plan.twins, width)
    rows = np.concatenate(
        [*(rows for rows, _ in rounds), twins, held_out, private.rows[: private.canaries]]
    )
    shuffled = coins.permutation(len(rows))
    order = shuffled[np.argsort(shuffled % request.labs, kind="stable")]
    return Study(
        named,
        responses,
        plan,
        secret.astype(np.int32),
        rows,
        np.stack([members for _, members in rounds]),
        order.astype(np.int32),
        _codes(coins, request.labs),
        private,
    )


@contextmanager
def _reference_source(
    reference: ReferenceSpec, factors: Factors, request: Request, ledger: StrPath | Ledger | None
) -> Iterator[Stock | int]:
    """How many rows to draw, or the user's own, of which those spent in the block are recorded."""
    if not isinstance(reference, tuple | list):
        count = 0 if reference is None else whole(reference, "reference")
        if not 0 <= count <= MAX_ROWS:
            raise InputError(f"reference must be from 0 to {MAX_ROWS:,} rows, not {count:,}.")
        _check_size(count, len(factors))
        yield count
        return
    if len(reference) != 2:
        raise InputError("reference must be a number of rows to draw, or (rows, results).")
    rows = factors.pack(reference[0], "reference rows")
    results = as_numbers(reference[1], "reference results")
    if results.shape != (len(rows),) or np.isnan(results).all():
        raise InputError(f"Each of the {len(rows):,} reference rows needs one result.")
    references.check_results(results, request.response_range)
    measured = ~np.isnan(results)
    with (ledger if isinstance(ledger, Ledger) else Ledger(ledger)).editing() as spent:
        yield Stock(rows[measured], results[measured], factors, spent)


def _fit_budget(
    request: Request, factors: int, suspects: int, budget: int | None, source: Stock | int
) -> tuple[Plan, int]:
    """The plan, and the number of canaries, which come out of the budget."""
    if budget is not None:
        _check_size(budget, factors)
    sendable = source.sendable if isinstance(source, Stock) else source // 2
    canaries = request.canaries
    if canaries and canaries > sendable:
        raise InputError(
            f"Only {sendable:,} reference rows can be canaries. Up to half are never sent, and "
            "neither are rows that were sent before or are not uniformly random."
        )
    if canaries is None:
        rows = budget or make_plan(request, factors, suspects, None).rows
        canaries = 0 if request.rounds > 1 else min(sendable, int(max(rows, 0) * _CANARY_SHARE))
    plan = make_plan(request, factors, suspects, None if budget is None else budget - canaries)
    if request.rounds > 1:
        # Asking for the worst case up front keeps a refusal from depending on the coin flips.
        worst = (request.rounds - 1) * plan.rows
        if not source or (isinstance(source, Stock) and source.sendable < worst):
            raise InputError(
                f"The test rounds can take {worst:,} reference rows that are uniform and were "
                f"never sent, and there are {sendable:,}. Give reference=200 to have as many "
                "drawn as the rounds need, and 200 more that are never sent."
            )
    return plan, canaries


def _take_reference(
    coins: Coins, source: Stock | int, plan: Plan, factors: int, sent: int
) -> Reference:
    if isinstance(source, Stock):
        return source.spend(sent)
    unsent = source if plan.request.rounds > 1 else source - sent
    return references.draw(coins, factors, sent, unsent)


def _test_rounds(coins: Coins, rounds: int) -> int:
    """One fair coin a round, all flipped again if they leave no learning round or no test."""
    tests = 0
    while rounds > 1 and tests in (0, rounds):
        tests = int(coins.bits(rounds).sum())
    return tests


def _codes(coins: Coins, labs: int) -> tuple[str, ...]:
    codes: dict[str, None] = {}
    while len(codes) < labs:
        letters = coins.integers(len(CODE_LETTERS), CODE_LENGTH)
        codes["".join(CODE_LETTERS[letter] for letter in letters)] = None
    return tuple(codes)


def _check_size(rows: int, factors: int) -> None:
    if rows > MAX_ROWS or rows * factors > MAX_CELLS:
        raise InputError(
            f"{rows:,} rows of {factors:,} factors are too many: the limits are {MAX_ROWS:,} rows "
            f"and {MAX_CELLS:,} cells."
        )
