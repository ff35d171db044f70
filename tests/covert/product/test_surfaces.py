"""Analysis on any space: predictions, effects, the next rows, and the checks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

from chary import covert
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.covert.designs.drawing import extend
from chary.covert.models.contrasts import level_effects
from chary.covert.simulation.rehearsal import rehearse
from tests.covert.product.helpers import (
    FORBID,
    MUTATIONS,
    REACTION,
    SMALL,
    TERMS,
    can_react,
    design,
    oracle,
    random_rows,
    reaction,
    reactions,
)

SPACE = covert.define(REACTION, forbid=FORBID)
EVERY = SPACE.factors.columns(SPACE.examples)


@pytest.fixture(scope="module")
def finding():
    study = reactions(90)
    return study.analyze([reaction(study.tables[0], 3)])


def test_predictions_intervals_and_the_reported_fit_are_true(finding):
    fresh = reaction(EVERY, 3, seed=1)
    assert r2_score(fresh, finding.predict(EVERY)) > 0.93
    assert finding.held_out_r2 == pytest.approx(r2_score(fresh, finding.predict(EVERY)), abs=0.04)
    low, high = finding.interval(pd.DataFrame(EVERY))
    assert 0.9 <= np.mean((low <= fresh) & (fresh <= high)) <= 0.99
    assert finding.enough_data and finding.set_aside == 0


def test_a_number_may_lie_between_levels_but_not_beyond_them(finding):
    row = {"ligand": "ruphos", "base": "CsF", "solvent": "water"}
    low, middle, high = finding.predict([row | {"heat": heat} for heat in (70, 75.0, "80")])
    assert low < middle < high
    with pytest.raises(InputError, match="outside its range of 60 to 120"):
        finding.predict(row | {"heat": 130})
    with pytest.raises(InputError, match="'NaOH', which is not one of its levels"):
        finding.predict(row | {"heat": 70, "base": "NaOH"})
    assert finding.predict(["ligand=RuPhos; base=CsF; solvent=water; heat=70"]) == pytest.approx(
        low, 1e-4
    )


def test_a_saved_model_predicts_and_suggests_the_same(finding, tmp_path):
    finding.model.save(tmp_path / "model.chary")
    model = covert.Model.load(tmp_path / "model.chary")
    assert np.array_equal(model.predict(EVERY), finding.predict(EVERY))
    assert pd.DataFrame(covert.suggest(model, 5)).equals(pd.DataFrame(finding.suggest(5)))


@pytest.mark.parametrize("lowest", [False, True])
def test_picks_are_untested_can_be_made_and_are_good(finding, lowest):
    tested = pd.DataFrame(finding.study.tables[0])
    best = pd.DataFrame([each.levels for each in finding.best(5, lowest=lowest)])
    for rows in (best, pd.DataFrame(finding.suggest(5, lowest=lowest))):
        assert can_react(rows) and len(rows.drop_duplicates()) == 5
        assert rows.merge(tested).empty
        assert reaction(rows).mean() < 5 if lowest else reaction(rows).mean() > 75
    top = finding.best_measured(1, lowest=lowest)[0].value
    assert top == (min if lowest else max)(finding.results.values)
    assert len(finding.suggest(1000)["base"]) == SPACE.size - 90


def brightness(sheet):
    """A1G kills, and A3G and A6G help, though not together."""
    on = dict(zip(MUTATIONS, np.asarray(sheet, float).T, strict=True))
    return 3 - 2 * on["A1G"] + 0.5 * on["A3G"] - 1.5 * on["A3G"] * on["A6G"] + 0.8 * on["A6G"]


def test_effects_are_read_against_the_wild_type(tmp_path):
    study = design(covert.define(MUTATIONS, changes=(1, 5)), 150)
    found = study.analyze([brightness(study.sheets[0])])
    effects = {each.label: each.value for each in found.level_effects[:3]}
    assert effects == pytest.approx({"A1G": -2, "A6G": 0.8, "A3G": 0.5}, abs=0.15)
    assert found.pair_effects[0].label == "A3G; A6G"
    assert found.pair_effects[0].value == pytest.approx(-1.5, abs=0.3)
    found.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for words in (
        "Best measured",
        "Best untested",
        "by position",
        "against measured",
        "own 10 best",
    ):
        assert words in page


def test_in_a_space_too_large_to_list_picks_still_obey_the_rules():
    names = [f"A{site}{acid}" for site in range(1, 31) for acid in "GV"]
    sizes = np.random.default_rng(0).normal(size=60)
    study = design(covert.define(names, changes=(1, 5)), 150)
    found = study.analyze([study.sheets[0] @ sizes])
    picks = np.column_stack([*found.suggest(8).values()])
    assert study.space.allows(picks).all()
    assert (picks @ sizes).max() > 0.9 * np.sort(sizes.reshape(30, 2).max(axis=1))[-5:].sum()


def test_many_small_effects_are_learned_as_well_as_by_ridge():
    sizes, study, fresh = (
        np.random.default_rng(0).normal(size=100),
        design(100, 192),
        random_rows(500, 100),
    )
    results = study.sheets[0] @ sizes + np.random.default_rng(1).normal(size=192)
    found, ridge = study.analyze([results]), RidgeCV().fit(study.sheets[0] * 1.0, results)
    assert r2_score(fresh @ sizes, found.predict(fresh)) > ridge.score(fresh, fresh @ sizes) - 0.02
    assert "response surface" in found.method
    assert sizes[list(found.best(1)[0].on)].sum() > 0.9 * sizes.clip(0).sum()


def test_a_floor_and_limits_are_fitted_as_such():
    study = reactions(90)
    results = covert.Results.from_labs("result", study.sheet_rows, [reaction(study.tables[0])])
    results.censored[results.values < 20], results.values[results.values < 20] = -1, 20
    above = reaction(EVERY) > 25
    predicted = study.analyze(results).predict(EVERY)
    assert r2_score(reaction(EVERY)[above], predicted[above]) > 0.85
    assert np.median(predicted[reaction(EVERY) < 5]) < 21


def test_lab_offsets_come_off_and_suspects_limit_the_model():
    study = reactions(90, labs=2, suspects=["ligand", "base", "heat"])
    found = study.analyze([reaction(table) + 200 * lab for lab, table in enumerate(study.tables)])
    assert found.offsets["lab 2"] - found.offsets["lab 1"] == pytest.approx(200, abs=6)
    assert found.model.used.tolist() == [0, 1, 3]
    assert 0.5 < found.held_out_r2 < 0.95


def test_two_valued_and_constant_results():
    study = reactions(80)
    works = study.analyze([reaction(study.tables[0]) > 30])
    assert np.mean(works.predict(EVERY) == (reaction(EVERY) > 30)) > 0.85
    flat = study.analyze([np.full(80, 7.0)])
    assert flat.predict(EVERY) == pytest.approx(7, abs=0.01)
    assert (flat.held_out_r2, flat.enough_data, flat.best()) == (0, False, [])
    with pytest.raises(InputError, match="at least 4 results"):
        study.analyze([np.r_[1.0, 2, 3, np.full(77, np.nan)]])


@pytest.mark.parametrize(
    "checks", [{"reference": 300, "canaries": 40}, {"cross_checks": 150, "labs": 2}]
)
def test_verification_and_detection_work_on_any_space(checks):
    budget = 700 if "labs" in checks else 140
    study = reactions(budget, noise=3, response_range=(-15, 115), false_alarm=1e-6, **checks)
    seeds = iter(range(100))

    def bench(rows):
        return reaction(rows, 3, next(seeds))

    honest = rehearse(study, bench, None, Coins._seeded(0)).finding
    assert honest.verified
    assert np.mean((honest.predict(EVERY) - bench(EVERY)) ** 2) < honest.verification.bound
    assert rehearse(study, bench, covert.Cheat("bias", 1), Coins._seeded(0)).caught


def test_a_further_batch_repeats_no_row_and_joins_the_model():
    study = reactions(30, labs=2)
    longer = extend(study, Coins._seeded(1), 60, None, covert.Ledger())
    assert [len(table["base"]) for table in longer.latest] == [30, 30]
    assert all(
        np.array_equal(new[:15], old) for new, old in zip(longer.sheets, study.sheets, strict=True)
    )
    assert len(np.unique(longer.rows)) == 90 and all(map(can_react, longer.tables))
    before, after = (each.analyze([*map(reaction, each.tables)]) for each in (study, longer))
    assert (
        1 - r2_score(reaction(EVERY), after.predict(EVERY))
        < (1 - r2_score(reaction(EVERY), before.predict(EVERY))) / 2
    )


def test_a_further_batch_of_a_split_study_brings_its_own_relations():
    study = design(budget=101, labs=2, cover="split", reference=10, **SMALL)
    study = study.extend(315, canaries=15)
    first, second = study.later_members.T
    assert len(first) == 150 and (study.lab_of[first] != study.lab_of[second]).all()
    found = study.analyze([*map(oracle(0.3), study.sheets)])
    assert found.terms == pytest.approx(TERMS, abs=0.1)
    with pytest.raises(InputError, match="cannot be extended"):
        design(labs=2, junta=2, budget=None).extend(100)


def test_suggested_rows_join_the_model_but_not_its_score():
    study = reactions(30)
    results = [reaction(study.tables[0])]
    first = study.analyze(results)
    rows = first.suggest(12)
    second = study.analyze(results, own=(rows, reaction(rows)))
    assert (
        np.abs(second.predict(rows) - reaction(rows)).mean()
        < np.abs(first.predict(rows) - reaction(rows)).mean() / 2
    )
    assert second.best_measured(1)[0].value > 0.97 * reaction(EVERY).max()
    assert pd.DataFrame(second.suggest(12)).merge(pd.DataFrame(rows)).empty
    assert second.estimate.evidence.typical.sum() == 30


def test_fit_takes_a_table_measured_some_other_way():
    generator = np.random.default_rng(0)
    table = pd.DataFrame(reactions(120).tables[0]).assign(name=[f"run {at}" for at in range(120)])
    table["heat"] = (table["heat"] + generator.uniform(-5, 5, 120)).round(1)
    table["day"] = generator.choice(["Mon", "Tue"], 120)
    table["yield"] = reaction(table, 2) + 60 * (table["day"] == "Tue")
    found = covert.fit(table, plates="day")
    assert found.model.factors.names == tuple(REACTION) and found.model.response == "yield"
    assert found.offsets["plate Tue"] - found.offsets["plate Mon"] == pytest.approx(60, abs=4)
    assert found.held_out_r2 > 0.85 and not found.verified
    with pytest.raises(InputError, match="no lab to judge"):
        _ = found.exposure
    with pytest.raises(InputError, match="needs one result"):
        covert.fit(table[["ligand"]], [1, 2])


def test_fit_takes_a_matrix_or_a_list_of_variants():
    rows = random_rows(300)
    assert covert.fit(rows, oracle(0.2)(rows)).terms == pytest.approx(TERMS, abs=0.1)
    (sheet,) = design(covert.define(MUTATIONS, changes=(1, 3)), 100).sheets
    variants = [";".join(np.array(MUTATIONS)[row == 1]) for row in sheet]
    found = covert.fit(variants, brightness(sheet))
    assert found.predict(["A1G", "WT"]) == pytest.approx([1, 3], abs=0.3)
    assert np.column_stack([*found.suggest(10).values()]).sum(axis=1).max() <= 3


def test_amino_acids_that_were_never_measured_borrow_from_similar_ones():
    greasy = (
        dict.fromkeys("ILVFMC", 1.0) | dict.fromkeys("AGWYTSP", 0.4) | dict.fromkeys("HQNEDKR", 0.0)
    )
    space = covert.define(
        {site: [*greasy] for site in ("first", "second")}, forbid={"first": [*"LK"]}
    )
    study = design(space, 60)
    found = study.analyze([[greasy[acid] for acid in study.tables[0]["first"]]])
    leucine, lysine = found.predict({"first": [*"LK"], "second": [*"AA"]})
    assert leucine - lysine > 0.6


def test_a_large_table_is_tuned_on_a_part_and_thinned(monkeypatch):
    monkeypatch.setattr("chary.covert.surface.fitting.MOST_ROWS", 200)
    monkeypatch.setattr("chary.covert.surface.fitting._MOST_TUNED", 80)
    found = covert.fit(EVERY, reaction(EVERY))
    assert found.estimate.fit.rows_used == 200 and found.held_out_r2 > 0.97


def test_a_matrix_of_numbers_holds_levels_and_not_their_positions():
    rows = np.random.default_rng(0).integers(1, 4, (40, 3))
    found = covert.fit(rows, rows @ [1.0, 10, 100])
    assert found.predict([[1, 2, 1], [2, 2.5, 2]]) == pytest.approx([121, 227], abs=2)
    signs = 2.0 * random_rows(60, 4) - 1
    assert covert.fit(signs, signs[:, 2] * 5).predict(signs) == pytest.approx(signs[:, 2] * 5)


def test_an_effect_that_a_poor_baseline_hides_shows_on_average():
    study = design(
        {"ligand": ["none", "XPhos", "SPhos"], "base": ["KOH", "CsF"], "heat": [1, 2, 3]}, 18
    )
    (rows,) = study.tables
    found = study.analyze([(rows["ligand"] != "none") * (10 + 30.0 * (rows["base"] == "CsF"))])
    (effect,) = (each for each in found.level_effects if each.label == "base=CsF")
    assert (effect.value, effect.average) == pytest.approx((0, 20), abs=2)


def test_a_kind_of_process_with_little_weight_does_not_set_an_effects_interval():
    study = reactions(60)
    model = study.analyze([reaction(study.tables[0], 1)]).model
    good = model.surface.processes[0]
    poor = replace(good, kernel=replace(good.kernel, amplitude=0.0), targets=-good.targets)

    def widths(processes, weights):
        surface = replace(model.surface, processes=processes, weights=np.array(weights))
        return np.mean([e.high - e.low for e in level_effects(replace(model, surface=surface))])

    assert widths((good, poor), [0.96, 0.04]) == pytest.approx(widths((good,), [1.0]), rel=0.1)
