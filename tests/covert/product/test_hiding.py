"""A lab's sheet is uniform whatever the suspects."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from chary import covert
from chary.core.randomness import Coins
from chary.covert.designs import covers
from chary.covert.designs import drawing as designing
from chary.covert.designs.uniformity import uniformity
from chary.covert.learning.probes import sparse_probes
from chary.covert.planning.plans import make_plan
from chary.covert.space import bits
from chary.covert.space.balance import balanced
from chary.covert.studies.designing import draw_study
from tests.covert.product.helpers import FORBID, MUTATIONS, REACTION, SMALL, design, reactions

RARE = 1e-6  # a correct design fails each statistical check once in a million runs


class ScriptedCoins(Coins):
    """Real probes, but the given uniform words and shuffle."""

    def script(self, words, order):
        self._words, self._order = list(words), order
        return self

    def words(self, shape):
        count = int(np.prod(shape))
        taken, self._words = self._words[:count], self._words[count:]
        return np.array(taken + [0] * (count - len(taken)), np.uint64).reshape(shape)

    def permutation(self, count):
        return np.array(self._order)


@pytest.mark.parametrize("suspects", [[0], [1], [0, 1]])
def test_by_enumeration_each_sheet_is_exactly_uniform(suspects, monkeypatch):
    """Two factors, two relations: every value of the coins, for every pair of probes."""
    monkeypatch.setattr(designing, "_codes", lambda *_: ("BBBBBB", "CCCCCC"))
    allowed = [z for z in range(4) if not z & ~sum(1 << factor for factor in suspects)]
    for probes in itertools.product(allowed, repeat=2):
        monkeypatch.setattr(covers, "_probes", lambda *_, z=probes: np.array(z, np.uint64)[:, None])
        seen = [Counter(), Counter()]
        for first, second in itertools.product(range(4), repeat=2):
            for order in ([0, 1, 2, 3], [3, 2, 1, 0]):
                # The second row of a relation is overwritten, so its coins do not matter.
                coins = ScriptedCoins._seeded(0).script([first, 3, second, 1], order)
                study = draw_study(coins, 2, 4, labs=2, cover="split", suspects=suspects)
                for tally, sheet in zip(seen, study.sheets, strict=True):
                    tally[sheet.tobytes()] += 1
        assert [sorted(tally.values()) for tally in seen] == [[2] * 16] * 2


def test_by_enumeration_any_two_of_three_labs_see_uniform_rows():
    for probe in range(4):
        seen = Counter()
        for words in itertools.product(range(4), repeat=3):
            rows = np.array(words, np.uint64)[:, None]
            covers.split(rows, np.array([[probe]], np.uint64), 3)
            assert np.bitwise_xor.reduce(rows[:, 0]) == probe
            for pair in itertools.combinations(range(3), 2):
                seen[pair, *rows[pair, 0].tolist()] += 1
        assert sorted(seen.values()) == [4] * 48


@pytest.mark.parametrize(
    "options",
    [
        {"labs": 2, "cover": "split"},
        {"labs": 2, "cover": "split", "suspects": [3, 4, 5, 200]},
        {"labs": 3, "cover": "split", "collusion": 1},
        {"labs": 2, "probes": "goldreich-levin", "suspects": range(12), "max_terms": 1},
        {"labs": 2, "junta": 3, "reference": 200},
        {"labs": 2, "cover": "split", "rounds": 4, "noise": 0, "reference": 50},
        {"cover": "masked", "security": 1, "max_terms": 1, "max_degree": 3, "flip_rate": 0.01},
        {"cover": "uniform", "suspects": [1, 2]},
    ],
)
def test_large_sheets_pass_a_statistical_test(options):
    for sheet in design(300, 2400, **options).sheets:
        assert uniformity(bits.pack(sheet), 300) > RARE


def test_the_same_test_catches_uncovered_designs():
    coins = Coins._seeded(1)
    pooled = np.vstack(design(300, 1200, labs=2, cover="split").sheets)
    probes = sparse_probes(coins, 600, 300, suspects=None, max_degree=4, max_terms=20)
    one_base = bits.uniform(coins, 1, 300) ^ probes
    only_suspects_vary = bits.uniform(coins, 600, 300) & bits.mask(range(280), 300)
    for rows in (bits.pack(pooled), one_base, only_suspects_vary):
        assert uniformity(rows, 300) < RARE


def test_three_labs_hide_from_any_two_unless_less_is_asked():
    def pooled(**options):
        sheets = design(300, 1500, labs=3, cover="split", **options).sheets
        return uniformity(bits.pack(np.vstack(sheets[:2])), 300)

    assert pooled() > RARE > pooled(collusion=1)


def test_row_order_does_not_betray_relations():
    study = design(100, 2000, labs=2, cover="split")
    place = np.argsort(study.order)
    first, second = place[study.members[0]].T
    assert stats.spearmanr(first, second).pvalue > RARE


def test_a_lab_cannot_tell_canaries_from_other_rows():
    """Neither a row's place, nor its bits, nor its distance to other rows gives it away."""
    study = design(100, 2000, labs=2, cover="split", reference=1000, canaries=500)

    def strongest_hint(sheet, is_canary):
        signs = 1 - 2.0 * sheet
        nearest = np.sort(signs @ signs.T, axis=1)[:, -2]
        features = np.column_stack([np.arange(len(sheet)), sheet.sum(1), nearest, sheet])
        tests = stats.mannwhitneyu(features[is_canary], features[~is_canary])
        return tests.pvalue.min() * features.shape[1]

    for sheet, rows in zip(study.sheets, study.sheet_rows, strict=True):
        is_canary = rows >= study.canary_rows.start
        assert is_canary.sum() == 250
        assert strongest_hint(sheet, is_canary) > RARE
        last = np.argsort(is_canary, kind="stable")
        assert strongest_hint(sheet[last], is_canary[last]) < RARE
    # With both sheets, the rows without a partner stand out: the cover is what hides them.
    assert strongest_hint(np.vstack(study.sheets), study.order >= study.canary_rows.start) < RARE


def test_designs_are_fresh_and_keep_secrets_out_of_repr():
    first, second = (covert.design(64, 50, suspects=[17, 41], **SMALL) for _ in range(2))
    assert not np.array_equal(first.sheets[0], second.sheets[0])
    assert "17" not in repr(first)
    assert "array" not in repr(first)


SPACES = {
    "rules": lambda: covert.define(REACTION, forbid=FORBID),
    "mutations": lambda: covert.define(MUTATIONS, changes=(1, 3)),
    "candidates": lambda: covert.define(candidates=reactions(100).tables[0]),
    "free": lambda: covert.define(6),
}


def sheets_by_suspects(space, labs):
    """Under the same coins. If those never differ, the sheets' distributions are the same."""
    options = {"labs": labs, "reference": 10, "blind": True, "wells": 96}
    studies = [design(space, 40, suspects=chosen, **options) for chosen in (None, [0], [1, 2])]
    longer = [
        designing.extend(study, Coins._seeded(9), 12, 2, covert.Ledger()) for study in studies
    ]
    return {b"".join(sheet.tobytes() for sheet in study.sheets) for study in longer}


@pytest.mark.parametrize("labs", [1, 2])
@pytest.mark.parametrize("name", SPACES)
def test_sheets_do_not_depend_on_the_suspects(name, labs):
    assert len(sheets_by_suspects(SPACES[name](), labs)) == 1


def test_that_test_catches_a_design_that_is_balanced_only_for_few_suspects(monkeypatch):
    def revealing(request, space, suspects, budget):
        return replace(make_plan(request, space, suspects, budget), rows_needed=suspects)

    monkeypatch.setattr(designing, "make_plan", revealing)
    monkeypatch.setattr(designing, "_may_balance", lambda plan, *_: plan.rows_needed < 3)
    assert len(sheets_by_suspects(SPACES["rules"](), 1)) > 1


def test_few_suspects_among_many_factors_do_not_show_as_a_balanced_sheet():
    """With all 40 suspected the cover is split, whose sheets are independent rows."""
    assert design(40, 64, labs=2, max_degree=12).cover == "split"
    study = design(40, 64, labs=2, max_degree=12, suspects=range(5))
    assert study.cover == "uniform"
    assert np.vstack(study.sheets).sum(axis=0).std() > 2.5  # 4 if independent, under 1 if balanced


def canary_hints(runs):
    """p-values for three ways to spot canaries: by place, by repeats, and by upsetting balance."""
    space, hints, is_canary = covert.define(REACTION, forbid=FORBID), [], []
    for seed in range(runs):
        study = design(space, 80, seed, reference=40, canaries=20, replicates=8)
        (sheet,), (rows,) = study.sheets, study.sheet_rows
        shared = (sheet[:, None] == sheet).sum(axis=2)
        hints.append(
            np.column_stack([range(80), (shared == 4).sum(axis=1), (shared**2).sum(axis=1)])
        )
        copies = rows >= study.canary_rows.stop
        source = np.where(copies, study.origins[(rows - study.canary_rows.stop) * copies], rows)
        is_canary.append(source >= study.canary_rows.start)
    hints, is_canary = np.concatenate(hints), np.concatenate(is_canary)
    return stats.mannwhitneyu(hints[is_canary], hints[~is_canary]).pvalue


def test_canaries_cannot_be_told_from_the_rows_of_a_balanced_design():
    assert canary_hints(30).min() > RARE


def test_that_test_catches_canaries_drawn_apart_from_the_design(monkeypatch):
    def apart(space, coins, count):
        return np.concatenate([balanced(space, coins, count - 20), space.draw(coins, 20)])

    monkeypatch.setattr(designing.balance, "balanced", apart)
    assert canary_hints(30).min() < RARE
