import math
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from scipy import stats

from chary import InputError, UnsafeParameters, inject
from chary.core.randomness import Coins
from chary.inject.mechanisms.direct import overwrite

JOBS = ["Sales", "Tech support", "Farming"]
FALSE_ALARM = 1e-6


@pytest.fixture(autouse=True)
def seeded(request, monkeypatch):
    if "fresh" not in request.node.name:
        coins = Coins._seeded(0)
        for module in ("release.mixing", "mechanisms.direct"):
            monkeypatch.setattr(f"chary.inject.{module}.Coins", lambda: coins)


def follows_response(reports, true, categories, epsilon):
    expected = np.where(np.arange(categories) == true, math.exp(epsilon), 1.0)
    counts = np.bincount(reports, minlength=categories)
    return stats.chisquare(counts, expected / expected.sum() * len(reports)).pvalue > FALSE_ALARM


@pytest.mark.parametrize(("categories", "epsilon"), [(2, 0.1), (5, 1.0), (40, 5.0)])
def test_reports_have_exactly_the_stated_odds(categories, epsilon):
    reports = inject.randomize(np.ones(200_000, np.uint8), categories, epsilon)
    assert follows_response(reports, 1, categories, epsilon)
    assert not follows_response(reports, 1, categories, epsilon + 0.05)
    genuine = inject.genuine_for(epsilon, categories)
    assert inject.epsilon_for(genuine, categories) == pytest.approx(epsilon)


def test_rounding_never_leaves_a_category_impossible():
    class Lowest:
        def words(self, count):
            return np.arange(count, dtype=np.uint64)

    assert (overwrite(np.full(9, 7), 10**6, 1 - 2**-53, Lowest()) == np.arange(9)).all()


def test_fresh_coins_are_drawn_for_every_call():
    first, second = (inject.randomize(np.zeros(200, int), 2, 0.1) for _ in range(2))
    assert (first != second).any()
    first, second = (inject.mix({"a": [0] * 200}, {"a": 2}, genuine=0.5) for _ in range(2))
    assert (first.columns["a"] != second.columns["a"]).any()


def test_a_report_is_a_declared_object_whether_or_not_it_is_true():
    assert {inject.randomize(" SALES ", JOBS, 1) for _ in range(60)} == set(JOBS)
    assert {repr(inject.randomize(1.0, [1, 2], 0.5)) for _ in range(40)} == {"1", "2"}
    assert {repr(inject.randomize(np.True_, [True, False], 0.5)) for _ in range(40)} == {
        "True",
        "False",
    }
    assert set(inject.randomize(["sales"] * 99, JOBS, 1)) == set(JOBS)
    assert set(inject.randomize([0.5] * 99, [0.5, 1.5], 1)) == {0.5, 1.5}
    assert set(inject.randomize([7] * 99, range(5, 8), 1)) == {5, 6, 7}


def test_an_unknown_value_stays_out_of_the_error():
    for value, categories in (("my secret", JOBS), (31337, 3), (-1, 3)):
        with pytest.raises(InputError, match="unknown category") as caught:
            inject.randomize(value, categories, 1)
        assert str(value) not in str(caught.value) and caught.value.__suppress_context__


@pytest.mark.parametrize("options", [{}, {"replace": True}, {"decoys": "mimic"}])
@pytest.mark.parametrize("names", [["job"], ["job", "again"]])
def test_the_order_of_the_rows_says_nothing(options, names):
    table = dict.fromkeys(names, np.repeat([0, 1, 2], [3000, 500, 500]))
    released = inject.mix(table, dict.fromkeys(names, 3), genuine=0.7, **options).columns["job"]
    by_quarter = [np.bincount(part) for part in np.array_split(released, 4)]
    assert stats.chi2_contingency(by_quarter).pvalue > FALSE_ALARM


@pytest.mark.parametrize("replace", [True, False])
def test_spelling_and_number_format_say_nothing(tmp_path, replace):
    table = {
        "job": [" sales", "SALES", "tech_support", "Farming "] * 100,
        "height": ["1.70", "1.7", "+1.704", "17e-1"] * 100,
        "change": ["-0", "0.0", "-0.0", "00"] * 100,
    }
    declared = {"JOB": JOBS, "height": inject.Range(1.6, 1.8, 0.1), "change": inject.Range(-1, 1)}
    inject.mix(table, declared, genuine=0.5, replace=replace).save(tmp_path / "out.csv")
    header, *rows = (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    assert header == "job,height,change"
    written = [set(column) for column in zip(*(row.split(",") for row in rows), strict=True)]
    assert written == [set(JOBS), {"1.6", "1.7", "1.8"}, {"-1", "0", "1"}]


def survey(records=1000):
    random = np.random.default_rng(0)
    return {
        "id": np.arange(records),
        "job": random.choice(JOBS, records, p=[0.7, 0.2, 0.1]),
        "smoker": random.choice(["yes", "no"], records),
        "note": random.choice(["a", "b", ""], records),
    }


def test_appending_leaves_out_every_column_that_would_mark_the_genuine_rows():
    mixed = inject.mix(survey(), {"job": JOBS}, genuine=0.3)
    assert list(mixed.columns) == ["job"] and mixed.dropped == ("id", "smoker", "note")
    assert len(mixed) == 3333 and mixed.recipe.columns[0].genuine == 1000 / 3333
    assert mixed.epsilon is None
    with pytest.raises(UnsafeParameters, match="stand out"):
        inject.mix(survey(), {"job": JOBS}, genuine=0.3, keep=["id"])


def test_replacing_sums_epsilon_and_names_what_it_leaves_unprotected():
    table, declared = survey(20_000), {"job": JOBS, "smoker": ["yes", "no"]}
    mixed = inject.mix(table, declared, genuine=0.5, replace=True, drop=["note"])
    assert mixed.epsilon == pytest.approx(math.log(4) + math.log(3))
    assert (mixed.unprotected, mixed.dropped) == (("id",), ("note",))
    assert "Sales" not in repr(mixed).split("recipe")[0]
    same = [mixed.columns[name] == table[name][mixed.columns["id"]] for name in declared]
    assert np.mean(same, axis=1) == pytest.approx([2 / 3, 3 / 4], abs=0.02)
    assert abs(np.corrcoef(same)[0, 1]) < 0.04
    assert inject.mix(table, declared, epsilon=2, replace=True).epsilon == pytest.approx(2)


@pytest.mark.parametrize("leak", ["copy", "code", "finer", "serial", "text serial"])
def test_a_column_that_gives_the_secret_away_is_refused(leak):
    jobs = np.sort(survey()["job"])
    codes = np.unique(jobs, return_inverse=True)[1]
    other = {
        "copy": jobs,
        "code": codes + 3 * (np.arange(1000) % 100),
        "finer": codes + np.random.default_rng(0).random(1000),
        "serial": [str(row) for row in range(1000)],
        "text serial": [f"P{row}" for row in range(1000)],
    }[leak]
    table, options = {"job": jobs, "other": other}, {"epsilon": 1, "replace": True}
    with pytest.raises(UnsafeParameters, match="'other' gives away 'job'"):
        inject.mix(table, {"job": JOBS}, **options)
    assert inject.mix(table, {"job": JOBS}, keep=["other"], **options).unprotected == ("other",)


def test_a_rescaled_copy_of_a_number_is_refused():
    pay = np.random.default_rng(0).integers(0, 10**6, 1000)
    with pytest.raises(UnsafeParameters, match="gives away"):
        inject.mix(
            {"pay": pay, "tax": pay / 3}, {"pay": inject.Range(0, 10**6)}, genuine=0.5, replace=True
        )


def test_round_numbers_among_unround_decoys_are_refused():
    table = {"pay": 500 * np.arange(100)}
    with pytest.raises(UnsafeParameters, match="step of 500"):
        inject.mix(table, {"pay": inject.Range(0, 50_000)}, genuine=0.5)
    mixed = inject.mix(table, {"pay": inject.Range(0, 50_000, 500)}, genuine=0.5)
    assert not (mixed.columns["pay"] % 500).any()


@pytest.mark.parametrize("replace", [True, False])
def test_a_mimic_of_half_the_rows_hides_which_side_is_true(replace):
    random = np.random.default_rng(0)
    table = {"vote": 1 * (random.random(5000) < 0.9), "age": random.integers(20, 30, 5000)}
    declared = {"vote": 2, "age": inject.Range(20, 80)}
    mixed = inject.mix(table, declared, genuine=0.5, decoys="mimic", replace=replace)
    assert mixed.columns["vote"].mean() == pytest.approx(0.5, abs=0.03)
    assert mixed.columns["age"].mean() == pytest.approx(50, abs=1.5)
    assert mixed.epsilon is None
    assert (
        inject.estimate(mixed.columns, "vote", recipe=mixed.recipe).overall.estimate.value is None
    )


def test_a_failed_save_leaves_the_old_files(tmp_path):
    path = tmp_path / "out.xlsx"
    inject.mix({"a": ["x"] * 9}, {"a": ["x", "y"]}, genuine=0.5).save(path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match="control character"):
        inject.mix({"a": ["\a"] * 9}, {"a": ["\a", "y"]}, genuine=0.3).save(path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
    assert inject.Recipe.load(Path(f"{path}.recipe")).columns[0].genuine == 0.5


def test_a_workbook_holds_numbers_as_numbers_and_codes_as_text(tmp_path):
    table = {
        "stars": ["1", "1"],
        "weight": ["-2.50", ""],
        "postcode": ["01234", "12345"],
        "card": ["1234567890123456", "1"],
        "version": ["1.1", "1.10"],
    }
    mixed = inject.mix(table, {"stars": ["1", "2"]}, epsilon=30, replace=True)
    mixed.save(tmp_path / "out.xlsx")
    _, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert set(rows) == {
        (1, -2.5, "01234", "1234567890123456", "1.1"),
        (1, None, "12345", "1", "1.10"),
    }


def test_dates_in_an_unprotected_column_stay_dates():
    table = {"a": [0], "day": np.array(["2020-02-03T04:05"], "datetime64[ns]")}
    mixed = inject.mix(table, {"a": 2}, epsilon=1, replace=True)
    assert mixed.columns["day"][0].startswith("2020-02-03T04:05")


def test_blank_cells_are_a_category_only_if_declared():
    table = {"job": ["Sales", None, "", float("nan")] * 50}
    with pytest.raises(InputError, match=r"row 2, column 'job' has no value.*\(blank\)"):
        inject.mix(table, {"job": JOBS}, genuine=0.5)
    mixed = inject.mix(table, {"job": ["Sales", "(blank)"]}, genuine=0.5)
    assert set(mixed.columns["job"]) == {"Sales", "(blank)"}


ONE = {"a": ["x", "y", "x"], "n": [1.5, 2, 3]}
XY = {"a": ["x", "y"]}


@pytest.mark.parametrize(
    ("table", "declared", "options", "words"),
    [
        (ONE, {"a": ["x", "z"]}, {}, "row 2, column 'a': 'y' is an unknown category"),
        (ONE, {"b": ["x", "y"]}, {}, "no column 'b'"),
        ({"a": ["", " "]}, XY, {}, "'a' is empty"),
        ({"a": ["", " "]}, {"a": inject.Range(0, 1)}, {}, "'a' is empty"),
        ({"a": ["1", " "]}, {"a": inject.Range(0, 1)}, {}, "row 2, column 'a' has no value"),
        ({"a": []}, XY, {}, "is empty"),
        ({"a": ["x"], "b": [1, 2]}, XY, {}, "differ in length"),
        ({"a": [["x"]]}, XY, {}, "flat list"),
        ([1, 2], XY, {}, "data frame"),
        (ONE, {}, {}, "at least one column"),
        (ONE, XY | {"A": ["x", "y"]}, {}, "declared twice"),
        (ONE, {"a": ["x", "y", "x"]}, {}, "declared twice"),
        (ONE, {"a": ["x", "y", ""]}, {}, "no name"),
        (ONE, {"a": "xy"}, {}, "must be a list"),
        (ONE, {"a": ["x"]}, {}, "number of categories"),
        (ONE, {"n": inject.Range(0, 5)}, {}, "needs a step"),
        (ONE, {"n": inject.Range(0, 2, 0.5)}, {}, "3 is outside"),
        (ONE, XY, {"genuine": 1.2}, "must lie in"),
        (ONE, XY, {"genuine": 1e-12}, "too large"),
        (ONE, XY, {"epsilon": 1}, "either"),
        (ONE, XY, {"genuine": None, "epsilon": 0, "replace": True}, "above 0"),
        (ONE, XY, {"genuine": None, "epsilon": 99, "replace": True}, "protects nothing"),
        (ONE, XY, {"drop": ["a"]}, "only one of"),
        (ONE, XY, {"like": ONE}, "mimic"),
    ],
)
def test_bad_input(table, declared, options, words):
    with pytest.raises(InputError, match=words):
        inject.mix(table, declared, **{"genuine": 0.5} | options)


@pytest.mark.parametrize(
    ("declared", "options"),
    [
        (XY, {"genuine": 1}),
        (XY, {"genuine": 0.99}),
        ({"n": inject.Range(0, 1e12, 1)}, {"epsilon": 1, "replace": True, "lookalike": True}),
        (XY, {"epsilon": 1}),
        (XY, {"epsilon": 1, "replace": True, "decoys": "mimic"}),
    ],
)
def test_no_protection_is_claimed_that_is_not_there(declared, options):
    with pytest.raises(UnsafeParameters):
        inject.mix(ONE, declared, **options)
