import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression

from chary import InputError, inject

pytestmark = pytest.mark.usefixtures("repeatable")
COIN = [(True, 0.25), (False, 0.75)]


def chance_of_yes(trait, answer, *devices):
    """Play the design as respondents are told to, over every outcome of its devices."""
    return sum(
        math.prod(chance for _, chance in outcome) * answer(trait, *(face for face, _ in outcome))
        for outcome in itertools.product(*devices)
    )


@pytest.mark.parametrize(
    ("design", "answer", "devices"),
    [
        (inject.warner(0.25), lambda trait, plain: trait if plain else not trait, [COIN]),
        (inject.crosswise(0.25), lambda trait, born: trait == born, [COIN]),
        (
            inject.forced_response(0.2, 0.1),
            lambda trait, order: trait if order is None else order,
            [[(True, 0.2), (False, 0.1), (None, 0.7)]],
        ),
        (
            inject.unrelated_question(0.6, 0.25),
            lambda trait, asked, born: trait if asked else born,
            [[(True, 0.6), (False, 0.4)], COIN],
        ),
    ],
)
def test_designs_match_their_instructions(design, answer, devices):
    having, lacking = (chance_of_yes(trait, answer, *devices) for trait in (True, False))
    ratios = [having / lacking, (1 - having) / (1 - lacking)]
    assert design.epsilon == pytest.approx(np.abs(np.log(ratios)).max())
    assert design.randomize(["yes"] * 20_000).mean() == pytest.approx(having, abs=0.02)
    yes = round(10_000 * (0.3 * having + 0.7 * lacking))
    assert design.estimate(["Yes"] * yes + ["no "] * (10_000 - yes)).value == pytest.approx(0.3)


def test_an_answer_that_is_proof_has_no_epsilon():
    assert inject.forced_response(0.5, 0).epsilon == math.inf
    assert inject.forced_response(0.5, 0).randomize(True) is True


def test_answers_that_refute_the_design_give_no_estimate():
    table = {"q": [0] * 990 + [1] * 10, "x": np.arange(1000)}
    for on in ([], ["x"]):
        found = inject.estimate(table, "q", design=inject.warner(0.7), on=on).overall.estimate
        assert found.value is None and "not as stated" in found.notes[0]


def poll(design, records=3000):
    random = np.random.default_rng(0)
    year = random.integers(1950, 2005, records)
    town = random.choice(["Oslo", "Bergen", "None"], records, p=[0.5, 0.3, 0.2])
    trait = random.random(records) < special.expit(0.04 * (year - 1990) + (town == "Bergen"))
    x = np.column_stack([year, town == "Bergen", town == "None"])
    return pd.DataFrame({"year": year, "town": town, "q": design.randomize(trait)}), x


def test_without_randomisation_it_is_ordinary_logistic_regression():
    table, x = poll(plain := inject.forced_response(0, 0))
    found = inject.estimate(table, "q", design=plain, on=["year", "town"])
    peer = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10).fit(x, table.q)
    assert found.labels == ("(intercept)", "year", "town=Bergen", "town=None")
    assert found.overall.estimate.value == pytest.approx(
        [*peer.intercept_, *peer.coef_[0]], abs=2e-3
    )
    assert "against town=Oslo" in found.notes[0]


def test_the_interval_ends_where_the_profile_likelihood_has_fallen_enough():
    table, x = poll(design := inject.crosswise(0.25), 1200)
    found = inject.estimate(table, "q", design=design, on=["year"]).overall.estimate

    def deviance(slope):
        def loss(level):
            yes = 0.75 - 0.5 * special.expit(level + slope * (x[:, 0] - 1980))
            return -2 * np.log(np.where(table.q, yes, 1 - yes)).sum()

        return optimize.minimize_scalar(loss, bounds=(-5, 5)).fun

    for end in (found.low[1], found.high[1]):
        assert deviance(end) - deviance(found.value[1]) == pytest.approx(3.85, abs=0.1)


def test_a_group_with_no_more_yes_than_the_dice_give_is_bounded_on_one_side():
    table = {"q": [1] * 400 + [0] * 600 + [1] * 8 + [0] * 42, "g": ["a"] * 1000 + ["b"] * 50}
    found = inject.estimate(table, "q", design=inject.forced_response(0.2, 0.2), on="g")
    result = found.overall.estimate
    assert result.value[1] == result.low[1] == -np.inf and -3 < result.high[1] < 0
    assert (
        result.low[0] < special.logit(1 / 3) < result.high[0] < 0 and "infinite" in result.notes[0]
    )


def test_missing_values_and_other_words(chary):
    table, _ = poll(inject.warner(0.8))
    table["q"] = np.where(table.q, "ja", "nein")
    table.loc[:9, "q"], table.loc[10:14, "year"] = "", np.nan
    table.to_csv("poll.csv", index=False)
    line = "inject estimate poll.csv --design 'Warner(p=4/5)' --column"
    assert "row 12, column 'q'" in chary(line, "q", code=2).err
    options = "--on year --on town=Bergen,Oslo,None --report r.html --json"
    found = chary(f"{line} q=ja,nein {options}").json
    assert found["rows"] == 2985 and "15 row(s)" in found["assumptions"][1]
    assert found["labels"][2] == "town=Oslo" and found["low"][2] < -1 < found["high"][2]
    by_town = chary(f"{line} q=ja,nein --by town --json").json["groups"]
    assert by_town["Bergen"]["low"] > by_town["Oslo"]["high"]
    assert "is not warner(P)" in chary(line, "q", "--design", "warner(1,2)", code=2).err
    assert "Leave out" in chary(line, "q", "--genuine", "0.5", code=2).err


def test_a_mixed_yes_or_no_gets_a_logistic_regression():
    table, _ = poll(inject.forced_response(0, 0))
    table["q"] = np.where(table.q, "yes", "no")
    mixed = inject.mix(table, {"q": ["no", "yes"]}, epsilon=2, replace=True)
    found = inject.estimate(mixed.columns, "q", recipe=mixed.recipe, on=["year", "town"])
    assert found.overall.estimate.value[1:3] == pytest.approx([0.04, 1], rel=0.4)
    both = {"q": ["no", "yes"], "year": inject.Range(1950, 2005)}
    mixed = inject.mix(table, both, genuine=0.8, replace=True)
    with pytest.raises(InputError, match="left as they were"):
        inject.estimate(mixed.columns, "q", recipe=mixed.recipe, on=["year"])


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"x": [1, 1, 1, 1]}, "constant"),
        ({"x": ["a"] * 4}, "1 categories"),
        ({"x": [None] * 4}, "no row with a value"),
    ],
)
def test_bad_predictors(table, words):
    with pytest.raises(InputError, match=words):
        inject.estimate(table | {"q": [0, 1, 0, 1]}, "q", design=inject.warner(0.7), on="x")


def test_bad_designs():
    for make in (lambda: inject.warner(0.5), lambda: inject.forced_response(0.6, 0.4)):
        with pytest.raises(InputError):
            make()


def test_answers_that_a_threshold_could_explain_get_no_finite_interval():
    age = np.arange(20, 50)
    said = (age > 35) ^ (age % 5 == 0)
    found = inject.estimate({"q": said, "age": age}, "q", design=inject.warner(0.8), on="age")
    found = found.overall.estimate
    assert found.value is None and np.isinf([found.low, found.high]).all()
    assert "separation" in found.notes[0]


def test_a_data_frame_s_categorical_numbers_are_categories():
    year = pd.Categorical(np.arange(600) % 3, categories=[2, 1, 0])
    table = pd.DataFrame({"q": np.arange(600) % 2, "year": year})
    found = inject.estimate(table, "q", design=inject.warner(0.8), on="year")
    assert found.labels == ("(intercept)", "year=1", "year=0")


def test_zero_declared_as_the_yes_is_not_turned_round():
    design = inject.crosswise(0.2)
    with pytest.raises(InputError, match="declare q=1,0"):
        inject.estimate({"q": [0, 0, 1]}, "q", design=design, declared={"q": [0, 1]})
    with pytest.raises(InputError, match="has no answer"):
        design.estimate(["same", None])
