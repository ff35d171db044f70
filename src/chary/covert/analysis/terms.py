"""The terms or the tree of a two-level response, by whichever method the plan calls for."""

import math
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from chary.core.types import Flags, Floats, Indices, Singles
from chary.covert import decoders
from chary.covert.decoders import junta
from chary.covert.learning.fitting import Effect, Fit, fit_terms
from chary.covert.learning.learner import learn
from chary.covert.learning.observations import Observations
from chary.covert.learning.polynomial import Polynomial
from chary.covert.learning.predictor import Predictor
from chary.covert.options.request import Request
from chary.covert.space import bits
from chary.covert.space.bits import Packed, Term
from chary.covert.space.rules import Space

Labels = tuple[float, float] | None

_NEAR_PERFECT = 0.99  # a held-out R² that leaves a tree nothing to add
_FEWEST_FOR_A_TREE = 200
_MANY_TERMS = 200
_BRIEF_EFFORT = 0.1
_FEW_ROWS = 128  # a surface costs little here, and the test for structure has little power
_FEW_FACTORS = 40
_MOST_SMOOTHED = 2000  # suspects
_MOST_TESTED = 1000  # rows in a block
_MOST_BLOCKS = 16


@dataclass(frozen=True, eq=False)
class Task:
    """What to learn, and what may be assumed."""

    space: Space
    response: str
    suspects: Indices
    by_terms: bool
    """Whether the rows are uniform over free two-level factors, as the test for terms needs."""
    labels: Labels = None
    span: tuple[float, float] | None = None
    request: Request = field(default_factory=Request)
    probing: decoders.Probing | None = None
    twins: tuple[Packed, Floats] | None = None
    """For a junta: the rows on which both labs agree, and their results."""
    effort: float = 1.0
    balanced: bool = False
    """Whether the rows may be a balanced design."""
    smooth: bool = True
    """Whether a surface may compete with the terms."""


def find_terms(task: Task, seen: Observations) -> tuple[Fit, decoders.Tree | None]:
    """For a two-valued response, a decision tree takes the terms' place if it predicts better."""
    request, tree = task.request, None
    if task.twins is not None and (exact := _exact_junta(task, seen, *task.twins)):
        return exact, None
    several_terms = request.max_terms != 1 and not request.junta
    paired = seen.relations is None or seen.relations.shape[1] == 2
    if task.labels and several_terms and paired and len(seen.rows) >= _FEWEST_FOR_A_TREE:
        tree = decoders.learn_tree(
            seen.rows, seen.values, seen.relations, seen.factors, task.suspects
        )
    if tree is None:
        return _fit(task, seen), None
    terms = tree.terms()
    # A good tree of this many terms leaves a long search for them little hope of doing better.
    if tree.r_squared > 0.5 and len(terms) > _MANY_TERMS:
        task = replace(task, effort=_BRIEF_EFFORT, request=replace(request, max_terms=None))
    fit = _fit(task, seen)
    if fit.held_out_r2 >= min(tree.r_squared, _NEAR_PERFECT):
        return fit, None
    return _fit_of(terms, seen, tree.r_squared, margin=np.nan), tree


def _fit(task: Task, seen: Observations) -> Fit:
    request = task.request
    if task.probing is None:
        return learn(
            seen,
            suspects=task.suspects.tolist(),
            max_degree=request.junta or request.max_degree,
            max_terms=request.max_terms,
            effort=task.effort,
        )
    values, members = _centred(seen, task.labels), seen.relations
    terms = decoders.decode(task.probing, seen.rows, values, members, seen.factors, task.suspects)
    # The decoders confirm what they return. The fit's own bar is too high for one long parity.
    return fit_terms(seen, terms, prune=len(terms) > 1)


def _centred(seen: Observations, labels: Labels) -> Floats:
    """The results as the decoders take them: +1 and -1, or real and without the offsets."""
    if labels is not None:
        return np.sign(seen.values - np.mean(labels))
    several = seen.groups and seen.groups[-1].any()
    return seen.values - seen.shifts(fit_terms(seen, []).offsets if several else ())


def _exact_junta(task: Task, seen: Observations, twins: Packed, values: Floats) -> Fit | None:
    terms = junta.truth_table(seen, twins, values, task.request.junta or 0)
    if terms is None:
        return None
    fit = _fit_of(terms, seen, 0.0, margin=0.0)
    known = ~np.isnan(seen.values)
    spread = float(np.var(seen.values[known])) if known.any() else 0.0
    return replace(fit, held_out_r2=1 - fit.noise**2 / spread if spread else 0.0)


def _fit_of(terms: dict[Term, float], seen: Observations, r2: float, margin: float) -> Fit:
    """The fit of terms whose sizes did not come from a regression."""
    order = [(), *sorted(filter(None, terms), key=lambda term: -abs(terms[term]))]
    sizes = np.array([terms.get(term, 0.0) for term in order])
    polynomial = Polynomial.of(seen.factors, order, sizes, np.empty((len(order), 0)), 0.0)
    known = ~np.isnan(seen.values)
    errors = polynomial.predict(seen.rows[known]) - seen.values[known]
    noise = float(np.sqrt(errors @ errors / max(len(errors), 1)))
    effects = tuple(
        Effect(term, size, size - margin, size + margin)
        for term, size in zip(order, sizes.tolist(), strict=True)
    )
    return Fit(effects, replace(polynomial, noise=noise), r2, (), (), len(errors), 0.0)


def worth_smoothing(task: Task, seen: Observations, fit: Fit, usable: Flags) -> Indices:
    """The factors in which the terms leave a pattern for a surface, which takes far longer.

    These are score tests: for many small main effects, and for smoothness in a few factors.
    """
    suspects, values, none = task.suspects, seen.values[usable], task.suspects[:0]
    special = task.probing is not None or task.request.junta or len(suspects) > _MOST_SMOOTHED
    settled = fit.noise <= 1e-6 * values.std() or (task.labels and len(values) > _MOST_TESTED)
    if special or settled or not task.smooth:
        return none
    alone = usable.copy()
    alone[seen.pairs[:, 1]] = False
    rows = np.flatnonzero(alone)
    rows = rows[np.sort(np.unique(seen.identities[rows], return_index=True)[1])]
    cheap = len(values) <= (_MOST_TESTED if len(suspects) <= _FEW_FACTORS else _FEW_ROWS)
    if cheap and not (task.labels and len(values) >= _FEWEST_FOR_A_TREE):
        return suspects

    def block(number: int) -> tuple[Floats, Singles]:
        own = rows[number * _MOST_TESTED :][:_MOST_TESTED]
        errors = Predictor(fit.model, fit.offsets).errors(seen, own)
        signs = 1 - 2 * bits.unpack(seen.rows[own], seen.factors).astype(np.float32)
        return (errors - errors.mean()) / (errors.std() or 1), signs

    errors, signs = block(0)
    sums = (errors.astype(np.float32) @ signs)[suspects]
    if (sums @ sums / len(errors) - len(suspects)) / math.sqrt(2 * len(suspects)) > 3:
        return suspects
    few: Indices = np.unique(fit.model.members)
    few = suspects if len(suspects) <= _FEW_FACTORS and not len(few) else few
    # For two values, a tree has tried such patterns already.
    if not 0 < len(few) <= _FEW_FACTORS or (task.labels and len(values) >= _FEWEST_FOR_A_TREE):
        return none
    # One block passes by luck 1 time in 7, and with many rows a needless surface costs the most.
    later = map(block, range(1, min(len(rows) // _MOST_TESTED, _MOST_BLOCKS)))
    blocks = chain([(errors, signs)], later)
    smooth = np.mean([_smoothness(errors, signs[:, few]) for errors, signs in blocks]) > 1
    return (suspects if len(suspects) <= _FEW_FACTORS else few) if smooth else none


def _smoothness(errors: Floats, signs: Singles) -> float:
    """The z-score of the likeness between the errors of rows that lie near each other."""
    near = np.exp(min(0.5, 2.5 / signs.shape[1]) * signs @ signs.T)
    near -= near.mean()
    np.fill_diagonal(near, 0)
    return float(errors @ near @ errors / (math.sqrt(2 * errors**2 @ near**2 @ errors**2) or 1))
