"""Bounds on CKKS noise, and the amplitudes that keep it within what the proof allows.

The *amplitude* of a ciphertext is the size, in its slots, of a value of 1. Every source of noise
has a fixed size in the slots, so each allowance becomes a floor under some amplitude.

The bounds make the usual assumption that rounding errors are uniform and independent. Under it,
all of them hold together except with probability NOISE_TAIL.
"""

from dataclasses import replace

from chary.certify.circuit.chain import Stage
from chary.certify.circuit.layout import Layout
from chary.certify.circuit.plan import Program
from chary.certify.compiler.precision.folds import runoff_stages, selection_stage, vote_stages
from chary.certify.compiler.precision.layers import gated_stages, network_stages
from chary.certify.compiler.precision.noise import Hops, NoiseModel, forced

__all__ = ["Hops", "NoiseModel", "stages_of"]


def stages_of(
    program: Program, layout: Layout, noise: NoiseModel, hops: Hops
) -> tuple[float, list[Stage]]:
    """The amplitude of a request, and a stage for each step of the circuit."""
    mixes = program.mixes(layout)
    layers = gated_stages if program.noise_first else network_stages
    amplitude, stages = layers(program, layout, noise, hops)
    if program.election:
        stages[-1:] = runoff_stages(program, layout, noise, stages[-1])
    elif layout.ballot_block:
        stages[-1] = forced(stages[-1])
    stages += vote_stages(program, layout.ballots, noise, hops, mixes)
    if program.selector:
        stages.append(selection_stage(program, layout, noise, stages[program.last_batched]))
    return amplitude, [replace(stage, mix=mixes.get(i)) for i, stage in enumerate(stages)]
