"""No combination of sums isolates less than a group. The twins show the attack without groups."""

import random
from itertools import chain, combinations

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from chary import aggregate
from chary.aggregate import Client, Exposed, FileLedger, Identity, Roster, simulate
from chary.aggregate.membership.seating import Seating
from chary.core.errors import InputError
from tests.aggregate.helpers import Federation, identities
from tests.aggregate.liar import Liar
from tests.aggregate.subtraction import fewest_isolated, learn_sums

GRAPHS = {
    "complete": (9, {}),
    "sparse": (12, {"neighbours": 8, "colluders": 0, "dropouts": 2}),
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_200_rounds_of_lies_isolate_exactly_what_the_plan_says(graph):
    federation = Federation(GRAPHS[graph][0], length=2, **GRAPHS[graph][1])
    assert federation.plan.tolerance.complete == (graph == "complete")
    assert fewest_isolated(learn_sums(federation, 200), 3) == federation.plan.isolated == 3


@pytest.mark.parametrize("graph", GRAPHS)
def test_twin_without_groups_the_same_lies_isolate_one_client(graph):
    federation = Federation(GRAPHS[graph][0], length=2, group_size=1, **GRAPHS[graph][1])
    assert fewest_isolated(learn_sums(federation, 25), 3) == federation.plan.isolated == 1


def test_a_colluder_leaves_two_honest_partners_together():
    assert fewest_isolated(learn_sums(Federation(9, length=2), 40, colluders={4}), 3) == 2


@pytest.mark.parametrize(("size", "exposed"), [(1, 1), (None, 3)])
def test_subtracting_two_rounds_gives_a_client_s_update_and_weight_only_without_groups(
    size, exposed
):
    updates, weights = np.random.default_rng(0).normal(size=(9, 4)), 2.0 ** np.arange(9)
    full, less = (
        simulate(updates, 8, weights, gone, group_size=size) for gone in ({}, {4: "keys"})
    )
    assert int(full.weight - less.weight).bit_count() == exposed
    assert np.allclose((full.sum - less.sum) / 16, updates[4], atol=1e-4) == (exposed == 1)


def split_a_group(federation):
    victim = federation.seating.groups[0][0]
    liar = Liar(federation).invite().introduce().deliver()
    return liar.announce(lambda client: liar.everyone - {victim}).unmask(), victim


def test_a_list_that_splits_a_group_is_refused():
    liar, _ = split_a_group(Federation(9))
    assert all("splits a group" in liar.refusals[client] for client in range(9))


def test_even_clients_that_took_such_a_list_would_not_show_part_of_a_group(monkeypatch):
    """So different lists on a ring cannot split one: the partners' mask never comes off."""
    monkeypatch.setattr(Seating, "whole", lambda self, clients: list(clients))
    liar, _ = split_a_group(Federation(9))
    assert not liar.refusals
    assert liar.learned() == []


def test_twin_with_ordinary_masks_between_partners_such_a_list_splits_the_group(monkeypatch):
    monkeypatch.setattr(Seating, "whole", lambda self, clients: list(clients))
    monkeypatch.setattr(Seating, "group", lambda self, client: (client,))
    monkeypatch.setattr(Seating, "mask_peers", Seating.neighbours)
    liar, victim = split_a_group(Federation(9))
    assert liar.learned() == [liar.everyone - {victim}]


def test_a_client_that_is_denied_a_partner_s_key_sends_no_update():
    federation = Federation(9)
    victim, partner, _ = federation.seating.groups[0]
    liar = Liar(federation).invite()
    liar.introduce(lambda c: {p: k for p, k in liar.keys.items() if (c, p) != (victim, partner)})
    liar.deliver(lambda client: liar.everyone - {partner} if client == victim else liar.everyone)
    assert [c for c, upload in liar.uploads.items() if not len(upload.values)] == [victim]
    assert not federation.clients[victim].contributed


@pytest.mark.parametrize(("count", "colluders"), [(6, 1), (10, 1), (11, 2), (13, 3), (8, 0)])
def test_masks_tie_any_two_groups_together_whoever_colludes(count, colluders):
    seats = Federation(count, colluders=colluders, dropouts=0).seating
    masked = np.zeros((count, count), bool)
    for client in range(count):
        masked[client, [*seats.mask_peers(client), *seats.group(client)]] = True
    assert (masked == masked.T).all()
    for first, second in combinations(seats.groups, 2):
        for honest in combinations(first + second, len(first + second) - colluders):
            assert connected_components(masked[np.ix_(honest, honest)])[0] == 1


@pytest.mark.parametrize("colluder", range(10))
def test_a_group_that_uploads_and_is_then_left_out_stays_hidden(colluder):
    federation = Federation(10)
    kept = set(federation.without(colluder))
    liar = Liar(federation, {colluder}).invite().introduce().deliver()
    assert liar.announce(lambda client: kept).unmask().learned() == [kept]


def test_a_plan_s_dropouts_hold_for_the_worst_choice_of_groups():
    for count in [*range(3, 70), 100, 1000]:
        plan = aggregate.plan(count)
        roster = Roster.of(aggregate.Member(f"{i}", i.to_bytes(32)) for i in range(count))
        sizes = sorted(map(len, roster.groups()), reverse=True)
        assert sum(sizes[plan.tolerance.dropouts :]) == plan.tolerance.fewest >= count // 3
        assert (plan.sure_dropouts > 0) == (count >= 6)


MEMBERS = [identity.public for identity in identities(60)]


def test_a_new_key_or_three_newcomers_change_no_group_and_expose_nobody():
    first = Roster.of(MEMBERS[:7])
    renewed = Identity.generate(MEMBERS[2].name).public
    second = first.revised([renewed, *MEMBERS[7:10]])
    assert renewed in second.members
    assert set(first.groups()) < set(second.groups())
    assert second.exposed() == second.revised(remove=second.groups()[0]).exposed() == []
    assert Roster.from_bytes(second.to_bytes()).groups() == second.groups()
    with pytest.raises(InputError, match="'nobody' cannot leave"):
        first.revised(remove="nobody")


def test_six_sites_form_two_groups_however_they_came():
    for founders in (3, 4, 5):
        roster = Roster.of(MEMBERS[:founders])
        for member in MEMBERS[founders:6]:
            roster = roster.revised([member])
        assert list(map(len, roster.groups())) == [3, 3]


@pytest.mark.parametrize("seed", range(12))
def test_every_client_that_changes_can_isolate_has_been_announced(seed):
    chance = random.Random(seed)
    roster, waiting = Roster.of(MEMBERS[:9]), MEMBERS[9:]
    groups, announced = set(roster.groups()), set()
    for _ in range(10):
        joining = [waiting.pop() for _ in range(chance.choice([0, 1, 1, 2, 4]))]
        leaving = chance.sample(list(roster.positions), chance.randint(0, 2 * (len(roster) > 5)))
        roster = roster.revised(joining, leaving)
        assert sorted(chain(*roster.groups())) == list(roster.positions)
        assert all(3 <= len(group) <= 9 for group in roster.groups())
        groups.update(roster.groups())
        announced.update(roster.exposed())
    names = sorted(set(chain(*groups)))
    rows = np.array([[name in group for name in names] for group in groups], float)
    for column, name in enumerate(names):
        if np.linalg.matrix_rank(np.delete(rows, column, 1)) < np.linalg.matrix_rank(rows):
            assert (name,) in announced


def refusing(sites, roster, folder, **options):
    """The names of the sites that do not take part under this roster, with their reasons."""
    reasons, plan = {}, aggregate.plan(len(roster))
    for site in sites:
        try:
            Client(site, roster, plan, FileLedger(folder / site.name), **options).check()
        except Exposed as error:
            reasons[site.name] = str(error)
    return reasons


def test_a_changed_group_takes_part_only_once_it_has_accepted_the_exposure(tmp_path):
    sites = identities(10)
    first = Roster.of(site.public for site in sites[:9])
    assert not refusing(sites[:9], first, tmp_path)
    second = first.revised([sites[9].public])
    [changed] = set(second.groups()) - set(first.groups())
    reasons = refusing(sites, second, tmp_path, accept=first.fingerprint)
    assert tuple(reasons) == changed
    assert all("isolate the update of site-0009." in reason for reason in reasons.values())
    assert not refusing(sites, second, tmp_path, accept=second.fingerprint)
    assert not refusing(sites, second, tmp_path)


def test_a_roster_that_hides_its_history_is_caught_by_the_ledger(tmp_path):
    sites = identities(10)
    assert not refusing(sites[:9], Roster.of(site.public for site in sites[:9]), tmp_path)
    reasons = refusing(sites, Roster.of(site.public for site in sites), tmp_path)
    assert len(reasons) >= 6
    assert all("revised from the earlier one" in reason for reason in reasons.values())
