"""The floors that keep the layers' outputs within their tolerance."""

import math

import numpy as np

from chary.certify.circuit.chain import Stage
from chary.certify.circuit.layout import Layout
from chary.certify.circuit.plan import Program
from chary.certify.compiler.precision.folds import MAX_GATED, gate_stages
from chary.certify.compiler.precision.noise import Hops, NoiseModel, forced, tolerance_of
from chary.certify.model.network import Affine
from chary.core.errors import UnsafeParameters

MAX_ENERGY = 1.1  # the guard keeps the sum of a hidden layer's squares below this
_FLOAT_ERROR = 2.0**-48  # of encoding, relative to the largest value
_TOO_FINE = (
    "This network magnifies small errors beyond what double precision can bound. "
    "Narrow the input box, use one hidden layer fewer, train it with weight decay, or distil it "
    "into a smaller one."
)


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


def network_stages(
    program: Program, layout: Layout, noise: NoiseModel, hops: Hops
) -> tuple[float, list[Stage]]:
    """The input's amplitude and the stages that keep every output within its tolerance.

    This holds for all inputs in [−1, 1], as long as each hidden layer's energy is within
    MAX_ENERGY. An error e in every hidden unit then moves an output by under 2.2·‖row‖₂·e.
    """
    layers, terms = program.layers, layout.terms
    tolerance = tolerance_of(program)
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


def gated_stages(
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
        tolerance = gate.input_noise if gate else tolerance_of(program)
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
            stages[-1] = forced(stages[-1], returned=returned, growth=2.0)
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
        stages.append(forced(stage) if not index or (gate and gate.product_noise) else stage)
        if gate:
            stages += gate_stages(gate, stages[-1], layout, noise)
    return max(amplitude, 2.0**16), stages
