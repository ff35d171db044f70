"""Several questions under one ε for each respondent."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from chary.core import checks
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.stored import Kind, Stored
from chary.core.tables import as_table
from chary.core.types import Indices
from chary.inject.domains.arguments import MAX_EPSILON
from chary.inject.domains.columns import answered
from chary.inject.domains.declared import Domain, as_domain
from chary.inject.mechanisms.schemes import Scheme, best_scheme

NOT_ASKED = -1


class Questionnaire(msgspec.Struct, Stored, frozen=True):
    """A scheme for each of several questions. `questionnaire` makes one.

    It is public. Devices and the server must use the same one, so `save` it and send it along.

    Args:
        schemes: Each question's scheme, by name.
        one_each: Each respondent reports on one question, drawn at random. Otherwise on all.
    """

    schemes: dict[str, Scheme]
    one_each: bool

    def __post_init__(self) -> None:
        checks.require(self.schemes, "A questionnaire needs at least one question.")

    @property
    def epsilon(self) -> float:
        """The local differential privacy of all that one respondent reports."""
        return total_epsilon([each.epsilon for each in self.schemes.values()], self.one_each)

    def randomize(self, answers: Any) -> dict[str, Any]:
        """The reports, by question. Each call spends ε again.

        Args:
            answers: One respondent's true answer to every question, by name. Or a table of many
                respondents, which gives a column for each question, with None where not asked.
        """
        if missing := [name for name in self.schemes if name not in answers]:
            raise InputError(f"There is no answer to {missing[0]!r}.")
        # All are drawn, so that a bad answer fails whichever question is sent.
        reports = {name: each.randomize(answers[name]) for name, each in self.schemes.items()}
        shapes = set(map(np.shape, reports.values()))
        checks.require(len(shapes) == 1, "Every question needs the same number of answers.")
        sent = self.withhold({name: np.atleast_1d(each) for name, each in reports.items()}, Coins())
        if shapes == {()}:
            return {name: int(each[0]) for name, each in sent.items() if each[0] != NOT_ASKED}
        return {name: with_gaps(each, each) for name, each in sent.items()}

    def estimate(self, reports: Any, *, confidence: float = 0.95) -> dict[str, Any]:
        """Each question's estimate, as `Scheme.estimate` gives it.

        Args:
            reports: A list of what `randomize` gave, or a table with a column for each question.
            confidence: The level of each interval.
        """
        table = as_table(reports, "The list of reports")
        return {
            name: each.estimate(
                each.read_reports(answered(table, name), name), confidence=confidence
            )
            for name, each in self.schemes.items()
        }

    def withhold(self, reports: dict[str, Indices], coins: Coins) -> dict[str, NDArray[Any]]:
        if not self.one_each:
            return reports
        asked = coins.integers(len(reports), len(next(iter(reports.values()))))
        return {
            name: np.where(asked == place, column, NOT_ASKED)
            for place, (name, column) in enumerate(reports.items())
        }


QUESTIONNAIRE = Kind("inject-questionnaire", 1, Questionnaire, max_bytes=32 << 20)


def with_gaps(cells: NDArray[Any], codes: Indices) -> NDArray[Any]:
    """The cells, with None where the question was not asked."""
    if codes.min() != NOT_ASKED:
        return cells
    cells = cells.astype(object)
    cells[codes == NOT_ASKED] = None
    return cells


def total_epsilon(spent: list[float], one_each: bool) -> float:
    """The question is drawn without a look at the answers, so the draw itself costs nothing."""
    return max(spent) if one_each else sum(spent)


def questionnaire(
    questions: Mapping[str, Domain | int | Iterable[Any]], epsilon: float, *, split: bool = False
) -> Questionnaire:
    """Schemes for several questions, with one ε for each respondent.

    Either each respondent reports on one random question with the whole ε, or on all of them with
    an equal part of it. This takes whichever gives the smaller errors.

    Args:
        questions: For each name, its categories, their number, or a `Range`.
        epsilon: The local differential privacy of all that one respondent reports.
        split: Always report on every question, so that answers can be related to each other.
    """
    checks.require(isinstance(questions, Mapping) and questions, "Give at least one question.")
    domains, count = {name: as_domain(each) for name, each in questions.items()}, len(questions)
    part = checks.positive(epsilon, "epsilon") / count
    parts = {name: best_scheme(domain, part) for name, domain in domains.items()}
    if split or count == 1 or epsilon > MAX_EPSILON:
        return Questionnaire(parts, False)
    wholes = {name: best_scheme(domain, epsilon) for name, domain in domains.items()}
    gain = sum(math.log(parts[name].error(count) / wholes[name].error(1)) for name in domains)
    return Questionnaire(wholes, True) if gain > 0 else Questionnaire(parts, False)
