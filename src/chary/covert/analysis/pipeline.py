"""From results to an analysis: screen them, learn, check the labs, verify the model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from chary.core.errors import InputError
from chary.core.progress import track
from chary.core.types import Flags, Floats, Indices
from chary.covert.analysis.conclusions import Analysis, SetAside
from chary.covert.analysis.estimation import Estimate, Evidence, estimate
from chary.covert.analysis.offsets import Grouping, bias_in_words, on_own_scale, with_tested
from chary.covert.analysis.screening import capped, check_coding, possible, two_values
from chary.covert.analysis.terms import Task
from chary.covert.designs.coverage import unchecked
from chary.covert.designs.record import CONTROL, NEW, Design
from chary.covert.designs.reference import check_results
from chary.covert.learning.observations import Observations
from chary.covert.planning.plans import needs_independent_rows
from chary.covert.sheets.results import Results
from chary.covert.space.bits import Packed
from chary.covert.space.gaps import Gaps
from chary.covert.verification.checks import Reported, check_labs, what_replicates_show
from chary.covert.verification.verdict import choose_and_verify, unverified

_BENCH = "your bench"


def analyze_study(
    study: Design,
    results: Results,
    reference: Floats,
    own: Sequence[tuple[Packed, Results]],
    control_value: float | None,
    smooth: bool = True,
) -> Analysis:
    """The user's `own` rows are numbered after the study's."""
    if results.values.shape != (len(study.rows),):
        raise InputError("These results were read for another study, or before it was extended.")
    request, count, reported = study.request, len(study.rows), capped(results)
    primary = results.response == study.responses[0]
    span, reference = (request.response_range, reference) if primary else (None, reference[:0])
    check_results(reference, span)
    rows = np.concatenate([study.rows, *(packed for packed, _ in own)]) if own else study.rows
    every = capped(_joined([results, *(each for _, each in own)]))
    by_lab = {f"lab {lab}": every.values[own] for lab, own in enumerate(study.sheet_rows, 1)}
    check_coding(by_lab | {"your reference": reference, _BENCH: every.values[count:]})
    labels = two_values(every, declared=primary and request.flip_rate is not None)
    usable = possible(every, labels, span)
    suspects, twins = study.suspects.astype(np.intp), _twins(study, usable.values)
    task = Task(
        study.space,
        results.response,
        suspects,
        study.space.free,
        labels,
        span,
        request,
        study.plan.probing,
        twins,
        balanced=not needs_independent_rows(request, study.space),
        smooth=smooth,
    )

    groups = _groups(study, results, len(rows)) if labels is None else []
    copied = _copied_reference(study, reference, rows, every.values)
    rounds = [_training_rows(study, number, copied) for number in range(len(study.members))]
    estimates = [
        estimate(task, _evidence(study, number, chosen, rows, usable, groups))
        for number, chosen in track(enumerate(rounds), "Learning", len(rounds))
    ]
    codes = tuple(codes for _, codes in groups)
    seen = Observations(rows, study.factors.bits, usable.values, None, codes, usable.censored)
    unsent = (study.reference.rows[study.unsent], reference[study.unsent])
    best, verdict = 0, unverified(study, f"the labs are checked only on {study.responses[0]!r}")
    if primary:
        first, plates = estimates[0], groups[1][1][:count] if len(groups) > 1 else None
        levelled = (
            _without_plates(reported, plates, first) if not request.exact else reported.values
        )
        said = Reported(reported, levelled, plates, reference, control_value)
        checks = check_labs(study, said, first.model, list(first.fit.terms), first.noise)
        mine = np.delete(reference, study.unsent)
        if not request.exact:
            estimates = [on_own_scale(each, seen, study.canaries, mine) for each in estimates]
        best, verdict = choose_and_verify(study, reported, reference, [e.model for e in estimates])
        known = ~np.isnan(reported.values)
        known[study.canaries] &= ~np.isnan(mine)
        checking = len(study.twins) or not np.isnan(reference).all()
        sentences = [
            verdict.statement,
            bias_in_words(estimates[best].model, *unsent),
            unchecked(study, known, labels is not None) if checking else None,
            what_replicates_show(checks, study.handling.blind),
        ]
        verdict = replace(verdict, checks=checks, statement=" ".join(filter(None, sentences)))

    def name(row: int) -> str:
        return study.row_id(row) if row < count else f"own row {row - count + 1}"

    wild = np.zeros(len(rows), np.bool_)
    wild[rounds[best]] = estimates[best].wild
    aside = _set_aside(task, rows, every, usable, wild, name)
    kept = replace(seen, values=np.where(wild | copied, np.nan, usable.values))
    found = with_tested(estimates[best], kept, groups, unsent if len(reference) else None)
    labs_own = replace(results, values=usable.values[:count])
    return Analysis(study, labs_own, task, found, verdict, int(np.isnan(every.values).sum()), aside)


def analyze_table(task: Task, rows: Packed, results: Results, gaps: Gaps) -> Analysis:
    """Rows that no study drew."""
    every = capped(results)
    task = replace(task, labels=two_values(every, declared=False))
    usable, groups = possible(every, task.labels, task.span), []
    if results.plates is not None and task.labels is None:
        groups.append(_coded(np.strings.add("plate ", results.plates)))
    codes, names = tuple(c for _, c in groups), tuple(n for n, _ in groups)
    seen = Observations(rows, task.space.factors.bits, usable.values, None, codes, usable.censored)
    found = estimate(
        task, Evidence(seen, np.full(len(rows), True), np.full(len(rows), False), names)
    )
    aside = _set_aside(task, rows, every, usable, found.wild, lambda row: f"row {row + 1}")
    found = with_tested(
        found, replace(seen, values=np.where(found.wild, np.nan, usable.values)), groups
    )
    found = replace(found, model=replace(found.model, gaps=gaps))
    verdict = unverified(None, "the table was measured outside a study, and is taken on trust")
    return Analysis(None, usable, task, found, verdict, int(np.isnan(every.values).sum()), aside)


def _coded(names: NDArray[np.str_]) -> Grouping:
    distinct, codes = np.unique(names, return_inverse=True)
    return tuple(distinct.tolist()), codes


def _joined(parts: Sequence[Results]) -> Results:
    values = np.concatenate([part.values for part in parts])
    return Results(parts[0].response, values, np.concatenate([part.censored for part in parts]))


def _groups(study: Design, results: Results, count: int) -> list[Grouping]:
    """By lab, and by plate or else batch. Two labs' plates of one name are two plates."""
    labs = tuple(f"lab {lab + 1}" for lab in range(study.labs))
    own = count - len(study.rows)
    groups: list[Grouping] = [((*labs, _BENCH), np.append(study.lab_of, np.full(own, study.labs)))]
    word, parts = ", plate ", results.plates
    if parts is None and study.places is not None:
        parts = study.places[0].astype(str)
    elif parts is None and study.batches > 1:
        word, parts = ", batch ", (study.batch_of.astype(int) + 1).astype(str)
    if parts is not None:
        names = np.strings.add(np.strings.add(np.array(labs)[study.lab_of], word), parts)
        groups.append(_coded(np.append(names, np.full(own, f"{_BENCH}, all rows"))))
    return groups


def _copied_reference(study: Design, reference: Floats, rows: Packed, values: Floats) -> Flags:
    """Own rows that are reference rows over again. Learning from them would void the bound."""
    known = set(zip(map(bytes, study.reference.rows), reference.tolist(), strict=False))
    own, copied = slice(len(study.rows), None), np.zeros(len(rows), np.bool_)
    pairs = zip(map(bytes, rows[own]), values[own].tolist(), strict=True)
    copied[own] = [pair in known for pair in pairs]
    return copied


def _training_rows(study: Design, number: int, copied: Flags) -> Indices:
    """Rows that serve a check train no model, and neither do their replicates."""
    span = study.round_rows(number)
    learning = np.arange(span.start, span.stop)
    if study.plan.probing is not None or study.request.rounds > 1:
        later: Indices = np.empty(0, np.intp)
    else:
        new = study.later_rows(study.origins == NEW)
        sources = np.concatenate([[NEW, CONTROL], learning, new])
        later = study.later_rows(np.isin(study.origins, sources))
    own = len(study.rows) + np.flatnonzero(~copied[len(study.rows) :])
    return np.concatenate([learning, later, own])


def _evidence(
    study: Design,
    number: int,
    chosen: Indices,
    rows: Packed,
    usable: Results,
    groups: list[Grouping],
) -> Evidence:
    members = np.concatenate([study.members[number], np.searchsorted(chosen, study.later_members)])
    whole = len(chosen) == len(rows)
    seen = Observations(
        rows if whole else rows[chosen],
        study.factors.bits,
        usable.values[chosen],
        members.astype(np.int32) if len(members) else None,
        tuple(codes[chosen] for _, codes in groups),
        usable.censored[chosen],
    )
    repeats = np.isin(chosen, study.repeats)
    typical = ~repeats & (chosen < len(study.rows))
    return Evidence(seen, typical, repeats, tuple(names for names, _ in groups))


def _twins(study: Design, values: Floats) -> tuple[Packed, Floats] | None:
    if not study.request.junta:
        return None
    first, second = values[study.twin_rows].reshape(-1, 2).T
    both = np.where(np.isnan(second), np.nan, first)  # `check_labs` raises if they differ
    return study.rows[study.twin_rows][::2], both


def _without_plates(results: Results, plates: Indices | None, found: Estimate) -> Floats:
    """Plates differ honestly, so their offsets come off before results are compared."""
    if plates is None or len(found.fit.offsets) < 2:
        return results.values
    shifts = [found.fit.offsets[1].get(plate, 0.0) for plate in plates.tolist()]
    return results.values - np.where(results.censored, 0.0, shifts)


def _set_aside(
    task: Task,
    rows: Packed,
    every: Results,
    usable: Results,
    wild: Flags,
    name: Callable[[int], str],
) -> tuple[SetAside, ...]:
    impossible = np.isnan(usable.values) & ~np.isnan(every.values)
    factors = task.space.factors
    return tuple(
        SetAside(
            name(row),
            factors.recipe(factors.unpack(rows[[row]])[0]),
            float(every.values[row]),
            "impossible" if impossible[row] else "far from all others, and not predictable",
        )
        for row in np.flatnonzero(wild | impossible).tolist()
    )
