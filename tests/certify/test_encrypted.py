"""Real SEAL at 128-bit security."""

import os
from dataclasses import replace

import numpy as np
import pytest

from chary import CharyError, InputError, PeerError, certify
from chary.certify.ckks.ring import pack, ring_for
from chary.certify.compiler.precision import NoiseModel
from chary.certify.smoothing.verdict import OUT_OF_RANGE
from chary.core.randomness import Coins
from tests.certify.helpers import (
    connect,
    random_network,
    rehearsed,
    rows,
    same_noise,
    split_vote,
    tiny_service,
)

HIDDEN = (5, 8, 3)


def every_slot(service, x, noise):
    client, session = connect(service)
    reply = session._evaluate(client.encrypt(x), noise)
    (slots,) = client._slots(reply)
    return client.open(reply), slots.reshape(
        -1, service.card.readout.block
    ) / service.card.readout.unit


def test_a_certificate_from_end_to_end(monkeypatch):
    # Under fresh noise, this cheap service abstains on the row about once in thirty times.
    monkeypatch.setattr("chary.certify.server.session.Coins", lambda: Coins._seeded(0))
    service = tiny_service()
    client, session = connect(service)
    x = rows(3)[0]
    reply = session.evaluate(client.encrypt(x))
    verdict = client.open(reply)
    assert verdict.label == service.network.predict(x)
    assert (
        0.2
        < verdict.radius
        < abs(service.network(x)[0]) / np.linalg.norm(service.network.layers[0].weights)
    )
    assert client.open(reply, radius=0.1).certified
    assert not client.open(reply, radius=1.0).certified


def test_a_reply_holds_the_counts_and_nothing_else():
    service = tiny_service("counts", HIDDEN)
    x, noise, exact = split_vote(service)
    verdict, blocks = every_slot(service, x, noise)
    assert (verdict.counts <= exact).all()
    assert np.abs(np.subtract(verdict.counts, rehearsed(service, x, noise).counts)).max() <= 1

    counts = np.s_[:, 0:6:2]
    assert np.abs(blocks[counts] - blocks[counts][0]).max() < service.card.readout.error
    assert np.abs(blocks[counts].imag).max() < 0.1
    mask = service.plan.program.mask(service.plan.layout)
    (unmasked,) = service._rehearsed_slots(x, noise)
    unmasked = unmasked.reshape(blocks.shape) / service.card.readout.unit
    blocks[counts] = unmasked[counts] = 0
    assert np.abs(unmasked).max() < mask / 16  # what the mask has to cover
    assert mask / 2 < np.abs(blocks).max() < 1.1 * mask < 0.5


def test_logits_large_enough_to_wrap_abstain_with_that_reason():
    service = tiny_service("counts", HIDDEN)
    verdict, blocks = every_slot(service, service.card.high, same_noise(service)[0])
    assert (verdict.label, verdict.reason, verdict.counts) == (None, OUT_OF_RANGE, None)
    assert (np.abs(blocks[0]) > service.card.readout.silence).sum() >= 16


def test_encrypted_ties_near_ties_and_one_sample_past_the_range_add_no_vote():
    service = tiny_service()
    client, session = connect(service)
    x, samples = np.zeros(3), service.card.samples
    request, weights = client.encrypt(x), service.network.layers[0].weights[0]

    def verdict(logits):
        noise = np.outer(logits - service.network(x), weights / (weights @ weights))
        return client.open(session._evaluate(request, noise @ service._first_weights.T))

    clear = 2 * service.report.margin
    assert verdict(np.zeros(samples)).counts == (0, 0)
    assert verdict(np.full(samples, service.report.margin / 2)).counts[0] == 0
    assert verdict(np.full(samples, clear)).counts == (0, samples)
    past = np.append(np.full(samples - 1, clear), -1.001 * service.report.logit_range)
    assert verdict(past).reason == OUT_OF_RANGE


def test_label_mode_leaves_no_trace_of_the_other_counts():
    service = tiny_service("label", (3, 3))
    x, noise, exact = split_vote(service)
    verdict, blocks = every_slot(service, x, noise)
    assert (verdict.label, verdict.counts, verdict.samples) == (exact.argmax(), None, 63)
    assert abs(verdict.votes - max(rehearsed(service, x, noise).counts)) <= 1
    assert verdict.votes <= exact.max()

    selected, threshold = np.s_[:2, 2 * verdict.label], service.card.readout.threshold
    assert blocks[selected][0].real == pytest.approx(verdict.votes - threshold, abs=1.5)
    mask = service.plan.program.mask(service.plan.layout)
    # Without the mask, the other counts' slots would hold this, under CKKS noise alone.
    client, session = connect(service)
    (bare,) = session._open()[1].segment(0, session._parts(client.encrypt(x), ()), noise, None)
    bare = client._holder.decrypt(session._ring.pack_ciphertext(bare), service.card.readout.level)
    bare = bare.reshape(blocks.shape) / service.card.readout.unit
    blocks[selected] = bare[selected] = 0
    assert np.abs(bare).max() < mask / 16
    assert mask / 2 < np.abs(blocks).max() < 1.1 * mask


def test_a_huge_input_in_the_first_layers_null_space_is_refused_or_harmless():
    network = certify.Network([certify.Affine([[1.0, -1.0]], [0.0])])
    service = certify.compile(network, rows(2), 0.3, samples=64, box=(-1e4, 1e4), agreement=0.7)
    noise, theirs = same_noise(service)
    x = np.array([1e4, 1e4 - 0.4])
    verdict, _ = every_slot(service, x, noise)
    assert verdict.votes > 32
    assert (np.array(verdict.counts) <= service._exact_tally(x, theirs).counts).all()
    with pytest.raises(InputError, match="outside the card's box: input 0"):
        connect(service)[0].encrypt(x * 1e4)


def test_batches_give_the_same_counts_in_one_process_and_in_two():
    service = tiny_service(samples=1100, agreement=0.8)
    assert service.report.ciphertexts == 3
    x, noise, exact = split_vote(service)
    client = certify.Client(service.card)
    with service.session(client.evaluation_keys, processes=2) as session:
        request = client.encrypt(x)
        counts = np.array(client.open(session._evaluate(request, noise)).counts)
        assert (counts <= exact).all()
        assert np.abs(counts - rehearsed(service, x, noise).counts).max() <= 1
        with pytest.raises(CharyError):
            session._helpers[0].submit(os._exit, 1).exception()
            session.evaluate(request)
    with pytest.raises(InputError, match="closed"):
        session.evaluate(request)


@pytest.mark.parametrize(
    "shape",
    [(4095, 2), (4096, 4, 2), (1025, 16, 3), (6, 5, 7, 10)],
    ids=["nearly-full", "full", "one-input-over", "two-hidden-layers"],
)
def test_scores_stay_within_their_bound_in_every_block(shape):
    network, x = random_network(*shape), rows(shape[0], 50)
    service = certify.compile(network, x, reveal="scores", box=(-1, 1))
    client, corner = certify.Client(service.card), np.sign(x[0])
    reply = service.session(client.evaluation_keys).evaluate(client.encrypt(corner))
    readout, verdict = service.card.readout, client.open(reply)
    blocks = client._slots(reply)[0].reshape(-1, readout.block) / readout.unit
    # A bias missing from a replicated slot would show in the later blocks.
    assert (
        np.abs(blocks[:, : shape[-1]] - network(corner) / readout.logit_unit).max() < readout.error
    )
    assert verdict.scores == pytest.approx(network(corner), abs=1e-3)
    assert (verdict.label, verdict.certified, verdict.norm) == (
        network.predict(corner),
        False,
        None,
    )


def test_scores_mode_counts_on_the_client_and_notices_a_wrap():
    service = certify.compile(
        random_network(*HIDDEN), rows(5), 0.3, samples=600, reveal="scores", box=(-3e3, 3e3)
    )
    x, noise, exact = split_vote(service)
    client, session = connect(service)
    reply = session._evaluate(client.encrypt(x), noise)
    assert len(reply.ciphertexts) > 1
    assert set(exact - client.open(reply).counts) <= set(range(6))
    far, too_far = (
        client.open(session.evaluate(client.encrypt(np.full(5, size)))) for size in (30, 3e3)
    )
    assert far.label == service.network.predict(np.full(5, 30))
    assert too_far.reason == OUT_OF_RANGE


def test_zeros_in_the_weights():
    network = random_network(40, 8, 3)
    network.layers[0].weights[:, 2:] = 0
    network.layers[0].weights[:, 39] = 1e-200
    network.layers[1].weights[:] = np.eye(3, 8)
    service = certify.compile(network, rows(40), reveal="scores")
    client, session = connect(service)
    verdict = client.open(session.evaluate(client.encrypt(rows(40)[0])))
    assert verdict.scores == pytest.approx(network(rows(40)[0]), abs=1e-3)


def test_each_kind_of_noise_is_within_its_bound_and_not_far_below():
    service = tiny_service()
    client, session = connect(service)
    backend, primes, ring = session._open()[0], service.card.parameters.primes, session._ring
    bounds = NoiseModel(
        service.plan.layout, 20, max(primes[:-1]).bit_length(), primes[-1].bit_length()
    )

    def size(value):
        slots = client._holder.decrypt(ring.pack_ciphertext(value), value.coeff_modulus_size())
        return np.abs(slots).max()

    zero = ring.unpack_fresh(client._holder.encrypt(np.zeros(1), len(primes) - 1), len(primes) - 1)
    assert bounds.fresh / 4 < size(zero) < bounds.fresh
    assert bounds.rescale / 8 < size(backend.rescale(zero, 1)) < bounds.rescale
    key = max((key for key in service.card.keys if key.step > 0), key=lambda key: key.level)
    lowered = backend.lower(zero, len(primes) - 1 - key.level)
    assert size(backend.rotate(lowered, key.step)) < bounds.switch()


def test_seal_holds_exactly_the_ternary_secret():
    card = tiny_service("scores").card
    client, degree = certify.Client(card), card.parameters.degree
    ring, secret = ring_for(card.parameters), client._secret.coefficients
    assert np.bincount(secret + 1).min() > 0.3 * degree

    zero_and_one = [pack(np.full((1, degree), word, "<u8"), ring.primes[:1]) for word in (0, 1)]
    slots = client._holder.decrypt(np.concatenate(zero_and_one), 1)  # 0 + 1·s
    roots = np.exp(1j * np.pi / degree * np.outer([1, 3, 9], np.arange(degree)))
    assert slots[:3] == pytest.approx(roots @ secret)
    assert np.mean(np.abs(slots) ** 2) == pytest.approx(np.count_nonzero(secret))


def test_a_request_that_repeats_a_ciphertext_is_refused():
    network = certify.Network([certify.Affine([np.repeat([1.0, -1.0], 2048)], [0.0])])
    client, session = connect(certify.compile(network, rows(4096, 20), reveal="scores"))
    request = client.encrypt(np.zeros(4096))
    repeated = request.ciphertexts[:1] * len(request.ciphertexts)
    with pytest.raises(InputError, match="repeats a ciphertext"):
        session.evaluate(replace(request, ciphertexts=repeated))


def test_bad_inputs_and_strangers_get_clear_errors():
    service, other = tiny_service("scores"), tiny_service("scores", (3, 2))
    client, session = connect(service)
    request, stranger = client.encrypt(np.zeros(3)), certify.Client(service.card)
    reply = session.evaluate(request)
    short = replace(request, ciphertexts=tuple(each[:-1] for each in request.ciphertexts))
    first, *others = request.ciphertexts
    overflowing = replace(request, ciphertexts=(first | 255, *others))
    for attempt, message in [
        (lambda: client.encrypt(np.zeros(4)), "shape"),
        (lambda: client.encrypt([0, np.nan, 0]), "finite"),
        (lambda: client.encrypt([0, 0, 1e3]), "input 2 must lie between"),
        (lambda: client.card.check(np.array([[0, 0, 0], [1e3, 0, 0]])), "Row 2"),
        (lambda: client.open(request), "Only a reply"),
        (lambda: stranger.open(reply), "another key"),
        (lambda: certify.Client(service), "from a card"),
        (lambda: other.session(client.evaluation_keys), "another card"),
        (lambda: service.session(client), "evaluation_keys"),
        (lambda: service.session(client.evaluation_keys, processes=0), "at least 1"),
        (lambda: session.evaluate(np.zeros(3)), "Only a request"),
        (lambda: session.evaluate(stranger.encrypt(np.zeros(3))), "another key"),
        (lambda: session.evaluate(certify.Client(other.card).encrypt(np.zeros(3))), "another card"),
        (lambda: session.evaluate(replace(request, ciphertexts=reply.ciphertexts * 9)), "number"),
        (lambda: session.evaluate(short), "the card calls for"),
        (lambda: session.evaluate(overflowing), "not valid"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
    for ciphertexts in (reply.ciphertexts * 2, (reply.ciphertexts[0] | 255,)):
        with pytest.raises(PeerError):
            client.open(replace(reply, ciphertexts=ciphertexts))
