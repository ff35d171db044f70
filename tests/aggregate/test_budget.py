"""The privacy budget belongs to the site, whatever becomes of rosters, plans and keys."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from chary import aggregate
from chary.aggregate import Aborted, BudgetSpent, Client, FileLedger, Identity, Privacy, Roster
from chary.core.errors import InputError
from tests.aggregate.helpers import Federation, identities
from tests.aggregate.network import WAIT, Network

# Written by release 0.1.0: three sites have played three of the four rounds of ε = 3.
OLD = {
    kind: Path(__file__).parents[1] / f"vectors/aggregate-{kind}/valid-three-of-four.chary"
    for kind in ("plan", "ledger", "checkpoint")
}
THREE_OF_FOUR = Privacy(3, 1.0, rounds=4)


def uploads_allowed(ledger, privacy, count=3, **options):
    """How many rounds site 0 takes part in, among sites that have nothing to lose."""
    federation, played = Federation(count, privacy=privacy, dropouts=0, **options), 0
    while True:
        federation.forget()
        federation.clients[0] = Client(
            federation.identities[0], federation.roster, federation.plan, ledger
        )
        try:
            federation.play()
        except Aborted:
            return played, federation.refusals[0]
        played += 1


def test_a_new_roster_or_plan_does_not_renew_the_budget(tmp_path):
    ledger = FileLedger(tmp_path / "ledger")
    assert uploads_allowed(ledger, Privacy(3, 1.0, rounds=2))[0] == 2
    for privacy, count in [
        (Privacy(3, 1.001, 2), 3),
        (Privacy(3, 1.0, 2), 4),
        (Privacy(50, 1.0, 2), 3),
    ]:
        played, reason = uploads_allowed(ledger, privacy, count)
        assert (played, "for training is ε = 3." in reason) == (0, True)


def test_plans_compose_and_only_the_site_raises_its_budget():
    ledger = aggregate.Ledger()
    assert uploads_allowed(ledger, Privacy(1, 1.0, rounds=1))[0] == 1
    ledger.allow(Privacy(1, 1.0).spent(2))
    # Four rounds of a quarter each cost as much as the one before.
    assert uploads_allowed(ledger, Privacy(1 - 1e-3, 1.0, rounds=4))[0] == 4
    assert ledger.read().budgets["training"].spent == pytest.approx(Privacy(1, 1.0).spent(2), 2e-3)


@pytest.mark.parametrize("way", ["rotate", "by hand"])
def test_a_new_key_keeps_the_budget(tmp_path, way):
    key = aggregate.create_identity("site-0000", tmp_path / "site.key").secret
    uploads_allowed(FileLedger.beside(key), Privacy(1, 1.0))
    old = Identity.load(key)
    if way == "rotate":
        assert Identity.load(aggregate.rotate_identity(key).retired) == old
    else:
        key.unlink()
        key = aggregate.create_identity("site-0000", tmp_path / "new.key").secret
    assert Identity.load(key) != old
    assert uploads_allowed(FileLedger.beside(key), Privacy(1, 1.0))[0] == 0
    other = aggregate.create_identity("another", tmp_path / "another.key").secret
    assert not FileLedger.beside(other).read().budgets


def test_a_new_key_on_a_new_machine_needs_the_old_ledger_or_a_stated_budget():
    renewed, ledger = Identity.generate("site-0000"), aggregate.Ledger()
    roster = Roster.of(site.public for site in identities(3)).revised([renewed.public])
    client = Client(renewed, roster, aggregate.plan(3, privacy=THREE_OF_FOUR), ledger)
    with pytest.raises(BudgetSpent, match="had another key before"):
        client.check()
    ledger.count_earlier(1.0)
    ledger.allow(3)
    client.check()
    assert ledger.read().budgets["training"].spent == pytest.approx(1, 1e-3)


def test_a_round_without_noise_or_another_budget_does_not_excuse_a_lost_ledger(tmp_path):
    renewed, ledger = Identity.generate("site-0000"), FileLedger(tmp_path / "ledger")
    roster = Roster.of(site.public for site in identities(3)).revised([renewed.public])
    plain = Client(renewed, roster, aggregate.plan(3), ledger)
    coordinator = aggregate.Coordinator(roster, aggregate.plan(3), aggregate.Task(np.zeros(2)))
    plain.answer(coordinator.stage, coordinator.request(plain.position))
    for purpose, columns in [("training", None), ("statistics", {"age": (0, 120)})]:
        plan = aggregate.plan(3, privacy=Privacy(1), columns=columns)
        with pytest.raises(BudgetSpent, match=f"had another key before.* on {purpose}"):
            Client(renewed, roster, plan, ledger).check()
        ledger.allow(1, purpose=purpose)
        Client(renewed, roster, plan, ledger).check()


@pytest.fixture
def old_ledger(tmp_path):
    identities(3)[0].save(tmp_path / "0.key")
    return FileLedger(shutil.copy(OLD["ledger"], tmp_path / "0.key.ledger"))


def test_what_an_old_ledger_spent_under_the_same_plan_counts(old_ledger):
    assert uploads_allowed(old_ledger, THREE_OF_FOUR)[0] == 1


def test_an_old_ledger_s_unknown_plan_must_be_named_before_more_is_spent(old_ledger, chary):
    played, reason = uploads_allowed(old_ledger, THREE_OF_FOUR, count=4)
    assert (played, "`Ledger.count_earlier`" in reason) == (0, True)
    assert "3 uploads with Chary 0.1 are not counted" in chary("aggregate budget 0.key").out
    counted = chary("aggregate budget 0.key --json --earlier-plan", OLD["plan"]).json
    assert counted["training"] == {"spent": THREE_OF_FOUR.spent(3), "epsilon": 3, "delta": 1e-6}
    assert (
        "no uploads left" in chary("aggregate budget 0.key --earlier-plan", OLD["plan"], code=2).err
    )
    assert uploads_allowed(old_ledger, THREE_OF_FOUR, count=4)[0] == 1


@pytest.mark.parametrize(("spent", "left"), [(0, 4), (2.1, 1), (3, 0)])
def test_a_lost_plan_s_cost_can_be_stated(old_ledger, chary, spent, left):
    chary(f"aggregate budget 0.key --earlier-epsilon {spent} --epsilon 3")
    assert uploads_allowed(old_ledger, THREE_OF_FOUR, count=4)[0] == left
    assert "of 3, at δ" in chary("aggregate budget 0.key").out


def test_an_old_federation_resumes_with_its_files_and_ends_when_its_budget_does(tmp_path):
    network = Network(tmp_path, 3, privacy=THREE_OF_FOUR)
    network.parties = network.parties[0], aggregate.Plan.load(OLD["plan"])
    for site in range(3):
        shutil.copy(OLD["ledger"], tmp_path / f"{site}.key.ledger")
    state = shutil.copy(OLD["checkpoint"], tmp_path / "state")
    server = network.serve(np.zeros(2), rounds=4, checkpoint=state)
    sites = [network.join(site, lambda model, _: (model, 1, {})) for site in range(3)]
    assert [site.result(WAIT).rounds for site in sites] == [[4]] * 3
    spent = [record.epsilon for record in server.result(WAIT).history]
    assert spent == pytest.approx([THREE_OF_FOUR.spent(rounds) for rounds in (1, 2, 3, 4)])

    trained, server = [], network.serve(np.ones(2))
    for site in [network.join(s, lambda model, _: trained.append(model)) for s in range(3)]:
        assert isinstance(site.exception(WAIT), BudgetSpent)
    assert not trained
    assert ": Its privacy budget does not cover" in str(server.exception(WAIT))


def test_a_site_with_a_budget_sends_nothing_without_noise_until_it_allows_that(chary, tmp_path):
    federation = Federation(3)
    federation.save(tmp_path)
    ledger = FileLedger.beside("0.key")
    client = Client(federation.identities[0], federation.roster, federation.plan, ledger)
    chary("aggregate budget 0.key --epsilon 3")
    with pytest.raises(BudgetSpent, match=r"`Ledger\.allow_noiseless`"):
        client.check()
    chary("aggregate budget 0.key --allow-noiseless")
    federation.clients[0] = client
    federation.play()
    assert "1 uploads without noise" in chary("aggregate budget 0.key").out


def test_join_names_the_command_that_mends_a_refusal(chary, tmp_path):
    network = Network(tmp_path, 3, privacy=Privacy(1))
    server = network.serve(np.ones(2), deadlines=aggregate.Deadlines(silence=0.1))
    line = f"aggregate join {network.url} --identity 0.key --update new.npz"
    aggregate.save_arrays("new.npz", np.ones(2))
    FileLedger.beside("0.key").allow(3)
    assert "with: chary aggregate budget 0.key --allow-noiseless" in chary(line, code=2).err
    shutil.copy(OLD["ledger"], "old.ledger")
    advice = chary(f"{line} --plan plan.chary --ledger old.ledger", code=2).err
    assert "budget 0.key --ledger old.ledger --earlier-plan OLD.chary" in advice
    assert isinstance(server.exception(WAIT), Aborted)


def test_statistics_have_a_budget_of_their_own(tmp_path):
    ledger, sites = FileLedger(tmp_path / "ledger"), identities(3)
    uploads_allowed(ledger, Privacy(1, 1.0))
    plan = aggregate.plan(3, columns={"age": (0, 120)}, privacy=Privacy(0.5))
    Client(sites[0], Roster.of(site.public for site in sites), plan, ledger).check()
    assert {purpose: each.epsilon for purpose, each in ledger.read().budgets.items()} == {
        "training": 1,
        "statistics": 0.5,
    }


def test_a_ledger_that_cannot_be_written_says_how_to_move_it(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="name it as `ledger`"):
        FileLedger(tmp_path / "file/ledger").read()
