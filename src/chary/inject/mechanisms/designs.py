"""The classical randomised-response designs for one sensitive yes-or-no question."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chary.core import checks
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.tables import as_table
from chary.core.types import Flags, Floats
from chary.inject.domains.columns import private_column
from chary.inject.domains.yes_no import read_yes_no
from chary.inject.estimators.estimates import Estimate, unit_weights
from chary.inject.estimators.frequencies import Tally, observed_rates, shares_from

_REFUTED = (
    "One answer is rarer than the design alone would make it. The design is not as stated, or "
    "respondents did not follow it, so there is no estimate."
)


@dataclass(frozen=True)
class Design:
    """A way to ask a yes-or-no question so that any single answer can be denied.

    Args:
        name: What the design is called.
        yes_with_trait: The chance that someone with the sensitive trait answers yes.
        yes_without_trait: The chance that someone without it answers yes.
    """

    name: str
    yes_with_trait: float
    yes_without_trait: float

    def __post_init__(self) -> None:
        for name in ("yes_with_trait", "yes_without_trait"):
            checks.real(getattr(self, name), name, least=0, most=1)
        if abs(self.slope) < 1e-9:
            raise InputError(
                f"Under this {self.name}, a yes is as likely with the trait as without it, so the "
                "answers say nothing. Check its probabilities."
            )

    @property
    def slope(self) -> float:
        return self.yes_with_trait - self.yes_without_trait

    @property
    def epsilon(self) -> float:
        """The local differential privacy of one answer. Infinite if an answer can be proof."""
        low, high = sorted((self.yes_with_trait, self.yes_without_trait))
        if low == 0 or high == 1:
            return math.inf
        return math.log(max(high / low, (1 - low) / (1 - high)))

    def randomize(self, values: Any) -> Any:
        """The answer that a respondent who follows the design gives: True for yes.

        Args:
            values: Whether one respondent has the trait, or a list of such values.
        """
        with private_column(values, "yes or no") as (table, single):
            traits = read_yes_no(table, "value")[0]
        chances = np.where(traits, self.yes_with_trait, self.yes_without_trait)
        answers = Coins().uniform(len(traits)) < chances
        return bool(answers[0]) if single else answers

    def estimate(
        self, answers: ArrayLike, *, weights: ArrayLike | None = None, confidence: float = 0.95
    ) -> Estimate[float]:
        """The prevalence of the trait, with a Clopper-Pearson interval.

        Args:
            answers: Each respondent's answer: yes or no, True or False, or 1 or 0.
            weights: A survey weight for each respondent.
            confidence: The level of the interval.
        """
        said = read_yes_no(as_table({"answer": answers}, "The list of answers"), "answer")[0]
        return self.prevalence(said, unit_weights(weights, len(said)), confidence)

    def prevalence(self, answers: Flags, weights: Floats, confidence: float) -> Estimate[float]:
        # Where a yes speaks against the trait, the noes are what is counted for it.
        against = (answers != (self.slope > 0)).astype(np.intp)
        low, high = sorted((self.yes_with_trait, self.yes_without_trait))
        floors = np.array([low, 1 - high] if self.slope > 0 else [1 - high, low])
        seen = observed_rates(
            lambda each: np.bincount(against, each, 2).astype(float), len(answers), weights
        )
        found = shares_from(Tally(*seen, floors, high - low), (True, False), confidence)
        if found.value is None:
            return Estimate(None, 0.0, 1.0, confidence, self.name, (_REFUTED,))
        ends = float(found.low[0]), float(found.high[0])
        return Estimate(float(found.value[0]), *ends, confidence, self.name)


def warner(p: float) -> Design:
    """Warner's design: a spinner decides whether the question or its opposite is answered.

    Args:
        p: The chance of the question itself ("I have the trait"). It must not be ½.
    """
    return Design("Warner design", checks.probability(p, "p"), 1 - p)


def forced_response(yes: float, no: float) -> Design:
    """The forced-response design: dice tell some respondents to say yes, and some to say no.

    Args:
        yes: The chance of a forced yes.
        no: The chance of a forced no. All other respondents answer truthfully.
    """
    yes, no = checks.real(yes, "yes", least=0), checks.real(no, "no", least=0)
    checks.require(yes + no < 1, "The chances of a forced yes and no must sum to less than 1.")
    return Design("forced-response design", 1 - no, yes)


def unrelated_question(p: float, prevalence: float) -> Design:
    """The unrelated-question design: some respondents answer a harmless question instead.

    Args:
        p: The chance of the sensitive question.
        prevalence: The known share of yes to the harmless question.
    """
    harmless = checks.real(prevalence, "prevalence", least=0, most=1)
    by_chance = (1 - checks.probability(p, "p")) * harmless
    return Design("unrelated-question design", min(1.0, p + by_chance), by_chance)


def crosswise(prevalence: float) -> Design:
    """The crosswise design: respondents say whether two of their answers are the same.

    One question is sensitive and one harmless. "Same" (both yes, or both no) counts as yes.

    Args:
        prevalence: The known share of yes to the harmless question. It must not be ½.
    """
    return Design("crosswise design", checks.probability(prevalence, "prevalence"), 1 - prevalence)
