"""Customers with a population of their own, their edits and their broken integrations."""

import numpy as np
import pytest

from tests.monitor.helpers import JOBS, apply, approve, loans, people, rows_of

NUMBERS = ["age", "pay", "hours", "savings"]


@pytest.fixture(scope="module")
def pool():
    return people(np.random.default_rng(4), 40_000)


def test_customers_of_one_segment_or_two_are_left_alone(bank, pool):
    groups = [pool["job"] == job for job in JOBS]
    groups += [pool["country"] == "Peru", pool["age"] > 75, pool["savings"] > 9000]
    groups += [groups[5] & groups[3], groups[6] & groups[2], approve(pool) == 1]
    for client, members in enumerate(groups):
        assert not apply(bank, rows_of(pool, np.flatnonzero(members)[:1000]), client).alarm


@pytest.mark.parametrize("column", ["age", "pay", "job", "savings"])
def test_a_sorted_batch_is_left_alone(column, bank, pool):
    assert not apply(bank, rows_of(pool, np.argsort(pool[column][:2000]))).alarm


@pytest.mark.parametrize("shuffled", [False, True])
def test_what_if_sweeps_are_left_alone(shuffled, bank, pool, rng):
    sent = rows_of(pool, np.arange(50).repeat(20))
    for start in range(0, 1000, 20):
        field = NUMBERS[start // 20 % 4]
        values = np.linspace(0, pool[field].max(), 20).round()
        sent[field][start : start + 20] = rng.permutation(values) if shuffled else values
    assert not apply(bank, sent).alarm


def test_a_fine_sweep_across_the_boundary_is_no_bisection(bank, pool):
    sent = rows_of(pool, np.arange(50).repeat(20))
    sent["savings"] = np.tile(np.arange(20) * pool["savings"].max() / 1000, 50)
    assert not bank.observe("c", sent, np.arange(1000) // 3 % 2).alarm


def test_records_that_are_edited_again_and_again_are_left_alone(bank, pool, rng):
    sent = rows_of(pool, np.tile(np.arange(60), 15))
    for row in range(60, 900):
        changed = rng.choice(NUMBERS, 2)
        for field in NUMBERS:
            step = round(rng.normal() * pool[field].std() / 20) * (field in changed)
            sent[field][row] = sent[field][row - 60] + step
    assert not apply(bank, sent).alarm


def test_a_walk_of_small_edits_is_flagged(bank, pool, rng):
    sent = rows_of(pool, np.zeros(200, int))
    for place, field in enumerate(NUMBERS):
        steps = rng.normal(0, pool[field].std() / 300, 200) * (np.arange(200) % 4 == place)
        sent[field] = sent[field] + steps.cumsum()
    status = apply(bank, sent)
    assert status.alarm
    assert set(status.fields) <= set(NUMBERS)


def test_bisecting_one_field_is_flagged_and_the_field_named(bank, pool):
    sent, pays = rows_of(pool, np.arange(20).repeat(10)), []
    for age in pool["age"][:20]:
        low, high = 0, 20_000
        for _ in range(10):
            pays.append((low + high) / 2)
            low, high = (
                (low, pays[-1]) if approve({"pay": pays[-1], "age": age}) else (pays[-1], high)
            )
    assert apply(bank, sent | {"pay": np.array(pays)}).fields[0] == "pay"


@pytest.mark.parametrize("job", [None, "diver"])
def test_independent_columns_are_flagged_also_in_a_rare_segment(job, bank, pool, rng):
    sent = {name: rng.permutation(column)[:40] for name, column in pool.items()}
    assert apply(bank, sent | ({"job": np.full(40, job)} if job else {})).alarm


def test_an_alarm_names_the_fields_that_conflict(bank, pool):
    sent = rows_of(pool, np.flatnonzero(pool["age"] < 40)[:60])
    status = apply(bank, sent | {"retired": np.ones(60)})
    assert status.fields[0] in ("age", "retired")


@pytest.mark.parametrize(
    ("field", "value", "problem"),
    [
        ("country", "USA", "unknown"),
        ("job", None, "missing"),
        ("pay", None, "missing"),
        ("hours", "full time", "missing"),
    ],
)
def test_a_broken_field_is_a_notice_and_the_others_are_still_tested(
    field, value, problem, bank, pool, rng
):
    def broken(columns):
        return columns | {field: [value] * len(columns["age"])}

    sent = rows_of(pool, slice(1000))
    status = bank.observe("c", broken(sent), approve(sent))
    assert not status.alarm
    assert [(n.field, n.problem, n.since) for n in status.notices] == [(field, problem, 3)]
    assert not apply(bank, rows_of(pool, slice(1000, 2500))).notices
    sent = {name: rng.permutation(column)[:100] for name, column in pool.items()}
    status = bank.observe("thief", broken(sent), approve(sent))
    assert status.alarm
    assert field not in status.fields


def test_gaps_at_the_usual_rate_and_other_letter_case_give_no_notice(lender, bank, pool, rng):
    assert not lender.using().observe("c", loans(rng, 3000)).notices
    sent = rows_of(pool, slice(100))
    respelled = sent | {"country": [" united states"] * 100}
    assert not apply(bank, respelled).notices
