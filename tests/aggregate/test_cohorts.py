from collections import Counter

import numpy as np
import pytest

from chary import aggregate
from chary.aggregate import Privacy, Refused, Stage, simulate
from chary.aggregate.membership.seating import seating
from chary.aggregate.protocol import messages
from tests.aggregate.helpers import Federation
from tests.aggregate.network import WAIT, Network


def roster_of(count):
    return aggregate.Roster.of(aggregate.Member(f"{i}", i.to_bytes(32)) for i in range(count))


@pytest.mark.parametrize(("count", "cohort", "turns"), [(1000, 100, 5), (103, 10, 5), (7, 3, 22)])
def test_the_noise_covers_the_most_turns_that_the_schedule_gives_anyone(count, cohort, turns):
    plan, roster = (
        aggregate.plan(count, cohort=cohort, privacy=Privacy(3, 1.0, 50)),
        roster_of(count),
    )
    cohorts = [aggregate.cohort(roster, plan, number) for number in range(1, 51)]
    taken = Counter(client for each in cohorts for client in set(each))
    assert (len(taken), taken.total()) == (count, 50 * cohort)
    assert max(taken.values()) == plan.client_privacy.rounds == turns
    assert plan.client_privacy.spent(turns) <= 3 < plan.client_privacy.spent(turns + 1)


@pytest.mark.parametrize(("count", "cohort"), [(100, 10), (30, 12), (11, 7), (200, 70)])
def test_with_groups_every_group_gets_turns_and_stays_whole(count, cohort):
    plan, roster = aggregate.plan(count, cohort=cohort), roster_of(count)
    rounds = [seating(roster, plan, number) for number in range(1, 2 * count // cohort + 2)]
    for seats in rounds:
        sizes = sorted(map(len, seats.groups), reverse=True)
        assert len(set(seats.clients)) == cohort
        assert sum(sizes[plan.tolerance.dropouts :]) >= plan.tolerance.fewest
    assert len({group for seats in rounds for group in seats.groups}) == len(roster.groups())


def test_a_simulated_round_reads_and_averages_only_its_cohort():
    read = []
    updates = aggregate.LazyUpdates(
        30, lambda client: read.append(client) or np.full(2, client / 4)
    )
    outcome = simulate(updates, 8, model=np.zeros(2), cohort=10, round=2)
    assert (len(read), len(outcome.included)) == (10, 9)
    assert outcome.mean[0] == pytest.approx(np.mean(outcome.included) / 4)


def test_a_client_refuses_a_round_that_is_not_its_turn_or_a_list_from_outside_it():
    federation = Federation(12, cohort=6, group_size=1)
    [outsider, *_] = set(range(12)) - set(federation.seating.clients)
    request = aggregate.Coordinator(federation.roster, federation.plan, federation.task).request(0)
    with pytest.raises(Refused, match="not this client's turn"):
        federation.clients[outsider].answer(Stage.KEYS, request)

    coordinator = aggregate.Coordinator(federation.roster, federation.plan, federation.task)
    while (stage := coordinator.stage) is not Stage.CONFIRM:
        for client in sorted(coordinator.awaited):
            inputs = stage, coordinator.request(client), federation.contribution(client)
            coordinator.receive(client, federation.clients[client].answer(*inputs))
        coordinator.advance()
    coordinator._survivors = messages.bitmap([*federation.seating.clients, outsider], 12)
    with pytest.raises(Refused, match="outside the cohort"):
        federation.clients[client].answer(stage, coordinator.request(client))


def test_cohorts_over_http_train_and_pay_only_in_their_turns(tmp_path):
    network, trained = Network(tmp_path, 6, cohort=3, privacy=Privacy(2, 1.0, rounds=4)), []
    server = network.serve(rounds=4)
    sites = [network.join(s, lambda m, n: trained.append(n) or (m, 1, {})) for s in range(6)]
    assert sorted(site.result(WAIT).rounds for site in sites) == [[1, 3]] * 3 + [[2, 4]] * 3
    assert len(trained) == 12
    assert 1.99 < server.result(WAIT).epsilon == sites[0].result().epsilon <= 2


def test_a_cohort_whose_turn_was_spent_on_an_abort_is_skipped_and_the_next_goes_on(
    tmp_path, monkeypatch
):
    network, advance = (
        Network(tmp_path, 6, cohort=3, privacy=Privacy(2, 1.0, 4)),
        aggregate.Coordinator.advance,
    )

    def abort_once(self):
        if self.stage is Stage.UNMASK:
            monkeypatch.undo()
            raise aggregate.Aborted("Lost.")
        advance(self)

    monkeypatch.setattr(aggregate.Coordinator, "advance", abort_once)
    server = network.serve(rounds=4)
    for site in range(6):
        network.join(site, lambda model, _: (model, 1, {}))
    assert [record.included for record in server.result(WAIT).history] == [3, 3, 0, 3]
    assert server.result().epsilon <= 2
