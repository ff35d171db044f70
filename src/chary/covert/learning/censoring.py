"""Regression in which some values are only known to lie past a limit (Tobin 1958)."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import special

from chary.core.types import Floats

_LEAST_NOISE = 1e-4  # of the spread; with no noise at all the likelihood has no maximum
_STEPS = 60


def tail_moments(past_limit: Floats) -> tuple[Floats, Floats]:
    """How a standard normal changes on learning that it exceeds -`past_limit`.

    Returns its new mean, and the share of its variance that is gone.
    """
    shift = math.sqrt(2 / math.pi) / special.erfcx(-past_limit / math.sqrt(2))
    return shift, np.clip(shift * (shift + past_limit), 0.0, 1.0)


def fit_censored(
    design: Floats, values: Floats, sides: NDArray[np.int8], ridge: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """The coefficients, each row's expected residual and information, and the noise.

    Newton's method on (coefficients / noise, 1 / noise), where the likelihood is concave (Olsen
    1978).
    """
    spread = float(values.std()) or 1.0
    joint = np.vstack([-design, values / spread])  # parameters @ joint are standardised residuals
    censored = sides != 0
    side = sides[censored].astype(np.float64)
    measured = max(len(values) - len(side), 1)
    # A weak prior keeps a term finite when every row on one side of it is censored.
    penalty = np.append(ridge, len(values) * _LEAST_NOISE**2)
    prior = np.append(np.full(len(design), 1e-2), 0.0)

    def loss(parameters: Floats, held: Floats) -> float:
        if parameters[-1] <= 0:
            return math.inf
        errors = parameters @ joint
        return float(
            (errors[~censored] @ errors[~censored] + held @ parameters**2) / 2
            - special.log_ndtr(-side * errors[censored]).sum()
            - measured * math.log(parameters[-1])
        )

    parameters = np.append(np.zeros(len(design)), 1.0)
    information = np.ones(len(values))
    for _ in range(_STEPS):
        held = penalty + prior / max(parameters[-1], 1.0) ** 2
        errors = parameters @ joint
        shift, information[censored] = tail_moments(-side * errors[censored])
        errors[censored] = side * shift
        gradient = joint @ errors + held * parameters
        gradient[-1] -= measured / parameters[-1]
        curvature = (joint * information) @ joint.T + np.diag(held)
        curvature[-1, -1] += measured / parameters[-1] ** 2
        step = np.linalg.solve(curvature, gradient)
        if gradient @ step < 1e-6:
            break
        before = loss(parameters, held)
        while loss(parameters - step, held) > before:
            step /= 2
        parameters = parameters - step
    noise = spread / float(parameters[-1])
    return parameters[:-1] * noise, errors * noise, information, noise
