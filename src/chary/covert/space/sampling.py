"""Counting, listing and drawing the rows that obey a space's rules.

Factors that rules tie together form a block, whose allowed settings are listed. Blocks are
independent apart from the number of changes, which is counted from the last block to the first.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.types import Flags, Floats, Indices
from chary.covert.space.factors import Codes, Factors

Rule = tuple[tuple[int, tuple[int, ...]], ...]
"""Factors with some of their codes. A row is forbidden if it has one of the codes of each."""

_MOST_BLOCK_CELLS = 1 << 22
_MOST_COUNTS = 5 * 10**7
_MOST_REJECTED_CELLS = 1 << 28


class _Block(NamedTuple):
    factors: list[int]
    settings: Codes


def breaks(rule: Rule, codes: Codes, columns: Sequence[int] | None = None) -> Flags:
    """Which rows the rule forbids. `columns` names the factors of `codes`, if not all."""
    broken = np.ones(len(codes), np.bool_)
    for factor, listed in rule:
        broken &= np.isin(codes[:, factor if columns is None else columns.index(factor)], listed)
    return broken


def in_words(rule: Rule, factors: Factors) -> str:
    return " with ".join(
        f"{factors.names[factor]}=" + "|".join(str(factors.levels[factor][c]) for c in codes)
        for factor, codes in rule
    )


class Sampler:
    """Uniform rows. Given `changes`, each possible number of changes is equally likely."""

    def __init__(
        self,
        factors: Factors,
        rules: Sequence[Rule],
        alternatives: Sequence[Sequence[int]],
        changes: tuple[int, int] | None,
    ) -> None:
        self._factors, self._changes, self._rejecting = factors, changes, list[Rule]()
        kind = factors.code_type
        owner = [
            _Block([factor], np.arange(size, dtype=kind)[:, None])
            for factor, size in enumerate(factors.sizes.tolist())
        ]
        for group in alternatives:
            block = _Block(list(group), np.eye(len(group) + 1, len(group), -1, kind))
            for factor in group:
                owner[factor] = block
        for rule in rules:
            parts = list({id(owner[factor]): owner[factor] for factor, _ in rule}.values())
            members = [factor for part in parts for factor in part.factors]
            if math.prod(len(part.settings) for part in parts) * len(members) > _MOST_BLOCK_CELLS:
                self._rejecting.append(rule)
                continue
            settings = self._product(parts)
            block = _Block(members, settings[~breaks(rule, settings, members)])
            if not len(block.settings):
                raise InputError(
                    f"No row can be made: forbidding {in_words(rule, factors)} rules out all that "
                    "the other rules leave."
                )
            for factor in members:
                owner[factor] = block
        self._blocks = list({id(block): block for block in owner}.values())
        if changes is not None and not len(self._totals):
            raise InputError(
                f"No row can be made: none that the factors and rules allow has from {changes[0]} "
                f"to {changes[1]} `changes`."
            )

    @cached_property
    def size(self) -> float:
        """The number of rows, or more if some rules tie too many factors to be counted."""
        if self._changes is None:
            logs = sum(math.log(len(block.settings)) for block in self._blocks)
        else:
            logs = np.logaddexp.reduce(self._ways[0, self._totals])
        return float(round(math.exp(logs))) if logs < 700 else math.inf

    def every_row(self) -> Codes:
        settings = self._product(self._blocks)
        codes = np.empty_like(settings)
        codes[:, [factor for block in self._blocks for factor in block.factors]] = settings
        return self._accepted(codes)

    def draw(self, coins: Coins, count: int) -> Codes:
        kept, tried = self._accepted(self._attempt(coins, count)), count
        while len(kept) < count:
            if tried * len(self._factors) > _MOST_REJECTED_CELLS:
                raise InputError(
                    f"Only {len(kept):,} of {tried:,} random rows obey the rules, so they may "
                    "contradict each other. If not, list the possible rows as `candidates`."
                )
            size = min(2 * tried, _MOST_BLOCK_CELLS // len(self._factors) + 1)
            kept = np.concatenate([kept, self._accepted(self._attempt(coins, size))])
            tried += size
        return kept[:count]

    def _accepted(self, codes: Codes) -> Codes:
        for rule in self._rejecting:
            codes = codes[~breaks(rule, codes)]
        return codes

    def _product(self, blocks: Sequence[_Block]) -> Codes:
        """Every combination of the blocks' settings, less those whose changes cannot fit."""
        whole = self._changes is not None and sum(len(b.factors) for b in blocks) == len(
            self._factors
        )
        most = math.inf if self._changes is None else self._changes[1]
        room = sum(int(_counts(block).max()) for block in blocks)
        totals, picks = np.zeros(1, np.intp), []
        for block in blocks:
            room -= int(_counts(block).max())
            sums = totals[:, None] + _counts(block)
            least = self._changes[0] - room if self._changes and whole else 0
            parent, pick = np.nonzero((least <= sums) & (sums <= most))
            totals = sums[parent, pick]
            picks.append((parent, pick))
        columns, rows = [], np.arange(len(totals))
        for block, (parent, pick) in zip(reversed(blocks), reversed(picks), strict=True):
            columns.append(block.settings[pick[rows]])
            rows = parent[rows]
        return np.hstack(columns[::-1])

    @cached_property
    def _ways(self) -> Floats:
        """The log of the number of ways in which the blocks from each on make so many changes."""
        width = min(self._changes[1] if self._changes else 0, len(self._factors)) + 1
        if width * len(self._blocks) > _MOST_COUNTS:
            raise InputError("`changes` allows too many for so many factors. Lower it, or omit it.")
        ways = np.full((len(self._blocks) + 1, width), -np.inf)
        ways[-1, 0] = 0
        for at in reversed(range(len(self._blocks))):
            for made, count in enumerate(np.bincount(_counts(self._blocks[at]))[:width].tolist()):
                if count:
                    further = ways[at + 1, : width - made] + math.log(count)
                    np.logaddexp(ways[at, made:], further, out=ways[at, made:])
        return ways

    @cached_property
    def _totals(self) -> Indices:
        possible = np.flatnonzero(np.isfinite(self._ways[0]))
        return possible[possible >= (self._changes[0] if self._changes else 0)]

    def _attempt(self, coins: Coins, count: int) -> Codes:
        codes = np.zeros((count, len(self._factors)), self._factors.code_type, order="F")
        if self._changes is None:
            for block in self._blocks:
                codes[:, block.factors] = block.settings[coins.integers(len(block.settings), count)]
            return codes
        left = self._totals[coins.integers(len(self._totals), count)]
        for at, block in enumerate(self._blocks):
            order = np.argsort(_counts(block), kind="stable")
            sizes = np.bincount(_counts(block))
            rest = np.arange(self._ways.shape[1])[:, None] - np.arange(len(sizes))
            logs = np.where((rest >= 0) & (sizes > 0), self._ways[at + 1][rest.clip(0)], -np.inf)
            odds = sizes * np.exp(logs - np.nan_to_num(self._ways[at], neginf=0)[:, None])
            ends, (first, second) = odds.cumsum(axis=1)[left], coins.uniform((2, count))
            made = (ends < first[:, None] * ends[:, -1:]).sum(axis=1)
            pick = (np.cumsum(sizes) - sizes)[made] + (second * sizes[made]).astype(np.intp)
            codes[:, block.factors] = block.settings[order[pick]]
            left = left - made
        return codes


def _counts(block: _Block) -> Indices:
    return np.asarray(np.count_nonzero(block.settings, axis=1))
