"""The floors that keep each fold, and each product with its result, within its allowance."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from chary.certify.circuit.chain import Stage
from chary.certify.circuit.layout import Blocks, Layout
from chary.certify.circuit.plan import PRODUCT_NOISE, Program
from chary.certify.compiler.precision.noise import Hops, NoiseModel, forced, tolerance_of
from chary.certify.folds.enclosure import Fold
from chary.certify.folds.gates import Gate
from chary.certify.protocol.refresh import Choice, Mix

MAX_GATED = 1.1  # a gate's results are within this
_FOLD_SPREAD = 2.0  # a fold's results lie in a range about 1 wide


class _Sums(NamedTuple):
    """What a sum over `slots` after a fold does to its noise, its amplitude and its spread."""

    mix: Mix | None = None
    slots: int = 1
    rotations: int = 0
    squarings: int = 1
    mean: int = 1
    spread: float = 1.0


def _fold_stage(
    folds: Sequence[Fold],
    index: int,
    noise: NoiseModel,
    centring: float,
    carrying: float,
    sums: _Sums | None = None,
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


def gate_stages(gate: Gate, layer: Stage, layout: Layout, noise: NoiseModel) -> Iterator[Stage]:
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


def runoff_stages(
    program: Program, layout: Layout, noise: NoiseModel, last: Stage
) -> Iterator[Stage]:
    """The `last` layer again, the election, and the pick."""
    election, runoff = program.election, program.runoff(layout)
    assert election and last.pause
    yield forced(last, growth=runoff.voters)
    terms, rounding, count = 2 * election.rivals, noise.rounding(1), len(election.folds)
    gathering = _Sums(runoff.gather, terms, squarings=2, mean=terms, spread=1 / terms)
    allowed = tolerance_of(program)
    # The errors of K products add up, and each factor is at most 1.
    factor = 8 * program.classes * noise.returned / allowed
    for done in range(1, count + 1):
        sums = gathering if done == election.gather else None
        stage = _fold_stage(election.folds, done - 1, noise, rounding, rounding, sums)
        stage = forced(stage) if sums else stage
        if done == count:
            choice = Choice(program.classes, election.one - election.zero)
            stage = forced(stage, choice=choice, spread=0.0, returned=factor)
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


def vote_stages(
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
            stage = forced(stage)  # the counts are recalled, and the selector is copied
        yield replace(stage, ciphertexts=batches if step < program.last_batched else 1)


def selection_stage(program: Program, layout: Layout, noise: NoiseModel, counts: Stage) -> Stage:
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
