"""From vote counts to a certificate."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from scipy.special import bdtrc

from chary.certify.smoothing.noise import Noise
from chary.core.binomial import lower_bound
from chary.core.errors import InputError, UnsafeParameters

MAX_SAMPLES = 100_000

OUT_OF_RANGE = "the model's logits left the range that the service was calibrated for"
OUTSIDE_BOX = "the input is outside the card's box"
NO_SELECTION = "no class was selected with enough votes for a certificate"
NEAR_TIE = "the two best classes are too close to tell apart"
IN_DOUBT = "the input is too near a threshold of the model for its scores to be exact"
NO_MAJORITY = "no class has a clear majority of the votes"


class Tally(NamedTuple):
    """What a reply says: a lower bound on each class's votes, or why there is none."""

    counts: tuple[int, ...] = ()
    reason: str | None = None
    scores: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Verdict:
    """A label and the radius within which the smoothed classifier keeps it, or an abstention.

    Attributes:
        label: The class's position, or None if the service abstains or predicts a value.
        name: The class's name.
        votes: A lower bound on the leading class's votes.
        samples: The number of noisy copies that voted.
        radius: The certified radius. It is 0 for an abstention, and for a service without noise.
        norm: What the radius measures: "L2", "L1" or "Mahalanobis".
        error_probability: The most by which the claim may be wrong, as a probability.
        reason: Why the service abstains.
        counts: A lower bound on each class's votes, unless the service hides them.
        scores: The outputs, from a service that reveals them and adds no noise. On a near-tie
            its label may be either class.
        value: A regression's prediction. If it has several outputs, this is the first of `scores`.
    """

    label: int | None
    name: str | None
    votes: int
    samples: int
    radius: float
    norm: str | None
    error_probability: float
    reason: str | None = None
    counts: tuple[int, ...] | None = None
    scores: tuple[float, ...] | None = None
    value: float | None = None

    @property
    def certified(self) -> bool:
        return self.radius > 0


@lru_cache(maxsize=1 << 12)
def probability_bound(votes: int, samples: int, alpha: float) -> float | None:
    """A lower bound on the leading class's probability, or None to abstain.

    The bound is Clopper and Pearson's at level 0.99α. The class is chosen after seeing the counts,
    which the test at level 0.005α pays for: all classes with p ≤ ½ together pass it at most twice
    as often as one class with p = ½.
    """
    if votes < 1 or bdtrc(votes - 1, samples, 0.5) > 0.005 * alpha:
        return None
    return lower_bound(votes, samples, 0.99 * alpha)


def votes_needed(samples: int, alpha: float, probability: float = 0.5) -> int:
    """The fewest votes that certify `probability`. It is `samples` + 1 if none do."""

    def enough(votes: int) -> bool:
        return (probability_bound(votes, samples, alpha) or 0.0) >= probability

    return bisect_left(range(samples + 1), True, key=enough)


def check_attainable(noise: Noise, samples: int, alpha: float, radius: float | None) -> None:
    """Refuse a certificate that even a unanimous vote could not give."""
    probability = noise.probability(radius or 0.0)
    fewest = math.log(0.99 * alpha, probability) if probability < 1 else math.inf
    fewest = max(fewest, math.log(0.005 * alpha, 0.5))
    if samples < fewest:
        goal = f"a radius of {radius:g} under {noise}" if radius else "anything"
        mend = f"at least {math.ceil(fewest):,} votes" if fewest <= MAX_SAMPLES else "more noise"
        raise UnsafeParameters(
            f"{samples:,} votes cannot certify {goal} at alpha={alpha:g}. That takes {mend}."
        )


def check_radius(radius: float | None, noise: Noise | None) -> None:
    if radius is not None and noise is None:
        raise InputError("A radius needs noise: plain inference certifies nothing.")
    if radius is not None and not 0 <= radius < math.inf:
        raise InputError(f"A radius must be finite and not negative, not {radius}.")
