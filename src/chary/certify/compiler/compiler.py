"""From a model and a guarantee to a service. The user picks no cryptographic parameter."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from functools import reduce
from typing import NamedTuple, get_args

import numpy as np
from msgspec import UNSET
from numpy.typing import ArrayLike

from chary.certify.circuit.layout import MAX_WIDTH
from chary.certify.circuit.plan import Plan, Program, selector_residue
from chary.certify.compiler.calibration import (
    Calibration,
    Choice,
    default_box,
    run_trial,
    typical_inputs,
)
from chary.certify.compiler.lowering import (
    check_margins,
    squared_form,
    voting_head,
    with_energy,
    with_head,
)
from chary.certify.compiler.planner import Priced, TooDeep, interactive_plan, one_message_plan
from chary.certify.compiler.threshold import with_threshold
from chary.certify.folds.proof import selector_folds, sharpest_schedule
from chary.certify.folds.search import SHORTFALL
from chary.certify.model.annotated import Model
from chary.certify.model.network import Affine, Network
from chary.certify.model.schema import Rows, Schema
from chary.certify.model.units import StatedNoise, check_noise, noise_for
from chary.certify.protocol.card import MAX_CLASSES, Card, Readout, Reveal, Route
from chary.certify.protocol.inputs import Box
from chary.certify.server.report import Compilation, ExchangeCost
from chary.certify.server.service import Service
from chary.certify.smoothing.noise import Noise
from chary.certify.smoothing.verdict import (
    MAX_SAMPLES,
    check_attainable,
    check_radius,
    probability_bound,
    votes_needed,
)
from chary.core.binomial import upper_bound
from chary.core.checks import numbers
from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath
from chary.core.types import Floats

MAX_HIDDEN_LAYERS = 2
_FEWEST_FOLDS, _MOST_FOLDS = 8, 21
_REFERENCE_PROBABILITY = 0.76  # where agreement is measured if no radius is given
_FEW_ROWS = 100
_CLEAR_VOTE = 1 - 1.5 * SHORTFALL  # what the votes of a unanimous count can be relied on to score


def compile(
    model: StrPath | Model | Network,
    calibration: Rows,
    noise: StatedNoise | None = None,
    *,
    samples: int = 128,
    alpha: float = 0.001,
    reveal: Reveal = "counts",
    radius: float | None = None,
    box: tuple[ArrayLike, ArrayLike] | None = None,
    agreement: float = 0.995,
) -> Service:
    """Compile a model into a service that certifies predictions on encrypted input.

    `calibration` holds typical inputs, and `noise` defaults to what the model was trained under.
    A certificate from `samples` noisy copies is wrong with probability at most `alpha`.

    `reveal` is what the client sees: each class's "counts", only the "label" with its count, or
    the "scores" themselves. With "scores" and no noise, or `samples=1`, it is plain inference.

    With `radius`, the service abstains below it. `box` is the (low, high) of the inputs accepted.
    `agreement` is the share of decisions that should match exact counting: less is faster.
    """
    model = _as_model(model)
    network = model.network
    _check_shape(network)
    if reveal not in get_args(Reveal):
        raise InputError(f'reveal is "counts", "label" or "scores", not {reveal!r}.')
    if not 0 < agreement <= 1:
        raise InputError(f"agreement is a share between 0 and 1, not {agreement}.")
    schema = model.schema.adapted_to(calibration)
    x = schema.encode(calibration)
    smoothing = model.noise if noise is None else noise_for(schema, noise)
    if reveal == "scores" and (smoothing is None or samples == 1):
        smoothing, samples = None, 1
    counted = _counted_samples(smoothing, samples, alpha, reveal, radius)
    if smoothing:
        smoothing.check_features(network.inputs)
        check_noise(smoothing, x)
    limits = default_box(x, smoothing, schema.one_hot) if box is None else _stated_box(box, x)

    typical = typical_inputs(x, smoothing)
    squared = squared_form(network, limits, typical)
    trial = run_trial(squared, limits, x, smoothing, counted)
    rows = len(trial.logits)
    # Room above the greatest energy seen. Each doubling costs a bit of precision.
    room = 64 if reveal == "scores" else 16 if rows < _FEW_ROWS else 2.5
    layers = with_energy(squared, [room * energy for energy in trial.energies])
    if reveal == "scores":
        head = Affine(np.eye(network.outputs) / trial.logit_size, np.zeros(network.outputs))
        program = Program(
            with_head(layers, head, 1.0), network.classes, logit_unit=trial.logit_size
        )
        plain = [_Candidate(program, samples)]
        routes, reference = _routes(plain, plain), 0.0
    else:
        assert smoothing
        check_margins(network, typical)
        probability = smoothing.probability(radius) if radius else _REFERENCE_PROBABILITY
        probability = min(probability, (0.99 * alpha) ** (1 / counted) - 1e-9)
        needed = votes_needed(counted, alpha, probability)
        threshold = votes_needed(counted, alpha, smoothing.probability(radius or 0.0))
        routes = _voting_routes(
            layers,
            network,
            Calibration(trial, needed / counted, counted),
            samples,
            threshold if reveal == "label" else None,
            agreement,
        )
        reference = smoothing.radius(probability)

    def service_of(priced: Priced, choice: Choice | None) -> Service:
        plan = priced.plan
        card = Card(
            schema,
            smoothing.stored() if smoothing else None,
            counted,
            float(alpha),
            reveal,
            None if radius is None else float(radius),
            limits,
            plan.chain.parameters,
            priced.keys,
            plan.layout.packing,
            plan.chain.amplitude,
            _readout(plan, network),
            plan.chain.rounds if plan.chain.level else UNSET,
        )
        report = _report(network, card, priced, rows)
        if choice:
            report = _with_abstentions(report, choice, reference, agreement)
        return Service(card, network, plan, report)

    return reduce(_with_second_route, (service_of(*route) for route in routes))


def _with_second_route(first: Service, second: Service) -> Service:
    route = Route(*(getattr(second.card, each.name) for each in fields(Route)))
    warnings = tuple(dict.fromkeys(first.report.warnings + second.report.warnings))
    report = replace(first.report, warnings=warnings, interactive=second.report)
    return Service(
        replace(first.card, second_route=route), first.network, first.plan, report, second.plan
    )


def _as_model(model: StrPath | Model | Network) -> Model:
    if isinstance(model, Network):
        return Model(model, Schema.plain(model.inputs))
    if isinstance(model, Model):
        return model
    from chary.certify.onnx_import import load_model

    return load_model(model)


def _check_shape(network: Network) -> None:
    hidden = len(network.activations)
    if hidden > MAX_HIDDEN_LAYERS:
        raise TooDeep(
            f"{network} has {hidden} hidden layers, which take {2 * hidden + 1} levels before the "
            "comparison's twenty or so. That is too deep for the modulus at 128-bit security. "
            f"Shrink it to {MAX_HIDDEN_LAYERS} hidden layers, or distil it with "
            "`chary certify train --teacher`."
        )
    if max(network.shape) > MAX_WIDTH:
        raise InputError(f"{network} is too wide: the limit is {MAX_WIDTH:,} inputs or units.")
    if network.outputs > MAX_CLASSES:
        raise InputError(f"{network} has too many classes: the limit is {MAX_CLASSES}.")


def _counted_samples(
    noise: Noise | None, samples: int, alpha: float, reveal: Reveal, radius: float | None
) -> int:
    """The samples that vote, once it is clear that they can certify what was asked."""
    if not isinstance(samples, int | np.integer) or not 1 <= samples <= MAX_SAMPLES:
        raise InputError(f"samples is a whole number from 1 to {MAX_SAMPLES:,}, not {samples}.")
    if not 1e-12 <= alpha < 0.5:
        raise InputError(f"alpha is an error probability from 1e-12 to below 0.5, not {alpha}.")
    if noise is None and reveal != "scores":
        raise InputError(
            "A certificate needs noise, such as Gaussian(0.5), and this model does not say what "
            'it was trained under. For plain inference, use reveal="scores".'
        )
    check_radius(radius, noise)
    counted = int(samples) - (reveal == "label")
    if noise:
        check_attainable(noise, counted, alpha, radius)
    if noise and radius and reveal != "scores":
        unanimous = probability_bound(math.ceil(_CLEAR_VOTE * counted), counted, alpha)
        if radius > (largest := noise.radius(unanimous or 0.5)):
            raise UnsafeParameters(
                f"Under encryption a clear vote counts slightly less than 1, so {counted:,} votes "
                f"certify a radius of at most about {largest:.3g} under {noise}, not {radius:g}. "
                'Use more noise or a smaller radius. With reveal="scores" the count is exact.'
            )
    return counted


def _stated_box(box: tuple[ArrayLike, ArrayLike], x: Floats) -> Box:
    try:
        low, high = (np.broadcast_to(numbers(end, "box").ravel(), x.shape[1]) for end in box)
    except (TypeError, ValueError):
        raise InputError("box is (low, high): two numbers, or two for each input.") from None
    stated = Box(low.copy(), high.copy())
    if stated.outside(x).any():
        raise InputError("The calibration data reach outside the box. Check the box's units.")
    return stated


class _Candidate(NamedTuple):
    program: Program
    blocks: int
    choice: Choice | None = None


def _routes(
    one_message: Iterable[_Candidate], interactive: Iterable[_Candidate]
) -> list[tuple[Priced, Choice | None]]:
    """For each route, the plan of its first candidate that fits. At least one route must fit."""
    routes, refusal = [], TooDeep("No schedule of folds compares this many classes.")
    for planner, candidates in ((one_message_plan, one_message), (interactive_plan, interactive)):
        for program, blocks, choice in candidates:
            try:
                routes.append((planner(program, blocks), choice))
                break
            except TooDeep as error:
                refusal = error
    if not routes:
        raise refusal
    return routes


def _voting_routes(
    layers: tuple[Affine, ...],
    network: Network,
    calibration: Calibration,
    samples: int,
    threshold: int | None,
    agreement: float,
) -> list[tuple[Priced, Choice | None]]:
    """On each route, the fewest folds that reach `agreement`, or else the most that fit."""
    choices: dict[int, Choice | None] = {}

    def choose(folds: int) -> Choice | None:
        if folds not in choices:
            schedule = sharpest_schedule(network.classes - 1, folds)
            choices[folds] = calibration.best_for(schedule) if schedule else None
        return choices[folds]

    def enough(folds: int) -> bool:
        choice = choose(folds)
        return choice is not None and choice.expected_loss <= 1 - agreement

    wanted = _FEWEST_FOLDS + bisect_left(range(_FEWEST_FOLDS, _MOST_FOLDS), True, key=enough)

    def candidates(interactive: bool) -> Iterator[_Candidate]:
        for choice in filter(None, map(choose, range(wanted, _FEWEST_FOLDS - 1, -1))):
            schedule = choice.schedule
            head = voting_head(network.outputs, choice.bounds, schedule)
            program = Program(with_head(layers, head, schedule.guard), network.classes, schedule)
            if threshold is None:
                yield _Candidate(program, samples, choice)
            elif interactive:
                yield _Candidate(
                    with_threshold(program, threshold, samples - 1), samples - 1, choice
                )
            else:
                selector = selector_folds(schedule, selector_residue(samples))
                program = replace(program, selector=selector, threshold=threshold)
                yield _Candidate(program, samples, choice)

    return _routes(candidates(interactive=False), candidates(interactive=True))


def _readout(plan: Plan, network: Network) -> Readout:
    program, layout = plan.program, plan.layout.ballots
    return Readout(
        level=plan.chain.reply_level,
        block=layout.block,
        outputs=network.outputs,
        unit=float(plan.unit),
        error=program.error(layout),
        silence=program.silence(layout),
        threshold=program.threshold,
        logit_unit=program.logit_unit,
        energy=bool(network.activations),
    )


def _report(network: Network, card: Card, priced: Priced, rows: int) -> Compilation:
    program, layout, parameters = priced.plan.program, priced.plan.layout, card.parameters
    # Beside the keys: SEAL's tables for every level, and the ciphertexts of the widest layer.
    ciphertexts = layout.baby * max(placed.groups for placed in layout.layers) + 10
    working = 3 * parameters.key_memory() + 16 * parameters.degree * parameters.top * ciphertexts
    warnings = []
    if rows < _FEW_ROWS:
        warnings.append(
            f"Only {rows} calibration row{'s' * (rows > 1)}: other inputs may leave the range and "
            "abstain, or fall outside the box. A few thousand rows are better."
        )
    return Compilation(
        shape=network.shape,
        ring=parameters.degree,
        levels=program.depth,
        folds=len(program.schedule.folds) if program.schedule else 0,
        primes=len(parameters.primes),
        modulus_bits=parameters.bits,
        rotation_keys=sum(key.step > 0 for key in card.keys),
        ciphertexts=layout.batches,
        key_bytes=card.key_bytes,
        request_bytes=card.request_bytes,
        reply_bytes=card.reply_bytes,
        memory_bytes=len(card.keys) * parameters.key_memory()
        + priced.constant_bytes
        + working
        + 200_000_000,
        seconds=priced.seconds,
        calibration_rows=rows,
        warnings=tuple(warnings),
        exchange=ExchangeCost(len(card.message_bytes) // 2, sum(card.message_bytes), priced.leak)
        if card.rounds
        else UNSET,
    )


def _with_abstentions(
    report: Compilation, choice: Choice, reference: float, agreement: float
) -> Compilation:
    logit_range = float(choice.bounds.pair_ranges().max())
    extra = min(choice.rows, choice.lost + choice.out_of_range)
    warnings = report.warnings
    if choice.expected_loss > 1 - agreement:
        warnings += (
            f"The {'interactive' if report.exchange else 'one-message'} route has room for "
            f"{report.folds} folds, so about {choice.expected_loss:.1%} of its decisions will be "
            f"extra abstentions, not {1 - agreement:.1%}. Training for a smaller range of logits "
            "would help.",
        )
    return replace(
        report,
        logit_range=logit_range,
        margin=logit_range * choice.schedule.margin,
        reference_radius=reference,
        extra_abstentions=extra / choice.rows,
        extra_abstentions_bound=upper_bound(extra, choice.rows, 0.05),
        out_of_range=choice.out_of_range / choice.rows,
        out_of_range_bound=upper_bound(choice.out_of_range, choice.rows, 0.05),
        warnings=warnings,
    )
