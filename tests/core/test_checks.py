from dataclasses import dataclass

import numpy as np
import pytest

from chary import InputError
from chary.core import checks
from chary.core.optional import needing
from chary.core.options import Options, option


def test_values_come_back_in_plain_types():
    assert type(checks.whole(np.float32(3), "n")) is int
    assert type(checks.probability(np.float32(0.5), "p")) is float
    assert checks.interval(np.array([1, 2]), "ends") == (1.0, 2.0)
    assert checks.numbers([[1, 2]], "x", 2).dtype == np.float64


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: checks.whole(2.5, "labs", 1, 26), "`labs` must be a whole number from 1 to 26"),
        (lambda: checks.whole(True, "labs"), "not True"),
        (lambda: checks.whole(float("nan"), "The count"), "^The count must"),
        (lambda: checks.real("3", "tau"), "a finite number, not '3'"),
        (lambda: checks.positive(10**400, "tau"), "above 0"),
        (lambda: checks.probability(1, "delta"), "above 0 and below 1"),
        (lambda: checks.choice("c", "cover", ["a", "b"]), "one of a, b"),
        (lambda: checks.interval((2, 1), "within"), "the lower one first"),
        (lambda: checks.interval(3, "within"), "two finite numbers"),
        (lambda: checks.numbers([[1, np.inf]], "x"), "entry 0, 1 is inf"),
        (lambda: checks.numbers([[1], [1, 2]], "x"), "must be numbers"),
        (lambda: checks.numbers([1j], "x"), "real numbers"),
        (lambda: checks.numbers([], "x"), "not be empty"),
        (lambda: checks.numbers([1], "x", 2), "2 dimension"),
        (lambda: checks.shaped(np.zeros((2, 3)), "points", None, 2), "wrong shape"),
    ],
)
def test_a_refusal_names_the_argument(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_options_are_checked_once():
    @dataclass(frozen=True)
    class Settings(Options):
        labs: int = option(1, "How many labs.", checks.whole, least=1)
        tau: float | None = option(None, "A share.", checks.probability)

    assert Settings.of({"labs": 2.0, "tau": None}) == Settings(2)
    assert Settings.of({"labs": None}).labs == 1
    with pytest.raises(InputError, match="`tau`"):
        Settings(tau=5)
    with pytest.raises(InputError, match=r"no option 'lab'\. The options are labs, tau"):
        Settings.of({"lab": 2})


def test_a_missing_library_says_how_to_get_it():
    with (
        pytest.raises(InputError, match=r"Text needs no_such_library.*\.\[text\]"),
        needing("Text", extra="text"),
    ):
        import no_such_library  # noqa: F401
