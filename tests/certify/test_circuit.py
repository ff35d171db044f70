"""The whole circuit on the NumPy back end, against exact counting."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

from chary import certify
from chary.certify.model.network import winners
from chary.certify.smoothing.verdict import NO_SELECTION, OUT_OF_RANGE, OUTSIDE_BOX
from chary.core.randomness import Coins
from tests.certify.helpers import random_network, rehearsed, rows, same_noise, tiny_service


@cache
def identity_service(outputs, reveal="counts"):
    """Its logits are its input, so the noise can place every sample exactly."""
    network = certify.Network([certify.Affine(np.eye(outputs), np.zeros(outputs))])
    return certify.compile(
        network, rows(outputs), certify.Gaussian(0.3), samples=50, reveal=reveal, agreement=0.95
    )


@pytest.fixture(params=["one-message", "interactive"])
def route(request):
    return lambda service: service.interactive if request.param == "interactive" else service


def tally_of(service, logits):
    return rehearsed(service, np.zeros(logits.shape[1]), logits @ service._first_weights.T)


def strict_counts(logits):
    logits = np.pad(logits, ((0, 0), (logits.shape[1] == 1, 0) * np.ones(2, int)))
    ordered = np.sort(logits, axis=1)
    won = logits.argmax(axis=1)[ordered[:, -1] > ordered[:, -2]]
    return np.bincount(won, minlength=logits.shape[1])


@pytest.mark.parametrize("outputs", [1, 2, 3, 10])
@pytest.mark.parametrize("reveal", ["counts", "label", "scores"])
def test_ties_and_near_ties_are_never_counted_too_high(outputs, reveal, route):
    service, rng = route(identity_service(outputs, reveal)), np.random.default_rng(outputs)
    shape = service.card.samples, outputs
    for closeness in (0.0, 1e-9, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3):
        for offsets in (rng.normal(size=shape), np.tile(rng.normal(size=outputs), (shape[0], 1))):
            logits = rng.integers(0, 2, shape) * rng.choice([0, 0.25]) + closeness * offsets
            tally = tally_of(service, logits)
            assert tally.counts or (reveal, tally.reason) == ("label", NO_SELECTION)
            assert tally.reason or (tally.counts <= strict_counts(logits)).all()


@pytest.mark.parametrize("outputs", [1, 2, 3, 10])
def test_one_sample_at_or_beyond_the_range_never_adds_a_vote(outputs, route):
    service, reasons = route(identity_service(outputs)), set()
    reach = service.report.logit_range
    for size in [*np.linspace(0.3, 1.3, 101) * reach, 10 * reach, 1e6, 1e100]:
        for sign in (1, -1):
            logits = np.tile(np.eye(outputs)[0] * -sign / 2, (service.card.samples, 1))
            logits[7, 0] = sign * size
            tally = tally_of(service, logits)
            reasons.add(tally.reason)
            assert tally.reason or (tally.counts <= strict_counts(logits)).all()
        assert tally.reason or size < 1.2 * reach
    assert reasons == {None, OUT_OF_RANGE}


@pytest.mark.parametrize("shape", [(3, 1), (5, 8, 3), (4, 20, 1), (5, 6, 4, 2)])
def test_corners_of_the_box_are_never_counted_too_high(shape):
    network, x = random_network(*shape), rows(shape[0])
    service = certify.compile(network, x, 0.3, samples=32, box=(-1.5, 1.5), agreement=0.9)
    corners = np.random.default_rng(0).choice([-1.5, 1.5], (40, shape[0]))
    comparison = service._compare(corners, Coins._seeded(0))
    assert comparison.overcounts == 0
    assert any(verdict.certified for verdict in comparison.rehearsed)


@pytest.mark.usefixtures("repeatable")
def test_a_huge_hidden_layer_trips_the_guard_even_when_the_logits_cancel():
    network = certify.Network(
        [certify.Affine([[1, 0.1], [1, -0.1]], [0, 0]), certify.Affine([[1, -1]], [0.05])],
        [certify.Quadratic([1, 1], [0, 0])],
    )
    service = certify.compile(network, rows(2), 0.01, samples=32, box=(-99, 99), agreement=0.9)
    inside, outside = service.rehearse([[1.0, 0.5], [20.0, 0.025]])
    assert inside.label == 1
    assert outside.reason == OUT_OF_RANGE


@pytest.mark.parametrize(
    ("shape", "samples"),
    [
        ((1, 1), 20),
        ((7, 10), 300),
        ((4096, 3), 20),
        ((30, 1, 2), 20),
        ((9, 33, 5), 1000),
        ((70, 256, 10), 20),
        ((8, 17, 40, 4), 70),
        ((8, 3, 200, 2), 600),
    ],
)
@pytest.mark.parametrize("reveal", ["scores", "counts"])
def test_every_layout_computes_the_network(shape, samples, reveal):
    network, x = random_network(*shape), rows(shape[0], 100)
    service = certify.compile(network, x, 0.2, samples=samples, reveal=reveal, agreement=0.97)
    for route in (service, service.interactive):
        check_layout(route, network, x)


def check_layout(service, network, x):
    shape, samples, reveal = network.shape, service.card.samples, service.card.reveal
    ours, theirs = same_noise(service)
    logits = network.finish(network.layers[0](x[0]) + theirs)
    if reveal == "scores":
        readout = service.card.readout
        blocks = np.concatenate(service._rehearsed_slots(x[0], ours)).reshape(-1, readout.block)
        read = blocks[:samples, : shape[-1]] / readout.unit * readout.logit_unit
        assert read == pytest.approx(logits, abs=1e-9)
    else:
        ordered = np.sort(np.pad(logits, ((0, 0), (int(shape[-1] == 1), 0))), axis=1)
        clear = winners(logits)[ordered[:, -1] - ordered[:, -2] > service.report.margin]
        counts = np.array(rehearsed(service, x[0], ours).counts)
        assert (counts <= np.bincount(winners(logits), minlength=len(counts))).all()
        assert counts.max() >= np.bincount(clear).max() - 0.03 * samples


def test_linear_and_dead_units_keep_their_function():
    network = random_network(4, 6, 5, 3)
    network.activations[0].square[:3] = 0, 1e-9, 0
    network.activations[0].linear[2] = network.layers[0].weights[3] = 0
    network.activations[1].square[:] = 0
    service = certify.compile(network, rows(4), reveal="scores")
    scores = [verdict.scores for verdict in service.rehearse(rows(4, 20, seed=5) * 2)]
    assert scores == pytest.approx(network(rows(4, 20, seed=5) * 2), abs=1e-4)


@pytest.mark.parametrize(
    ("noise", "dual_norm"),
    [
        (certify.Gaussian(0.5), lambda w: np.linalg.norm(w)),
        (certify.Gaussian([0.2, 1.0]), lambda w: np.linalg.norm(w * [0.2, 1.0])),
        (certify.Gaussian(covariance=[[1, 0.5], [0.5, 1]]), lambda w: np.sqrt(w @ w + w.prod())),
        (certify.Uniform(1.0), lambda w: np.abs(w).max()),
    ],
)
def test_certificates_exceed_a_linear_models_true_radius_no_more_often_than_alpha(noise, dual_norm):
    weights, alpha, trials, x = np.array([2.0, -0.5]), 0.2, 600, [0.3, -0.2]
    network = certify.Network([certify.Affine([weights], [0.1])])
    service = certify.compile(network, rows(2), noise, samples=200, alpha=alpha, agreement=0.98)
    true_radius = network(x)[0] / dual_norm(weights)
    verdicts = service._compare([x] * trials, Coins._seeded(0)).rehearsed
    radii, most = np.array([v.radius for v in verdicts]), stats.binom.isf(1e-6, trials, alpha)
    assert {verdict.label for verdict in verdicts} <= {1, None}
    assert (radii > true_radius).sum() <= most  # a correct circuit fails once in a million runs
    assert (radii * 1.25 > true_radius).sum() > most  # and one that overstates by 25% is caught


def split_logits(votes):
    """Class 1 wins the first `votes` of 49 samples, and class 0 the others."""
    return np.where(np.arange(49)[:, None] < votes, [0.0, 1.0, 0.0], [1.0, 0.0, 0.0])


def test_label_mode_gives_a_label_from_the_threshold_on_whatever_radius_is_asked(route):
    service = route(identity_service(3, "label"))
    threshold = service.card.readout.threshold
    for votes in (49, threshold):
        assert tally_of(service, split_logits(votes)).counts == (0, votes, 0)
    short = service.card.verdict(tally_of(service, split_logits(threshold - 1)), radius=0)
    assert (short.label, short.votes, short.reason) == (None, 0, NO_SELECTION)


def test_below_the_threshold_an_interactive_reply_holds_no_label_even_in_its_raw_slots():
    service = identity_service(3, "label").interactive
    program, readout = service.plan.program, service.card.readout

    def largest(votes):
        noise = split_logits(votes) @ service._first_weights.T
        return np.abs(service._rehearsed_slots(np.zeros(3), noise)).max() / abs(readout.unit)

    below = range(50 - readout.threshold, readout.threshold)
    assert max(map(largest, below)) < program.mask(service.plan.layout) / 16
    assert largest(readout.threshold) > 40


def test_one_message_label_replies_depend_only_on_the_noisy_samples():
    """So they cannot show how near the input itself is to a tie."""
    service = identity_service(3, "label")
    samples = np.random.default_rng(0).normal(0, 0.3, (49, 3))
    replies = [
        service._rehearsed_slots(x, (samples - x) @ service._first_weights.T)[0]
        for x in np.array([[1e-3, 0, -1], [0, 1e-3, -1], [1, 0, 0]])
    ]
    assert np.ptp(replies, axis=0).max() < 1e-6 * abs(service.card.readout.unit)


@pytest.mark.usefixtures("repeatable")
def test_a_fixed_radius_gets_yes_or_no():
    service, x = identity_service(1), [[1.0]]
    (free,), (yes,), (no,) = (service.rehearse(x, radius) for radius in (None, 0.2, 0.5))
    assert free.error_probability == 0.001 + 2.0**-40
    assert (yes.label, yes.name, yes.certified, yes.norm) == (1, "1", True, "L2")
    assert (no.label, no.certified) == (None, False)
    assert "short of 0.5" in no.reason


def test_rehearsal_abstains_outside_the_box_and_agrees_inside():
    service = tiny_service()
    assert service.rehearse([1e9, 0, 0])[0].reason == OUTSIDE_BOX
    comparison = service._compare(rows(3, 300, seed=9), Coins._seeded(0))
    assert 0.85 < comparison.agreement(service.report.reference_radius) < 1
