import stat

import numpy as np
import pytest

from chary import covert
from chary.core.errors import InputError, UnsafeParameters
from chary.covert.designs.disclosure import disclosure
from chary.covert.planning.plans import assumptions
from tests.covert.product.helpers import SMALL, design, oracle

TREE = {"max_degree": 8, "max_terms": 4}


@pytest.mark.parametrize(
    ("factors", "options", "cover"),
    [
        (13, {}, "uniform"),
        (13, {"labs": 2}, "uniform"),
        (200, {"labs": 2}, "split"),
        (1000, {"labs": 2, "max_degree": 5, "max_terms": 20}, "split"),
        (1000, {"suspects": range(20), "max_degree": 5}, "uniform"),
        (4096, {"max_degree": 64, "max_terms": 1, "flip_rate": 1 / 64}, "masked"),
        (4096, {"max_degree": 64, "max_terms": 1, "flip_rate": 0}, "uniform"),
        (30, {"labs": 2, "tau": 0.5}, "split"),
    ],
)
def test_the_plan_picks_the_cover(factors, options, cover):
    plan = covert.plan(factors, **options)
    assert plan.cover == cover
    assert (plan.security is None) == (cover != "masked")
    assert not plan.weakened
    assert assumptions(plan, covert.define(factors))


@pytest.mark.parametrize("labs", [1, 2, 3])
def test_the_budget_is_spent_exactly_and_shared_evenly(labs):
    study = design(30, 301, labs=labs, reference=40, cover="split" if labs > 1 else None)
    assert [sheet.shape for sheet in study.sheets] == [
        (len(part), 30) for part in np.array_split(range(301), labs)
    ]
    assert all(sheet.dtype == np.uint8 for sheet in study.sheets)


def test_without_a_budget_the_planned_one_is_used():
    options = {"labs": 2, "cross_checks": 10, **SMALL}
    assert len(design(budget=None, **options).rows) == covert.plan(64, **options).budget


def test_one_lab_is_refused_a_tree_and_told_what_would_work():
    with pytest.raises(UnsafeParameters) as refusal:
        covert.design(1024, 100_000, labs=1, **TREE)
    text = str(refusal.value)
    assert f"(`labs=2`): {covert.plan(1024, labs=2, **TREE).budget:,} rows" in text
    assert "suspects, under the uniform cover" in text
    assert "security=" in text
    with pytest.raises(UnsafeParameters, match="give `max_degree` and `max_terms`"):
        covert.plan(5000, max_degree=5)
    assert covert.plan(5000).cover == "uniform"


def test_a_lowered_security_is_announced():
    study = design(1024, None, security=1, **TREE)
    assert 1 <= study.security < 128
    assert any(note.startswith("LOWERED SECURITY") for note in disclosure(study))


def test_the_disclosure_says_what_rows_look_like_and_what_a_lab_learns():
    few, many = (" ".join(disclosure(design(n, 40, labs=2))) for n in (12, 1000))
    assert "about half of the 12 factors" in few
    assert "can fit the same model" in few
    assert "up to 4 factors" in many
    assert "budget may be too small" in many
    assert "missed at any budget" not in many
    assert "missed at any budget" in disclosure(design(1000, 40, cover="uniform"))[-1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"factors": 0}, "1 to 100,000 factors"),
        ({"factors": 10**12}, "1 to 100,000 factors"),
        ({"factors": "abc"}, "count, a list of names"),
        ({"factors": ["a", "A"]}, "used twice"),
        ({"factors": ["a", ""]}, "printable"),
        ({"factors": ["a", "ID"]}, "its own column"),
        ({"factors": {"a": ("x",)}}, "two levels"),
        ({"tau": 5}, "`tau` must be"),
        ({"tau": 0.5, "probes": "sparse"}, "Leave out `probes`"),
        ({"factors": {"a": ("x", "x ")}}, "used twice"),
        ({"responses": []}, "at least one response"),
        ({"suspects": [64]}, "not a factor"),
        ({"suspects": ["nope"]}, "not a factor"),
        ({"suspects": []}, "suspects is empty"),
        ({"budget": 0}, "less than one row"),
        ({"budget": 2.5}, "whole number"),
        ({"budget": 10**9}, "too many"),
        ({"labs": 0}, "`labs` must be a whole number from 1"),
        ({"noise": -1}, "`noise` must be"),
        ({"noise": float("nan")}, "`noise` must be"),
        ({"noise": "low"}, "must be a number"),
        ({"flip_rate": 0.5}, "`flip_rate` must be"),
        ({"noise": 1, "flip_rate": 0.1}, "not both"),
        ({"cover": "none"}, "`cover` must be one of"),
        ({"cover": "split"}, "at least two `labs`"),
        ({"cross_checks": 5}, "exactly two labs"),
        ({"rounds": 3}, "exact response"),
        ({"rounds": 3, "noise": 0}, "reference rows"),
        ({"response_range": (1, 0)}, "the lower one first"),
        ({"response_range": 3}, "two finite numbers"),
        ({"reference": 20, "canaries": 11}, "Only 10 reference rows"),
        ({"reference": -1}, "`reference` must be"),
        ({"reference": (1, 2, 3)}, "`reference` must be"),
        ({"reference": (np.zeros((4, 3)), np.zeros(4))}, "need 64 columns"),
        ({"reference": (np.full((4, 64), 2), np.zeros(4))}, "only 0"),
        ({"reference": (np.zeros((4, 64)), np.zeros(3))}, "needs one result"),
        ({"seed_": 1}, "no option 'seed_'"),
        ({"labs": 26, "factors": 1000, "budget": None}, "collusion=1"),
    ],
)
def test_bad_requests_name_the_cause(arguments, words):
    with pytest.raises(InputError, match=words):
        covert.design(**{"factors": 64, "budget": 100, **arguments})


def test_a_saved_study_is_private_never_replaced_and_gives_the_same_finding(tmp_path):
    study = design(labs=2, cover="split", reference=30, suspects=["x3", 5, 7, 40, 63], **SMALL)
    study.save(path := tmp_path / "study.chary")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(InputError, match="already exists"):
        study.save(path)
    results = [oracle(0.2)(sheet) for sheet in study.sheets]
    assert covert.Study.load(path).analyze(results).terms == study.analyze(results).terms


def test_three_labs_are_told_of_the_cheaper_way():
    full, pairs = (covert.plan(1000, labs=3, max_degree=5, collusion=c) for c in (None, 1))
    assert pairs.budget < full.budget / 2
    assert "collusion=1" in " ".join(assumptions(full, covert.define(1000)))
    assert "collusion=1" not in " ".join(assumptions(pairs, covert.define(1000)))
