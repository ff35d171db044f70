"""What an analysis found, and how far it can be trusted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from chary.core import checks
from chary.core.errors import InputError
from chary.core.types import Floats
from chary.covert import decoders
from chary.covert.analysis.estimation import Estimate
from chary.covert.analysis.exposure import Exposure, expose
from chary.covert.analysis.terms import Task
from chary.covert.designs.record import Design
from chary.covert.learning.budget import coarsely
from chary.covert.learning.fitting import Effect
from chary.covert.models import contrasts, ranking
from chary.covert.models.contrasts import Contrast
from chary.covert.models.model import Model
from chary.covert.models.ranking import Combination, Measurement
from chary.covert.sheets.results import Results
from chary.covert.space.bits import Term
from chary.covert.space.factors import Columns
from chary.covert.space.gaps import gap_in_words
from chary.covert.verification.verdict import Verification

_SOUND_R2 = 0.5
_SOUND_SHARE = 0.75


@dataclass(frozen=True)
class SetAside:
    """A result that the model does not use."""

    id: str
    changes: str
    value: float
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    study: Design | None
    """None for a table that was measured some other way."""
    results: Results
    task: Task
    estimate: Estimate
    verification: Verification
    failed: int
    """Rows without a result."""
    set_aside_rows: tuple[SetAside, ...]
    """Results that are impossible, or far from all others and not predictable when held out."""

    def __repr__(self) -> str:
        return f"Finding(held_out_r2={self.held_out_r2:.3f}, verified={self.verified})"

    @property
    def model(self) -> Model:
        """What predicts, and can be saved."""
        return self.estimate.model

    @property
    def terms(self) -> dict[Term, float]:
        """{(3, 17): 0.8} is 0.8 * (-1)**(x[3] + x[17]), and () is the constant.

        Only free two-level factors have terms. For any space, see `level_effects`.
        """
        return self.estimate.fit.terms

    @property
    def effects(self) -> tuple[Effect, ...]:
        """The terms with their 95% intervals: the constant, then the largest first."""
        return self.estimate.effects

    @cached_property
    def level_effects(self) -> list[Contrast]:
        """What each level does to the baseline row, such as the wild type. The largest is first."""
        return contrasts.level_effects(self.model)

    @cached_property
    def pair_effects(self) -> list[Contrast]:
        """What pairs of the largest changes add beyond their sum, where that is clearly not 0."""
        return contrasts.pair_effects(self.model, self.level_effects)

    def predict(self, rows: Any) -> Floats:
        """The mean result of each row. For a two-valued response, the likelier value.

        Args:
            rows: A data frame, a dict of columns, a file, a list of variants, or a 0/1 matrix.
        """
        return self.model.predict(rows)

    def interval(self, rows: Any) -> tuple[Floats, Floats]:
        """The 95% prediction interval for one new result of each row.

        Args:
            rows: As for `predict`.
        """
        return self.model.interval(rows)

    @cached_property
    def held_out_r2(self) -> float:
        """How well the model predicts rows that it was not fitted to, wild results included."""
        return self.estimate.r2

    @property
    def kept_r2(self) -> float:
        """The same without the results that were set aside."""
        return self.estimate.fit.held_out_r2

    @property
    def noise(self) -> float:
        """The standard deviation of one result about the model."""
        return self.estimate.noise

    @property
    def offsets(self) -> dict[str, float]:
        """How far each lab lies from the model's level, and each plate or batch beyond that.

        That level is the overall mean, or your own where the canaries show the two to differ.
        """
        groups = zip(self.estimate.evidence.group_names, self.estimate.fit.offsets, strict=False)
        return {
            names[at]: size
            for way, (names, sizes) in enumerate(groups)
            if len(sizes) > 1 or (way == 0 and self.estimate.own_scale)
            for at, size in sizes.items()
        }

    @property
    def calibration(self) -> str | None:
        """A warning that names the labs, plates or batches whose offsets exceed the noise."""
        large = sorted(self.estimate.large_offsets.items(), key=lambda item: -abs(item[1]))
        if not large:
            return None
        named = [
            f"{name} reads {abs(size):.3g} too {'high' if size > 0 else 'low'}"
            for name, size in large
        ]
        level = self.estimate.level_in_words
        return (
            f"Large offsets from {level}: {_first_few(named)}. Predictions and the best measured "
            f"rows are corrected to match {level}."
        )

    @property
    def set_aside(self) -> int:
        """How many results were too wild, or impossible, to be used."""
        return len(self.set_aside_rows)

    @property
    def verified(self) -> bool:
        """Whether `verification.bound` holds whatever the labs did, and beats a constant."""
        return self.verification.verified

    @property
    def informative(self) -> bool:
        """Whether there is a term, or the predictions beat the mean by more than luck would."""
        lucky = min(max(0.05, 6 / max(self.estimate.fit.rows_used, 1)), 0.4)
        return len(self.model.used) > 0 and (len(self.effects) > 1 or self.kept_r2 > lucky)

    @property
    def enough_data(self) -> bool:
        """False if nothing stands out, or if much of the response is still unexplained."""
        fit = self.estimate.fit
        short = self.study is not None and fit.rows_used < self.study.plan.rows_needed
        return (
            self.informative
            and fit.enough_data
            and not (short and self.kept_r2 < self._expected_r2)
        )

    @property
    def _expected_r2(self) -> float:
        """Somewhat less than what the declared noise allows, or one half if none was declared."""
        request = self.task.request
        if self.study is None or self.model.response != self.study.responses[0]:
            return _SOUND_R2
        if request.flip_rate is not None:
            return _SOUND_SHARE * (1 - 2 * request.flip_rate) ** 2
        if request.noise is None or self.noise == 0 or self.model.surface is not None:
            return _SOUND_R2
        return _SOUND_SHARE * (1 - (request.noise / self.noise) ** 2 * (1 - self.kept_r2))

    @property
    def suggested_budget(self) -> int | None:
        """A number of rows in all to try next, if these were not enough."""
        if self.enough_data:
            return None
        planned = 0 if self.study is None else self.study.plan.budget
        return max(planned, coarsely(2 * len(self.results.values)))

    @property
    def advice(self) -> str | None:
        """If the data were not enough, why, and how many rows to try."""
        if self.enough_data:
            return None
        if not self.informative:
            cause = "nothing stands out from the noise, though there may be nothing to find"
        else:
            cause = f"{min(1 - self.kept_r2, 1):.0%} of the variance is unexplained"
        return f"Not enough data: {cause}. Try {self.suggested_budget:,} rows in all."

    @property
    def avoided(self) -> list[str]:
        """The pairs of levels that a fitted table avoids, and that no pick has."""
        return [gap_in_words(self.model.factors, gap) for gap in self.model.gaps]

    @property
    def caution(self) -> str | None:
        """For a fitted table, what its picks leave out, or that no rule limits them."""
        space = self.model.space
        if pairs := self.avoided:
            return (
                f"The table avoids {_first_few(pairs)}. So do the best untested and "
                "suggested rows, in case such pairs cannot be made."
            )
        if self.study or space.forbidden or space.candidates is not None or space.mutational:
            return None
        return (
            "No combination is ruled out, so the picks may be any untested rows. If some cannot be "
            "made, forbid them or list the candidates."
        )

    @property
    def method(self) -> str:
        """What makes the predictions, in a sentence."""
        count = len(self.effects) - 1
        if self.model.tree is not None:
            return "The model is a decision tree."
        if self.model.surface is None:
            return f"The model is a sum of {len(self.model.polynomial.sizes) - 1:,} terms."
        words = "The model is a response surface (a Gaussian process) of many small effects."
        if not self.task.by_terms:
            return words
        return (
            f"{words} {count or 'None'} of its terms {'is' if count < 2 else 'are'} certain singly."
        )

    @cached_property
    def tree(self) -> decoders.Tree | None:
        """For a two-valued response, the learned decision tree or one that imitates the terms."""
        if self.model.tree is not None or self.model.labels is None or len(self.effects) == 1:
            return self.model.tree
        return decoders.distil_tree(self.terms, *self.model.labels)

    def best(self, count: int = 10, *, lowest: bool = False) -> list[Combination]:
        """The untested rows with the best predictions.

        Args:
            count: How many.
            lowest: Whether a low result is the better one.
        """
        count = checks.whole(count, "count", most=ranking.MAX_SUGGESTED)
        if not self.informative:
            return []
        return ranking.described(self.model, ranking.best_untested(self.model, count, lowest))

    def best_measured(self, count: int = 10, *, lowest: bool = False) -> list[Measurement]:
        """The rows with the best results, where repeats are averaged and offsets removed.

        Args:
            count: How many.
            lowest: Whether a low result is the better one.
        """
        count = checks.whole(count, "count")
        return ranking.best_measured(self.model, self.estimate.reported, count, lowest)

    def suggest(self, count: int, *, lowest: bool = False) -> Columns:
        """The next rows worth measuring on your own bench, as a dict of columns.

        They follow from the results, so whoever sees their recipes learns what you found.

        Args:
            count: How many.
            lowest: Whether a low result is the better one.
        """
        return ranking.suggest(self.model, count, lowest=lowest)

    @cached_property
    def exposure(self) -> Exposure:
        """What one lab could learn from its own sheet. This runs the learner again."""
        if self.study is None:
            raise InputError("A table that was measured outside a study has no lab to judge.")
        return expose(self.study, self.results, self.task, self.estimate)

    @property
    def held_out(self) -> tuple[Floats, Floats]:
        """Predicted and measured results, each predicted without its row wherever that was done."""
        seen, errors = self.estimate.evidence.seen, self.estimate.fit.held_out
        shown = ~np.isnan(seen.values if errors is None else errors) & ~self.estimate.wild
        values = seen.values[shown]
        return self.model.expected(seen.rows[shown]) if errors is None else values - errors[
            shown
        ], values


def _first_few(parts: list[str], most: int = 3) -> str:
    return "; ".join(parts[:most]) + f"; and {len(parts) - most:,} more" * (len(parts) > most)
