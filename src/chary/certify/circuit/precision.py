"""Bounds on CKKS noise, and the amplitudes that keep it within what the proof allows.

The *amplitude* of a ciphertext is the size, in its slots, of a value of 1. Every source of noise
has a fixed size in the slots, so each allowance becomes a floor under some amplitude.

The bounds make the usual assumption that rounding errors are uniform and independent. Under it,
all of them hold together except with probability NOISE_TAIL.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import k1

from chary.certify.circuit.layout import Layout
from chary.certify.ckks.parameters import NOISE_TAIL
from chary.certify.folds.enclosure import Fold
from chary.certify.folds.proof import Schedule
from chary.certify.model.network import Affine
from chary.core.errors import UnsafeParameters

MAX_ENERGY = 1.1  # the guard keeps the sum of a hidden layer's squares below this
PRODUCT_NOISE = 0.002  # in votes, on the selector's product with the counts

_ERROR_DEVIATION = 3.25  # of the errors that SEAL adds to fresh ciphertexts and keys
_BOUNDS_BESIDE_LAYERS = 192  # for each slot: the folds, and the sums over terms, rivals and samples
_FLOAT_ERROR = 2.0**-48  # of encoding, relative to the largest value
_MOST_LEVELS = 25


@dataclass(frozen=True)
class Stage:
    """One multiplication, after which primes may be dropped.

    A "plain" stage multiplies the amplitude by at least `factor`. A "square" squares it and
    multiplies by `factor`. A "product" multiplies it by the amplitude `partner` stages earlier.
    The floors are for the amplitude `before` a drop, `after` the stage, and after a drop. If
    the next stage carries this one's input over, `feeds` is the least gain that it needs for that.
    """

    kind: Literal["plain", "square", "product"]
    factor: float
    before: float
    after: float
    rescaled: float
    switches: int = 1
    partner: int = 0
    feeds: float = 0.0


class NoiseModel:
    """The size of each kind of noise in a slot, as the radius of a disc."""

    def __init__(self, layout: Layout, prime_bits: int, special_bits: int) -> None:
        degree = 2 * layout.slots
        ciphertexts = layout.batches * max(layer.groups for layer in layout.layers)
        steps = sum(
            layout.baby + layout.diagonals(i) // layout.baby for i in range(len(layout.layers))
        )
        chance = NOISE_TAIL / (layout.slots * ciphertexts * (_BOUNDS_BESIDE_LAYERS + 2 * steps))
        self.fresh = _ERROR_DEVIATION * math.sqrt(-degree * math.log(chance))
        # A rounding error times the secret key: a product of two complex Gaussians, which exceeds
        # z times its deviation with probability 2z·K₁(2z).
        tail = brentq(lambda z: math.log(2 * z * k1(2 * z) / chance), 1, 100)
        self.rescale = float(tail * math.sqrt(degree / 12 * (1 + 2 * degree / 3)))
        # Key errors times digits. By Parseval, the digits' slots have a 2-norm below N·q/√2.
        digits = degree * math.sqrt(_MOST_LEVELS / 2) * 2.0 ** (prime_bits - special_bits)
        self._digits = self.fresh * digits

    def switch(self, summed: int = 1) -> float:
        """The noise of one key switch, in a sum of `summed` different slots."""
        return self._digits + self.rescale * math.sqrt(summed)

    @staticmethod
    def rounding(period: int, summed: int = 1) -> float:
        """The worst case of encoding a pattern, which has 2·period coefficients to round."""
        return period * math.sqrt(summed / 2)


Hops = Callable[[int], int]  # how many key switches a rotation takes


def _norms(layer: Affine) -> tuple[float, float]:
    """The largest 1-norm and 2-norm of a row."""
    return (
        float(np.abs(layer.weights).sum(axis=1).max()),
        float(np.linalg.norm(layer.weights, axis=1).max()),
    )


def _switches(layout: Layout, layer: int, hops: Hops) -> tuple[int, int]:
    """The key switches on the way into a layer's products, and on the way out."""
    diagonals = layout.diagonals(layer)
    return min(layout.baby, diagonals) - 1, (diagonals - 1) // layout.baby * hops(layout.baby)


def doubling_steps(start: int, stop: int) -> list[int]:
    """The rotations that add up every `start`-th slot of a pattern of period `stop`."""
    return [start << power for power in range((stop // start).bit_length() - 1)]


def network_stages(
    layers: tuple[Affine, ...], layout: Layout, noise: NoiseModel, hops: Hops, tolerance: float
) -> tuple[float, list[Stage]]:
    """The input's amplitude and the stages that keep every output within `tolerance`.

    This holds for all inputs in [−1, 1], as long as each hidden layer's energy is within
    MAX_ENERGY. An error e in every hidden unit then moves an output by under 2.2·‖row‖₂·e.
    """
    share = tolerance / (3 * len(layers) + 1)
    small = share / 8
    weight = [1.0]
    for layer in layers[:0:-1]:
        weight.insert(0, weight[0] * 2.2 * _norms(layer)[1])
    sizes = [_norms(layer)[0] + np.abs(layer.bias).max() + 1 for layer in layers]
    if _FLOAT_ERROR * np.dot(weight, sizes) > 3 * small:
        raise UnsafeParameters(
            "This network magnifies small errors beyond what double precision can bound. "
            "Narrow the input box, use one hidden layer fewer, or train it with weight decay."
        )

    packing, (sum_norm, norm) = layout.packing, _norms(layers[0])
    period, plaintexts = packing.terms * packing.period, packing.ciphertexts * packing.lanes
    babies, giants = _switches(layout, 0, hops)
    sums = sum(map(hops, doubling_steps(packing.period, period)))
    encrypted = noise.fresh + noise.rounding(period, packing.ciphertexts)
    amplitude = weight[0] * (norm * encrypted + sum_norm * babies * noise.switch()) / share
    after = sums * noise.switch(packing.terms) + 2 * noise.rounding(layout.slots)
    stages = [
        Stage(
            "plain",
            weight[0] * plaintexts * noise.rounding(period, packing.terms) / share,
            weight[0] * giants * noise.switch(packing.terms) / small,
            weight[0] * after / share,
            weight[0] * (after + noise.rescale * math.sqrt(packing.terms)) / share,
            sums,
        )
    ]
    for index, layer in enumerate(layers[1:], start=1):
        babies, giants = _switches(layout, index, hops)
        squares = weight[index] * _norms(layer)[0]
        after = babies * noise.switch()
        # Each square is read once for every repeat of its unit among the diagonals.
        reads = MAX_ENERGY * (layout.diagonals(index) / layout.layers[index - 1].width + 3)
        stages += [
            Stage(
                "square",
                1.0,
                squares * noise.switch() / small,
                squares * after / share,
                squares * (after + noise.rescale) / share,
                babies + giants,
            ),
            Stage(
                "plain",
                weight[index] * reads * noise.rounding(layout.block) / share,
                weight[index]
                * (giants * noise.switch() + 2 * noise.rounding(layout.slots))
                / small,
                0.0,
                weight[index] * noise.rescale / share,
            ),
        ]
    return max(amplitude, 2.0**16), stages


def fold_stages(
    schedule: Schedule, selector: tuple[Fold, ...], layout: Layout, noise: NoiseModel, hops: Hops
) -> Iterator[Stage]:
    """The stages that keep each fold within its allowance."""
    folds = (*schedule.folds, *selector)
    # The proof adds allowances in quadrature. That is right for rescale noise alone, so the two
    # other kinds each get a share that stays within 4% even if it lines up over all the folds.
    share = 0.04 / math.sqrt(len(folds))
    for done, fold in enumerate(folds, start=1):
        summed, rotations, divisor, feeds = 1, 0, fold.divisor, 0.0
        if done == schedule.gather:
            summed = rotations = 2 * schedule.rivals
            divisor *= summed
        elif done == len(schedule.folds):
            summed = layout.blocks
            rotations = sum(map(hops, doubling_steps(layout.block, layout.slots))) + layout.batches
        elif done == len(folds):
            summed, rotations = 2, hops(layout.block)
        if done < len(folds) and (carrier := folds[done]).carry:
            terms = layout.batches * layout.blocks if done + 1 == len(schedule.folds) else 1
            alike = layout.samples % layout.blocks == 0 and (done < schedule.gather or not selector)
            rounding = noise.rounding(layout.block if alike else layout.slots)
            feeds = 2 * terms * rounding / (share * carrier.noise * carrier.divisor)
        other = (rotations + 1) * noise.switch(summed) + noise.rounding(layout.slots, summed)
        rescaled = noise.rescale / (0.92 * fold.noise)
        yield Stage("square", divisor, other / (share * fold.noise), 0.0, rescaled, feeds=feeds)
    if selector:
        allowed = PRODUCT_NOISE * abs(schedule.one - schedule.zero) / 2
        other = noise.switch() + noise.rounding(layout.slots)
        yield Stage(
            "product", 1.0, other / allowed, 0.0, noise.rescale / allowed, partner=len(selector) + 1
        )
