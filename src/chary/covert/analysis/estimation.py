"""From one learning round's results to a model, by whichever method the plan calls for."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from chary.covert import decoders
from chary.covert.decoders import junta
from chary.covert.learning.fitting import Effect, Fit, fit_terms
from chary.covert.learning.learner import learn
from chary.covert.learning.observations import Floats, Observations
from chary.covert.learning.polynomial import Polynomial
from chary.covert.learning.relations import Relations
from chary.covert.models.model import Model
from chary.covert.sheets.results import Results
from chary.covert.space.bits import Term
from chary.covert.studies.study import Study

Labels = tuple[float, float] | None

_NEAR_PERFECT = 0.99  # a held-out R² that leaves a tree nothing to add
_FEWEST_FOR_A_TREE = 200
_MANY_TERMS = 200
_BRIEF_EFFORT = 0.1


@dataclass(frozen=True)
class Estimate:
    round: int
    fit: Fit
    model: Model
    plates: tuple[str, ...]
    """The names of the groups in the second of `fit.offsets`."""


def estimate(study: Study, number: int, results: Results, labels: Labels) -> Estimate:
    """Learn from round `number` alone, so that the checks' rows play no part in the model."""
    seen, plates = _observations(study, number, results, labels)
    fit = _exact_junta(study, seen, results.values) if study.request.junta else None
    fit, tree = _terms_or_tree(study, seen, labels) if fit is None else (fit, None)
    primary = results.response == study.responses[0]
    span = study.request.response_range if primary else None
    model = Model(study.factors, results.response, fit.model, tree, labels, span)
    return Estimate(number, fit, model, plates)


def plate_names(study: Study, plates: NDArray[np.str_]) -> NDArray[np.str_]:
    """Each row's plate. Two labs' plates of one name are two plates."""
    labs = (np.arange(len(study.rows)) % study.labs + 1).astype(str)
    return np.strings.add(np.strings.add("lab ", labs), np.strings.add(", plate ", plates))


def _observations(
    study: Study, number: int, results: Results, labels: Labels
) -> tuple[Observations, tuple[str, ...]]:
    rows = study.round_rows(number)
    groups, plates = [], np.empty(0, np.str_)
    if labels is None:
        groups.append(np.arange(rows.start, rows.stop) % study.labs)
        if results.plates is not None:
            plates, which = np.unique(plate_names(study, results.plates)[rows], return_inverse=True)
            groups.append(which)
    relations = Relations(study.members[number]) if study.members.shape[1] else None
    seen = Observations(
        study.rows[rows],
        len(study.factors),
        results.values[rows],
        relations,
        tuple(groups),
        results.censored[rows],
    )
    return seen, tuple(plates.tolist())


def _fit(study: Study, seen: Observations, labels: Labels, effort: float = 1.0) -> Fit:
    plan, request = study.plan, study.request
    if plan.probing is None:
        return learn(
            seen,
            suspects=study.suspects.tolist(),
            max_degree=request.junta or request.max_degree,
            max_terms=request.max_terms if effort == 1 else None,
            effort=effort,
        )
    members = None if seen.relations is None else seen.relations.members
    values = _centred(seen, labels)
    terms = decoders.decode(plan.probing, seen.rows, values, members, seen.factors, study.suspects)
    if study.cover != "split":
        seen = replace(seen, relations=None)
    # The decoders confirm what they return. The fit's own bar is too high for one long parity.
    return fit_terms(seen, terms, prune=len(terms) > 1)


def _centred(seen: Observations, labels: Labels) -> Floats:
    """The results as the decoders take them: +1 and -1, or real and without the offsets."""
    if labels is not None:
        return np.sign(seen.values - np.mean(labels))
    values = seen.values.copy()
    if seen.groups and seen.groups[-1].any():
        for group, offsets in zip(seen.groups, fit_terms(seen, []).offsets, strict=True):
            values -= [offsets.get(level, 0.0) for level in group.tolist()]
    return values


def _terms_or_tree(
    study: Study, seen: Observations, labels: Labels
) -> tuple[Fit, decoders.Tree | None]:
    """For a two-valued response, a decision tree takes the terms' place if it predicts better."""
    request, tree = study.request, None
    several_terms = request.max_terms != 1 and not request.junta
    if labels and several_terms and study.plan.width <= 2 and len(seen.rows) >= _FEWEST_FOR_A_TREE:
        members = None if seen.relations is None else seen.relations.members
        tree = decoders.learn_tree(seen.rows, seen.values, members, seen.factors, study.suspects)
    if tree is None:
        return _fit(study, seen, labels), None
    terms = tree.terms()
    # A good tree of this many terms leaves a long search for them little hope of doing better.
    hopeless = tree.r_squared > 0.5 and len(terms) > _MANY_TERMS
    fit = _fit(study, seen, labels, _BRIEF_EFFORT if hopeless else 1.0)
    if fit.held_out_r2 >= min(tree.r_squared, _NEAR_PERFECT):
        return fit, None
    return _fit_of(terms, seen, tree.r_squared, margin=np.nan), tree


def _exact_junta(study: Study, seen: Observations, values: Floats) -> Fit | None:
    first, second = values[study.twin_rows].reshape(-1, 2).T
    both = np.where(np.isnan(second), np.nan, first)  # `check_labs` raises if they differ
    twins = study.rows[study.twin_rows][::2]
    terms = junta.truth_table(seen, twins, both, study.request.junta or 0)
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
