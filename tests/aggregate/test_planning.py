from dataclasses import replace

import pytest
from scipy.stats import hypergeom

from chary import aggregate
from chary.aggregate import Client, Identity, Member, Plan, Roster, Task
from chary.aggregate.membership.seating import seating
from chary.core.errors import InputError, UnsafeParameters
from tests.aggregate.helpers import identities


@pytest.mark.parametrize(
    ("clients", "kind", "expected"),
    [
        (100, "curious", (16, 6)),
        (1000, "curious", (36, 18)),
        (10_000, "curious", (42, 21)),
        (100, "lying", (26, 16)),
        (1000, "lying", (74, 49)),
        (10_000, "lying", (94, 62)),
    ],
)
def test_derived_graphs_meet_the_bounds_by_scipy_s_count(clients, kind, expected):
    limits = aggregate.plan(clients, coordinator=kind, group_size=1).tolerance
    degree, threshold = limits.neighbours, limits.threshold
    assert (degree, threshold) == expected
    assert (limits.colluders, limits.dropouts) == (clients // 20, clients // 10)
    harmless = threshold - 1 if kind == "curious" else 2 * threshold - degree - 1
    assert hypergeom.sf(harmless, clients - 1, limits.colluders, degree) <= 2**-40 / clients
    assert (
        hypergeom.sf(degree - threshold, clients - 1, limits.dropouts, degree) <= 2**-20 / clients
    )
    with pytest.raises(
        UnsafeParameters, match=f"{degree} neighbours and a threshold of {threshold}"
    ):
        aggregate.plan(clients, coordinator=kind, dropouts=0.1, neighbours=degree - 2, group_size=1)


def test_without_groups_a_colluder_and_a_dropout_take_five_clients():
    def withstands(clients, **options):
        limits = aggregate.plan(clients, group_size=1, **options).tolerance
        return limits.colluders, limits.dropouts

    assert [withstands(n) for n in (3, 4, 5, 10)] == [(1, 0), (1, 0), (1, 1), (1, 3)]
    assert withstands(4, dropouts=1) == (0, 1)
    assert withstands(30, colluders=0.1, dropouts=0.1) == (3, 3)
    choices = aggregate.trade_offs(4, group_size=1)
    assert [(each.colluders, each.dropouts) for each in choices] == [(0, 1), (1, 0), (2, 0)]


@pytest.mark.parametrize(
    ("clients", "options", "error", "complaint"),
    [
        (4, {"colluders": 1, "dropouts": 1}, UnsafeParameters, "cannot withstand"),
        (10, {"threshold": 5}, UnsafeParameters, "threshold of 6 to 9"),
        (10, {"precision": 1e-20}, UnsafeParameters, "more than 56 bits"),
        (10, {"neighbours": 1}, InputError, "2 to 1024 neighbours"),
        (10, {"dropouts": 1.5}, InputError, "neither a share"),
        (10, {"min_weight": 9, "max_weight": 2}, InputError, "exceeds `max_weight`"),
        (10, {"bound": {}}, InputError, "needs a bound"),
        (5, {"dropouts": 1}, UnsafeParameters, "`group_size=1` avoids that, but"),
        (10, {"cohort": 11}, InputError, "`cohort` must be"),
        (10, {"dropout": 1}, InputError, "no option 'dropout'"),
        (10, {"by": "stage"}, InputError, "need `columns`"),
        (10, {"privacy": 1.0}, InputError, "takes a Privacy"),
        (10**6, {}, InputError, "at most 100,000"),
    ],
)
def test_refusals_say_what_would_work(clients, options, error, complaint):
    with pytest.raises(error, match=complaint):
        aggregate.plan(clients, **options)


def test_the_largest_roster_has_a_plan():
    assert aggregate.plan(100_000, max_weight=1e4).tolerance.neighbours < 128


@pytest.mark.parametrize(
    "change",
    [
        {"threshold": 5},
        {"neighbours": 4},
        {"neighbours": 10},
        {"dropouts": -1},
        {"fewest": 2},
        {"group_size": 0},
    ],
)
def test_an_unsafe_tolerance_cannot_be_built_by_hand(change):
    with pytest.raises((UnsafeParameters, InputError)):
        replace(aggregate.plan(10).tolerance, **change)


def test_files_round_trip_and_equal_things_have_equal_fingerprints(tmp_path):
    plan = aggregate.plan(5, bound={"b": 1, "a": 2}, max_weight=10)
    plan.save(tmp_path / "plan")
    same = aggregate.plan(5, bound={"a": 2.0, "b": 1.0}, max_weight=10.0)
    assert Plan.load(tmp_path / "plan").fingerprint == same.fingerprint
    members = [identity.public for identity in identities(5)]
    assert Roster.of(members).fingerprint == Roster.of(members[::-1] + members).fingerprint


@pytest.mark.parametrize(("clients", "degree"), [(30, 8), (30, 7), (9, 8), (10, 9)])
def test_the_graph_is_regular_and_mutual(clients, degree):
    roster = Roster.of(identity.public for identity in identities(clients))
    plan = aggregate.plan(
        clients, coordinator="curious", colluders=0, dropouts=0, neighbours=degree
    )
    graph = [set(seating(roster, plan, 1).neighbours(client)) for client in range(clients)]
    for client, peers in enumerate(graph):
        assert len(peers - {client}) == degree
        assert all(client in graph[peer] for peer in peers)


def test_rosters_refuse_clashes_and_strangers():
    known = identities(3)
    members = [identity.public for identity in known]
    for extra, complaint in [
        (Identity.generate("site-0000").public, "Two different"),
        (Member("twin", members[0].key), "same key"),
    ]:
        with pytest.raises(InputError, match=complaint):
            Roster.of([*members, extra])
    with pytest.raises(InputError, match="not on the roster"):
        Client(Identity.generate("site-0000"), Roster.of(members), aggregate.plan(3))
    with pytest.raises(InputError, match="plan is for 4 clients"):
        Client(known[0], Roster.of(members), aggregate.plan(4))
    with pytest.raises(InputError, match="either a `model` or `like`"):
        Task()
    assert repr(known[0]) == "Identity(name='site-0000')"
