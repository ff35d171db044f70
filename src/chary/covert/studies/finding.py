"""What a study found, and how far it can be trusted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from chary.core.files import StrPath
from chary.covert import decoders
from chary.covert.analysis.estimation import Estimate
from chary.covert.analysis.exposure import Exposure, expose
from chary.covert.learning.budget import coarsely
from chary.covert.learning.fitting import Effect
from chary.covert.models.model import Model
from chary.covert.models.ranking import Combination, best_untested
from chary.covert.sheets.results import Floats, Results
from chary.covert.space.bits import Term
from chary.covert.studies.study import Study
from chary.covert.verification.verdict import Verification

_SOUND_R2 = 0.5
_SOUND_SHARE = 0.75


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    study: Study
    results: Results
    estimate: Estimate
    verification: Verification
    failed: int
    """Rows without a result."""
    impossible: int
    """Results outside the declared range or the two values, which were not used."""

    def __repr__(self) -> str:
        return f"Finding({len(self.effects) - 1} terms, verified={self.verified})"

    @property
    def terms(self) -> dict[Term, float]:
        """{(3, 17): 0.8} is 0.8 * (-1)**(x[3] + x[17]), and () is the constant."""
        return self.estimate.fit.terms

    @property
    def effects(self) -> tuple[Effect, ...]:
        """The terms with their 95% intervals: the constant, then the largest first."""
        return self.estimate.fit.effects

    @property
    def model(self) -> Model:
        return self.estimate.model

    def predict(self, rows: ArrayLike) -> Floats:
        """The response of each row of zeros and ones. A two-valued one is one of its two values."""
        return self.model.predict(rows)

    @property
    def held_out_r2(self) -> float:
        """How well the model predicts results that it was not fitted to, as the labs gave them."""
        return self.estimate.fit.held_out_r2

    @property
    def noise(self) -> float:
        """The standard deviation of one result about the model."""
        return self.estimate.fit.noise

    @property
    def offsets(self) -> dict[str, float]:
        """How far each lab lies from the overall mean, and each plate beyond that."""
        labs, plates = (*self.estimate.fit.offsets, {}, {})[:2]
        named = {f"lab {lab + 1}": size for lab, size in labs.items() if len(labs) > 1}
        return named | {self.estimate.plates[plate]: size for plate, size in plates.items()}

    @property
    def set_aside(self) -> int:
        """How many results were too wild, or impossible, to be used."""
        return len(self.estimate.fit.wild) + self.impossible

    @property
    def verified(self) -> bool:
        """Whether `verification.bound` holds, whatever the labs did."""
        return self.verification.verified

    @property
    def enough_data(self) -> bool:
        """False if no term stands out, or if much of the response is still unexplained."""
        fit = self.estimate.fit
        short = fit.rows_used < self.study.plan.rows_needed
        return fit.enough_data and not (short and self.held_out_r2 < self._expected_r2)

    @property
    def _expected_r2(self) -> float:
        """Somewhat less than what the declared noise allows, or one half if none was declared."""
        request = self.study.request
        if self.model.response != self.study.responses[0]:
            return _SOUND_R2
        if request.flip_rate is not None:
            return _SOUND_SHARE * (1 - 2 * request.flip_rate) ** 2
        if request.noise is None or self.noise == 0:
            return _SOUND_R2
        return _SOUND_SHARE * (1 - (request.noise / self.noise) ** 2 * (1 - self.held_out_r2))

    @property
    def suggested_budget(self) -> int | None:
        """A budget to try next, if this one was not enough."""
        if self.enough_data:
            return None
        return max(self.study.plan.budget, coarsely(2 * len(self.study.rows)))

    @property
    def advice(self) -> str | None:
        if self.enough_data:
            return None
        if len(self.effects) == 1:
            cause = "no term stands out from the noise, though there may be none to find"
        else:
            cause = f"{min(1 - self.held_out_r2, 1):.0%} of the variance is unexplained"
        return f"Not enough data: {cause}. Try a budget of {self.suggested_budget:,} rows."

    @cached_property
    def tree(self) -> decoders.Tree | None:
        """For a two-valued response, the learned decision tree or one that imitates the terms."""
        if self.model.tree is not None or self.model.labels is None or len(self.effects) == 1:
            return self.model.tree
        return decoders.distil_tree(self.terms, *self.model.labels)

    def best(self, count: int = 10, *, lowest: bool = False) -> list[Combination]:
        """The untested combinations with the highest predicted response, or the `lowest`."""
        if len(self.model.polynomial.members) == 0 or not (self.effects[1:] or self.enough_data):
            return []
        tested = self.study.rows[~np.isnan(self.results.values)]
        return best_untested(self.model, tested, count, lowest)

    @cached_property
    def exposure(self) -> Exposure:
        """What one lab could learn from its own sheet. This runs the learner again."""
        return expose(self.study, self.results, self.estimate.fit, self.model.tree is not None)

    def report(self, path: StrPath, *, lowest: bool = False) -> None:
        """Write the HTML report, for its owner's eyes only."""
        from chary.covert.report import write_report

        write_report([self], path, lowest=lowest)
