"""Labs, plates and batches that read high or low, and the user's own scale."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from chary.core.types import Floats, Indices
from chary.covert.analysis.estimation import Estimate
from chary.covert.learning.fitting import Effect
from chary.covert.learning.observations import Observations
from chary.covert.models.model import Model
from chary.covert.space.bits import Packed

Grouping = tuple[tuple[str, ...], Indices]
"""The groups' names, and each row's group."""

_BY_CHANCE = 1e-3
_BEYOND_CHANCE = 3.5  # standard errors
_SLIGHT = 0.02  # of the results' spread
_MOST_KEPT_BYTES = 1 << 24  # of tested rows in a model


def on_own_scale(found: Estimate, seen: Observations, canaries: Indices, own: Floats) -> Estimate:
    """A fit's level is the labs' mean. Where the canaries show that to be off, it is moved.

    `seen` has all rows, and `own` is the user's results for the `canaries` among them.
    """
    fit, model = found.fit, found.model
    if not fit.offsets:
        return found
    theirs = seen.values[canaries] - seen.shifts(fit.offsets, canaries)
    level, margin = _clear_gap(np.where(seen.sides[canaries], np.nan, theirs), own)
    if not level:
        return found
    constant, *terms = fit.effects
    low, high = constant.low - level - margin, constant.high - level + margin
    sizes = model.polynomial.sizes - level * np.array([not t for t in model.polynomial.terms])
    polynomial = replace(model.polynomial, sizes=sizes)
    fit = replace(
        fit,
        effects=(Effect((), constant.value - level, low, high), *terms),
        model=polynomial,
        offsets=({lab: size + level for lab, size in fit.offsets[0].items()}, *fit.offsets[1:]),
    )
    surface = model.surface and replace(model.surface, centre=model.surface.centre - level)
    model = replace(model, polynomial=polynomial, surface=surface)
    return replace(found, fit=fit, model=model, own_scale=True)


def bias_in_words(model: Model, rows: Packed, own: Floats) -> str | None:
    """What the hold-out shows of the level. It must not move the model that it judges."""
    if model.labels is not None or np.isnan(own).all():
        return None
    if not (level := _clear_gap(model.expected(rows), own)[0]):
        return None
    side = "high" if level > 0 else "low"
    return (
        f"On your reference rows the predictions are {abs(level):.3g} too {side} on average, so a "
        f"lab seems to read {side}."
    )


def with_tested(
    found: Estimate,
    seen: Observations,
    groups: Sequence[Grouping],
    unsent: tuple[Packed, Floats] | None = None,
) -> Estimate:
    """The model keeps the results of `seen`, without their offsets if any is beyond chance."""
    known, shifts = ~np.isnan(seen.values), seen.shifts(found.fit.offsets)
    clear = {}
    if groups and known.any():
        (names, codes), slight = groups[-1], _SLIGHT * seen.values[known].std()
        _, first, counts = np.unique(codes[known], return_index=True, return_counts=True)
        clear = {
            names[codes[row]]: float(shifts[row])
            for row, count in zip(np.flatnonzero(known)[first], counts, strict=True)
            if abs(shifts[row]) > max(_BEYOND_CHANCE * found.noise / math.sqrt(count), slight)
        }
    rows, reported = seen.rows, seen.values
    values = reported - np.where(seen.sides, 0.0, shifts) if clear else reported
    if unsent is not None:
        rows = np.concatenate([rows, unsent[0]])
        values, reported = np.append(values, unsent[1]), np.append(reported, unsent[1])
    kept = np.flatnonzero(~np.isnan(values))
    if (half := _MOST_KEPT_BYTES // rows[0].nbytes // 2) < len(kept) // 2:
        kept = np.roll(kept[np.argsort(values[kept])], half)[: 2 * half]
    return replace(
        found,
        model=replace(found.model, tested=rows[kept], results=values[kept]),
        reported=reported[kept],
        large_offsets={name: size for name, size in clear.items() if abs(size) > found.noise},
    )


def _clear_gap(theirs: Floats, own: Floats) -> tuple[float, float]:
    """The mean gap and its 95% margin, or zeros unless it exceeds both chance and the scatter."""
    gaps = (theirs - own)[~np.isnan(theirs - own)]
    if (count := len(gaps)) < 3:
        return 0.0, 0.0
    mean, scatter = float(gaps.mean()), float(gaps.std(ddof=1))
    chance, margin = -stdtrit(count - 1, [_BY_CHANCE / 2, 0.025]) * scatter / math.sqrt(count)
    clear = abs(mean) > max(chance, scatter, _SLIGHT * float(np.nanstd(own)))
    return (mean, float(margin)) if clear else (0.0, 0.0)
