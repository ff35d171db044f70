"""No lie yields an update, or a sum over fewer clients than the plan promises.

The twins run the same lies against clients that trust the coordinator, to show that the
liar does recover an update wherever one can be had.
"""

import random
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace

from chary import aggregate
from chary.aggregate import (
    Aborted,
    Client,
    Contribution,
    FileLedger,
    Identity,
    Refused,
    Stage,
    Task,
)
from chary.aggregate.encoding.layout import Layout
from chary.aggregate.protocol import messages
from chary.aggregate.protocol.messages import Parcels, Survivors
from tests.aggregate import helpers
from tests.aggregate.liar import Liar

TEN = set(range(10))
# Without groups, each lie meets only the defence that it is about. Groups have tests of their own.
Federation = partial(helpers.Federation, group_size=1)


def test_an_honest_run_teaches_the_liar_the_whole_sum():
    liar = Liar(Federation(10), colluders={9}).invite().introduce().deliver().announce().unmask()
    assert liar.learned() == [TEN - {9}]


def test_asking_again_for_the_other_share_is_refused():
    liar = Liar(Federation(10)).invite().introduce().deliver().announce().unmask()
    liar.announce(lambda client: TEN - {0}).unmask()
    assert liar.refusals.keys() == TEN
    assert all(key_share is None for _, key_share in liar.shares[0].values())
    assert liar.learned() == [TEN]


def test_a_copy_of_a_client_s_state_cannot_confirm_a_second_list(tmp_path):
    federation = Federation(5)

    def process():
        ledger = FileLedger(tmp_path / "ledger")
        return Client(federation.identities[1], federation.roster, federation.plan, ledger)

    federation.clients[1] = process()
    liar = Liar(federation).invite().introduce().deliver()
    state = federation.clients[1].suspend()
    for listed, refused in [({0, 1, 2, 3, 4}, False), ({1, 2, 3, 4}, True)]:
        federation.clients[1] = process()
        federation.clients[1].resume(state)
        liar.announce(lambda client, listed=listed: listed if client == 1 else None)
        assert (1 in liar.refusals) == refused
    assert "past the confirm stage" in liar.refusals[1]


def split_lists(federation):
    """Half the others hear that client 0 dropped out; the colluder holds both its shares."""
    liar = Liar(federation, colluders={9}).invite().introduce().deliver()
    return liar.announce(lambda client: TEN if client < 5 else TEN - {0}).unmask()


def test_different_survivor_lists_release_nothing():
    liar = split_lists(Federation(10))
    assert liar.learned() == []
    assert all("confirm the survivor list" in liar.refusals[client] for client in range(9))


def test_twin_different_lists_break_trusting_clients():
    assert {0} in split_lists(Federation(10, coordinator="curious")).learned()


@pytest.mark.parametrize("field", ["seal_key", "mask_key", "seed_digest"])
def test_a_swapped_key_is_noticed(field):
    liar = Liar(Federation(5)).invite()
    swapped = liar.keys | {1: replace(liar.keys[1], **{field: liar.keys[4].seal_key})}
    liar.introduce(lambda client: swapped).deliver().announce().unmask()
    assert all("signature of site-0001" in liar.refusals[client] for client in (0, 2, 3, 4))
    assert liar.learned() == []


def test_keys_signed_by_an_outsider_are_noticed():
    liar = Liar(Federation(5)).invite()
    keys = liar.keys[1]
    statement = liar.derive.keys_statement(keys.seal_key, keys.mask_key, keys.seed_digest)
    liar.keys[1] = replace(keys, signature=Identity.generate("site-0001").sign(statement))
    assert liar.introduce().sealed.keys() == {1}


def isolate(federation, size, declare_dropped):
    """Give an arc of the ring as few outside shares as it accepts, and lose those senders."""
    ring, _ = federation.seating._ring
    arc, beside = set(ring[:size]), set(ring[-5:] + ring[size : size + 5])
    liar = Liar(federation).invite().introduce()
    liar.deliver(lambda client: arc | beside if client in arc else liar.everyone)
    listed = liar.everyone - beside if declare_dropped else liar.everyone
    return liar.announce(lambda client: listed).unmask(), arc


@pytest.mark.parametrize("declare_dropped", [True, False])
def test_selective_delivery_isolates_no_group_on_the_ring(declare_dropped):
    federation = Federation(100)
    liar, arc = isolate(federation, 7, declare_dropped)
    assert arc <= liar.uploads.keys()
    assert all("did not mask" in liar.refusals[client] for client in arc)
    assert liar.learned() == []


def test_twin_selective_delivery_isolates_seven_of_a_hundred_without_the_checks(monkeypatch):
    def credulous(self, state, request):
        survivors = messages.SURVIVORS.unpack(request)
        for peer, neighbour in state.neighbours.items():
            neighbour.survived = peer in survivors.listed(100)

    monkeypatch.setattr(Client, "_accept_survivors", credulous)
    liar, arc = isolate(
        Federation(100, coordinator="curious", neighbours=26, threshold=16), 7, True
    )
    assert arc in liar.learned()


def test_withholding_shares_from_one_client_costs_the_liar_the_round():
    liar = Liar(Federation(10), colluders={9}).invite().introduce()
    liar.deliver(lambda client: {4, 5, 6, 7, 8, 9} if client == 0 else TEN)
    liar.announce(lambda client: TEN - {6, 7, 8}).unmask()
    assert all("did not mask" in liar.refusals[client] for client in range(6))
    assert liar.learned() == []


def test_a_replayed_invitation_is_refused_even_after_a_restart(tmp_path):
    federation = Federation(3)
    for serial, accepted in [(7, True), (7, False), (6, False), (8, True)]:
        federation.clients = [
            Client(
                identity, federation.roster, federation.plan, FileLedger(tmp_path / identity.name)
            )
            for identity in federation.identities
        ]
        assert len(Liar(federation, serial=serial).invite().keys) == (3 if accepted else 0)


def test_keys_of_an_earlier_round_are_refused():
    federation = Federation(5)
    old = Liar(federation, serial=1).invite().introduce().deliver().announce().unmask()
    new = Liar(federation, serial=2).invite().introduce(lambda client: old.keys)
    assert not new.sealed


@pytest.mark.parametrize("replayed", ["sealed", "uploads", "tags"])
def test_messages_of_an_earlier_round_are_refused_even_under_the_same_serial(replayed):
    old = Liar(Federation(5)).invite().introduce().deliver().announce()
    new = Liar(Federation(5)).invite()
    for name, step in [("sealed", new.introduce), ("uploads", new.deliver), ("tags", new.announce)]:
        step()
        if name == replayed:
            setattr(new, name, getattr(old, name))
    new.unmask()
    assert len(new.refusals) == 5
    assert not any(new.shares.values())


@pytest.mark.parametrize("precision", [2.0**-10, 2.0**-18, 2.0**-26, 2.0**-42])
def test_the_unmasked_words_depend_on_the_sum_alone(precision):
    plan, task = aggregate.plan(5, bound=4, max_weight=1, precision=precision), Task(np.zeros(1))

    def words(values):
        parts = [Contribution(plan, task, [float(v)], 1, {"m": v}).take() for v in values]
        packed = Layout(plan, task).pack(sum(part.values for part in parts))
        return packed.tobytes(), sum(part.tally for part in parts).tobytes()

    assert words([3, -1, -1, -1, 0]) == words([-4, 1, 1, 1, 1]) == words([0] * 5)


def test_the_same_update_is_masked_differently_in_every_round():
    federation = Federation(3)
    first, second = (Liar(federation, serial=s).invite().introduce().deliver() for s in (1, 2))
    assert (first.uploads[0].tally != second.uploads[0].tally).all()


@pytest.mark.parametrize("stage", ["keys", "shares", "survivors"])
def test_a_shrunken_cohort_is_refused(stage):
    federation = Federation(20)
    few = set(range(federation.plan.tolerance.fewest - 1))
    liar = Liar(federation, colluders={0}).invite()
    liar.introduce(
        lambda client: {c: liar.keys[c] for c in (few if stage == "keys" else liar.keys)}
    )
    liar.deliver(lambda client: liar.everyone if stage == "survivors" else few)
    liar.announce(lambda client: few).unmask()
    assert all("the plan needs 14" in liar.refusals[client] for client in few - {0})
    assert liar.learned() == []


def test_the_smallest_allowed_cohort_gives_exactly_the_promised_group():
    federation = Federation(20)
    cohort = set(range(federation.plan.tolerance.fewest))
    liar = Liar(federation, colluders={0}).invite().introduce().deliver()
    [group] = liar.announce(lambda client: cohort).unmask().learned()
    assert len(group) == federation.plan.tolerance.smallest_group


@pytest.mark.parametrize(
    "weaker",
    [
        {"colluders": 0, "threshold": 5},
        {"coordinator": "curious"},
        {"dropouts": 4, "colluders": 0},
        {"bound": 0.5},
        {"group_size": 2},
    ],
)
def test_a_lower_threshold_or_any_other_plan_is_refused(weaker):
    plan = aggregate.plan(10, **{"bound": 1, "max_weight": 1, "group_size": 1} | weaker)
    liar = Liar(Federation(10)).invite(plan)
    assert not liar.keys
    assert plan.fingerprint in liar.refusals[0]


def test_too_few_neighbours_are_refused_before_any_share_leaves():
    liar = Liar(Federation(10)).invite()
    liar.introduce(lambda client: {c: liar.keys[c] for c in range(5)})
    assert not liar.sealed


@pytest.mark.parametrize("other", [Task(np.full(8, 1e-9)), Task(np.zeros(8), setting=b"rate 0")])
def test_different_models_or_settings_add_up_to_noise(other):
    federation = Federation(5)
    liar = Liar(federation).invite().introduce()
    liar.deliver(task=lambda client: other if client == 0 else federation.task).announce().unmask()
    assert not liar.refusals
    assert liar.learned() == []
    with pytest.raises(Aborted, match="different models"):
        federation.play(contribute=lambda c: federation.contribution(c, None if c else other))


def test_skipping_the_confirmation_is_refused():
    liar = Liar(Federation(5)).invite().introduce().deliver()
    request = messages.SURVIVORS.pack(Survivors(messages.bitmap(range(5), 5), Parcels({})))
    with pytest.raises(Refused, match="not at the unmask stage"):
        liar.federation.clients[0].answer(Stage.UNMASK, request)


@pytest.mark.parametrize("bitmap", [b"", b"\xff", b"\xf8\x00"])
def test_a_list_padded_with_strangers_is_refused(bitmap):
    liar = Liar(Federation(5)).invite().introduce().deliver()
    request = messages.SURVIVORS.pack(Survivors(bitmap, Parcels({})))
    with pytest.raises(Refused, match="does not fit the roster"):
        liar.federation.clients[0].answer(Stage.CONFIRM, request)


def test_a_client_is_not_its_own_neighbour():
    liar = Liar(Federation(5)).invite()
    liar.graph[0] = [0, 1, 2, 3]
    assert "no neighbour" in liar.introduce().refusals[0]


def random_lies(federation, seed):
    chance, limits = random.Random(seed), federation.plan.tolerance
    everyone = set(range(limits.clients))
    federation.forget()

    def views(chance_of_loss):
        options = [
            {c for c in everyone if chance.random() > chance_of_loss}
            for _ in range(chance.choice([1, 2]))
        ]
        return lambda client: chance.choice(options) | {client}

    liar = Liar(federation, chance.sample(sorted(everyone), limits.colluders), serial=seed + 1)
    liar.invite().introduce().deliver(views(chance.choice([0, 0, 0.15]))).announce(views(0.15))
    return [len(group) for group in liar.unmask().learned()]


def test_random_lies_never_beat_the_promise():
    federation = Federation(7)
    sizes = [size for seed in range(120) for size in random_lies(federation, seed)]
    assert min(sizes) == federation.plan.tolerance.smallest_group


def test_twin_random_lies_beat_trusting_clients():
    federation = Federation(7, coordinator="curious", threshold=3)
    assert any(1 in random_lies(federation, seed) for seed in range(120))
