"""From a model and a guarantee to a service. The user picks no cryptographic parameter."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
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
    spread_rows,
    typical_inputs,
)
from chary.certify.compiler.gating import gated_form
from chary.certify.compiler.gating.goal import Gated
from chary.certify.compiler.lowering import (
    Lowered,
    check_margins,
    squared_form,
    with_energy,
)
from chary.certify.compiler.planner import TooDeep
from chary.certify.compiler.routes import scoring_routes, voting_routes
from chary.certify.folds.search import SHORTFALL
from chary.certify.model.annotated import Model
from chary.certify.model.distilling import NeedsDistilling
from chary.certify.model.gaps import with_gaps
from chary.certify.model.network import RELU, Affine, Network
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
MAX_TREE_WEIGHTS = 1 << 25  # leaves times distinct comparisons
MAX_GATED_QUERY = 500_000_000  # bytes
_TELLING_ROWS = 20  # a logit should change its sign among so many
_HOPELESS = 0.5  # of the votes
_NEAR_THRESHOLDS = (
    "Inputs lie too near its thresholds. Fit it on columns that are scaled and rounded to three "
    "digits, such as 52.4 for 52,371."
)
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
    inputs: Sequence[str] = (),
    regression: bool = False,
    threshold: float | None = None,
    positive: str | None = None,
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
        inputs: For a model that takes one array, the table's columns in the model's order.
        regression: The outputs are values. Exports of scikit-learn and the like say so themselves.
        threshold: The probability above which the positive class wins. For a regressor, the value
            that divides its two classes.
        positive: Of two classes, the one that approves. By default it is the model's second.

    Raises:
        NeedsDistilling: The model cannot run encrypted, but can teach one that does.
    """
    bare = not isinstance(model, Network)
    source = "The model" if isinstance(model, Model | Network) else str(model)
    model = _as_model(model)
    model = (model.as_regressor() if regression else model).deciding(threshold, positive)
    schema = model.schema.named(inputs) if inputs else model.schema.spelled_as(calibration)
    model = with_gaps(replace(model, schema=schema), calibration)
    network = model.network
    reveal = checks.choice(reveal, "reveal", get_args(Reveal))
    agreement = checks.real(agreement, "agreement", above=0, most=1)
    samples = checks.whole(samples, "samples", 1, MAX_SAMPLES)
    alpha = checks.real(alpha, "alpha", least=1e-12, below=0.5)
    schema = model.schema.adapted_to(calibration)
    x = schema.encode(calibration)
    if bare and network.outputs == 1 and not (schema.classes or schema.regression):
        schema = _split_at_zero(network, schema, x)
    smoothing = model.noise if noise is None else noise_for(schema, noise)
    if schema.regression:
        checks.require(
            smoothing is None and reveal != "label",
            "This model predicts a value, so it has no label to certify. Leave out "
            f"{'the noise' if smoothing else '`reveal`'} to get the value, or give a `threshold` "
            "to decide on which side of it the value lies.",
        )
        reveal = "scores"
    if reveal != "counts" and (smoothing is None or samples == 1):
        smoothing, samples = None, 1
    _check_shape(network, smoothing, reveal, source)
    counted = _counted_samples(smoothing, samples, alpha, reveal, radius)
    if smoothing:
        smoothing.check_features(network.inputs)
        check_noise(smoothing, x)
    limits = default_box(x, smoothing, schema.one_hot) if box is None else _stated_box(box, x)

    (lowered, lost, stated), trial = _lowered(
        network, schema, limits, x, smoothing, counted, reveal, agreement
    )
    cause = _NEAR_THRESHOLDS if network.trees else "Its layers magnify small errors."
    if lost > _HOPELESS:
        raise NeedsDistilling(source, [f"it would withhold {lost:.0%} of its answers. {cause}"])
    try:
        if reveal == "scores":
            routes, reference = scoring_routes(lowered, trial.logit_size, samples), 0.0
        else:
            check_margins(network, typical_inputs(x, smoothing))
            needed, fewest, reference = _vote_counts(smoothing, counted, alpha, radius)
            judge = Calibration(trial, needed / counted, counted, lowered.most_doubt)
            routes = voting_routes(
                lowered, judge, samples, fewest if reveal == "label" else None, agreement
            )
    except TooDeep:
        if not network.gated:
            raise
        obstacle = f"it is too large or too deep for {samples:,} samples"
        raise NeedsDistilling(source, [obstacle]) from None
    stored, fixed = (
        smoothing.stored() if smoothing else None,
        None if radius is None else float(radius),
    )
    public = _sealed(stated or schema, network, x)
    card_for = partial(Card, public, stored, counted, alpha, reveal, fixed, lowered.box)
    service = assemble(network, card_for, routes, len(trial.logits), reference, agreement)
    if network.gated and (size := sum(service.card.message_bytes)) > MAX_GATED_QUERY:
        raise NeedsDistilling(source, [f"a query would take {size / 1e6:,.0f} MB"])
    return _with_doubt(service, lost, cause, agreement) if lost else service


def _sealed(schema: Schema, network: Network, x: Floats) -> Schema:
    """The schema for the card, with seals for the categories that few of the rows `x` have."""
    if not any(column.categories for column in schema.columns):
        return schema
    # The weights are a secret that lasts, so compiling again gives the same card.
    secret = hashlib.sha256()
    for layer in network.layers:
        secret.update(layer.weights.tobytes() + layer.bias.tobytes())
    counts, read = x.sum(axis=0), np.abs(network.layers[0].weights).max(axis=0) > 0
    columns = (
        column.sealing(counts[span], read[span], secret.digest() + b"%d" % span.start)
        for column, span in schema.spans.items()
    )
    return replace(schema, columns=tuple(columns))


def _vote_counts(
    noise: Noise | None, counted: int, alpha: float, radius: float | None
) -> tuple[int, int | None, float]:
    """The votes at which agreement is judged, the fewest that certify, and the former's radius."""
    if noise is None:
        return 1, None, 0.0
    share = noise.probability(radius) if radius else _REFERENCE_PROBABILITY
    share = min(share, (0.99 * alpha) ** (1 / counted) - 1e-9)
    fewest = votes_needed(counted, alpha, noise.probability(radius or 0.0))
    return votes_needed(counted, alpha, share), fewest, noise.radius(share)


def _lowered(
    network: Network,
    schema: Schema,
    box: Box,
    x: Floats,
    noise: Noise | None,
    samples: int,
    reveal: Reveal,
    agreement: float,
) -> tuple[Gated, Trial]:
    """The network in the form that the circuit runs, and its logits on the calibration data."""
    if network.gated:
        values = reveal == "scores" and noise is None
        gated = gated_form(network, schema, box, x, noise, agreement, values=values)
        first, *rest = network.layers
        exact = Affine(first.weights * box.half_widths, first(box.centre)), *rest
        return gated, run_trial(exact, box, x, noise, samples, network.finish)
    squared = squared_form(network, box, typical_inputs(x, noise))
    trial = run_trial(squared, box, x, noise, samples)
    # Room above the greatest energy seen. Each doubling costs a bit of precision.
    room = 64 if reveal == "scores" else 16 if len(trial.logits) < FEW_ROWS else 2.5
    layers = with_energy(squared, [room * energy for energy in trial.energies])
    return Gated(Lowered(layers, network.outputs, box), 0.0), trial


def _with_doubt(service: Service, lost: float, cause: str, agreement: float) -> Service:
    """Add to the report what the gates are expected to cost."""
    report, warnings = service.report, service.report.warnings
    if lost > 1 - agreement:
        warnings += (
            f"Even with the sharpest comparisons, about {lost:.1%} of the answers will be "
            f"abstentions. {cause}",
        )
    report = replace(
        report,
        extra_abstentions=min(1.0, report.extra_abstentions + lost),
        extra_abstentions_bound=min(1.0, report.extra_abstentions_bound + lost),
        warnings=warnings,
    )
    return replace(service, report=report)


def _as_model(model: StrPath | Model | Network) -> Model:
    if isinstance(model, Network):
        return Model(model, Schema.plain(model.inputs))
    if isinstance(model, Model):
        return model
    from chary.certify.onnx_import import load_model

    return load_model(model)


def _split_at_zero(network: Network, schema: Schema, x: Floats) -> Schema:
    """A bare output may be a logit or a value, so its classes get names that are true of both."""
    values = network(spread_rows(x, 4096))
    if len(x) >= _TELLING_ROWS and (values.min() > 0 or values.max() < 0):
        raise InputError(
            f"The model's one output runs from {values.min():.3g} to {values.max():.3g}, so as a "
            "logit it would always give the same class. If it is a value, give `regression=True`, "
            "and a `threshold` for a decision. If it is a logit, give `positive=1`."
        )
    return schema.split_at(0.0)


def _check_shape(network: Network, noise: Noise | None, reveal: Reveal, source: str) -> None:
    if network.inputs > MAX_WIDTH:
        raise InputError(f"{network} is too wide: the limit is {MAX_WIDTH:,} inputs.")
    most = MAX_UNITS // 2 if RELU in network.activations else MAX_UNITS  # each ReLU has a guard
    if len(network.layers) > MAX_LAYERS or max(network.shape[1:]) > most:
        limits = f"it is too large: the limits are {MAX_LAYERS} layers of {most:,} units"
        raise NeedsDistilling(source, [limits])
    if network.trees and network.trees.leaves * network.shape[1] > MAX_TREE_WEIGHTS:
        raise NeedsDistilling(source, ["its trees have too many leaves and thresholds"])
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
