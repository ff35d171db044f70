"""Bounds on CKKS noise, and the amplitudes that keep it within what the proof allows.

The *amplitude* of a ciphertext is the size, in its slots, of a value of 1. Every source of noise
has a fixed size in the slots, so each allowance becomes a floor under some amplitude.

The bounds make the usual assumption that rounding errors are uniform and independent. Under it,
all of them hold together except with probability NOISE_TAIL.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import k1

from chary.certify.circuit.chain import Pause, Stage
from chary.certify.circuit.layout import Blocks, Layout
from chary.certify.circuit.plan import PRODUCT_NOISE, SCORE_NOISE, Program
from chary.certify.ckks.parameters import MAX_PRIME_BITS, NOISE_TAIL, mask_deviation
from chary.certify.folds.enclosure import Fold
from chary.certify.folds.gates import Gate
from chary.certify.model.network import Affine
from chary.certify.protocol.refresh import Choice, Mix
from chary.core.errors import UnsafeParameters

MAX_ENERGY = 1.1  # the guard keeps the sum of a hidden layer's squares below this
MAX_GATED = 1.1  # a gate's results are within this

_TOO_FINE = (
    "This network magnifies small errors beyond what double precision can bound. "
    "Narrow the input box, use one hidden layer fewer, train it with weight decay, or distil it "
    "with `chary certify train --teacher`."
)
_ERROR_DEVIATION = 3.25  # of the errors that SEAL adds to fresh ciphertexts and keys
_BOUNDS_BESIDE_LAYERS = 192  # for each slot: the folds, and the sums over terms, rivals and samples
_FLOAT_ERROR = 2.0**-48  # of encoding, relative to the largest value
_MOST_LEVELS = 25
_FOLD_SPREAD = 2.0  # a fold's results lie in a range about 1 wide
# Of a refresh's four transforms in doubles, relative to the root mean square of the mask's slots.
_MASK_FLOAT_ERROR = 2.0**-47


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


def stages_of(
    program: Program, layout: Layout, noise: NoiseModel, hops: Hops
) -> tuple[float, list[Stage]]:
    """The amplitude of a request, and a stage for each step of the circuit."""
    mixes = program.mixes(layout)
    layers = _gated_stages if program.noise_first else _network_stages
    amplitude, stages = layers(program, layout, noise, hops)
    if program.election:
        stages[-1:] = _runoff_stages(program, layout, noise, stages[-1])
    elif layout.ballot_block:
        stages[-1] = _forced(stages[-1])
    stages += _vote_stages(program, layout.ballots, noise, hops, mixes)
    if program.selector:
        stages.append(_selection_stage(program, layout, noise, stages[program.last_batched]))
    return amplitude, [replace(stage, mix=mixes.get(i)) for i, stage in enumerate(stages)]


def _tolerance(program: Program) -> float:
    """The error allowed on the last layer. In a runoff, a margin adds three outputs and a pick."""
    if not program.schedule:
        return SCORE_NOISE
    return program.schedule.margin_noise / (4 if program.election else 1)


def _network_stages(
    program: Program, layout: Layout, noise: NoiseModel, hops: Hops
) -> tuple[float, list[Stage]]:
    """The input's amplitude and the stages that keep every output within its tolerance.

    This holds for all inputs in [−1, 1], as long as each hidden layer's energy is within
    MAX_ENERGY. An error e in every hidden unit then moves an output by under 2.2·‖row‖₂·e.
    """
    layers, terms = program.layers, layout.terms
    tolerance = _tolerance(program)
    share = tolerance / (3 * len(layers) + 1)
    small = share / max(8, 2 * len(layers) + 2)
    weight = [1.0]
    for layer in layers[:0:-1]:
        weight.insert(0, weight[0] * 2.2 * _norms(layer)[1])
    sizes = [_norms(layer)[0] + np.abs(layer.bias).max() + 1 for layer in layers]
    if _FLOAT_ERROR * np.dot(weight, sizes) > 3 * small:
        raise UnsafeParameters(_TOO_FINE)

    packing, (sum_norm, norm) = layout.packing, _norms(layers[0])
    period, plaintexts = packing.terms * packing.period, packing.ciphertexts * packing.lanes
    babies, giants = _switches(layout, 0, hops)
    sums = sum(map(hops, terms.rotations))
    encrypted = noise.fresh + noise.rounding(period, packing.ciphertexts)
    amplitude = weight[0] * (norm * encrypted + sum_norm * babies * noise.switch()) / share
    after = sums * noise.switch(packing.terms) + 2 * noise.rounding(layout.slots)
    before = weight[0] * giants * noise.switch(packing.terms) / small
    # A slot holds a few terms of a unit, each a weight times an input in [−1, 1].
    spread = 2 * float(np.linalg.norm(layers[0].weights)) * math.sqrt(plaintexts / period)
    stages = [
        Stage(
            "plain",
            weight[0] * plaintexts * noise.rounding(period, packing.terms) / share,
            before,
            weight[0] * after / share,
            weight[0] * (after + noise.rescale * math.sqrt(packing.terms)) / share,
            sums,
            ciphertexts=layout.layers[0].groups,
            work=layout.switches(0) / layout.layers[0].groups,
            # The noise and the first fold's centre are two constants, hence a little less room.
            pause=noise.pause(0.95 * share / weight[0], before, spread, terms)
            if program.depth > 1
            else None,
        )
    ]
    for index, layer in enumerate(layers[1:], start=1):
        babies, giants = _switches(layout, index, hops)
        squares = weight[index] * _norms(layer)[0]
        after = babies * noise.switch()
        # Each square is read once for every repeat of its unit among the diagonals.
        reads = MAX_ENERGY * (layout.diagonals(index) / layout.layers[index - 1].width + 3)
        inputs, outputs = layout.layers[index - 1 : index + 1]
        squaring = squares * noise.switch() / small
        summing = (
            weight[index] * (giants * noise.switch() + 2 * noise.rounding(layout.slots)) / small
        )
        # The energy guard bounds a hidden layer's units together. Margins are in [−1, 1].
        spreads = [2 * math.sqrt(MAX_ENERGY / placed.width) for placed in (inputs, outputs)]
        last = index == len(layers) - 1
        stages += [
            Stage(
                "square",
                1.0,
                squaring,
                squares * after / share,
                squares * (after + noise.rescale) / share,
                babies + giants,
                ciphertexts=inputs.groups * layout.batches,
                pause=noise.pause(
                    0.75 * share / squares, squaring, spreads[0], None, 4 * squares * after / share
                ),
            ),
            Stage(
                "plain",
                weight[index] * reads * noise.rounding(layout.block) / share,
                summing,
                0.0,
                weight[index] * noise.rescale / share,
                ciphertexts=outputs.groups * layout.batches,
                work=layout.switches(index) / outputs.groups,
                pause=None
                if last and not program.schedule
                else noise.pause(share / weight[index], summing, 2.0 if last else spreads[1]),
            ),
        ]
    return max(amplitude, 2.0**16), stages


def _forced(stage: Stage, **changes: Any) -> Stage:
    """The stage with a refresh that the planner cannot leave out."""
    assert stage.pause
    return replace(stage, pause=replace(stage.pause, forced=True, **changes))


def _gated_stages(
    program: Program, layout: Layout, noise: NoiseModel, hops: Hops
) -> tuple[float, list[Stage]]:
    """The same for a program with gates, whose own proof carries errors from layer to layer.

    Each layer need only be accurate on its actual input, which is within MAX_GATED. A refresh can
    hide less the more precise it is, so it gets most of the tolerance.
    """
    gates = program.gates or ()
    stages: list[Stage] = []
    amplitude = 0.0
    for index, layer in enumerate(program.layers):
        gate = gates[index] if index < len(gates) else None
        tolerance = gate.input_noise if gate else _tolerance(program)
        small, (sum_norm, norm) = tolerance / 16, _norms(layer)
        if _FLOAT_ERROR * (sum_norm + np.abs(layer.bias).max() + 1) > small:
            raise UnsafeParameters(_TOO_FINE)
        babies, giants = _switches(layout, index, hops)
        placed, packing = layout.layers[index], layout.packing
        terms, period = (
            (1, layout.block) if index else (packing.terms, packing.terms * packing.period)
        )
        rotated = sum_norm * babies * noise.switch() / small
        if index:
            assert stages[-1].pause
            returned = max(stages[-1].pause.returned, rotated)
            stages[-1] = _forced(stages[-1], returned=returned, growth=2.0)
        else:
            encrypted = noise.fresh + noise.rounding(period, packing.ciphertexts)
            amplitude = norm * encrypted / small + rotated
            giants += sum(map(hops, layout.terms.rotations))
        before = (giants * noise.switch(terms) + 2 * noise.rounding(layout.slots)) / small
        reads = MAX_GATED * layout.products(index) / placed.groups
        stage = Stage(
            "plain",
            reads * noise.rounding(period, terms) / small,
            before,
            0.0,
            noise.rescale / (11 * small),
            ciphertexts=placed.groups * layout.batches,
            work=layout.switches(index) / placed.groups / (1 if index else layout.batches),
            pause=noise.pause(11 * small, before, 2.0) if gate or program.schedule else None,
        )
        stages.append(_forced(stage) if not index or (gate and gate.product_noise) else stage)
        if gate:
            stages += _gate_stages(gate, stages[-1], layout, noise)
    return max(amplitude, 2.0**16), stages


def _gate_stages(gate: Gate, layer: Stage, layout: Layout, noise: NoiseModel) -> Iterator[Stage]:
    rounding = noise.rounding(layout.block)
    for index in range(len(gate.folds)):
        stage = _fold_stage(gate.folds, index, noise, 2 * rounding, rounding)
        yield replace(stage, ciphertexts=layer.ciphertexts)
    if allowed := gate.product_noise:
        assert layer.pause
        before = 8 * noise.switch() / allowed
        yield Stage(
            "product",
            layer.pause.returned,
            before,
            0.0,
            noise.rescale / (0.875 * allowed),
            partner=len(gate.folds) + 1,
            ciphertexts=layer.ciphertexts,
            pause=noise.pause(0.875 * allowed, before, MAX_GATED),
        )


def _runoff_stages(
    program: Program, layout: Layout, noise: NoiseModel, last: Stage
) -> Iterator[Stage]:
    """The `last` layer again, the election, and the pick."""
    election, runoff = program.election, program.runoff(layout)
    assert election and last.pause
    yield _forced(last, growth=runoff.voters)
    terms, rounding, count = 2 * election.rivals, noise.rounding(1), len(election.folds)
    gathering = _Sums(runoff.gather, terms, squarings=2, mean=terms, spread=1 / terms)
    allowed = _tolerance(program)
    # The errors of K products add up, and each factor is at most 1.
    factor = 8 * program.classes * noise.returned / allowed
    for done in range(1, count + 1):
        sums = gathering if done == election.gather else None
        stage = _fold_stage(election.folds, done - 1, noise, rounding, rounding, sums)
        stage = _forced(stage) if sums else stage
        if done == count:
            choice = Choice(program.classes, election.one - election.zero)
            stage = _forced(stage, choice=choice, spread=0.0, returned=factor)
        yield replace(
            stage, ciphertexts=runoff.election_ciphertexts if done <= election.gather else 1
        )
    picked, chosen, kept = runoff.ballots
    before = 8 * noise.switch(program.classes) / allowed
    pause = noise.pause(0.625 * allowed, before, 2 / math.sqrt(program.classes), picked)
    yield Stage(
        "product",
        factor,
        before,
        0.0,
        math.inf,
        partner=count + 1,
        ciphertexts=runoff.pick_ciphertexts,
        pause=replace(pause, forced=True, plus=((1, chosen), (count + 1, kept))),
        recall=runoff.factors[1],
    )


def _fold_stage(
    folds: Sequence[Fold],
    index: int,
    noise: NoiseModel,
    centring: float,
    carrying: float,
    sums: "_Sums | None" = None,
) -> Stage:
    """The stage that keeps a fold within its allowance, given the rounding of its plaintexts."""
    # The proof adds allowances in quadrature. That is right for the noise of rescales and refreshes
    # alone. Each other kind gets a share that stays within 4% even if it lines up over all folds.
    fold, share, sums = folds[index], 0.04 / math.sqrt(len(folds)), sums or _Sums()
    small, switch = share * fold.noise, noise.switch(sums.slots)
    carrier = folds[index + 1] if index + 1 < len(folds) and folds[index + 1].carry else None
    pause = noise.pause(
        0.88 * fold.noise,
        (sums.squarings * switch + centring) / small,
        _FOLD_SPREAD * sums.spread,
        sums.mix,
        centring / small,
    )
    return Stage(
        "square",
        fold.divisor * sums.mean,
        ((sums.rotations + 1) * switch + centring * math.sqrt(sums.slots)) / small,
        0.0,
        noise.rescale / (0.92 * fold.noise),
        feeds=2 * carrying / (share * carrier.noise * carrier.divisor) if carrier else 0.0,
        pause=None if carrier else pause,  # a carry needs this fold's input too
    )


class _Sums(NamedTuple):
    """What a sum over `slots` after a fold does to its noise, its amplitude and its spread."""

    mix: Mix | None = None
    slots: int = 1
    rotations: int = 0
    squarings: int = 1
    mean: int = 1
    spread: float = 1.0


def _vote_stages(
    program: Program, ballots: Blocks, noise: NoiseModel, hops: Hops, mixes: dict[int, Mix]
) -> Iterator[Stage]:
    schedule, batches = program.schedule, ballots.batches
    for fold in range(len(program.folds)):
        assert schedule
        step = program.first_fold + fold
        mix, sums = mixes.get(step), _Sums()
        if mix and mix.real:
            terms = 2 * mix.count
            sums = _Sums(mix, terms, rotations=terms, squarings=2, mean=terms, spread=1 / terms)
        elif mix and step == program.last_batched:
            rotations = sum(map(hops, mix.rotations)) + batches
            sums = _Sums(mix, mix.count, rotations, squarings=batches, spread=batches)
        elif step == program.depth - 2 and program.selects_by_block:
            sums = _Sums(None, 2, hops(ballots.block))
        alike = ballots.samples % ballots.blocks == 0 and (
            fold + 1 < schedule.gather or not program.selector
        )
        carrying = noise.rounding(ballots.block if alike else ballots.slots)
        carrying *= batches * ballots.blocks if step + 1 == program.last_batched else 1
        stage = _fold_stage(
            program.folds, fold, noise, noise.rounding(ballots.slots), carrying, sums
        )
        if program.compares and step in (program.last_batched, program.depth - 2):
            stage = _forced(stage)  # the counts are recalled, and the selector is copied
        yield replace(stage, ciphertexts=batches if step < program.last_batched else 1)


def _selection_stage(program: Program, layout: Layout, noise: NoiseModel, counts: Stage) -> Stage:
    assert program.schedule and counts.pause
    allowed = PRODUCT_NOISE * abs(program.schedule.one - program.schedule.zero) / 2
    other = noise.switch() + noise.rounding(layout.slots)
    return Stage(
        "product",
        counts.pause.returned,
        other / allowed,
        0.0,
        noise.rescale / allowed,
        partner=len(program.selector) + 1,
        recall=program.mixes(layout)[program.last_batched],
    )
