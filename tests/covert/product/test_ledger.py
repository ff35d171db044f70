from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from chary import covert
from chary.core.errors import InputError
from chary.covert.designs import ledger
from tests.covert.product.helpers import REACTION, SMALL, design, random_rows, reactions


def study_of(rows, factors=None, **options):
    """Each row's result is its number in the first table, so that it can be told from others."""
    rows, numbers = rows if isinstance(rows, tuple) else (rows, np.arange(len(rows)))
    return design(factors or rows.shape[1], reference=(rows, numbers), **SMALL, **options)


def canaries(study):
    return set(study.reference.results[: study.reference.canaries].tolist())


def held_out(study):
    return set(study.reference.results[study.reference.canaries :].tolist())


@pytest.mark.parametrize("factors", [12, 64])
def test_a_row_is_sent_once_and_never_if_held_out(factors):
    rows = random_rows(500, factors)
    rows = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])]  # equal rows may swap
    tables = [np.arange(200), np.arange(300), np.random.default_rng(1).permutation(300)]
    if factors > 20:
        tables.append(np.arange(100, 400))
    sent, kept = set(), set()
    for numbers in tables:
        study = study_of((rows[numbers], numbers))
        assert len(canaries(study)) == 40
        assert not canaries(study) & (sent | kept)
        assert not held_out(study) & sent
        sent, kept = sent | canaries(study), kept | held_out(study)


@pytest.mark.parametrize("factors", [12, 64])
def test_renamed_or_reordered_factors_free_no_row(factors):
    rows, names = random_rows(60, factors), [f"f{index}" for index in range(factors)]
    assert study_of(rows, names).reference.canaries == 30
    for again in (study_of(rows), study_of(rows[:, ::-1], names[::-1])):
        assert again.reference.canaries == 0
        assert "none is left" in again.notes[-1]


def test_fresh_tables_of_few_factors_do_not_use_each_other_up():
    for seed in range(5):
        assert len(study_of(random_rows(60, 6, seed)).reference.rows) == 60


def test_the_default_is_a_private_file_of_hashes_in_the_data_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("CHARY_COVERT_LEDGER")
    monkeypatch.setattr(ledger, "user_data_path", lambda name, **_: tmp_path / "data" / name)
    design(**SMALL)
    assert not (tmp_path / "data").exists()
    study = study_of(random_rows(60, 200))
    path = tmp_path / "data/chary/covert-ledger.chary"
    assert path.stat().st_mode & 0o077 == 0
    assert not any(row.tobytes()[:8] in path.read_bytes() for row in study.reference.rows)


def test_designs_at_the_same_time_share_no_canary():
    rows = random_rows(400)
    with ThreadPoolExecutor(4) as pool:
        studies = list(pool.map(lambda _: study_of(rows), range(4)))
    assert len(set().union(*map(canaries, studies))) == 160


def test_a_refused_design_spends_nothing(own_ledger):
    with pytest.raises(InputError, match="Only 30"):
        study_of(random_rows(60), canaries=31)
    assert not own_ledger.exists()


def test_a_ledger_that_cannot_be_used_stops_the_design(own_ledger):
    own_ledger.write_text("damaged")
    with pytest.raises(InputError, match="not written by Chary"):
        study_of(random_rows(60))
    with pytest.raises(InputError, match="Cannot record"):
        study_of(random_rows(60), ledger=own_ledger / "inside")


@pytest.mark.parametrize("factors", [12, 64])
def test_drawn_rows_that_were_sent_are_no_later_study_s_hold_out(factors):
    first = design(factors, reference=100, **SMALL)
    second = study_of(first.reference_rows, seed=1)
    assert held_out(second) == set(range(first.reference.canaries, 100))
    assert not canaries(second)


def test_the_same_holds_in_any_space_whatever_the_order_of_the_table():
    first = reactions(reference=30, canaries=6)
    table = {name: column[::-1] for name, column in reversed(first.reference_table.items())}
    second = design(
        covert.define(dict(reversed(REACTION.items()))), 40, reference=(table, range(29, -1, -1))
    )
    assert len(held_out(second)) > 20 and min(held_out(second)) >= 6


def test_without_a_writable_home_no_own_row_is_sent_and_the_notes_say_so(monkeypatch, tmp_path):
    monkeypatch.delenv("CHARY_COVERT_LEDGER")
    (tmp_path / "home").write_text("a file, so that nothing can be made inside")
    monkeypatch.setattr(ledger, "user_data_path", lambda name, **_: tmp_path / "home" / name)
    drawn, own = design(reference=20, **SMALL), study_of(random_rows(60))
    assert (drawn.reference.canaries, own.reference.canaries) == (10, 0)
    assert all("no ledger records" in study.notes[-1] for study in (drawn, own))


def test_a_rehearsal_records_nothing(own_ledger):
    covert.simulate(covert.planted(64, 1, 1, seed=0), 200, reference=20, **SMALL)
    assert not own_ledger.exists()
