"""A federation over time: old files, new sites, new keys, and the same training throughout."""

from pathlib import Path

import pytest

from chary import aggregate
from chary.aggregate import Exposed, Plan, Roster
from tests.aggregate.helpers import Federation
from tests.aggregate.network import WAIT, Network
from tests.aggregate.subtraction import fewest_isolated, learn_sums

VECTORS = Path(__file__).parents[1] / "vectors"


def test_training_goes_on_while_a_site_joins_one_rotates_its_key_and_one_leaves(
    chary, tmp_path, caplog
):
    network, state = Network(tmp_path, 5), tmp_path / "state"

    def train(rounds, sites, **options):
        roster = Roster.load("roster.chary")
        network.parties = roster, aggregate.plan(len(roster))
        server = network.serve(rounds=rounds, checkpoint=state)
        if options:
            assert isinstance(network.join(sites[0]).exception(WAIT), Exposed)
        for site in [network.join(site, **options) for site in sites]:
            assert site.result(WAIT).rounds == [rounds]
        return server.result(WAIT)

    train(1, range(5))
    chary("aggregate rotate 2.key")
    assert not chary("aggregate roster 2.pub --from roster.chary --out roster.chary --json").json[
        "exposed"
    ]
    train(2, range(5))
    chary("aggregate identity site-0005 --out 5.key")
    grown = chary("aggregate roster 5.pub --from roster.chary --out roster.chary --json").json
    assert ["site-0005"] in grown["exposed"]
    assert "\n  site-0005\n" in chary("aggregate roster roster.chary").out
    train(3, range(6), accept=grown["fingerprint"])
    shrunk = chary(
        "aggregate roster --from roster.chary --remove site-0000 --out roster.chary --json"
    )
    training = train(4, range(1, 6), accept=shrunk.json["fingerprint"])
    assert [(r.number, r.included) for r in training.history] == [(1, 5), (2, 5), (3, 6), (4, 5)]
    assert training.model["w"][0] == pytest.approx(2 * 40 / 15 + 70 / 21 + 70 / 20)
    assert "site-0000 has quit. It has not accepted" in caplog.text


def test_an_old_roster_keeps_the_fingerprint_that_sites_compared():
    roster = Roster.load(VECTORS / "aggregate-roster/valid.chary")
    assert roster.fingerprint == "d145c94f63c3b39ae5dbfdcf33159b4d"


@pytest.mark.parametrize(("name", "fewest", "honest"), [("nine", 6, 5), ("ring", 90, 12)])
def test_an_old_plan_gains_groups_and_keeps_every_promise_of_privacy(chary, name, fewest, honest):
    path = VECTORS / f"aggregate-plan/valid-{name}.chary"
    limits = Plan.load(path).tolerance
    assert (limits.group_size, limits.fewest, limits.smallest_group) == (3, fewest, honest)
    assert "older than groups" in chary("aggregate plan --show", path).out


@pytest.mark.parametrize("name", ["nine", "ring"])
def test_an_old_plan_still_withstands_a_dropout_but_not_by_splitting_its_group(name):
    plan = Plan.load(VECTORS / f"aggregate-plan/valid-{name}.chary")
    outcome = aggregate.simulate([[0.5]] * plan.roster_size, dropouts={0: "upload"}, plan=plan)
    assert (outcome.mean[0], len(outcome.included) <= plan.roster_size - 3) == (0.5, True)


def test_lies_under_an_old_plan_isolate_no_less_than_a_group():
    federation = Federation(9, length=2)
    federation.plan = Plan.load(VECTORS / "aggregate-plan/valid-nine.chary")
    federation.forget()
    assert fewest_isolated(learn_sums(federation, 30), 3) == 3
