"""What can be asked of a randomised yes or no: its prevalence, and its logistic regression."""

from collections.abc import Mapping, Sequence

import numpy as np

from chary.core.categories import MISSING, category_key, distinct, holds_numbers, one_hot
from chary.core.errors import InputError
from chary.core.tables import Table, is_missing
from chary.core.types import Flags, Floats
from chary.inject.domains.columns import full_numbers
from chary.inject.domains.declared import BLANK, Categories, Domain, observed_categories
from chary.inject.estimators.estimates import Estimate
from chary.inject.estimators.logistic import MAX_TERMS, fit_logistic
from chary.inject.estimators.regression import unidentified
from chary.inject.mechanisms.designs import Design
from chary.inject.survey.questions import Question, Sampling, as_vector


class Prevalence(Question):
    quantity, bounds = "prevalence", (0.0, 1.0)

    def __init__(self, name: str, answers: Flags, design: Design) -> None:
        self.labels, self.answers, self.design = (name,), answers, design

    def face_value(self, sampling: Sampling) -> Floats:
        return np.array([sampling.weights @ self.answers[sampling.rows]])

    def answer(self, on: Sampling) -> Estimate[Floats]:
        return as_vector(self.design.prevalence(self.answers[on.rows], on.weights, on.confidence))


class Logistic(Question):
    quantity = "coefficient"

    def __init__(
        self, table: Table, predictors: Mapping[str, Domain | None], answers: Flags, design: Design
    ) -> None:
        self.answers, self.design = answers, design
        self.baselines: list[str] = []
        terms: dict[str, Floats] = {}
        for name, domain in predictors.items():
            if isinstance(domain, Categories) or not (domain or _is_numeric(table, name)):
                terms |= self._indicators(table, name, domain)
            else:
                terms[name] = domain.read(table, name) if domain else full_numbers(table, name)
        self.labels, self.features = ("(intercept)", *terms), np.column_stack(list(terms.values()))

    def _indicators(self, table: Table, name: str, domain: Domain | None) -> dict[str, Floats]:
        """One for each category but the baseline: the first declared, or else the commonest."""
        if isinstance(domain, Categories):
            labels, codes = list(map(str, domain.names)), domain.encode(table, name)
        else:
            labels, codes = observed_categories(table, name)
        seen, codes = np.unique(codes, return_inverse=True)
        if not 2 <= len(seen) <= MAX_TERMS:
            raise InputError(
                f"The predictor {name!r} has {len(seen):,} categories. It needs 2 to {MAX_TERMS}."
            )
        baseline = 0 if domain else int(np.bincount(codes).argmax())
        self.baselines.append(f"{name}={labels[seen[baseline]]}")
        columns = one_hot(codes, len(seen)).T
        return {f"{name}={labels[k]}": columns[i] for i, k in enumerate(seen) if i != baseline}

    def answer(self, on: Sampling) -> Estimate[Floats]:
        answers, design = self.answers[on.rows], self.design
        overall = design.prevalence(answers, on.weights, on.confidence)
        if overall.value is None:
            return unidentified(len(self.labels), on.confidence, overall.notes[0], design.name)
        return fit_logistic(
            self.features[on.rows], answers, on.weights, design.yes_without_trait, design.slope,
            on.confidence,
        )  # fmt: skip


def _is_numeric(table: Table, name: str) -> bool:
    return holds_numbers(distinct(table.raw(name))[0])


def complete_cases(
    table: Table, names: Sequence[str], declared: Mapping[str, Domain | None]
) -> Table:
    """The rows with a value in each column. A design's chances hold for any choice of people."""
    complete = np.ones(len(table), bool)
    for name in names:
        values, positions = distinct(table.raw(name))
        domain = declared.get(name)
        if isinstance(domain, Categories):
            known = (
                domain.look_up([BLANK if value != value else str(value) for value in values]) >= 0
            )
        else:
            known = np.zeros(len(values), bool)
        # "None" or "NA" can name a category, but not a number or a yes or no.
        worded = name != names[-1] and not _is_numeric(table, name)
        absent = [
            category_key(value) == MISSING or (not worded and is_missing(str(value)))
            for value in values
        ]
        complete &= (known | ~np.array(absent))[positions]
    if not complete.any():
        raise InputError(f"{table.source} has no row with a value in all of {', '.join(names)}.")
    return table.take(complete)
