"""The audit's plan: who plays, against which monitors, and what budget follows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from chary.core.checks import real, require, whole
from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath
from chary.core.progress import track
from chary.core.randomness import Coins
from chary.monitor.auditing import extractors
from chary.monitor.auditing.extractors import Extractor, Run
from chary.monitor.auditing.findings import (
    CUSTOMER,
    HONEST,
    HONEST_PLAYERS,
    Encounter,
    Findings,
    Player,
)
from chary.monitor.auditing.tables import read_inputs
from chary.monitor.auditing.target import Model, Target, open_model
from chary.monitor.calibration.learned import Calibration
from chary.monitor.options import METHODS, Method, Predicts, Recipe
from chary.monitor.watching.calibrating import from_inputs
from chary.monitor.watching.watch import BATCH, Monitor

HONEST_DATA = "honest-looking data"
LEAST_VOLUME = 10
ATTEMPTS = 3  # at each volume, since a thief on a thin budget is sometimes lucky
MAX_VALUES = 200_000_000  # in one run's queries
MAX_DESIGN_BITS = 2048
STOLEN_SHARE = 0.8  # of the way from chance to a perfect copy
_REFUSALS = (InputError, UnsafeParameters)


class Audit(Findings):
    """What `audit` found. `advice` says it in words.

    Args:
        players: For each kind of client, how each monitor treated it and how good its copy was.
        honest_curve: The fidelity that standard learners get from so many honest queries.
        chance: The fidelity of guessing the commonest answer.
        stolen_at: The fidelity at which a copy counts as stolen.
        undetected: The thieves that got that far before the first monitor's alarm, in any trial.
        budget: An estimate of the queries per client below which no client got that far.
        budget_set_by: The client that sets it, or None if no volume gave a stolen copy.
        traffic: Whether the inputs are bits, and of what kind.
        false_alarm: The bound that the default monitor was calibrated for.
        notes: What limits these results.
        fields: The model's inputs, if they came as a table.
    """

    def report(self, path: StrPath) -> None:
        """Write a self-contained HTML page.

        Args:
            path: The file to write.
        """
        from chary.monitor.auditing.report import write_report

        write_report(self, path)


def audit(
    model: Model | StrPath,
    inputs: Any,
    false_alarm: float = 0.01,
    *,
    queries: int = 2000,
    trials: int = 10,
    fidelity: float | None = None,
    methods: Sequence[Method] = METHODS,
    predicts: Predicts | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    design_queries: int = 24_000,
    max_degree: int = 8,
    max_terms: int = 4,
) -> Audit:
    """Find what each monitor stops on this model, and the query budget for what none does.

    Args:
        model: A function from a batch to its predictions, a local ONNX file, or
            "FILE.py:FUNCTION". Numbers alone reach it as a float32 array. A table with categories
            reaches it in the form of `inputs`, or as a dict of columns if that is a file.
        inputs: At least 500 honest queries: an array, a data frame, a dict of columns, a list of
            records, or the path of a table or log.
        false_alarm: The bound to calibrate the default monitor for.
        queries: How many each client sends.
        trials: How often each kind of client plays.
        fidelity: The agreement with the model at which a copy is stolen. By default, 80% of the
            way from chance to perfect.
        methods: The monitors to try. The budget assumes that you run the first.
        predicts: "labels", "probabilities" or "values", if the guess is wrong.
        features: The fields of a table that the model takes, in its order.
        ignore: The fields of a table that it does not take.
        design_queries: On features of 0 and 1, the queries of the masked design.
        max_degree: On such features, the most bits in a parity that the designs seek.
        max_terms: On such features, how many parities they seek.
    """
    queries = whole(queries, "queries", least=100)
    design_queries = whole(design_queries, "design_queries", least=100)
    trials = whole(trials, "trials", least=1)
    fidelity = None if fidelity is None else real(fidelity, "fidelity", above=0, most=1)
    require(len(methods), "`methods` names no monitor.")
    recipes = [Recipe(false_alarm, method, predicts) for method in dict.fromkeys(methods)]
    table = read_inputs(inputs, features, ignore)
    target = Target(open_model(model), table or inputs, predicts, np.random.default_rng())
    cast, notes = _cast(target, queries, design_queries, max_degree, max_terms)
    found = _audit(target, recipes, cast, trials, fidelity, notes)
    return replace(found, fields=tuple(column.name for column in table.columns) if table else ())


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
    if target.traffic == "not bits":
        cast["independent columns"] = extractors.independent_columns, queries
        cast["Jacobian augmentation"] = extractors.jacobian_augmentation, queries
        cast["random walk"] = extractors.random_walk, queries
    if target.traffic == "not bits" and target.is_tabular:
        hiding = partial(extractors.in_rare_segment, extractors.random_inputs)
        cast["random inputs in a rare segment"] = hiding, queries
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
    honest: dict[str, tuple[Extractor, int]] = {HONEST: (extractors.honest_data, longest)}
    return honest | {CUSTOMER: (extractors.segment_customer, queries)} | cast, notes


def _audit(
    target: Target,
    recipes: Sequence[Recipe],
    cast: dict[str, tuple[Extractor, int]],
    trials: int,
    fidelity: float | None,
    notes: list[str],
) -> Audit:
    monitors = {
        recipe.method: from_inputs(
            Coins.from_key(target.rng.bytes(32)),
            target.queries(target.calibration),
            target.answers,
            recipe,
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
        with warnings.catch_warnings():  # a thief may reach classes that no honest row has
            warnings.filterwarnings("ignore", "A prediction is missing")
            alarms = [
                _alarms(monitors, target, extractor(target, volume) if trial else first)
                for trial in range(trials)
            ]
        copy = cache(partial(_copy, target, first))
        against = {
            method: _encounter(
                [trial[method] for trial in alarms], None if name in HONEST_PLAYERS else copy
            )
            for method in monitors
        }
        players[name] = Player(first.size, len(first.sheets), copy(first.size), against)
        # One run that gets through is a stolen model, so the latest alarm counts, not the median.
        latest = int(min(first.size, max(trial[recipes[0].method] for trial in alarms)))
        if name == HONEST:
            curve = {volume: copy(volume) for volume in _halvings(first.size)[::-1]}
        elif name != CUSTOMER and copy(latest) >= stolen_at:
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
            part = sheet[start : start + BATCH]
            rows, answers = target.queries(part), target.ask(part)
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
