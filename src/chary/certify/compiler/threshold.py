"""Label mode on the interactive route: compare each count with the threshold, under encryption."""

from dataclasses import replace

from chary.certify.circuit.plan import Program, selector_residue
from chary.certify.folds.proof import selector_folds, sharpest_schedule

_FEWEST_FOLDS, _MOST_FOLDS = 8, 19
# A sum of scores is at most a little above the true count, and a clear one is a little below it.
_SHUT, _OPEN = 0.9, 0.4  # votes below the threshold


def with_threshold(program: Program, threshold: int, samples: int) -> Program:
    """`program` with a selector that is near 1 for a count of `threshold`, and vanishes below it.

    Soundness does not rest on these folds, since the client divides the selector out.
    """
    assert program.schedule
    edge = threshold - _SHUT
    reach = 1.05 * max(edge, samples - edge)
    schedules = (sharpest_schedule(1, folds) for folds in range(_FEWEST_FOLDS, _MOST_FOLDS))
    sharp = (each for each in schedules if each and each.margin * reach <= _SHUT - _OPEN)
    schedule = next(sharp, None) or sharpest_schedule(1, _MOST_FOLDS)
    assert schedule
    # The folds expect (count − edge) / reach, and get a sum of raw scores.
    vote = program.schedule.one - program.schedule.zero
    origin, unit = samples * program.schedule.zero + edge * vote, reach * vote
    first, second, *others = schedule.folds
    folds = (
        replace(first, centre=origin + unit * first.centre, divisor=first.divisor * unit**2),
        replace(second, carry=second.carry / unit),
        *others,
        *selector_folds(schedule, selector_residue(samples)),
    )
    return replace(program, selector=folds, threshold=threshold, compares=schedule.gather)
