import numpy as np
import pytest

from chary.core.categories import Vocabulary, category_key, holds_numbers, one_hot, tally

SAME = [
    ["Self-employed", "self employed", " SELF_EMPLOYED. "],
    [1, 1.0, "1.00", True, "TRUE"],
    [0, "-0.0", False],
    [100, "100.0"],
    [None, float("nan"), "", "?", "N/A"],
    [1e-5, "0.00001"],
    ["NA"],
    ["None"],
    ["A+"],
    ["A-"],
    ["1E2"],
    ["12345678901234567890"],
    ["12345678901234567891"],
]


def test_spellings_of_one_category_share_a_key_that_no_other_has():
    keys = [set(map(category_key, spellings)) for spellings in SAME]
    assert all(len(key) == 1 for key in keys)
    assert len(set.union(*keys)) == len(SAME)


def test_an_exact_spelling_wins_and_a_doubtful_one_is_unknown():
    codes = Vocabulary(["CO", "Co", "Iron"]).codes(["Co", "CO", "co", "iron ", "tin"])
    assert codes.tolist() == [1, 0, -1, 2, -1]
    assert one_hot(codes[:3], 3).tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]


def test_a_tally_uses_the_usual_spelling():
    assert list(tally(["b", "male", "Male", "Male.", "Male"]).items()) == [("Male", 4), ("b", 1)]
    assert tally(np.array([3, 1, 3])) == {"3": 2, "1": 1}


@pytest.mark.parametrize(
    ("cells", "verdict"),
    [
        (["1", "2,5", "?"], True),
        (["1", "2", "3+"], False),
        ([*range(20), "x"], True),
        ([""], False),
    ],
)
def test_columns_of_numbers(cells, verdict):
    assert holds_numbers(cells) == verdict
