"""How large each kind of CKKS noise can be."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from scipy.optimize import brentq
from scipy.special import k1

from chary.certify.circuit.chain import Pause, Stage
from chary.certify.circuit.layout import Layout
from chary.certify.circuit.plan import SCORE_NOISE, Program
from chary.certify.ckks.parameters import MAX_PRIME_BITS, NOISE_TAIL, mask_deviation
from chary.certify.protocol.refresh import Mix

_ERROR_DEVIATION = 3.25  # of the errors that SEAL adds to fresh ciphertexts and keys
_BOUNDS_BESIDE_LAYERS = 192  # for each slot: the folds, and the sums over terms, rivals and samples
_MOST_LEVELS = 25
# Of a refresh's four transforms in doubles, relative to the root mean square of the mask's slots.
_MASK_FLOAT_ERROR = 2.0**-47

Hops = Callable[[int], int]  # how many key switches a rotation takes


class NoiseModel:
    """The size of each kind of noise in a slot, as the radius of a disc.

    The squares of the primes add up to at most `levels` times that of a prime of `prime_bits`.
    """

    def __init__(
        self,
        layout: Layout,
        depth: int,
        prime_bits: int,
        special_bits: int,
        levels: float = _MOST_LEVELS,
    ) -> None:
        degree = 2 * layout.slots
        ciphertexts = layout.batches * max(layer.groups for layer in layout.layers)
        steps = sum(
            layout.baby + layout.diagonals(i) // layout.baby for i in range(len(layout.layers))
        )
        bounds = max(_BOUNDS_BESIDE_LAYERS, 7 * depth) + 2 * steps
        chance = NOISE_TAIL / (layout.slots * ciphertexts * bounds)
        self.fresh = _ERROR_DEVIATION * math.sqrt(-degree * math.log(chance))
        # A rounding error times the secret key: a product of two complex Gaussians, which exceeds
        # z times its deviation with probability 2z·K₁(2z).
        tail = brentq(lambda z: math.log(2 * z * k1(2 * z) / chance), 1, 100)
        self.rescale = float(tail * math.sqrt(degree / 12 * (1 + 2 * degree / 3)))
        # Key errors times digits. By Parseval, the digits' slots have a 2-norm below N·q/√2.
        digits = degree * math.sqrt(levels / 2) * 2.0 ** (prime_bits - special_bits)
        self._digits = self.fresh * digits
        # On the way to the client: a rescale, as much again for encrypting the mask, and doubles.
        mask = mask_deviation(1 << MAX_PRIME_BITS) * math.sqrt(degree)
        rounding = self.rounding(layout.slots)
        self.sent = math.sqrt(2) * self.rescale + _MASK_FLOAT_ERROR * mask + rounding
        # On the way back: encryption, and the encoding of the value, the mask and one constant.
        self.returned = self.fresh + 3 * rounding

    def pause(
        self,
        allowed: float,
        before: float,
        spread: float,
        mix: Mix | None = None,
        returned: float = 0.0,
    ) -> Pause:
        """The floors that keep a refresh's noise within `allowed`, after its `mix`."""
        magnified = math.sqrt(mix.terms) * (1 + mix.real) if mix else 1.0
        sent = self.sent * magnified / (0.875 * allowed)
        return Pause(before, sent, max(self.returned / (0.125 * allowed), returned), spread)

    def switch(self, summed: int = 1) -> float:
        """The noise of one key switch, in a sum of `summed` different slots."""
        return self._digits + self.rescale * math.sqrt(summed)

    @staticmethod
    def rounding(period: int, summed: int = 1) -> float:
        """The worst case of encoding a pattern, which has 2·period coefficients to round."""
        return period * math.sqrt(summed / 2)


def forced(stage: Stage, **changes: Any) -> Stage:
    """The stage with a refresh that the planner cannot leave out."""
    assert stage.pause
    return replace(stage, pause=replace(stage.pause, forced=True, **changes))


def tolerance_of(program: Program) -> float:
    """The error allowed on the last layer. In a runoff, a margin adds three outputs and a pick."""
    if not program.schedule:
        return SCORE_NOISE
    return program.schedule.margin_noise / (4 if program.election else 1)
