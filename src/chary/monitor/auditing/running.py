"""The audit's plan: who plays, against which monitors, and what budget follows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from chary.core.checks import require, whole
from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath
from chary.core.progress import track
from chary.core.randomness import Coins
from chary.monitor.auditing import extractors
from chary.monitor.auditing.extractors import Extractor, Run
from chary.monitor.auditing.findings import HONEST, Audit, Encounter, Player
from chary.monitor.auditing.target import Model, Target, open_model
from chary.monitor.calibration.saved import Calibration
from chary.monitor.detectors import DETECTORS, Method
from chary.monitor.features.outcomes import Predicts
from chary.monitor.watching.calibrating import Recipe, from_arrays
from chary.monitor.watching.watch import BATCH, Monitor

HONEST_DATA = "honest-looking data"
LEAST_VOLUME = 10
ATTEMPTS = 3  # at each volume, since a thief on a thin budget is sometimes lucky
MAX_VALUES = 200_000_000  # in one run's queries
MAX_DESIGN_BITS = 2048
STOLEN_SHARE = 0.8  # of the way from chance to a perfect copy
_REFUSALS = (InputError, UnsafeParameters)


def audit(
    model: Model | StrPath,
    inputs: ArrayLike,
    false_alarm: float = 0.01,
    *,
    queries: int = 2000,
    trials: int = 10,
    fidelity: float | None = None,
    methods: Sequence[Method] = tuple(DETECTORS),
    predicts: Predicts | None = None,
    design_queries: int = 24_000,
    max_degree: int = 8,
    max_terms: int = 4,
) -> Audit:
    """Find what each monitor stops on this model, and the query budget for what none does.

    `model` maps a float32 batch to predictions, or is a local ONNX file or "FILE.py:FUNCTION".
    `inputs` are honest queries. Each kind of client plays `trials` times, with `queries` queries.
    A copy is stolen at `fidelity`: by default, 80% of the way from chance to perfect.

    On features of 0 and 1, Goldreich-Levin and the covert designs play too. The masked design
    gets `design_queries`, and both designs seek `max_terms` parities of up to `max_degree` bits.
    """
    whole(queries, "queries", least=100)
    whole(design_queries, "design_queries", least=100)
    whole(trials, "trials", least=1)
    require(fidelity is None or 0 < fidelity <= 1, "fidelity must be above 0 and at most 1.")
    require(len(methods), "methods names no monitor.")
    recipes = [Recipe(false_alarm, method, predicts) for method in dict.fromkeys(methods)]
    target = Target(open_model(model), inputs, predicts, np.random.default_rng())
    cast, notes = _cast(target, queries, design_queries, max_degree, max_terms)
    return _audit(target, recipes, cast, trials, fidelity, notes)


def _cast(
    target: Target, queries: int, design_queries: int, max_degree: int, max_terms: int
) -> tuple[dict[str, tuple[Extractor, int]], list[str]]:
    """The players with their volumes, and what the report must say of them."""
    notes, longest = [], queries
    cast: dict[str, tuple[Extractor, int]] = {
        "random inputs": (extractors.random_inputs, queries),
        "boundary search": (extractors.boundary_search, queries),
        HONEST_DATA: (extractors.honest_data, queries),
    }
    if target.traffic != "not bits" and target.width > MAX_DESIGN_BITS:
        notes.append(f"The attacks on bits did not play: they take {MAX_DESIGN_BITS:,} features.")
    elif target.traffic != "not bits":
        from chary.monitor.auditing import designs

        sought = designs.Sought(min(max_degree, target.width), max_terms)
        longest = max(queries, design_queries)
        cast["plain Goldreich-Levin"] = designs.plain, design_queries
        cast["shuffled Goldreich-Levin"] = designs.shuffled, 3 * design_queries
        notes.append(
            "Shuffled Goldreich-Levin is harder to flag the larger its subspace, which grows with "
            "the queries given to the designs. An alarm here does not rule out a longer run."
        )
        cast["split design"] = partial(designs.split, sought), queries
        cast["masked design"] = partial(designs.masked, sought), design_queries
    most = max(volume for _, volume in cast.values())
    require(
        most * target.width <= MAX_VALUES,
        f"{most:,} queries of {target.width:,} features pass the limit of {MAX_VALUES:,} values.",
    )
    if target.most_honest is not None and target.most_honest <= longest:
        notes.append(
            f"Honest clients sent only {target.most_honest:,} queries, since the other inputs "
            "went to calibration and to measuring fidelity. All trials sent those same rows, so "
            "the intervals of completeness are too narrow."
        )
    return {HONEST: (extractors.honest_data, longest), **cast}, notes


def _audit(
    target: Target,
    recipes: Sequence[Recipe],
    cast: dict[str, tuple[Extractor, int]],
    trials: int,
    fidelity: float | None,
    notes: list[str],
) -> Audit:
    monitors = {
        recipe.method: from_arrays(
            Coins.from_key(target.rng.bytes(32)), target.calibration, target.answers, recipe
        )
        for recipe in track(recipes, "Calibrating", len(recipes))
    }
    players, curve, undetected = {}, {}, {}
    stolen_at = fidelity or target.chance + STOLEN_SHARE * (1 - target.chance)
    for name, (extractor, volume) in track(cast.items(), "Playing", len(cast)):
        try:
            first = extractor(target, volume)
        except _REFUSALS as refusal:
            if not name.endswith("design"):
                raise
            notes.append(f"The {name} did not play, with {volume:,} queries. {refusal}")
            continue
        alarms = [
            _alarms(monitors, target, extractor(target, volume) if trial else first)
            for trial in range(trials)
        ]
        copy = cache(partial(_copy, target, first))
        against = {
            method: _encounter(
                [trial[method] for trial in alarms], None if name == HONEST else copy
            )
            for method in monitors
        }
        players[name] = Player(first.size, len(first.sheets), copy(first.size), against)
        # One run that gets through is a stolen model, so the latest alarm counts, not the median.
        latest = int(min(first.size, max(trial[recipes[0].method] for trial in alarms)))
        if name == HONEST:
            curve = {volume: copy(volume) for volume in _halvings(first.size)[::-1]}
        elif copy(latest) >= stolen_at:
            undetected[name] = first, latest

    limits: dict[str | None, int] = {None: max(curve)}
    if enough := [volume for volume, reached in curve.items() if reached >= stolen_at]:
        limits["honest traffic alone"] = enough[0] // 2
    for name, (run, volume) in undetected.items():
        if name != HONEST_DATA or not enough:  # else the curve covers it
            least = _least_volume(target, cast[name][0], run, volume, stolen_at)
            limits[f"the {name}"] = least // len(run.sheets) // 2
    set_by = min(limits, key=limits.__getitem__)
    return Audit(
        players=players,
        honest_curve=curve,
        chance=target.chance,
        stolen_at=stolen_at,
        undetected=tuple(undetected),
        budget=limits[set_by],
        budget_set_by=set_by,
        traffic=target.traffic,
        false_alarm=recipes[0].false_alarm,
        notes=tuple(notes),
    )


def _alarms(monitors: dict[Method, Calibration], target: Target, run: Run) -> dict[Method, float]:
    """The query at which each monitor flags any of the run's accounts, or infinity."""
    watching = {method: Monitor(calibration) for method, calibration in monitors.items()}
    alarms, before = dict.fromkeys(monitors, np.inf), 0
    for account, sheet in enumerate(run.sheets):
        for start in range(0, len(sheet), BATCH):
            rows = sheet[start : start + BATCH].astype(np.float32)
            answers = target.ask(rows)
            for method, watch in list(watching.items()):
                if alarm_at := watch.observe(account, rows, answers).alarm_at:
                    alarms[method] = before + alarm_at
                    del watching[method]
            if not watching:
                return alarms
        before += len(sheet)
    return alarms


def _encounter(alarms: list[float], copy: Callable[[int], float] | None) -> Encounter:
    from chary.core.binomial import interval

    flagged, median = int(np.isfinite(alarms).sum()), sorted(alarms)[len(alarms) // 2]
    queries = int(median) if np.isfinite(median) else None
    fidelity = copy(queries) if copy and queries else None
    return Encounter(flagged, len(alarms), interval(flagged, len(alarms)), queries, fidelity)


def _copy(target: Target, run: Run, count: int) -> float:
    with suppress(InputError):  # a design that was cut short may leave too little to decode
        return run.copy(count)
    return target.chance


def _halvings(volume: int) -> list[int]:
    return [volume >> step for step in range(volume.bit_length()) if volume >> step >= LEAST_VOLUME]


def _least_volume(
    target: Target, extractor: Extractor, run: Run, volume: int, stolen_at: float
) -> int:
    """The least of the halvings of `volume` at which a thief still steals the model."""

    def attempts(count: int) -> Iterator[Run]:
        with suppress(*_REFUSALS):
            yield from (extractor(target, count) for _ in range(ATTEMPTS))
        yield run  # a planner that refuses so few queries does not stop a thief from quitting early

    for half in _halvings(volume)[1:]:
        for attempt in attempts(half):
            if _copy(target, attempt, count := min(half, attempt.size)) >= stolen_at:
                run, volume = attempt, min(volume, count)
                break
        else:
            break
    return volume
