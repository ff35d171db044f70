"""From a model and a guarantee to a service. The user picks no cryptographic parameter."""

import math
from functools import partial
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from chary.certify.circuit.layout import MAX_LAYERS, MAX_UNITS, MAX_WIDTH
from chary.certify.compiler.assembly import assemble
from chary.certify.compiler.calibration import (
    FEW_ROWS,
    Calibration,
    Trial,
    default_box,
    run_trial,
    typical_inputs,
)
from chary.certify.compiler.lowering import (
    Lowered,
    check_margins,
    squared_form,
    with_energy,
)
from chary.certify.compiler.routes import scoring_routes, voting_routes
from chary.certify.folds.search import SHORTFALL
from chary.certify.model.annotated import Model
from chary.certify.model.distilling import NeedsDistilling
from chary.certify.model.network import Network
from chary.certify.model.schema import Rows, Schema
from chary.certify.model.units import StatedNoise, check_noise, noise_for
from chary.certify.protocol.card import MAX_CLASSES, MAX_OUTPUTS, Card, Reveal
from chary.certify.protocol.inputs import Box
from chary.certify.server.service import Service
from chary.certify.smoothing.noise import Noise
from chary.certify.smoothing.verdict import (
    MAX_SAMPLES,
    check_attainable,
    check_radius,
    probability_bound,
    votes_needed,
)
from chary.core import checks
from chary.core.errors import InputError, UnsafeParameters
from chary.core.files import StrPath
from chary.core.types import Floats

_REFERENCE_PROBABILITY = 0.76  # where agreement is measured if no radius is given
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

    Args:
        model: An ONNX file, a `Model` or a `Network`.
        calibration: Typical inputs. A few thousand rows are best.
        noise: The smoothing noise. By default, what the model was trained under.
        samples: The number of noisy copies that vote.
        alpha: The most by which a certificate may be wrong, as a probability.
        reveal: What the client sees: each class's "counts", only the "label" with its count, or
            the "scores" themselves. Without noise, the last two are inference with no certificate.
        radius: The service abstains below this radius.
        box: The (low, high) of the inputs that are accepted.
        agreement: The share of decisions that should match exact counting. Less is faster.
    """
    model = _as_model(model)
    network = model.network
    reveal = checks.choice(reveal, "reveal", get_args(Reveal))
    agreement = checks.real(agreement, "agreement", above=0, most=1)
    samples = checks.whole(samples, "samples", 1, MAX_SAMPLES)
    alpha = checks.real(alpha, "alpha", least=1e-12, below=0.5)
    schema = model.schema.adapted_to(calibration)
    x = schema.encode(calibration)
    smoothing = model.noise if noise is None else noise_for(schema, noise)
    if schema.regression:
        checks.require(
            smoothing is None and reveal != "label",
            "This model predicts a value, so it has no label to certify. Leave out the noise to "
            "get the value, or give a `threshold` to certify on which side of it the value lies.",
        )
        reveal = "scores"
    if reveal != "counts" and (smoothing is None or samples == 1):
        smoothing, samples = None, 1
    _check_shape(network, smoothing, reveal)
    counted = _counted_samples(smoothing, samples, alpha, reveal, radius)
    if smoothing:
        smoothing.check_features(network.inputs)
        check_noise(smoothing, x)
    limits = default_box(x, smoothing, schema.one_hot) if box is None else _stated_box(box, x)

    lowered, trial = _lowered(network, limits, x, smoothing, counted, reveal)
    reference = 0.0
    if reveal == "scores":
        routes = scoring_routes(lowered, trial.logit_size, samples)
    else:
        check_margins(network, typical_inputs(x, smoothing))
        needed, threshold = 1, None
        if smoothing:
            probability = smoothing.probability(radius) if radius else _REFERENCE_PROBABILITY
            probability = min(probability, (0.99 * alpha) ** (1 / counted) - 1e-9)
            needed, reference = (
                votes_needed(counted, alpha, probability),
                smoothing.radius(probability),
            )
            if reveal == "label":
                threshold = votes_needed(counted, alpha, smoothing.probability(radius or 0.0))
        judge = Calibration(trial, needed / counted, counted)
        routes = voting_routes(lowered, judge, samples, threshold, agreement)
    stored, fixed = (
        smoothing.stored() if smoothing else None,
        None if radius is None else float(radius),
    )
    card_for = partial(Card, schema, stored, counted, alpha, reveal, fixed, lowered.box)
    return assemble(network, card_for, routes, len(trial.logits), reference, agreement)


def _lowered(
    network: Network, box: Box, x: Floats, noise: Noise | None, samples: int, reveal: Reveal
) -> tuple[Lowered, Trial]:
    """The network in the form that the circuit runs, and its logits on the calibration data."""
    squared = squared_form(network, box, typical_inputs(x, noise))
    trial = run_trial(squared, box, x, noise, samples)
    # Room above the greatest energy seen. Each doubling costs a bit of precision.
    room = 64 if reveal == "scores" else 16 if len(trial.logits) < FEW_ROWS else 2.5
    layers = with_energy(squared, [room * energy for energy in trial.energies])
    return Lowered(layers, network.outputs, box), trial


def _as_model(model: StrPath | Model | Network) -> Model:
    if isinstance(model, Network):
        return Model(model, Schema.plain(model.inputs))
    if isinstance(model, Model):
        return model
    from chary.certify.onnx_import import load_model

    return load_model(model)


def _check_shape(network: Network, noise: Noise | None, reveal: Reveal) -> None:
    if network.inputs > MAX_WIDTH:
        raise InputError(f"{network} is too wide: the limit is {MAX_WIDTH:,} inputs.")
    if len(network.layers) > MAX_LAYERS or max(network.shape) > MAX_UNITS:
        limits = f"it is too large: the limits are {MAX_LAYERS} layers of {MAX_UNITS:,} units"
        raise NeedsDistilling("The model", [limits])
    if network.outputs > (MAX_OUTPUTS if reveal == "scores" and not noise else MAX_CLASSES):
        raise InputError(
            f"{network} has too many classes: the limit is {MAX_CLASSES}, or {MAX_OUTPUTS:,} with "
            '`reveal="scores"` and no noise.'
        )


def _counted_samples(
    noise: Noise | None, samples: int, alpha: float, reveal: Reveal, radius: float | None
) -> int:
    """The samples that vote, once it is clear that they can certify what was asked."""
    if noise is None and reveal == "counts":
        raise InputError(
            "A certificate needs noise, such as Gaussian(0.5), and this model does not say what "
            "it was trained under. For inference without a certificate, use "
            '`reveal="label"` or `reveal="scores"`.'
        )
    check_radius(radius, noise)
    counted = samples - (reveal == "label" and noise is not None)
    if noise:
        check_attainable(noise, counted, alpha, radius)
    if noise and radius and reveal != "scores":
        unanimous = probability_bound(math.ceil(_CLEAR_VOTE * counted), counted, alpha)
        if radius > (largest := noise.radius(unanimous or 0.5)):
            raise UnsafeParameters(
                f"Under encryption a clear vote counts slightly less than 1, so {counted:,} votes "
                f"certify a radius of at most about {largest:.3g} under {noise}, not {radius:g}. "
                'Use more noise or a smaller radius. With `reveal="scores"` the count is exact.'
            )
    return counted


def _stated_box(box: tuple[ArrayLike, ArrayLike], x: Floats) -> Box:
    try:
        low, high = (np.broadcast_to(checks.numbers(end, "box").ravel(), x.shape[1]) for end in box)
    except (TypeError, ValueError, InputError):
        raise InputError("`box` is (low, high): two numbers, or two for each input.") from None
    stated = Box(low.copy(), high.copy())
    if stated.outside(x).any():
        raise InputError("The calibration data reach outside the box. Check the box's units.")
    return stated
