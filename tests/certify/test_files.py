import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from chary import InputError, certify
from chary.certify.ckks.ring import pack, ring_for
from chary.certify.protocol.keys import Manifest, SwitchingKey
from chary.certify.protocol.reading import read_slots
from chary.core.randomness import Coins
from tests.certify.helpers import rows, tiny_service
from tests.envelopes import VECTORS


@pytest.fixture(scope="module")
def parties():
    service = tiny_service("scores", (5, 8, 3))
    client = certify.Client(service.card)
    return service, client, client.evaluation_keys.to_bytes()


@pytest.mark.usefixtures("repeatable")
def test_every_step_can_pass_through_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original = tiny_service("scores", (5, 8, 3))
    original.save("service")
    original.save("service")
    original.card.save("card")
    certify.Client(certify.Card.load("card")).save("secret")
    certify.Client.load("secret").evaluation_keys.save("keys")
    certify.Client.load("secret").encrypt(rows(5)[0]).save("request")
    keys = pickle.loads(pickle.dumps(certify.EvaluationKeys.load("keys")))
    session = certify.Service.load("service").session(keys)
    session.evaluate(certify.Request.load("request")).save("reply")
    verdict = certify.Client.load("secret").open(certify.Reply.load("reply"))
    assert sum(verdict.counts) > 60

    card = original.card
    for name, bound in {
        "keys": card.key_bytes,
        "request": card.request_bytes,
        "reply": card.reply_bytes,
    }.items():
        assert 0.98 * bound < (tmp_path / name).stat().st_size <= bound
    assert {(tmp_path / name).stat().st_mode & 0o777 for name in ("secret", "service")} == {0o600}
    for overwriting in (certify.Client(card), card, keys, original):
        with pytest.raises(InputError, match="already exists"):
            overwriting.save("secret")


def test_the_secret_stays_out_of_keys_and_reprs(parties):
    _, client, _ = parties
    secret = client._secret.coefficients.tobytes()
    assert secret[:64] not in pickle.dumps(client.evaluation_keys)
    shown = (client, client._secret, client.evaluation_keys, client.encrypt(np.zeros(5)))
    assert all(len(repr(each)) < 300 and "array" not in repr(each) for each in shown)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:50], "truncated"),
        (lambda data: data[:-1], "truncated: it ends in key"),
        (lambda data: data + b"x", "trailing"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (lambda data: data[: data.index(b"CHARY", 1) - 8] + b"\xff" * 99, "claims"),
    ],
)
def test_damaged_keys(parties, damage, message):
    service, _, data = parties
    with pytest.raises(InputError, match=message):
        service.session(certify.EvaluationKeys.from_bytes(damage(data)))


def test_keys_that_are_missing_or_out_of_order(parties):
    service, _, data = parties
    keys = certify.EvaluationKeys.from_bytes(data)
    parts = list(keys)
    for wrong in (parts[:-1], parts[::-1]):
        manifest = replace(keys.manifest, count=len(wrong))
        with pytest.raises(InputError, match="not the ones that the card calls for"):
            service.session(certify.EvaluationKeys(manifest, wrong.__iter__))


def test_keys_above_two_gigabytes_are_read_one_at_a_time(tmp_path):
    address, count = ("a" * 32, "b" * 32), 22
    envelope = SwitchingKey(*address, 1, np.zeros(100_000_000, np.uint8)).to_bytes()
    with (tmp_path / "keys").open("wb") as file:  # sparse: the zeros take no room
        file.write(Manifest(*address, count).to_bytes())
        for _ in range(count):
            file.write(len(envelope).to_bytes(8, "little") + envelope[:256])
            file.seek(len(envelope) - 260, 1)
            file.write(envelope[-4:])
        assert file.tell() > 1 << 31
    tracemalloc.start()
    try:
        assert sum(key.step for key in certify.EvaluationKeys.load(tmp_path / "keys")) == count
        assert tracemalloc.get_traced_memory()[1] < 250_000_000
    finally:
        tracemalloc.stop()
        (tmp_path / "keys").unlink()


def test_frozen_files_still_work_together():
    service = certify.Service.load(VECTORS / "certify-service/valid.chary")
    client = certify.Client.load(VECTORS / "certify-secret-key/valid.chary")
    x, noise = np.array([1.0, 0.0]), service.sampler(Coins._seeded(0), service.card.samples)
    reply = service.session(client.evaluation_keys)._evaluate(client.encrypt(x), noise)
    assert client.open(reply).counts == (0, 32)
    assert read_slots(service.card, service._rehearsed_slots(x, noise)).counts == (0, 32)


def test_stored_seeds_and_residues_keep_their_meaning():
    """Stored keys rely on SEAL's seed expansion and on the order of its transform."""
    client = certify.Client.load(VECTORS / "certify-secret-key/valid.chary")
    parameters = client.card.parameters
    ring = ring_for(parameters)
    residues = np.tile(np.arange(parameters.degree, dtype="<u8"), (parameters.top, 1))
    fresh = np.append(np.arange(64, dtype=np.uint8), pack(residues, parameters.primes[:-1]))
    slots = client._holder.decrypt(
        ring.pack_ciphertext(ring.unpack_fresh(fresh, parameters.top)), parameters.top
    )
    assert slots[0] == pytest.approx(-1.0993000360e110 - 8.463497834e108j)
