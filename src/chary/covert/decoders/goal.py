"""What the user wants found, and how strong that makes the signal in a relation."""

import math
from dataclasses import dataclass

from chary.covert.learning.budget import ASSUMED_DEGREE

ASSUMED_FLIP_RATE = 0.01
"""The noise that one lab plans for when the user states none. It could not afford more."""
SMALLEST_TERM = 0.5


@dataclass(frozen=True)
class Goal:
    suspects: int
    """How many factors the terms may use."""
    max_degree: int | None = None
    max_terms: int | None = None
    noise: float | None = None
    """A standard deviation, on the scale where the smallest term is SMALLEST_TERM."""
    flip_rate: float | None = None
    tau: float | None = None
    """Find every term at least this large, as a share of half the response's range."""
    delta: float = 0.05
    """The chance of missing any such term."""
    probes: str | None = None

    @property
    def degree(self) -> int:
        return min(self.max_degree or ASSUMED_DEGREE, self.suspects)

    @property
    def terms(self) -> int:
        return self.max_terms or 1

    @property
    def noise_unknown(self) -> bool:
        return self.noise is None and self.flip_rate is None

    @property
    def exact(self) -> bool:
        """Whether the user said that there is no noise."""
        return not self.noise and not self.flip_rate and 0 in (self.noise, self.flip_rate)

    @property
    def term_size(self) -> float:
        """The largest term's correlation with the results; a relation of w rows carries its w-th
        power. The terms are taken to be equal, which is the worst case for the largest."""
        if self.tau is not None:
            return self.tau
        noise = (self.noise or 0) / SMALLEST_TERM
        unflipped = 1 - 2 * (ASSUMED_FLIP_RATE if self.noise_unknown else self.flip_rate or 0)
        size = 1 / math.hypot(math.sqrt(self.terms), noise)
        if self.terms == 1 and noise:
            # Under light noise, the sign of a lone term is worth more than its value.
            size = max(size, math.erf(1 / noise / math.sqrt(2)))
        return max(unflipped * size, 1e-9)
