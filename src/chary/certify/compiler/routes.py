"""The programs that could serve on each route, and the first of them that fits."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from chary.certify.circuit.plan import Program, selector_residue
from chary.certify.compiler.calibration import MOST_PAIRED, Calibration, Choice
from chary.certify.compiler.lowering import Lowered
from chary.certify.compiler.planner import Priced, TooDeep, interactive_plan, one_message_plan
from chary.certify.compiler.threshold import with_threshold
from chary.certify.folds.proof import selector_folds, sharpest_schedule

_FEWEST_FOLDS, _MOST_FOLDS = 8, 21

Planned = tuple[Priced, Choice | None]


class _Candidate(NamedTuple):
    program: Program
    blocks: int
    choice: Choice | None = None


def scoring_routes(lowered: Lowered, unit: float, samples: int) -> list[Planned]:
    """The routes that give the client every sample's logits, in multiples of `unit`."""
    candidates = [_Candidate(lowered.scoring(unit), samples)]
    return _fitting(candidates, candidates)


def voting_routes(
    lowered: Lowered,
    calibration: Calibration,
    samples: int,
    threshold: int | None,
    agreement: float,
) -> list[Planned]:
    """On each route, the fewest folds that reach `agreement`, or else the most that fit.

    With a `threshold`, the reply holds only the class that reaches it.
    """
    runoff = lowered.classes > MOST_PAIRED
    rivals = lowered.classes - (not runoff)

    @cache
    def choose(folds: int) -> Choice | None:
        schedule = sharpest_schedule(rivals, folds)
        return calibration.best_for(schedule) if schedule else None

    def enough(folds: int) -> bool:
        choice = choose(folds)
        return choice is not None and choice.expected_loss <= 1 - agreement

    most = _MOST_FOLDS + max(0, math.ceil(1.5 * math.log2(rivals / 9)))
    wanted = _FEWEST_FOLDS + bisect_left(range(_FEWEST_FOLDS, most), True, key=enough)

    def candidates(interactive: bool) -> Iterator[_Candidate]:
        for choice in filter(None, map(choose, range(wanted, _FEWEST_FOLDS - 1, -1))):
            if runoff:
                # The election sees an average of samples, so it need not be as sharp.
                folds = len(choice.schedule.folds)
                elections = (sharpest_schedule(rivals - 1, n) for n in range(folds - 2, folds + 1))
                if election := next(filter(None, elections), None):
                    program = lowered.runoff(choice.bounds, choice.schedule, election)
                    yield _Candidate(program, samples - (threshold is not None), choice)
                continue
            program = lowered.voting(choice.bounds, choice.schedule)
            if threshold is None:
                yield _Candidate(program, samples, choice)
            elif interactive:
                yield _Candidate(
                    with_threshold(program, threshold, samples - 1), samples - 1, choice
                )
            else:
                selector = selector_folds(choice.schedule, selector_residue(samples))
                program = replace(program, selector=selector, threshold=threshold)
                yield _Candidate(program, samples, choice)

    return _fitting(() if lowered.gates or runoff else candidates(False), candidates(True))


def _fitting(one_message: Iterable[_Candidate], interactive: Iterable[_Candidate]) -> list[Planned]:
    """For each route, the plan of its first candidate that fits. At least one route must fit.

    `ask` takes the interactive route unasked, so that may not be the coarser of the two.
    """
    routes: list[Planned] = []
    refusal, fewest = TooDeep("No schedule of folds compares this many classes."), 0
    for planner, candidates in ((one_message_plan, one_message), (interactive_plan, interactive)):
        for program, blocks, choice in candidates:
            folds = len(choice.schedule.folds) if choice else 0
            if folds < fewest:
                break
            try:
                routes.append((planner(program, blocks), choice))
                fewest = folds
                break
            except TooDeep as error:
                refusal = error
    if not routes:
        raise refusal
    return routes
