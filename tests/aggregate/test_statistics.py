import csv
import math
import statistics
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from chary import aggregate
from chary.aggregate import Privacy, summarize
from chary.aggregate.planning.privacy import Noise
from chary.aggregate.statistics.tabulation import tabulate
from chary.aggregate.statistics.words import as_digits, from_digits
from chary.core.errors import InputError, UnsafeParameters
from tests.aggregate.network import WAIT, Network, background

COLUMNS = {"age": (0, 120), "stage": ["I", "II", "III"], "smoker": [True, False]}


def patients(seed, rows=300):
    rng = np.random.default_rng(seed)
    age = np.where(rng.random(rows) < 0.1, np.nan, rng.uniform(18, 95, rows).round(1))
    stage = rng.choice(["I", "II", None], rows)
    return pd.DataFrame({"age": age, "stage": stage, "smoker": rng.random(rows) < 0.3})


TABLES = [patients(seed) for seed in range(4)]
POOLED = pd.concat(TABLES)


def test_every_figure_is_that_of_the_pooled_rows():
    found = summarize(TABLES, COLUMNS, by=["stage", "smoker"], bins={"age": [0, 18, 65, 120]})
    parts = [
        (found, POOLED),
        *((found.by[key], rows) for key, rows in POOLED.groupby(["stage", "smoker"])),
    ]
    for summary, rows in parts:
        age, expected = summary["age"], rows["age"]
        assert (summary.rows, age.count, age.missing) == (
            len(rows),
            expected.count(),
            expected.isna().sum(),
        )
        assert [age.sum, age.mean, age.variance] == pytest.approx(
            [expected.sum(), expected.mean(), expected.var()], rel=1e-12
        )
        assert age.histogram == np.histogram(expected.dropna(), age.edges)[0].tolist()
    assert found["stage"].counts == {**POOLED["stage"].value_counts(), "III": 0}
    assert found["stage"].missing == POOLED["stage"].isna().sum()
    assert (list(found), found.sites, found.epsilon) == (list(COLUMNS), 4, None)
    assert math.isnan(found.by["III", True]["age"].mean)


@pytest.mark.parametrize("bounds", [(0, 2e6), (-1e9, 1e9), (0, 1e12), (999_990, 1_000_010)])
def test_a_small_variance_around_a_large_mean_has_six_digits(bounds):
    parts = np.random.default_rng(0).normal(1e6, 1, (3, 400))
    found = summarize([{"x": part} for part in parts], {"x": bounds})["x"]
    assert found.variance == pytest.approx(statistics.variance(parts.ravel().tolist()), rel=1e-7)
    assert found.error.variance < 1e-6


def test_rare_counts_are_exact():
    tables = [{"code": np.r_[np.zeros(70_000, int), [1] * (site == 2)]} for site in range(3)]
    assert summarize(tables, {"code": [0, 1, 2]})["code"].counts == {0: 210_000, 1: 1, 2: 0}
    assert summarize(tables, {"code": (0, 1)}, bins=0)["code"].sum == 1


@settings(max_examples=30)
@given(st.lists(st.floats(-1e6, 1e6).filter(lambda x: abs(x) > 1e-3), min_size=3, max_size=20))
def test_the_stated_error_bounds_the_true_one(values):
    tables = [{"x": [*values[site::3], 0.0]} for site in range(3)]
    found, exact = summarize(tables, {"x": (-1e6, 1e6)})["x"], [*map(Fraction, values), 0, 0, 0]
    for name, truth in [("sum", sum), ("mean", statistics.mean), ("variance", statistics.variance)]:
        assert abs(Fraction(getattr(found, name)) - truth(exact)) <= getattr(found.error, name)


def test_the_summed_digits_do_not_show_how_the_total_was_split():
    def first_digits(parts):
        totals = sum(as_digits([part] * 2000, 3, 3) for part in parts)
        assert {from_digits(total) for total in totals} == {768}
        return totals[:, 0] // 256 % 8

    # Plain digits would carry 2 in the first case and none in the second.
    counts = [
        np.bincount(first_digits(parts), minlength=8) for parts in ([255, 255, 258], [0, 0, 768])
    ]
    assert stats.chi2_contingency(counts).pvalue > 1e-6  # A correct run fails once in a million.


def test_bins_hold_their_left_edge_as_people_write_it():
    found = summarize([{"p": [0.0, 0.3, 0.7, 1.0]}] * 3, {"p": (0, 1)})["p"]
    assert found.histogram == [3, 0, 0, 3, 0, 0, 0, 3, 0, 3]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"columns": {"age": (0, 90)}}, r"Site 0: .*row \d+, column 'age': .* outside the plan's"),
        ({"columns": {"stage": ["I"]}}, "'II' is not among the plan's categories"),
        ({"columns": {"age": (0, 1e30)}}, "so loose .* would drown"),
        ({"columns": {"age": (0, 1e9)}, "privacy": Privacy(1)}, "so loose .* would drown"),
        ({"columns": {"weight": (0, 200)}}, "no column 'weight'"),
        ({"columns": {"age": (9, 1)}}, "lower one first"),
        ({"columns": {"age": (0, 1e200)}}, "out of range"),
        ({"columns": {"age": 120}}, "Give column 'age' bounds"),
        ({"columns": {"stage": ["I", "I"]}}, "each listed once"),
        ({"columns": ["age"]}, "maps each name"),
        ({"columns": {}}, "at least one column"),
        ({"columns": None}, "Give the `columns`"),
        ({"by": "age"}, "categories are listed"),
        ({"bins": {"stage": 3}}, "not a column of numbers"),
        ({"bins": {"age": [0, 50]}}, "must rise from 0 to 120"),
        ({"bins": 300_000, "by": "stage"}, "over 1,000,000 figures"),
        ({"cohort": 3, "group_size": 1}, "Leave out `cohort`"),
        ({"tables": POOLED}, "one entry per site"),
        ({"columns": None, "plan": aggregate.plan(4)}, "is for training"),
    ],
)
def test_bad_input_names_its_cause(options, complaint):
    with pytest.raises(InputError, match=complaint):
        summarize(**{"tables": TABLES, "columns": COLUMNS} | options)


def test_clipping_is_on_request():
    found = summarize([{"x": [1, 50]}] * 3, {"x": (0, 9)}, clip=True)
    assert found["x"].mean == 5


@pytest.mark.parametrize(
    "row", [[120, "I", True], [0, None, False], [1e9, "IV", True], [60.1, "II", None]]
)
def test_one_row_moves_the_words_no_further_than_the_noise_allows(monkeypatch, row):
    monkeypatch.setattr(Noise, "sample", lambda self, count, coins: np.zeros(count))
    plan = aggregate.plan(3, columns=COLUMNS, by="stage", privacy=Privacy(1))
    records = TABLES[0].to_dict("records")
    moved = tabulate(plan, [*records, dict(zip(COLUMNS, row, strict=True))]) - tabulate(
        plan, records
    )
    assert 0.6 * plan.noise.steps < np.linalg.norm(moved) <= plan.noise.steps


def test_noisy_figures_scatter_as_much_as_they_say(repeatable):
    runs = [
        summarize(TABLES[:3], {"age": (0, 120)}, bins=2, privacy=Privacy(4))["age"]
        for _ in range(120)
    ]
    ages = pd.concat(TABLES[:3])["age"]
    truth = {"count": ages.count(), "sum": ages.sum(), "mean": ages.mean(), "variance": ages.var()}
    for name, value in truth.items():
        scores = [(getattr(run, name) - value) / getattr(run.noise, name) for run in runs]
        # Each bound is five standard errors, so a correct run fails once in 200,000.
        assert abs(np.mean(scores)) < 0.46
        assert 0.68 < np.std(scores) < 1.32
    # Five words share a row's norm, and two of the three sites carry all the noise needed.
    assert runs[0].noise.count == pytest.approx(
        Privacy(4).noise_multiplier * (5 * 3 / 2) ** 0.5, 1e-3
    )


def test_too_many_columns_for_the_epsilon_are_refused():
    with pytest.raises(UnsafeParameters, match="drown this many columns"):
        summarize([{}] * 3, {f"{i}": (0, 1) for i in range(900)}, privacy=Privacy(0.01))


LINE = "--column age=0:120 --column stage=I,II,III --by stage --bins 2"


@pytest.fixture
def files(tmp_path):
    for site, table in enumerate(TABLES[:3]):
        table.rename(columns=str.upper).to_csv(
            tmp_path / f"{site}.csv", index=False, sep=";", decimal=","
        )


def test_the_command_prints_and_writes_the_figures(chary, files):
    shown = chary(f"aggregate summarize 0.csv 1.csv 2.csv {LINE} --out found.csv").out
    assert "900 rows at 3 sites" in shown
    with open("found.csv", encoding="utf-8-sig") as file:  # noqa: PTH123
        [mean] = [r for r in csv.DictReader(file) if (r["by"], r["statistic"]) == ("", "mean")]
    assert float(mean["value"]) == pytest.approx(pd.concat(TABLES[:3])["age"].mean(), rel=1e-12)
    assert (
        "This cost ε = 2" in chary(f"aggregate summarize 0.csv 1.csv 2.csv {LINE} --epsilon 2").out
    )
    assert (
        "end its name in .csv"
        in chary(f"aggregate summarize 0.csv 1.csv 2.csv {LINE} --out a.npz", code=2).err
    )


@pytest.mark.parametrize("noise", ["", "--epsilon 1"])
def test_sites_give_their_tables_over_http(chary, tmp_path, files, noise):
    network = Network(tmp_path, 3)
    assert (
        "age: from 0 to 120, in 2 bins"
        in chary(f"aggregate plan 3 {LINE} {noise} --out plan.chary").out
    )
    network.parties = network.parties[0], aggregate.Plan.load("plan.chary")
    with pytest.raises(InputError, match="take no `model`"):
        aggregate.serve(np.ones(2), *network.parties)
    server = network.serve(None, out=tmp_path / "summary.csv")
    for site in (1, 2):
        background(aggregate.join, network.url, f"{site}.key", *network.parties, table=TABLES[site])
    line = f"aggregate join {network.url} --identity 0.key --plan plan.chary --table 0.csv --json"
    joined, summary = chary(line).json, server.result(WAIT).summary
    assert joined["rows"] == summary.rows == pytest.approx(900, abs=200 if noise else 0)
    assert (joined["epsilon"], (tmp_path / "summary.csv").exists()) == (summary.epsilon, True)
    if noise:
        assert "budget 0.key --statistics --epsilon E" in chary(line + " --wait 0", code=2).err
    else:
        assert summary.records()[:4] == summarize(TABLES[:3], plan=network.parties[1]).records()[:4]


def test_with_privacy_the_coordinator_hears_nothing_of_an_unfit_table(tmp_path, caplog):
    network = Network(tmp_path, 3, columns={"age": (0, 120)}, privacy=aggregate.Privacy(1))
    server = network.serve(None)

    def join(site, ages):
        key = tmp_path / f"{site}.key"
        return background(aggregate.join, network.url, key, *network.parties, table={"age": ages})

    assert "<5" in str(join(0, ["40", "<5"]).exception(WAIT))
    for site in range(3):
        join(site, [40, 5])
    assert server.result(WAIT).summary.sites == 3
    assert "site-0000" not in caplog.text
