"""The certificate in words claims nothing that its radius does not cover."""

import itertools

import numpy as np
import pytest

from chary import certify
from chary.certify.client.fairness import down
from chary.certify.model.columns import Column
from chary.certify.model.network import Affine, Network
from chary.certify.model.schema import Schema
from chary.certify.model.units import noise_for
from chary.certify.smoothing.verdict import Tally
from chary.core.errors import InputError

COLUMNS = (
    Column("age", fill=40.0, flags_missing=True),
    Column("hours", fill=38.0),
    Column("income"),
    Column("sex", ("female", "male")),
    Column("home", ("own", "rent")),
)
SCHEMA = Schema((8,), ("denied", "granted"), COLUMNS, left_out=("race",))
ROW = {"age": 30, "hours": 40, "income": 5, "sex": "male", "home": "own"}


def certificate(noise, votes=128, row=ROW, schema=SCHEMA):
    network = Network((Affine(np.ones((1, 8)), np.zeros(1)),))
    model = certify.Model(network, schema)
    card = certify.compile(model, SCHEMA.encode(ROW), noise, reveal="scores").card
    return certify.explain(card, card.verdict(Tally((128 - votes, votes))), row)


def test_the_words():
    assert str(certificate("age 5, hours 3, sex 1, home 0.5")).splitlines() == [
        "Decision: granted",
        "Anyone who differs from this record in one of these ways is decided alike:",
        "  age: less than 8.1 higher or lower",
        "  hours: less than 4.86 higher or lower",
        "  sex: any other value",
        "If these numbers all change at once, the limits are: age 5.72, hours 3.43.",
        "The model never sees race, so a change there alters nothing. "
        "Other columns may still hint at them.",
        "Not covered, so a change may alter the decision: income, home.",
        "The chance of a wrong certificate is at most 0.1%. On a similar case, "
        "the service may decline to decide.",
    ]


MIXING = np.random.default_rng(0).normal(size=(8, 8))
NOISES = {
    "by column": noise_for(SCHEMA, "age 5, hours 3, sex 1, home 0.5"),
    "one sigma": certify.Gaussian(1.0),
    "covariance": certify.Gaussian(covariance=4 * MIXING @ MIXING.T + 2 * np.eye(8)),
    "uniform": certify.Uniform(3.0),
}


@pytest.mark.parametrize("name", NOISES)
def test_every_stated_change_lies_within_the_radius(name):
    noise = NOISES[name]
    stated = certificate(noise)

    def distance(**changed):
        step = SCHEMA.encode_one(ROW | changed) - SCHEMA.encode_one(ROW)
        if name == "covariance":
            return np.sqrt(step @ np.linalg.solve(noise.covariance, step))
        if name == "by column":
            return np.linalg.norm(step[step != 0] / noise.sigma[step != 0])
        return np.linalg.norm(step, 1 if name == "uniform" else 2)

    assert "sex" in stated.any_value
    assert distance(sex="female") < stated.radius
    for a in stated.allowances:
        assert distance(**{a.column: ROW[a.column] + a.alone}) == pytest.approx(stated.radius)
    for signs in itertools.product((-1, 1), repeat=len(stated.allowances)):
        moves = zip(stated.allowances, signs, strict=True)
        changed = {a.column: ROW[a.column] + sign * a.together for a, sign in moves}
        assert distance(**changed) <= stated.radius * (1 + 1e-9)


def test_empty_cells_are_named_and_a_flagged_one_is_not_covered():
    stated = certificate("age 5, hours 3", row=ROW | {"age": "", "hours": "?"})
    assert "hours was empty, and was taken as 38." in str(stated)
    assert "age" in stated.not_covered


def test_an_abstention_claims_nothing():
    assert str(certificate("age 5", votes=70)).startswith("No decision: no class has a clear")


def test_inputs_without_names():
    plain = {"row": None, "schema": Schema((8,))}
    assert "L2 distance below 0.81 " in str(certificate(0.5, **plain))
    text = str(certificate(certify.Gaussian([1] * 7 + [0]), **plain))
    assert "1.62 standard deviations" in text
    assert "alter the decision: input 7." in text


def test_limits_are_never_rounded_up():
    assert list(map(down, (0.99999, 12399.0, 5.0, 0.00012345))) == [
        "0.999",
        "12,300",
        "5",
        "0.000123",
    ]


def test_without_the_record_a_limit_is_not_claimed_for_an_empty_cell():
    assert "left empty in: age." in str(certificate("age 5, hours 3", row=None))
    assert "left empty" not in str(certificate("hours 3", row=None))


def test_a_cell_that_matches_no_category_is_named():
    assert "home was taken as none of" in str(certificate("age 5", row=ROW | {"home": ""}))


def test_a_certificate_is_about_one_row():
    with pytest.raises(InputError, match="one row, but 2"):
        certificate("age 5", row=[ROW, ROW])
