"""Holding each lab's results against the canaries, the other lab, itself, and known values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from chary.core import binomial
from chary.core.errors import PeerError
from chary.core.types import Floats, Indices
from chary.covert.designs.record import CONTROL, Design
from chary.covert.models.model import Model
from chary.covert.sheets.results import Results
from chary.covert.space import bits
from chary.covert.space.bits import Term
from chary.covert.verification import agreement
from chary.covert.verification.agreement import Comparison
from chary.covert.verification.limits import Readings, within_limits

_WATCHED = 20
_CLEAR = 0.05


class Tampering(PeerError):
    """A lab's results contradict the reference, the other lab, its replicates or its controls.

    Args:
        message: What differs, and by how much.
        labs: The labs that may be at fault, counted from 1.
    """

    def __init__(self, message: str, labs: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.labs = labs


@dataclass(frozen=True)
class Check:
    """A comparison that the labs passed."""

    what: str
    rows: int
    differing: int
    """Canaries and twins count as they were reported, and replicates without plates' offsets."""
    tolerance: float
    share_bound: float
    """With probability 1 - delta, at most this share of such rows differs by over `tolerance`."""
    repeatability: float | None = None
    """For replicates, the correlation of the two results of a row."""
    by_chance: float | None = None
    """For replicates, how often the same results agree as well when paired at random."""


@dataclass(frozen=True, eq=False)
class Reported:
    """The labs' results, and what they are held against."""

    results: Results
    levelled: Floats
    """The results less their plates' offsets."""
    plates: Indices | None
    reference: Floats
    control_value: float | None


class _Trial(NamedTuple):
    what: str
    labs: tuple[int, ...]
    comparison: Comparison
    repeatability: float | None = None
    by_chance: float | None = None


def check_labs(
    study: Design, reported: Reported, model: Model, terms: Sequence[Term], noise: float
) -> tuple[Check, ...]:
    """Make every comparison. Honest labs fail any with probability at most `false_alarm`.

    `model` and its `terms` say where to look, and must owe nothing to canaries and twins. Its
    `noise` only sets the tolerance that differing rows are counted by.
    """
    judge = _Judge(study, reported, model, terms, noise)
    trials = [trial for trial in judge.trials() if trial is not None]
    for trial in trials:
        if trial.comparison.p_value <= study.request.false_alarm / len(trials):
            raise Tampering(_accusation(study, trial), trial.labs)
    level = study.request.delta / max(len(trials), 1)
    return tuple(
        Check(
            what,
            seen.rows,
            seen.differing,
            seen.tolerance,
            binomial.upper_bound(seen.differing, seen.rows, level),
            repeatability,
            by_chance,
        )
        for what, _, seen, repeatability, by_chance in trials
    )


@dataclass(frozen=True, eq=False)
class _Judge:
    study: Design
    reported: Reported
    model: Model
    terms: Sequence[Term]
    noise: float

    def trials(self) -> Iterator[_Trial | None]:
        study = self.study
        canaries, twins = study.canaries, study.twins
        mine = np.delete(self.reported.reference, study.unsent)
        copies, controls = map(study.later_rows, (study.origins >= 0, study.origins == CONTROL))
        originals = study.origins[study.origins >= 0]
        # Batch by batch, so that honest results of one do not dilute the lies of another.
        batches = [f" (batch {at + 1})" * (study.batches > 1) for at in range(study.batches)]
        for lab in range(study.labs):
            name = f"Lab {lab + 1}"
            for batch, which in enumerate(batches):
                own = (study.lab_of[canaries] == lab) & (study.batch_of[canaries] == batch)
                trusted = Readings(mine[own], np.zeros(own.sum(), np.int8))
                what = f"{name} and your reference{which}"
                yield self._pairs(what, (lab + 1,), canaries[own], trusted)
            own = study.lab_of[copies] == lab
            yield self._pairs(f"{name}'s replicates", (lab + 1,), copies[own], originals[own])
            yield self._controls(lab, controls[study.lab_of[controls] == lab])
        for batch, which in enumerate(batches):
            pairs = twins[study.batch_of[twins] == batch]
            yield self._pairs(f"The two labs{which}", (1, 2), pairs[::2], pairs[1::2])

    def _compared(
        self, values: Floats, rows: Indices, other: Readings | Indices
    ) -> tuple[Floats, Floats]:
        def readings(rows: Indices) -> Readings:
            results = self.reported.results
            return Readings.of(values[rows], results.values[rows], results.censored[rows])

        second = other if isinstance(other, Readings) else readings(other)
        return within_limits(readings(rows), second)

    def _pairs(
        self, what: str, labs: tuple[int, ...], rows: Indices, other: Readings | Indices
    ) -> _Trial | None:
        """`other` holds the user's own readings of `rows`, or the numbers of their partners."""
        partners = None if isinstance(other, Readings) else other
        theirs, ours = self._compared(self.reported.levelled, rows, other)
        raw_gaps = np.subtract(*self._compared(self.reported.results.values, rows, other))
        if not (both := ~np.isnan(theirs + ours)).any():
            return None
        rows, theirs, ours, request = rows[both], theirs[both], ours[both], self.study.request
        # Replicates train the model, and a lean would cancel between them anyway.
        replicates = partners is not None and len(labs) == 1
        directions = np.zeros((len(rows), 1)) if replicates else self._directions(rows)
        if self.model.labels is not None:
            flip_rate = 0.0 if request.exact else request.flip_rate
            seen = agreement.compare_labels(theirs, ours, directions, flip_rate)
        else:
            offsets = None
            if (plates := self.reported.plates) is not None:
                every = np.arange(plates.max() + 1)
                offsets = 1.0 * (plates[rows, None] == every)
                offsets -= 0 if partners is None else plates[partners[both], None] == every
            noise = 0.0 if request.exact else request.noise
            seen = agreement.compare_values(theirs, ours, directions, noise, self.noise, offsets)
        if not replicates:
            differing = int(np.count_nonzero(np.abs(raw_gaps[both]) > seen.tolerance))
            return _Trial(what, labs, replace(seen, differing=differing))
        by_chance = agreement.chance_agreement(theirs, ours)
        return _Trial(what, labs, seen, _correlation(theirs, ours), by_chance)

    def _controls(self, lab: int, rows: Indices) -> _Trial | None:
        results, known, request = (
            self.reported.results,
            self.reported.control_value,
            self.study.request,
        )
        values = results.values[rows]
        if known is None or np.isnan(values).all():
            return None
        values = np.where(results.censored[rows] * (known - values) > 0, known, values)
        values = values[~np.isnan(values)]
        noise = 0.0 if request.exact else request.noise
        if self.model.labels is None or noise == 0:
            seen = agreement.compare_known(values, known, noise, self.noise)
        else:
            blank = np.zeros((len(values), 1))
            seen = agreement.compare_labels(values, blank[:, 0] + known, blank, request.flip_rate)
        return _Trial(f"Lab {lab + 1}'s controls and their known value", (lab + 1,), seen)

    def _directions(self, rows: Indices) -> Floats:
        """The prediction, a constant, and the largest terms or else the commonest levels."""
        packed, factors = self.study.rows[rows], self.study.factors
        columns = [
            self.model.expected(packed) - np.mean(self.model.labels or 0),
            np.ones(len(rows)),
        ]
        if terms := [term for term in self.terms if term][:_WATCHED]:
            columns += [*bits.signs(bits.transpose(packed, factors.bits), terms, len(rows))]
        elif self.model.surface is not None:
            vectors = self.model.surface.features.of(factors.unpack(packed))
            columns += [*vectors.T[np.argsort(-vectors.var(axis=0))[:_WATCHED]]]
        return np.column_stack(columns)


def _correlation(first: Floats, second: Floats) -> float:
    """Of exchangeable pairs: the share of the variance that is not a pair's own scatter."""
    variance = float(np.concatenate([first, second]).var())
    return 1 - float(np.mean((first - second) ** 2)) / 2 / variance if variance else 0.0


def _accusation(study: Design, trial: _Trial) -> str:
    request, comparison = study.request, trial.comparison
    if request.exact:
        detail = (
            f"differ on {comparison.differing:,} of the {comparison.rows:,} rows compared, though "
            "the response was declared exact"
        )
    else:
        basis = "the declared noise" if request.noise or request.flip_rate else "noise"
        detail = (
            f"differ by more than {basis} explains on the {comparison.rows:,} rows compared "
            f"(p = {comparison.p_value:.1g}; honest labs are accused in at most "
            f"1 study in {1 / request.false_alarm:,.0f})"
        )
    return f"{trial.what} {detail}. The results were altered or are faulty, so there is no model."


def what_replicates_show(checks: Sequence[Check], blind: bool) -> str | None:
    """A sentence for the verdict, if there are replicates."""
    replicated = [check for check in checks if check.repeatability is not None]
    if not replicated:
        return None
    worst = max(replicated, key=lambda check: (check.by_chance, -(check.repeatability or 0)))
    measured = f"(correlation {worst.repeatability:.2f} over {worst.rows:,} pairs)"
    if (worst.by_chance or 0) > _CLEAR:
        return (
            f"WARNING: {worst.what} do not clearly agree better than unrelated samples "
            f"{measured}. The pairs may be too few or too alike to tell, or its results may be "
            "noise, or invented."
        )
    if not blind:
        return f"{worst.what} agree {measured}, but a lab that sees recipes can spot replicates."
    return (
        f"{worst.what} agree {measured}, so its results follow the samples, unless maker and "
        f"measurer collude. Up to {np.ceil(100 * worst.share_bound):.0f}% of them could still be "
        f"off by over {worst.tolerance:.2g} from a second run, and a change made alike to every "
        "result would not show."
    )
