"""What can be made, how it is said, and how it is covered."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from chary import covert
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.tables import Table
from chary.covert.report.plots import heat_map
from chary.covert.space import sampling
from chary.covert.space.factor_table import infer_factors
from chary.covert.space.gaps import find_gaps, gap_in_words, in_gaps
from chary.covert.space.levels import pieces
from tests.covert.product.helpers import (
    FORBID,
    MUTATIONS,
    REACTION,
    can_react,
    design,
    reaction,
    reactions,
    write,
)


def test_tables_hold_the_levels_as_given_and_obey_the_rules():
    study = reactions(100, labs=2, reference=20)
    for table in [*study.tables, study.reference_table]:
        assert list(table) == list(REACTION)
        assert can_react(table)
    assert set(study.tables[0]["heat"].tolist()) == set(range(60, 121, 10))
    mixed = design({"salt": ["none", 0.5, 2], "stir": [False, True]}, 6).tables[0]
    assert set(zip(*map(list, mixed.values()), strict=True)) == set(
        itertools.product(["none", 0.5, 2], [False, True])
    )


def test_alternatives_exclude_each_other_and_changes_are_spread_evenly():
    (sheet,) = design(covert.define(MUTATIONS, changes=(2, 4)), 300).sheets
    sites = np.array([name[:-1] for name in MUTATIONS])
    assert max(sheet[:, sites == site].sum(axis=1).max() for site in sites) == 1
    assert np.bincount(sheet.sum(axis=1), minlength=5)[[2, 3, 4]] == pytest.approx(100, abs=25)
    assert len(np.unique(sheet, axis=0)) == 300


@pytest.mark.parametrize("tangled", [False, True])
@pytest.mark.parametrize("changes", [None, (2, 3)])
def test_draws_are_uniform_over_exactly_the_rows_that_can_be_made(changes, tangled, monkeypatch):
    if tangled:  # no rule fits in a block, so each is met by rejection
        monkeypatch.setattr(sampling, "_MOST_BLOCK_CELLS", 12)
        monkeypatch.setattr(sampling, "_MOST_REJECTED_CELLS", 10**9)
    factors = {"a": [0, 1, 2], "b": ["x", "y", "z"], "A1G": [0, 1], "A1V": [0, 1], "c": [0, 1]}
    space = covert.define(factors, forbid=[{"a": [1, 2], "b": "y"}, ["A1G", "c"]], changes=changes)
    every = np.array([*itertools.product(range(3), range(3), *[range(2)] * 3)], np.uint8)
    a, b, first, second, c = every.T
    wanted = ~((a > 0) & (b == 1)) & (first + second < 2) & (first + c < 2)
    wanted &= np.isin(np.count_nonzero(every, axis=1), changes or range(6))
    assert np.array_equal(space.allows(every), wanted)
    assert np.array_equal(np.unique(space.factors.unpack(space.every_row()), axis=0), every[wanted])
    assert tangled or space.size == wanted.sum()

    drawn = space.factors.unpack(space.draw(Coins._seeded(0), 600 if tangled else 5000))
    assert space.allows(drawn).all()
    same_count = drawn[np.count_nonzero(drawn, axis=1) == 3] if changes else drawn
    assert stats.chisquare(np.unique(same_count, axis=0, return_counts=True)[1]).pvalue > 1e-6


@pytest.mark.parametrize("form", [dict, pd.DataFrame, "file"])
def test_only_candidates_are_drawn(form, tmp_path):
    listed = pd.DataFrame(reactions(50).tables[0]).assign(stirred=1, id=range(50), result=0.5)
    listed.to_csv(path := tmp_path / "list.csv", index=False)
    given = path if form == "file" else form(listed.to_dict("list"))
    drawn = pd.DataFrame(covert.design(candidates=given, budget=30).tables[0])
    assert list(drawn) == [*REACTION, "stirred"]
    assert len(drawn.drop_duplicates().merge(listed)) == 30


def test_a_list_of_variants_gives_a_factor_for_each_mutation():
    space = covert.define(candidates=["WT", "L45M:A12G", "A12V; L45M", "Ala3Gly"], changes=(1, 2))
    assert space.factors.names == ("Ala3Gly", "A12G", "A12V", "L45M")
    assert (space.size, space.alternatives) == (3, ((1, 2),))
    assert space.control.tolist() == [1, 0, 0, 0]  # the wild type is not among them


def test_formulas_that_differ_only_in_case_stay_apart_and_words_do_not():
    columns = {"ring": ["c1ccccc1", "C1CCCCC1", ""], "base": ["Water", "water ", "ether"]}
    assert covert.define(candidates=columns).factors.levels == (
        ("(none)", "c1ccccc1", "C1CCCCC1"),
        ("Water", "ether"),
    )


@pytest.mark.parametrize(
    ("given", "levels"),
    [
        (covert.Range(0.1, 0.3, 0.1), (0.1, 0.2, 0.3)),
        (covert.Range(60, 75, 10), (60, 70)),
        (covert.Range(0, 1), tuple(step / 10 for step in range(11))),
    ],
)
def test_ranges_have_round_levels(given, levels):
    assert given.levels == levels


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"forbid": [{"base": ["KOH", "CsF"]}, {"base": "K3PO4"}]}, "forbidding base=K3PO4"),
        ({"forbid": [{"acid": "HCl"}]}, "'acid', which is not a factor"),
        ({"forbid": [{"heat": 65}]}, "'65', which is not a level of 'heat'"),
        ({"forbid": [{}]}, "empty entry"),
        ({"forbid": ["ligand"]}, "must map factors to levels"),
        ({"changes": (5, 6)}, "from 5 to 6 `changes`"),
        ({"changes": (2, 1)}, "the lower one first"),
        ({"candidates": {"ligand": ["XPhos"]}}, "no column 'base'"),
        ({"candidates": [[0, 0, 0, 0]], "forbid": FORBID}, "rules out every candidate"),
        ({"factors": None}, "Give `factors`"),
        ({"factors": None, "candidates": {"a": [1, 1]}}, "no column that varies"),
        (
            {"factors": None, "candidates": {"a": [1, None, 2]}},
            "row 2: the factor 'a' has no value",
        ),
        ({"factors": None, "candidates": {"variant": ["A1G", "B2"]}}, "not a mutation"),
        ({"factors": None, "candidates": {"variant": ["A1G", "A2G"], "y": [1, 2]}}, "column 'y'"),
        ({"factors": covert.define(3), "changes": 1}, "already has its rules"),
        ({"cover": "split", "labs": 2}, "combine freely"),
        ({"factors": ["A1G", "A1V"], "tau": 0.5}, "alternatives at one position"),
        ({"wells": 100}, "96 or 384"),
        ({"controls": 2}, "need `wells`"),
        ({"replicates": 30}, "no room"),
    ],
)
def test_an_empty_or_contradictory_space_is_named(arguments, words):
    with pytest.raises(InputError, match=words):
        covert.design(**{"factors": REACTION, "budget": 40, **arguments})


def test_rules_that_leave_too_few_rows_to_find_are_named(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_REJECTED_CELLS", 10**6)
    with pytest.raises(InputError, match="list the possible rows as `candidates`"):
        covert.define(30, forbid=[{f"x{at}": [0, 1] for at in range(30)}])


def test_a_factor_table_takes_every_kind_of_factor(tmp_path):
    rows = [
        ["Name", "Levels", "Low", "High", "Step", "Type", "Unit"],
        ["ligand", "XPhos; SPhos;RuPhos", "", "", "", "", ""],
        ["conc", "0.057;0.1;0.153", "", "", "", "", "M"],
        ["heat", "", "60", "70", "5", "", "°C"],
        ["stir", "slow, fast, full", "", "", "", "ordered", ""],
        ["lot", "1|2|3", "", "", "", "categorical", ""],
        ["lid", "", "open", "shut", "", "", ""],
        ["A12G", "", "", "", "", "", ""],
    ]
    factors = covert.define(Path(write(tmp_path / "factors.csv", rows))).factors
    assert factors.levels == (
        ("XPhos", "SPhos", "RuPhos"),
        (0.057, 0.1, 0.153),
        (60, 65, 70),
        ("slow", "fast", "full"),
        ("1", "2", "3"),
        ("open", "shut"),
        (0, 1),
    )
    assert factors.ordered == (3,)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([["name", "off", "mid", "on"], ["temp", 90, 105, 120]], "column 'mid'"),
        ([["name", "levels", "off", "on"], ["a", "x;y", "x", "y"]], "row 2: give 'levels', or"),
        ([["name", "levels", "type"], ["a", "x;y", "fuzzy"]], "'type' must be one of"),
        ([["name", "low", "high", "step"], ["a", "x", "y", 1]], "a range needs numbers"),
        ([["name", "low", "high"], ["a", 5, 1]], "row 2: The ends of a range"),
        ([["name", "levels"], ["a", "x;y"], ["a", "x;z"]], "row 3: 'a' is used twice"),
        ([["name", "levels"], ["a", "x"]], "at least two levels"),
    ],
)
def test_what_a_factor_table_does_not_make_clear_is_named(rows, words, tmp_path):
    with pytest.raises(InputError, match=words):
        covert.read_factors(write(tmp_path / "factors.csv", rows))


@pytest.mark.parametrize(("factors", "runs", "seeds"), [(7, 8, 100), (11, 12, 10), (19, 20, 3)])
def test_saturated_designs_have_full_rank(factors, runs, seeds):
    for seed in range(seeds):
        (sheet,) = design(factors, runs, seed).sheets
        assert np.linalg.matrix_rank(np.column_stack([np.ones(runs), sheet])) == runs


def test_no_row_is_repeated_before_every_row_has_been_run():
    counts = [np.unique(design(5, n).sheets[0], axis=0, return_counts=True)[1] for n in (32, 80)]
    assert counts[0].tolist() == [1] * 32
    assert sorted(counts[1]) == [2] * 16 + [3] * 16


def test_levels_are_used_about_equally_often():
    for column in design(REACTION, 105).sheets[0].T:
        assert np.ptp(np.bincount(column)) <= 2


@pytest.mark.parametrize(
    "names", [["d20n", "D20E"], ["ASP20ASN", "asp20glu"], ["p.Asp20Asn", "p.Asp20DEL"]]
)
def test_alternatives_exclude_each_other_in_any_letter_case(names):
    assert covert.define([*names, "V45A"]).alternatives == ((0, 1),)


def test_a_fit_without_rules_says_that_its_picks_may_not_be_makeable():
    rows = {"base": ["KOH", "CsF", "KOH", "DBU"] * 3, "heat": [60, 70, 80] * 4}
    assert "cannot be made" in covert.fit(rows, np.arange(12.0)).caution
    assert covert.fit(rows, np.arange(12.0), forbid={"base": "DBU", "heat": 80}).caution is None


@pytest.mark.parametrize("extra", [0, 14])
def test_a_fit_without_rules_picks_no_pair_that_the_table_avoids(extra):
    """The best rows of all are forbidden ones. With the extra factors, picks are searched for."""
    forbid = [{"ligand": "RuPhos", "base": "CsF"}]
    factors = REACTION | {f"f{at}": ["a", "b"] for at in range(extra)}
    (table,) = design(covert.define(factors, forbid=forbid), 90).tables

    def forbidden_picks(found):
        rows = covert.suggest(covert.Model.from_bytes(found.model.to_bytes()), 8)
        assert len(rows["base"]) == 8
        return np.sum((rows["ligand"] == "RuPhos") & (rows["base"] == "CsF"))

    found = covert.fit(table, reaction(table))
    assert "ligand=RuPhos with base=CsF" in found.caution
    assert not forbidden_picks(found)
    assert extra or forbidden_picks(covert.fit(table, reaction(table), avoid=False))


def test_avoided_pairs_outlast_another_rule_and_are_grey_in_the_heat_map():
    (table,) = design(
        covert.define(REACTION, forbid={"ligand": "RuPhos", "base": "CsF"}), 90
    ).tables
    results = (
        30 * (table["ligand"] == "RuPhos") + 20 * (table["base"] == "CsF") + table["heat"] / 99
    )
    found = covert.fit(table, results, forbid={"solvent": "THF", "heat": 60})
    assert found.avoided == ["ligand=RuPhos with base=CsF"] and "`" not in found.caution
    heat = heat_map(found)
    (grey,) = np.argwhere(np.isnan(heat.cells))
    assert {heat.down[grey[0]], heat.across[grey[1]]} == {"RuPhos", "CsF"}


@pytest.mark.parametrize("count", [24, 70])
def test_a_factor_that_determines_another_is_seen_and_measurements_are_not(count):
    generator = np.random.default_rng(0)
    ligand, sex = np.arange(count) % 8, generator.integers(2, size=count)
    table = {
        "ligand": np.array(list("ABCDEFGH"))[ligand],
        "vendor": np.array(list("STUVWXYZ"))[ligand],
        "sex": np.array(["f", "m"])[sex],
        "age": generator.permutation(count) % 30 + 0.5,
    }
    factors, rows = infer_factors(Table.join(list(pieces(table, [], "table"))), [], labels=False)
    pairs = [gap_in_words(factors, gap) for gap in find_gaps(factors, rows)]
    assert sum("ligand" in pair and "vendor" in pair for pair in pairs) == 56
    assert not any("age" in pair for pair in pairs)


def test_chance_gaps_withhold_few_rows():
    space = covert.define({f"f{at}": range(6) for at in range(12)})
    tables = (space.draw(Coins._seeded(seed), 150) for seed in range(20))
    fresh = space.draw(Coins._seeded(99), 2000)
    shares = [in_gaps(space.factors, find_gaps(space.factors, t), fresh).mean() for t in tables]
    assert 0 < np.mean(shares) < 0.08
