"""A client that breaks the protocol is dropped or causes an abort. The sum is never wrong."""

import random
import zlib
from contextlib import nullcontext
from itertools import product

import numpy as np
import pytest
from msgspec.structs import replace

from chary import aggregate
from chary.aggregate import Aborted, Contribution, Coordinator, Refused, Stage, Task
from chary.aggregate.protocol import derivation, messages
from chary.aggregate.protocol.derivation import Derivation
from chary.aggregate.protocol.messages import KEYS, PARCELS, UPLOAD, Parcels
from chary.core.errors import InputError
from tests.aggregate.helpers import Federation


def spoil(at, change, culprit=0):
    return lambda stage, client, answer: (
        change(answer) if (stage, client) == (at, culprit) else answer
    )


def edit_parcels(change):
    return lambda answer: PARCELS.pack(Parcels(change(PARCELS.unpack(answer).items)))


def flipped(item):
    return item[:8] + bytes([item[8] ^ 1]) + item[9:]


@pytest.mark.parametrize("stage", list(Stage))
@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda answer: b"", "truncated"),
        (lambda answer: answer[:-3], "truncated"),
        (lambda answer: answer + b"!", "trailing"),
        (lambda answer: answer + bytes(1 << 19), "too large"),
        (lambda answer: aggregate.split_xor(b"", 2)[0], "of the kind"),
    ],
)
def test_malformed_and_oversized_answers_drop_their_sender(stage, change, complaint):
    federation = Federation(6)
    result = federation.play(spoil(stage, change))
    assert complaint in federation.refusals[0]
    assert result.included == federation.without(*[0] * (stage.rank <= Stage.UPLOAD.rank))
    assert np.array_equal(result.sum, federation.fixed_point_sum(result.included))


@pytest.mark.parametrize("stage", [Stage.SHARES, Stage.CONFIRM, Stage.UNMASK])
@pytest.mark.parametrize(
    "change",
    [
        lambda items: dict(list(items.items())[1:]),
        lambda items: items | {77: items[1]},
        lambda items: items | {1: items[1] + b"\0"},
    ],
)
def test_missing_extra_or_overlong_items_drop_their_sender(stage, change):
    federation = Federation(6)
    result = federation.play(spoil(stage, edit_parcels(change)))
    assert federation.refusals.keys() == {0}
    assert np.array_equal(result.sum, federation.fixed_point_sum(result.included))


def test_a_bad_share_at_unmasking_aborts():
    federation = Federation(6)
    [owner] = [group[0] for group in federation.seating.groups if 0 not in group]
    change = edit_parcels(lambda items: items | {owner: flipped(items[owner])})
    with pytest.raises(Aborted, match=f"site-000{owner}'s secret do not fit"):
        federation.play(spoil(Stage.UNMASK, change))


def test_a_bad_share_of_a_dropout_s_key_aborts():
    bad_share = spoil(Stage.UNMASK, edit_parcels(lambda items: items | {4: flipped(items[4])}))
    lose_upload = spoil(Stage.UPLOAD, lambda answer: None, culprit=4)
    with pytest.raises(Aborted, match="site-0004's secret do not fit"):
        Federation(6).play(lambda s, c, answer: lose_upload(s, c, bad_share(s, c, answer)))


def test_a_bad_sealed_share_makes_its_addressee_leave():
    federation = Federation(6)
    change = edit_parcels(lambda items: items | {2: flipped(items[2])})
    result = federation.play(spoil(Stage.SHARES, change))
    assert "do not open" in federation.refusals[2]
    assert np.array_equal(result.sum, federation.fixed_point_sum(federation.without(2)))


@pytest.mark.parametrize("lane", ["values", "tally"])
def test_a_damaged_word_aborts(lane):
    def change(answer):
        upload = UPLOAD.unpack(answer)
        words = getattr(upload, lane).copy()
        words[5] ^= 4
        return UPLOAD.pack(replace(upload, **{lane: words}))

    with pytest.raises(Aborted, match="did not cancel"):
        Federation(6).play(spoil(Stage.UPLOAD, change))


def test_an_update_of_another_size_is_dropped_and_of_another_shape_aborts():
    federation = Federation(6)

    def shaped(shape):
        odd = Contribution(federation.plan, Task(np.zeros(shape)), np.zeros(shape))
        return lambda client: federation.contribution(client) if client else odd

    assert federation.play(contribute=shaped(9)).included == federation.without(0)
    federation.forget()
    with pytest.raises(Aborted, match="did not cancel"):
        federation.play(contribute=shaped((2, 4)))


def test_keys_of_low_order_of_a_stranger_or_of_another_client_are_refused():
    federation = Federation(6)
    coordinator = Coordinator(federation.roster, federation.plan, federation.task)
    answer = federation.clients[0].answer(Stage.KEYS, coordinator.request(0))
    keys = replace(KEYS.unpack(answer), mask_key=bytes(32))
    derive = Derivation(federation.roster, federation.plan, coordinator.serial, 1)
    statement = derive.keys_statement(keys.seal_key, keys.mask_key, keys.seed_digest)
    weak = replace(keys, signature=federation.identities[0].sign(statement))
    for client, sent, complaint in [
        (1, answer, "another client's"),
        (2, KEYS.pack(replace(keys, client=6)), "not on the roster"),
        (0, KEYS.pack(weak), "low order"),
        (0, answer, "No answer"),
    ]:
        with pytest.raises(Refused, match=complaint):
            coordinator.receive(client, sent)
    with pytest.raises(Aborted, match="Only 0 of 6"):
        coordinator.advance()
    with pytest.raises(Aborted, match="no result"):
        _ = coordinator.result
    with pytest.raises(InputError, match="round is over"):
        coordinator.request(0)


def test_the_list_of_weak_keys_agrees_with_the_library():
    secret, field = bytes(range(32)), 2**255 - 19
    points = {*derivation._LOW_ORDER, 2, 9, field - 2, field, field + 1, field + 2}
    for point, top_bit in product(points, (0, 2**255)):
        key = (point + top_bit).to_bytes(32, "little")
        with pytest.raises(Refused) if derivation.has_low_order(key) else nullcontext():
            derivation.agree(secret, key)


@pytest.mark.parametrize("kind", ["lying", "curious"])
def test_random_damage_that_passes_the_checksum_never_changes_the_sum(kind):
    federation, chance, endings = Federation(6, coordinator=kind), random.Random(0), set()

    def damage(answer):
        data = bytearray(answer)
        data[chance.randrange(20, len(data) - 4)] ^= 1 << chance.randrange(8)
        return data[:-4] + zlib.crc32(data[:-4]).to_bytes(4, "little")

    for _ in range(60):
        federation.forget()
        try:
            result = federation.play(spoil(chance.choice(messages.stages(federation.plan)), damage))
        except Aborted:
            endings.add("abort")
        else:
            endings.add(len(result.included))
            assert np.array_equal(result.sum, federation.fixed_point_sum(result.included))
    assert {"abort", 3} <= endings


def test_a_contribution_is_used_once_and_only_under_its_plan():
    federation = Federation(3)
    once = federation.contribution(0)
    with pytest.raises(InputError, match="uploaded already"):
        federation.play(contribute=lambda client: once)
    other = Contribution(aggregate.plan(3), federation.task, np.zeros(8))
    with pytest.raises(InputError, match="this client's plan"):
        federation.play(contribute=lambda client: other)
