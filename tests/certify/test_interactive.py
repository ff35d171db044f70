"""The interactive route on real SEAL: what it computes, and what each party sees."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from chary import InputError, PeerError, certify
from chary.certify.circuit.encrypted import Encrypted
from chary.certify.ckks.parameters import mask_deviation
from chary.certify.ckks.ring import Ring, pack
from chary.certify.compiler.precision import NoiseModel
from chary.certify.protocol.messages import Relay
from chary.certify.protocol.refresh import Choice, Mix, Part
from chary.certify.smoothing.verdict import NEAR_TIE, NO_SELECTION, OUT_OF_RANGE, Tally
from chary.core.randomness import Coins
from tests.certify.helpers import (
    connect,
    converse,
    rehearsed,
    rows,
    same_noise,
    split_vote,
    tiny_service,
)
from tests.envelopes import VECTORS

HIDDEN = (5, 8, 3)


def service_of(reveal="counts", shape=HIDDEN, **options):
    return tiny_service(reveal, shape, **options).interactive


@pytest.mark.parametrize(
    ("reveal", "shape", "samples"),
    [
        ("counts", HIDDEN, 64),
        ("label", (3, 3), 64),
        ("scores", (300, 8, 3), 64),
        ("counts", (3, 1), 1100),
    ],
)
def test_encrypted_counts_equal_the_rehearsal_and_stay_below_the_exact_ones(reveal, shape, samples):
    service = service_of(reveal, shape, samples=samples)
    x, noise, exact = split_vote(service)
    verdict, messages = converse(service, x, noise)
    assert verdict == service.card.verdict(rehearsed(service, x, noise))
    assert (verdict.label, verdict.votes <= exact.max()) == (exact.argmax(), True)
    assert len(messages) == 2 * service.report.exchange.round_trips > 2
    for message, bound in zip(messages, service.card.message_bytes, strict=True):
        assert 0.99 * bound < len(message) <= bound


def test_margins_move_to_smaller_blocks_after_a_wide_layer():
    service = service_of("counts", (5, 60, 3), samples=200)
    assert service.plan.layout.ballots.block < service.plan.layout.block
    x, noise, _ = split_vote(service)
    assert converse(service, x, noise)[0].counts == rehearsed(service, x, noise).counts


@pytest.mark.parametrize("reveal", ["counts", "label"])
@pytest.mark.parametrize("excess", [1.001, 1.5, 1e4])
def test_a_tripped_guard_stays_tripped_whichever_refresh_it_wraps_at(reveal, excess):
    service = service_of(reveal, (3, 1) if reveal == "counts" else (3, 3))
    layer, report = service.network.layers[0], service.report
    logits = np.tile(2 * report.margin * np.eye(layer.outputs)[0], (service.card.samples, 1))
    logits[7, 0] = -excess * report.logit_range * (1 if layer.outputs == 1 else 1.5)
    noise = (logits - layer.bias) @ np.linalg.pinv(layer.weights).T @ service._first_weights.T
    assert converse(service, np.zeros(3), noise)[0].reason == OUT_OF_RANGE


def test_a_label_below_its_threshold_stays_encrypted():
    service = service_of("label", (3, 3))
    (client, _), readout = connect(service), service.card.readout
    noise, _ = same_noise(service)
    x = next(x for x in rows(3) if rehearsed(service, x, noise).reason == NO_SELECTION)
    verdict, messages = converse(service, x, noise)
    (slots,) = client._slots(certify.Reply.from_bytes(messages[-1]))
    assert verdict.reason == NO_SELECTION
    assert np.abs(slots / readout.unit).max() < 1.1 * service.plan.program.mask(service.plan.layout)


def test_a_label_without_a_certificate_hides_the_logits():
    network = certify.Network([certify.Affine(np.eye(3), np.zeros(3))])
    service = certify.compile(network, rows(3), reveal="label", agreement=0.95).interactive
    verdict, _ = converse(service, [0.1, 0.9, -0.3])
    assert (verdict.label, verdict.certified, verdict.scores, verdict.counts) == (
        1,
        False,
        None,
        None,
    )
    assert service.rehearse([0.5, 0.5, 0.0])[0].reason == NEAR_TIE


def hostile_ciphertexts(parameters):
    """Pairs of polynomials that decrypt to noise, to nothing, to the key, and to the extremes."""
    degree, prime = parameters.degree, parameters.primes[0]
    noise = np.random.default_rng(0).integers(prime, size=(2, degree))
    for halves in (noise, (0, 0), (0, 1), (0, prime // 2), (prime // 2, 0)):
        words = np.broadcast_to(np.reshape(halves, (2, -1)), (2, degree)).astype("<u8", order="C")
        yield np.concatenate([pack(half[None], (prime,)) for half in words])


@pytest.mark.parametrize(("reveal", "shape"), [("counts", HIDDEN), ("label", (3, 3))])
def test_the_client_sends_the_same_messages_whatever_a_server_feeds_it(reveal, shape):
    service = service_of(reveal, shape)
    card, (client, _), x = service.card, connect(service), np.zeros(shape[0])
    honest = [len(message) for message in converse(service, x)[1][::2]]
    for ciphertext in hostile_ciphertexts(card.parameters):
        query, sizes = client.query(x), []
        for refresh in card.course.refreshes:
            sizes.append(len(query.message))
            fed = (ciphertext,) * refresh.ciphertexts
            query.receive(Relay(card.id, client.key_id, fed, "0" * 32).to_bytes())
        assert [*sizes, len(query.message)] == honest
        with pytest.raises(PeerError, match="something else"):  # no refresh beyond the card's
            query.receive(Relay(card.id, client.key_id, fed, "0" * 32).to_bytes())
        assert query.message is None


def test_the_time_of_a_refresh_does_not_follow_the_time_of_encoding(monkeypatch):
    service, clock = service_of(), SimpleNamespace(now=0.0, encoding=0.0)
    client, session = connect(service)
    encode, pack_fresh = Ring.encode, Ring.pack_fresh

    def spend(seconds, result=None):
        clock.now += seconds
        return result

    fake = SimpleNamespace(perf_counter=lambda: clock.now, sleep=spend)
    for module in ("client.query", "ckks.secret"):
        monkeypatch.setattr(f"chary.certify.{module}.time", fake)
    monkeypatch.setattr(Ring, "encode", lambda *given: spend(clock.encoding, encode(*given)))
    monkeypatch.setattr(Ring, "pack_fresh", lambda *given: spend(given[2], pack_fresh(*given)))
    durations = []
    for clock.encoding in (1.0, 4.0):
        query = client.query(np.zeros(5))
        answer, before = session.exchange().answer(query.message), clock.now
        query.receive(answer)
        durations.append(clock.now - before)
    assert durations[0] == pytest.approx(durations[1])


def test_a_card_on_which_some_decrypted_values_would_fail_to_encode_is_refused():
    card = service_of().card
    *others, last = card.rounds.refreshes
    for part in (Part(0, Mix(), 2.0**60), Part(99, Mix(), 1.0), Part(0, Mix(2**14), 1.0)):
        rounds = replace(card.rounds, refreshes=(*others, replace(last, parts=(part,))))
        with pytest.raises(InputError, match="is impossible"):
            replace(card, rounds=rounds)


def views(service, x):
    """All that the client decrypts at the refreshes, in deviations of the mask."""
    (client, _), parameters = connect(service), service.card.parameters
    masked = converse(service, x, same_noise(service)[0])[1][1:-1:2]
    deviation = mask_deviation(parameters.primes[0]) * parameters.slots**0.5
    return [
        client._holder.decrypt(each, 1).view(float) / deviation
        for message in masked
        for each in Relay.from_bytes(message).ciphertexts
    ]


def tell_apart(service):
    """The least p-value of tests on views under opposite logits, with Bonferroni's correction."""
    weights = service.network.layers[0].weights[0]
    first, again, opposite = (views(service, sign * weights / 2) for sign in (1, 1, -1))
    values = []
    for a, b, c in zip(first, again, opposite, strict=True):
        values.append(stats.ks_2samp(a, c).pvalue)  # do the logits shape the view?
        values.append(stats.pearsonr(a, b).pvalue)  # do equal logits give alike views?
    return min(values) * len(values)


def test_what_the_client_sees_at_a_refresh_does_not_depend_on_the_logits():
    assert tell_apart(service_of("counts", (3, 1))) > 1e-6  # a false alarm once in a million runs


def test_the_mask_is_as_wide_as_stated():
    seen = np.concatenate(views(service_of("counts", (3, 1)), np.zeros(3)))
    assert stats.kstest(seen, "norm").pvalue > 1e-6 > stats.kstest(seen * 0.9, "norm").pvalue


def test_that_check_catches_a_twin_without_the_mask(monkeypatch):
    masks = Encrypted._masks
    monkeypatch.setattr(Encrypted, "_masks", lambda *given: 0 * masks(*given))
    assert tell_apart(service_of("counts", (3, 1))) < 1e-50


def test_the_stated_leak_bounds_the_distance_between_the_values_that_are_masked(monkeypatch):
    service = service_of()
    backend, _ = service._rehearsal
    refresh, sent = backend.refresh, []

    def watched(values, *rest):
        sent.extend(value.values for value in values[-1])
        return refresh(values, *rest)

    monkeypatch.setattr(backend, "refresh", watched)
    noise, parameters = same_noise(service)[0], service.card.parameters
    for x in rows(5)[:6]:
        assert rehearsed(service, x, noise).reason is None
    values = np.reshape(sent, (6, -1))
    distance = np.linalg.norm(values[:, None] - values, axis=2).max()
    deviation = mask_deviation(parameters.primes[0]) * parameters.slots**0.5
    measured = 2 * stats.norm.cdf(distance / deviation / 2) - 1
    assert service.report.exchange.leak / 100 < measured < service.report.exchange.leak < 2.0**-14


def test_a_repeated_message_never_meets_the_same_mask_or_second_polynomial():
    service = service_of()
    client, session = connect(service)
    request = certify.Request.from_bytes(client.query(np.zeros(5)).message)
    noise = same_noise(service)[0]
    (first, one), (second, other) = (session._step(request, None, noise) for _ in range(2))
    assert (one.seeds, one.ticket) != (other.seeds, other.ticket)
    for halves in zip(*(np.split(each.ciphertexts[0], 2) for each in (first, second)), strict=True):
        assert np.mean(np.equal(*halves)) < 0.01
    assert str(one.seeds[0]) not in repr(one)


def test_the_noise_of_a_refresh_is_within_its_bound_and_not_far_below():
    service = service_of()
    (client, session), plan = connect(service), service.plan
    backend, holder, seed = session._open()[0], client._holder, Coins().token()
    zero = backend.rescale(backend.ring.unpack_fresh(holder.encrypt(np.zeros(1), 2), 2), 1)
    level = service.card.course.refreshes[0].level
    (masked,) = backend.mask([zero], [seed])
    fresh = holder.encrypt(holder.decrypt(masked, 1), level)
    (value,) = backend.unmask([fresh], Part(0, Mix(), 1.0), [seed])
    error = np.abs(holder.decrypt(backend.ring.pack_ciphertext(value), level)).max()
    bounds = NoiseModel(plan.layout, plan.program.depth, 60, 60)
    assert bounds.sent / 10 < error < bounds.sent


@pytest.mark.parametrize("count", [1, 2, 3, 9, 64])
def test_a_mix_sums_and_moves_slots(count):
    slots = np.random.default_rng(0).normal(size=(2, 256)) * (1 + 1j)
    sums = sum(np.roll(slots, -3 * term, axis=1) for term in range(count))
    take = np.array([[300, -1, *range(254)], [-1, -1, *range(256, 510)]], np.int32)
    assert Mix(count, 3)(slots) == pytest.approx(sums)
    expected = [sums[1, 44], 0, *sums[:, :254].sum(axis=0)]
    assert Mix(count, 3, True, take)(slots)[0] == pytest.approx(2 * np.real(expected))


def test_an_exchange_answers_each_message_once():
    client, session = connect(service_of())
    query, exchange = client.query(np.zeros(5)), session.exchange()
    query.receive(exchange.answer(query.message))
    second = query.message
    query.receive(exchange.answer(second))
    with pytest.raises(InputError, match="a repeat"):
        exchange.answer(second)
    with pytest.raises(InputError, match="has not finished"):
        _ = query.verdict
    relay = Relay.from_bytes(query.message)
    with pytest.raises(InputError, match="wrong number"):
        exchange.answer(replace(relay, ciphertexts=relay.ciphertexts * 2).to_bytes())
    with pytest.raises(InputError, match="is over"):
        exchange.answer(query.message)


def test_one_saved_key_serves_both_routes_with_unrelated_secrets(tmp_path):
    service = tiny_service("scores", (300, 8, 3))
    certify.Client(service.card).save(tmp_path / "key")
    client, again = (certify.Client.load(tmp_path / "key") for _ in range(2))
    assert client.interactive.key_id == again.interactive.key_id != client.key_id
    ours, theirs = (each._secret.coefficients[:4096] for each in (client, client.interactive))
    assert abs(np.corrcoef(ours, theirs)[0, 1]) < 0.1
    query = again.query(np.zeros(300))
    exchange = service.session(client.interactive.evaluation_keys).exchange()
    while query.message:
        query.receive(exchange.answer(query.message))
    assert exchange.done
    assert sum(query.verdict.counts) > 60


def test_a_service_with_only_the_interactive_route_says_so():
    client, session = connect(service_of())
    for attempt in (lambda: client.encrypt(np.zeros(5)), lambda: session.evaluate(None)):
        with pytest.raises(InputError, match="several round trips"):
            attempt()


def test_frozen_files_of_both_releases_hold_an_exchange():
    for name in ("valid.chary", "valid-two-routes.chary"):
        folder = VECTORS / "certify-service"
        service = certify.Service.load(folder / name)
        client = certify.Client.load(folder.with_name("certify-secret-key") / name)
        query = client.query([1.0, 0.0])
        exchange = service.session(client.interactive.evaluation_keys).exchange()
        exchange._noise = service.sampler(Coins._seeded(0), service.card.samples)
        while query.message:
            query.receive(exchange.answer(query.message))
        assert query.verdict.counts == (0, 32)


def test_a_regression_gives_its_value_and_takes_no_noise():
    network = certify.Network([certify.Affine([[30.0, -4.0, 0.5]], [150.0])])
    model = certify.Model(network, replace(certify.Schema.plain(3), regression=True))
    service = certify.compile(model, rows(3)).interactive
    verdict, _ = converse(service, [0.5, 1.0, 0.0])
    assert (verdict.value, verdict.label, verdict.reason) == (
        pytest.approx(161, abs=0.15),
        None,
        None,
    )
    assert str(certify.explain(service.card, verdict)).startswith("Value: 16")
    with pytest.raises(InputError, match="`threshold`"):
        certify.compile(model, rows(3), 0.3)


@cache
def many_classes():
    network = certify.Network([certify.Affine(np.eye(30), np.zeros(30))])
    return certify.compile(network, rows(30), 0.02, samples=40, agreement=0.97)


def test_of_many_classes_the_chosen_one_is_counted_under_encryption():
    service = many_classes()
    x = 0.9 * np.eye(30)[17] + 0.85 * np.eye(30)[4]
    noise, theirs = same_noise(service)
    verdict, _ = converse(service, x, noise)
    assert verdict == service.card.verdict(rehearsed(service, x, noise))
    assert (verdict.label, verdict.counts) == (17, None)
    assert 30 < verdict.votes <= service._exact_tally(x, theirs).counts[17] < 40
    noise[3] += 30 * service._first_weights[:, 9]
    assert converse(service, x, noise)[0].reason == OUT_OF_RANGE


def test_of_many_classes_a_label_below_its_threshold_reports_no_votes():
    card = replace(many_classes().card, reveal="label", radius=0.019)
    verdicts = [card.verdict(Tally((votes,) + (0,) * 29), 0) for votes in (28, 38, 40)]
    assert [(each.votes, each.reason) for each in verdicts] == [
        (0, NO_SELECTION),
        (0, NO_SELECTION),
        (40, None),
    ]


def test_of_many_classes_no_tie_outlier_or_wrong_choice_adds_a_vote(monkeypatch):
    service, rng = many_classes(), np.random.default_rng(0)

    def tally_and_wins(logits):
        ordered = np.sort(logits, axis=1)
        wins = np.bincount(logits.argmax(axis=1)[ordered[:, -1] > ordered[:, -2]], minlength=30)
        return rehearsed(service, np.zeros(30), logits @ service._first_weights.T), wins

    for closeness in (0.0, 1e-6, 1e-3, 0.03, 0.3):
        logits = 0.5 * (np.arange(30) < 2) + closeness * rng.normal(size=(40, 30))
        tally, wins = tally_and_wins(logits)
        assert (tally.counts <= wins).all()
    logits = np.tile(np.eye(30)[5] / 2, (40, 1))
    for size in np.linspace(0.3, 1.2, 40) * service.report.logit_range:
        logits[7, 20] = size
        tally, wins = tally_and_wins(logits)
        assert tally.reason == OUT_OF_RANGE or tally.counts == tuple(wins * np.eye(30)[5])
    assert tally.reason
    monkeypatch.setattr(Choice, "__call__", lambda _, rows: np.eye(1, rows.shape[1], 6))
    assert not any(tally_and_wins(np.tile(np.eye(30)[5] / 2, (40, 1)))[0].counts)
