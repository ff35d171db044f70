"""Drawing a study, and further batches of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from chary.core import checks
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.randomness import Coins
from chary.core.types import Floats
from chary.covert.designs import reference as references
from chary.covert.designs.batches import Extras, deal
from chary.covert.designs.coverage import fewest_compared
from chary.covert.designs.covers import draw_round
from chary.covert.designs.ledger import Ledger
from chary.covert.designs.record import (
    CANARY,
    CODE_LENGTH,
    CODE_LETTERS,
    NEW,
    TWIN,
    Design,
)
from chary.covert.designs.reference import Stock
from chary.covert.learning.budget import coarsely
from chary.covert.options.request import MAX_CELLS, MAX_ROWS, Handling, Request
from chary.covert.planning.plans import Plan, make_plan, needs_independent_rows
from chary.covert.space import balance
from chary.covert.space.bits import Packed, Term
from chary.covert.space.rules import Space

Drawn = TypeVar("Drawn", bound=Design)
ReferenceSpec = int | tuple[Any, ArrayLike] | StrPath | None

_CANARY_SHARE = 0.1  # of the budget, at most, unless the user sets their number
_AFFORDED = 3  # a kind of check may grow to one in this many rows of a further batch
_MOST_BATCHES = 256


def draw(
    kind: type[Drawn],
    coins: Coins,
    space: Space,
    budget: int | None,
    suspects: Term,
    responses: Sequence[str],
    reference: int | tuple[Packed, Floats],
    ledger: Ledger,
    request: Request,
    handling: Handling,
) -> Drawn:
    """Under the uniform cover, nothing that is drawn here depends on `suspects`."""
    secret = np.array(suspects, np.intp)
    if budget is None and (handling.blind or handling.replicates or handling.wells):
        planned = make_plan(request, space, len(secret), None).budget
        budget = coarsely(1.2 * planned + (handling.replicates or 0))
    _check_size(budget or 0, space)
    extras = Extras.of(handling, budget or 0, request.labs)
    budget = None if budget is None else budget - extras.rows

    with _reference_source(reference, space, ledger) as (source, spent, recorded):
        plan, canaries = _fit_budget(request, space, len(secret), budget, source)
        _check_size(request.rounds * plan.rows + 4 * plan.twins + canaries, space)
        tests = _test_rounds(coins, request.rounds)
        sent = canaries + tests * plan.rows
        # Rows that were measured earlier are independent draws, and must not stand out.
        if (isinstance(source, Stock) and sent) or not _may_balance(plan, space, plan.rows + sent):
            rounds = [draw_round(coins, plan, space, secret) for _ in range(request.rounds - tests)]
            fresh = space.draw(coins, 0 if isinstance(source, Stock) else sent)
        else:
            # The canaries are a random part of one design, and so exchangeable with the rest.
            learning, fresh = np.split(
                balance.balanced(space, coins, plan.rows + sent), [plan.rows]
            )
            rounds = [(learning, np.empty((0, 1), np.int32))]
        if isinstance(source, Stock):
            private = source.spend(sent)
        else:
            unsent = space.draw(coins, source if request.rounds > 1 else source - sent)
            private = references.record_drawn(np.concatenate([fresh, unsent]), sent, space, spent)

    twins = np.repeat(space.draw(coins, plan.twins), 2, axis=0)
    held_out = space.draw(coins, 2 * plan.twins)
    rows = np.concatenate([*(rows for rows, _ in rounds), twins, held_out, private.rows[:sent]])
    batch = deal(coins, space, rows, extras)
    return kind(
        space,
        tuple(responses),
        plan,
        handling,
        secret.astype(np.int32),
        batch.rows,
        np.stack([members for _, members in rounds]),
        np.empty((0, plan.width), np.int32),
        batch.origins,
        batch.lab_of,
        np.zeros(len(batch.rows), np.uint8),
        batch.order.astype(np.int32),
        _codes(coins, request.labs),
        private,
        recorded,
    )


def extend(design: Drawn, coins: Coins, budget: int, canaries: int | None, ledger: Ledger) -> Drawn:
    """A further batch. It depends on the rows that the labs have seen, and on no result.

    Its checks take the same shares as in the first batch, or more where those would be too few
    to catch a cheat. One hold-out serves all batches.
    """
    plan, space, request = design.plan, design.space, design.request
    if plan.probing is not None or request.rounds > 1 or request.junta:
        raise InputError(
            "A study with the masked cover, probes for long terms, test-or-learn rounds or a junta "
            "is laid out as one whole, and cannot be extended. Design a larger one."
        )
    checks.require(design.batches < _MOST_BATCHES, f"A study has at most {_MOST_BATCHES} batches.")
    first, budget = len(design.rows), checks.whole(budget, "budget", least=design.labs)
    _check_size(first + budget, space)
    handling = design.handling
    if handling.replicates:  # the same share as before
        earlier = int(np.count_nonzero(design.batch_of == 0))
        handling = replace(handling, replicates=handling.replicates * budget // earlier)
    extras = Extras.of(handling, budget, design.labs)
    count, members = budget - extras.rows, np.empty((0, plan.width), np.int32)
    needed = fewest_compared(request, design.batches + 1)

    def sets(earlier: int, size: int) -> int:
        """How many sets of `size` rows a check gets that had `earlier` rows in the first batch."""
        share = count * earlier // design.canary_rows.stop // size
        return max(share, needed) if earlier and _AFFORDED * needed * size <= count else share

    twins = sets(2 * plan.twins, 2)
    if canaries is None:
        canaries = design.labs * sets(design.reference.canaries, design.labs)
    canaries = checks.whole(canaries, "canaries", most=count - 2 * twins - 1)
    learning = count - 2 * twins - canaries
    if _may_balance(plan, space, first + count):
        drawn = balance.balanced(space, coins, learning + canaries, design.rows)
        rows, fresh = np.split(drawn, [learning])
    else:
        suspects = design.suspects.astype(np.intp)
        rows, members = draw_round(coins, replace(plan, rows=learning), space, suspects)
        fresh = space.draw(coins, canaries)
    with _reference_source(canaries, space, ledger) as (_, spent, recorded):
        private = references.record_drawn(fresh, canaries, space, spent)
    rows = np.concatenate([rows, np.repeat(space.draw(coins, twins), 2, axis=0), fresh])
    roles = np.repeat(np.array([NEW, TWIN, CANARY], np.int32), [learning, 2 * twins, canaries])
    batch = deal(coins, space, rows, extras, first)
    lab_of = np.concatenate([design.lab_of, batch.lab_of])
    order = np.concatenate([design.order, first + batch.order]).astype(np.int32)
    return replace(
        design,
        rows=np.concatenate([design.rows, batch.rows]),
        later_members=np.concatenate([design.later_members, members + np.int32(first)]),
        origins=np.concatenate([design.origins, roles, batch.origins]),
        lab_of=lab_of,
        batch_of=np.append(design.batch_of, np.full(len(batch.rows), design.batches, np.uint8)),
        order=order[np.argsort(lab_of[order], kind="stable")],
        reference=design.reference.joined(private),
        recorded=design.recorded and recorded,
    )


def _may_balance(plan: Plan, space: Space, rows: int) -> bool:
    plain = plan.cover == "uniform" and rows <= balance.MOST_ROWS
    return plain and not needs_independent_rows(plan.request, space)


@contextmanager
def _reference_source(
    reference: int | tuple[Packed, Floats], space: Space, ledger: Ledger
) -> Iterator[tuple[Stock | int, set[bytes], bool]]:
    """How many rows to draw, or the user's own; the ledger's digests; and whether they are kept."""
    if not reference:
        yield 0, set(), True
        return
    if isinstance(reference, int):
        _check_size(reference, space)
    with ledger.editing() as (spent, kept):
        source = reference if isinstance(reference, int) else Stock(*reference, space, spent, kept)
        yield source, spent, kept


def _fit_budget(
    request: Request, space: Space, suspects: int, budget: int | None, source: Stock | int
) -> tuple[Plan, int]:
    """The plan, and the number of canaries, which come out of the budget."""
    sendable = source.sendable if isinstance(source, Stock) else source // 2
    canaries = request.canaries
    if canaries and canaries > sendable:
        raise InputError(
            f"Only {sendable:,} reference rows can be canaries. Up to half are never sent, and "
            "neither are rows that were sent before, are not uniformly random, or have no `ledger` "
            "to record them."
        )
    if canaries is None:
        rows = budget or make_plan(request, space, suspects, None).rows
        canaries = 0 if request.rounds > 1 else min(sendable, int(max(rows, 0) * _CANARY_SHARE))
    plan = make_plan(request, space, suspects, None if budget is None else budget - canaries)
    if request.rounds > 1:
        # Asking for the worst case up front keeps a refusal from depending on the coin flips.
        worst = (request.rounds - 1) * plan.rows
        if not source or (isinstance(source, Stock) and source.sendable < worst):
            raise InputError(
                f"The test rounds can take {worst:,} reference rows that are uniform and were "
                f"never sent, and there are {sendable:,}. Give `reference=200` to have as many "
                "drawn as the rounds need, and 200 more that are never sent."
            )
    return plan, canaries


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


def _check_size(rows: int, space: Space) -> None:
    if rows > MAX_ROWS or rows * space.factors.bits > MAX_CELLS:
        raise InputError(
            f"{rows:,} rows of {len(space.factors):,} factors are too many: the limits are "
            f"{MAX_ROWS:,} rows and {MAX_CELLS:,} cells."
        )
