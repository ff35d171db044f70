"""From one set of results to a model: terms, a tree or a surface, whichever predicts best."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.types import Flags, Floats
from chary.covert.analysis.terms import Task, find_terms, worth_smoothing
from chary.covert.learning.fitting import USEFUL_R2, Effect, Fit, without_data
from chary.covert.learning.observations import Observations
from chary.covert.learning.outliers import raw_deviations, wild_rows
from chary.covert.models.model import Model
from chary.covert.space import bits
from chary.covert.surface.features import describe
from chary.covert.surface.fitting import Measured, fit_surface

_FEWEST_ROWS = 4
_FRESH_ROWS = 400
_MOST_BALANCED = 1500
_LIKE_THE_REST = 10.0  # times the median deviation of the extreme rows


@dataclass(frozen=True, eq=False)
class Evidence:
    seen: Observations
    typical: Flags
    """The rows that stand for the space, which R² is computed over."""
    repeats: Flags
    """Replicates and controls, which would mislead the test for terms."""
    group_names: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True, eq=False)
class Estimate:
    evidence: Evidence
    fit: Fit
    """Its effects are the terms. Its other figures are those of `model`, without the wild rows."""
    model: Model
    noise: float
    own_scale: bool = False
    """Whether the level and the offsets were moved to match the user's results for the canaries."""
    reported: Floats = field(default_factory=lambda: np.empty(0))
    """The model's `results` with their offsets still on."""
    large_offsets: dict[str, float] = field(default_factory=dict)
    """The whole offset of each lab, or of each plate or batch, where it exceeds the noise."""

    @property
    def level_in_words(self) -> str:
        """What the offsets are measured from."""
        return "your own results" if self.own_scale else "the overall mean"

    @property
    def wild(self) -> Flags:
        wild = np.zeros(len(self.evidence.typical), np.bool_)
        wild[list(self.fit.wild)] = True
        return wild

    @property
    def effects(self) -> tuple[Effect, ...]:
        return self.fit.effects

    @property
    def r2(self) -> float:
        """Over all typical rows, the wild ones too."""
        seen, typical, wild = self.evidence.seen, self.evidence.typical, self.wild
        if not (wild & typical).any():
            return self.fit.held_out_r2
        values = seen.values - seen.shifts(self.fit.offsets)
        known = typical & ~np.isnan(values)
        kept = (1 - self.fit.held_out_r2) * values[known & ~wild].var() * np.sum(known & ~wild)
        errors = values[known & wild] - self.model.expected(seen.rows[known & wild])
        return float(1 - (kept + errors @ errors) / (values[known].var() * known.sum()))


def estimate(task: Task, evidence: Evidence) -> Estimate:
    """Extreme results are set aside, unless a model that keeps them predicts them when held out."""
    cautious, seen = _attempt(task, evidence), evidence.seen
    wild = np.flatnonzero(cautious.wild)
    if len(wild) < 2:
        return cautious
    misses = np.abs(seen.values[wild] - cautious.model.expected(seen.rows[wild]))
    tried = misses <= _LIKE_THE_REST * np.median(misses)
    trusted = np.ones(len(seen.values), np.bool_)
    trusted[wild[~tried]] = False
    trusting = _attempt(task, replace(evidence, seen=replace(seen, trusted=trusted)))
    if trusting.fit.held_out is None:
        return cautious
    errors = np.abs(trusting.fit.held_out[wild[tried]])
    predicted = np.count_nonzero(errors < 0.75 * misses[tried])
    return trusting if predicted >= max(2, np.count_nonzero(errors >= 0) / 3) else cautious


def _attempt(task: Task, evidence: Evidence) -> Estimate:
    seen = evidence.seen
    if task.by_terms:
        fit, tree = find_terms(
            task, replace(seen, values=np.where(evidence.repeats, np.nan, seen.values))
        )
        wild = np.isin(np.arange(len(seen.values)), fit.wild)
        if evidence.repeats.any():
            wild |= evidence.repeats & wild_rows(seen, raw_deviations(seen))
    else:
        wild = wild_rows(seen, raw_deviations(seen))
        fit, tree = without_data(replace(seen, values=np.where(wild, np.nan, seen.values))), None
    fit = replace(fit, wild=tuple(np.flatnonzero(wild).tolist()))
    usable = ~np.isnan(seen.values) & ~wild
    model = Model(
        task.space,
        task.response,
        fit.model,
        seen.rows[:0],
        np.empty(0),
        None,
        tree,
        task.labels,
        task.span,
    )
    plain = Estimate(evidence, fit, model, fit.noise)
    enough = np.count_nonzero(usable & evidence.typical & (seen.sides == 0)) >= _FEWEST_ROWS
    if not task.by_terms and not enough:
        raise InputError(f"A model needs at least {_FEWEST_ROWS} results that are plain numbers.")
    if not task.by_terms:
        return _with_surface(task, plain, usable)
    factors = worth_smoothing(task, seen, fit, usable & ~evidence.repeats) if enough else ()
    if not len(factors):
        return plain
    smooth = _with_surface(replace(task, suspects=np.asarray(factors)), plain, usable)
    return smooth if _predicts_better(smooth, plain) else plain


def _with_surface(task: Task, plain: Estimate, usable: Flags) -> Estimate:
    seen, typical = plain.evidence.seen, plain.evidence.typical
    points = task.space.factors.unpack(seen.rows[usable])
    groups = np.array([group[usable] for group in seen.groups], np.int64).reshape(-1, len(points))
    units = seen.identities.copy()
    if seen.factors > 20:  # among few factors, a pair is no closer than other rows are
        units[seen.pairs[:, 1]] = units[seen.pairs[:, 0]]
    measured = Measured(
        points, seen.values[usable], seen.sides[usable], groups, units[usable], typical[usable]
    )
    fitted = fit_surface(describe(task.space.factors, task.suspects, points), measured)
    errors = np.full(len(usable), np.nan)
    errors[usable] = measured.values - np.clip(fitted.held_out, *(task.span or (None, math.inf)))
    errors[seen.sides * errors < 0] = 0  # past a limit such as "<0.1"
    scored = typical & ~np.isnan(errors)
    levelled = (seen.values - seen.shifts(fitted.offsets))[scored]
    square, variance = float(np.mean(errors[scored] ** 2)), float(levelled.var(ddof=1))
    if task.balanced and len(points) <= _MOST_BALANCED:
        # In a balanced design, a row that is held out lies further from the rest than most rows do.
        fresh = task.space.draw(Coins.from_key(bytes(32)), _FRESH_ROWS)
        if len(fresh := fresh[~np.isin(bits.keys(fresh), bits.keys(seen.rows))]) > _FRESH_ROWS / 2:
            doubt = fitted.surface.doubt(task.space.factors.unpack(fresh))
            square *= float(np.clip(doubt / fitted.doubt, 0.6, 1))
    fit = replace(
        plain.fit,
        held_out_r2=1 - square / variance if np.ptp(measured.values) and variance else 0.0,
        offsets=fitted.offsets,
        rows_used=len(fitted.surface.rows),
        unexplained=0.0,
        held_out=errors,
    )
    if not task.by_terms:
        mean, margin = float(levelled.mean()), 1.96 * math.sqrt(variance / len(levelled))
        fit = replace(fit, effects=(Effect((), mean, mean - margin, mean + margin),))
    model = replace(plain.model, surface=fitted.surface, tree=None)
    return Estimate(plain.evidence, fit, model, math.sqrt(square))


def _predicts_better(smooth: Estimate, plain: Estimate) -> bool:
    """The terms were chosen with the help of every row, so their own figure is a little kind."""
    ours, theirs = smooth.fit.held_out, plain.fit.held_out
    if len(plain.effects) == 1 and smooth.fit.held_out_r2 < USEFUL_R2 / 5:
        return False
    if ours is None or theirs is None or plain.model.tree is not None:
        return smooth.fit.held_out_r2 > plain.fit.held_out_r2
    gains = (theirs**2 - ours**2)[plain.evidence.typical]
    gains = gains[~np.isnan(gains)]
    return bool(gains.mean() * math.sqrt(len(gains)) > -gains.std())
