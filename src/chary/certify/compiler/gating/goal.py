"""How much doubt a model can afford."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chary.certify.compiler.lowering import Lowered
from chary.certify.model.schema import Schema
from chary.core.types import Floats

_BORDERLINE = 0.05  # the share of leads from which the density of near-ties is estimated
_PLAIN_DOUBT = 2.0**-11  # of the outputs' typical size, when they are given without votes


class Gated(NamedTuple):
    lowered: Lowered
    #: The share of the votes that the doubt is expected to cost.
    lost: float
    #: What the card must say of the inputs, if thresholds were moved.
    schema: Schema | None = None


@dataclass(frozen=True, eq=False)
class Goal:
    """Typical inputs with their noise and exact logits, and the share of votes that may be lost.

    With `values`, the client gets the outputs themselves, and not a class that they decide.
    """

    inputs: Floats
    logits: Floats
    loss: float
    noisy: bool
    values: bool

    @cached_property
    def leads(self) -> Floats:
        """By how much each winner wins."""
        if self.logits.shape[1] == 1:
            return np.abs(self.logits[:, 0])
        return np.asarray(np.diff(np.sort(self.logits, axis=1)[:, -2:], axis=1)[:, 0])

    @cached_property
    def size(self) -> float:
        return math.sqrt(np.mean(self.logits**2)) or 1.0

    @cached_property
    def doubt(self) -> float:
        """The doubt that every sample may carry."""
        if not self.noisy:
            return _PLAIN_DOUBT * self.size
        near = float(np.quantile(self.leads, _BORDERLINE)) or self.size / 100
        return near * self.loss / _BORDERLINE

    def blurred_by(self, doubts: Floats | float) -> float:
        """The share of the samples whose doubt is too large for their values to be given out."""
        return float(np.mean(doubts > np.full(len(self.leads), 16 * self.doubt)))

    def lost_to(self, doubts: Floats | float) -> float:
        """The share of the samples whose doubt hides their winner, or blurs their values."""
        if self.values:
            return self.blurred_by(doubts)
        return float(np.mean((self.leads > 0) & (self.leads <= doubts)))
