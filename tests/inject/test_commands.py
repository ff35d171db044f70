from pathlib import Path

import numpy as np
import pytest

from chary.core.randomness import Coins
from chary.core.tables import read_table, write_table

RECORDS = 4000
SMOKER = "--column smoker=yes,no"


@pytest.fixture(autouse=True)
def survey(chary, monkeypatch):
    """Smokers are 10% in the north and 40% in the south, and pay = 5 + 2·hours on average."""
    monkeypatch.setattr("chary.inject.release.mixing.Coins", lambda: Coins._seeded(0))
    monkeypatch.setattr("chary.inject.bounds.curves._CELLS_PER_POINT", 200_000)
    random = np.random.default_rng(0)
    south, hours = random.random(RECORDS) < 0.5, random.integers(0, 11, RECORDS)
    table = {
        "region": np.where(south, "south", "north"),
        "smoker": np.where(random.random(RECORDS) < np.where(south, 0.4, 0.1), "yes", "no"),
        "hours": hours,
        "pay": 2 * hours + random.integers(0, 11, RECORDS),
        "weight": np.where(south, 4, 1),
    }
    write("survey.csv", table)
    return table


def write(path, table):
    write_table(
        path, list(table), zip(*(np.asarray(c).tolist() for c in table.values()), strict=True)
    )


def test_mix_then_estimate_with_groups_and_weights(chary):
    mixed = chary(
        f"inject mix survey.csv {SMOKER} --replace --epsilon 2 --out mixed.xlsx --drop pay"
    )
    assert "Unprotected, and released as they were: region, hours, weight." in mixed.out
    found = chary(
        "inject estimate mixed.xlsx --column Smoker --by region --weights weight --json"
    ).json
    assert found["labels"] == ["yes", "no"]
    assert found["value"][0] == pytest.approx(0.34, abs=0.03)
    by_region = [group["value"][0] for group in found["groups"].values()]
    assert by_region == pytest.approx([0.1, 0.4], abs=0.04)

    again = f"inject estimate mixed.xlsx {SMOKER} --epsilon 2 --weights weight --json"
    assert chary(again).json["value"] == found["value"]
    assert chary(again, "--no-recipe").json["value"] == pytest.approx(found["value"])
    untouched = chary("inject estimate mixed.xlsx --column hours --mean --json").json
    assert untouched["value"] == pytest.approx(untouched["face_value"])


@pytest.mark.parametrize("mode", ["", "--replace"])
def test_groups_and_features_that_hold_decoys_too(chary, mode):
    columns = f"{SMOKER} --column region=north,south,east --column hours=0..10 --column pay=0..30"
    mixed = chary(f"inject mix survey.csv {columns} --genuine 0.7 --out m.csv --drop weight {mode}")
    assert ("Epsilon is 11.39" if mode else "No epsilon is claimed") in mixed.out
    groups = chary("inject estimate m.csv --column smoker --by region --json").json["groups"]
    assert groups["north"]["value"][0] == pytest.approx(0.1, abs=0.05)
    assert groups["east"]["value"] is None
    assert "too few genuine" in chary("inject estimate m.csv --column pay --by region").out
    line = chary("inject estimate m.csv --column pay --on hours --json").json
    assert line["value"] == pytest.approx([5, 2], rel=0.15)
    blind = chary("inject estimate m.csv --column smoker --by region --decoys unknown --json").json
    assert blind["groups"]["south"]["low"][0] < 0.4 < blind["groups"]["south"]["high"][0]
    assert (
        "decoys too"
        in chary("inject estimate m.csv --column pay --on hours --by region", code=2).err
    )
    assert (
        "mixed with decoys"
        in chary("inject estimate m.csv --column pay --weights hours", code=2).err
    )


@pytest.mark.parametrize("mode", ["", "--replace"])
def test_mimics_like_a_cover_table_are_undone_by_whoever_has_it(chary, mode):
    write(
        "cover.csv", {"smoker": ["yes"] * 4 + ["no"], "hours": range(5), "pay": [30, 25, 9, 7, 5]}
    )
    columns = f"{SMOKER} --column hours=0..10 --column pay=0..30"
    options = f"--genuine 0.6 --decoys mimic --like cover.csv --drop weight,region {mode}"
    chary(f"inject mix survey.csv {columns} {options} --out m.csv")
    assert chary("inject estimate m.csv --column smoker --json").json["value"] is None
    for question, truth in [
        ("smoker --decoys cover.csv", [0.25, 0.75]),
        ("smoker --decoys YES=0.8,no=0.2", [0.25, 0.75]),
        ("pay --decoys cover.csv", [15]),
        ("pay --on hours --decoys cover.csv", [5, 2]),
    ]:
        found = chary(f"inject estimate m.csv --json --confidence 0.9999 --column {question}").json
        assert np.all((np.array(found["low"]) < truth) & (np.array(truth) < found["high"]))


def test_every_way_to_name_the_decoys_of_a_number(chary):
    random = np.random.default_rng(0)
    x, real = random.uniform(0, 2, 3000), random.random(3000) < 0.7
    y = random.normal(1 + 2 * x)
    flat = np.where(real, y, random.uniform(-10, 30, 3000))
    write("p.csv", {"x": x, "flat": flat, "other": np.where(real, y, random.normal(12 - x))})
    for question, truth in [
        ("flat=-10..30", [3]),
        ("flat --mean --decoys 10", [3]),
        ("flat --mean --decoys 'uniform(-10,30)'", [3]),
        ("flat --family uniform", [3]),
        ("other --mean --decoys 'norm(11,1)' --fixed-count", [3]),
        ("other --family normal", [3]),
        ("flat=-10..30 --on x", [1, 2]),
        ("flat=-10..30 --on x=0..2", [1, 2]),
        ("flat --on x --family uniform", [1, 2]),
        ("other --on x --decoys 'line(12,-1)'", [1, 2]),
        ("other --on x --family linear", [1, 2]),
    ]:
        found = chary(f"inject estimate p.csv --genuine 0.7 --json --column {question}").json
        assert found["value"] == pytest.approx(truth, abs=0.6), question


def test_unknown_decoys_may_crowd_into_one_group(chary):
    write(
        "r.csv",
        {"shop": ["big"] * 900 + ["Small"] * 99 + ["small. "], "liked": [0, 1] * 450 + [1] * 100},
    )
    found = chary(
        "inject estimate r.csv --column liked --genuine 0.9 --decoys unknown --by shop --json"
    ).json
    assert list(found["groups"]) == ["big", "Small"]
    assert found["groups"]["Small"]["low"] == [0, 0] and found["groups"]["big"]["low"][1] > 0.35


def test_a_group_too_small_to_estimate_spoils_no_other(chary):
    write("r.csv", {"shop": ["a"] * 50 + ["b"], "stars": [1, 2, 3, 4, 5] * 10 + [3]})
    line = "inject estimate r.csv --column stars=1,2,3,4,5 --mean --genuine 0.5 --by shop"
    assert chary(line, "--json").json["groups"]["a"]["value"] == pytest.approx([3])
    assert "b: An interval needs more than 1" in chary(line).out


def test_the_mean_of_numbered_categories_keeps_to_them(chary):
    write("r.csv", {"stars": [5] * 62 + [1, 2, 3, 4, 5] * 7})
    line = "inject estimate r.csv --mean --genuine 0.6 --column stars=1,2,3,4"
    assert chary(f"{line},5 --json").json["high"] == [5]
    assert chary(f"{line},5 --decoys 5=0.5,4=0.5 --json").json["value"] == pytest.approx(
        [(415 / 97 - 0.4 * 4.5) / 0.6]
    )
    assert "unknown category" in chary(line, code=2).err


@pytest.mark.parametrize("question", ["smoker=yes,no,maybe", "pay=0..90", "pay=0..90 --on hours"])
def test_uniform_decoys_that_the_table_refutes_give_no_estimate(chary, question):
    found = chary(f"inject estimate survey.csv --genuine 0.8 --json --column {question}").json
    assert found["value"] is None and found["notes"] and not found["assumptions"]


def test_an_interval_is_printed_with_the_digits_that_it_needs(chary):
    write("r.csv", {"year": [2019, 2020] * 200})
    out = chary("inject estimate r.csv --column year --mean --genuine 1").out
    assert "2,019.500  2,019.451  2,019.549" in out


def test_names_stay_text_in_tables_and_pages(chary):
    hostile = ["=1+1", "<script>, $x$"]
    write("h.csv", {"answer": hostile * 50})
    Path("answers.txt").write_text("\n".join(hostile))
    chary("inject mix h.csv --column answer=@answers.txt --genuine 0.5 --out m.csv")
    assert "\n=" not in Path("m.csv").read_text("utf-8-sig")
    column = 'answer==1+1,"<script>, $x$"'
    chary("inject estimate m.csv --report r.html --plot p.png --column", column)
    assert (
        "<script" not in Path("r.html").read_text() and "&lt;script" in Path("r.html").read_text()
    )
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_decimal_commas_keep_their_meaning_in_unprotected_columns(chary):
    Path("de.csv").write_text("smoker;weight\n" + "yes;1.234\nno;0,5\nno;1.234\nyes;0,5\n" * 3)
    chary(f"inject mix de.csv {SMOKER} --replace --epsilon 1 --out m.csv")
    assert set(read_table("m.csv").numbers("weight")) == {1234, 0.5}


def test_a_table_without_a_header(chary):
    Path("raw.data").write_text("39, yes\n50, no\n38, no\n\n")
    mixed = chary(
        f"inject mix raw.data --header age,smoker {SMOKER} --genuine 0.5 --out m.csv --json"
    )
    assert (mixed.json["rows"], mixed.json["dropped"]) == (6, ["age"])


def test_plan(chary):
    sized = chary(
        "inject plan --categories 2 --genuine 0.5 --error 0.01 --plot plan.png --json"
    ).json
    assert (sized["records"], sized["epsilon"]) == (10_000, pytest.approx(np.log(3)))
    assert Path("plan.png").exists()
    from_table = chary("inject plan survey.csv --column smoker --error 0.02 --json").json
    assert from_table["genuine"] == pytest.approx(0.5 / 0.02 / RECORDS**0.5)
    assert (
        "Epsilon:        none"
        in chary("inject plan --range 0..9 --genuine 0.5 --error 1 --append").out
    )


def test_bound(chary):
    found = chary(
        "inject bound --records 1000 --genuine 0.3 --plot b.svg --report b.html --json"
    ).json
    assert found["lower_bound"] == pytest.approx(0.5 / 0.3 / 1000**0.5 / 1.44, rel=0.01)
    assert len(found["curve"]) == 14 and "lower bound" in Path("b.html").read_text()
    assert "noise of 7." in chary("inject bound survey.csv --column pay=0..30 --genuine 0.5").out
    assert (
        "no estimator"
        in chary("inject bound --records 99 --genuine 0.7 --features 1 --attack unrestricted").out
    )
    chary(f"inject mix survey.csv {SMOKER} --column pay=0..30 --genuine 0.5 --out m.csv")
    assert "8,000 records, a share of 0.5" in chary("inject bound m.csv --column smoker").out
    assert "--noise" in chary("inject bound m.csv --column pay", code=2).err


def test_the_demo_runs(chary):
    assert "The genuine readings average 19.29" in chary("demo inject").out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("mix survey.csv --column smoker --genuine 0.5 --out m.csv", "Declare the categories"),
        ("mix survey.csv --column smoker=yes,maybe --genuine 0.5 --out m.csv", "unknown category"),
        (f"mix survey.csv {SMOKER} {SMOKER} --genuine 0.5 --out m.csv", "twice"),
        (f"mix survey.csv {SMOKER} --genuine 0 --out m.csv", "must lie in (0, 1]"),
        (f"mix survey.csv {SMOKER} --genuine 0.5 --out ./survey.csv", "would be overwritten"),
        ("mix survey.csv --column pay=0..x --genuine 0.5 --out m.csv", "not a range"),
        ("mix survey.csv --column pay=0..30:7 --genuine 0.5 --out m.csv", "whole number of steps"),
        ("mix blank.csv --column b=x,y --genuine 0.5 --out m.csv", "'b' is empty"),
        ("estimate blank.csv --column b --genuine 0.5", "'b' is empty"),
        ("estimate blank.csv --column a --genuine 0.5", "one value only"),
        ("estimate survey.csv --column smoker", "how many records are genuine"),
        ("estimate survey.csv --column smoker --genuine 1.5", "must lie in (0, 1]"),
        ("estimate survey.csv --column smoker=yes,never --genuine 0.5", "unknown category"),
        ("estimate survey.csv --column pay --genuine 0.5", "add --mean"),
        ("estimate survey.csv --column pay --mean --genuine 0.5", "need the range"),
        ("estimate survey.csv --column pay --mean --epsilon 1", "only for categories"),
        ("estimate survey.csv --column smoker --genuine 0.5 --decoys nrom(1)", "neither a file"),
        ("estimate survey.csv --column smoker --genuine 0.5 --decoys maybe=1", "unknown category"),
        ("estimate survey.csv --column smoker --genuine 0.5 --decoys 3", "add --mean"),
        ("estimate survey.csv --column smoker --genuine 0.5 --by smoker", "only one of"),
        ("estimate done.csv --column smoker --genuine 0.9", "Leave the share out"),
        ("estimate done.csv --column smoker=yes,no,maybe", "differ from the recipe"),
        ("estimate survey.csv --column pay --recipe done.csv.recipe", "not the table"),
        (f"mix done.csv {SMOKER} --genuine 0.5 --out m.csv", "mixed already"),
        ("plan survey.csv --error 0.1", "its --column"),
        ("plan --categories 1 --error 0.1 --genuine 0.5", "number of categories"),
        ("bound --records 100", "--genuine"),
        ("bound --records 100 --genuine 0.5 --categories 3 --features 2", "only one"),
    ],
)
def test_bad_input(chary, line, words):
    Path("blank.csv").write_text("a,b\nx,\nx,\n")
    if "done.csv" in line:
        chary(f"inject mix survey.csv {SMOKER} --genuine 0.5 --out done.csv")
    assert words in chary(f"inject {line}", code=2).err
    assert not Path("m.csv").exists()
