"""The one object that says which rows can be made."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from chary.core import checks
from chary.core.randomness import Coins
from chary.core.types import Flags
from chary.covert.space import bits
from chary.covert.space.bits import Packed
from chary.covert.space.factors import Codes, Factors
from chary.covert.space.mutations import sites
from chary.covert.space.sampling import Rule, Sampler, breaks

_BLOCK_CELLS = 1 << 24


@dataclass(frozen=True, eq=False)
class Space:
    """Factors, and the rules that a row must obey. `covert.define` makes one.

    Args:
        factors: The factors and their levels.
        forbidden: Each rule's factors, with the positions of the levels that may not meet.
        alternatives: Groups of two-level factors of which at most one may be on.
        changes: The least and most factors that may differ from their first level.
        candidates: The only rows that can be made. All of them obey the other rules.
    """

    factors: Factors
    forbidden: tuple[Rule, ...] = field(default=(), repr=False)
    alternatives: tuple[tuple[int, ...], ...] = field(default=(), repr=False)
    changes: tuple[int, int] | None = None
    candidates: Packed | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        sizes = self.factors.sizes
        for rule in self.forbidden:
            self.factors.indices(factor for factor, _ in rule)
            known = all(0 <= code < sizes[factor] for factor, codes in rule for code in codes)
            checks.require(rule and known, "A rule names a level that its factor lacks.")
        grouped = [factor for group in self.alternatives for factor in group]
        apart = len(self.factors.indices(grouped)) == len(grouped) and (sizes[grouped] == 2).all()
        checks.require(apart, "Alternatives must be distinct factors of two levels.")
        least, most = self.changes or (0, 0)
        checks.require(0 <= least <= most, "`changes` must be two counts, the lower one first.")
        if self.candidates is not None:
            whole = self.factors.holds(self.candidates) and len(self.candidates)
            checks.require(whole, "The candidates do not match the factors.")

    @cached_property
    def free(self) -> bool:
        """Whether every factor has two levels, and every combination can be made."""
        ruled = self.forbidden or self.alternatives or self.changes or self.candidates is not None
        return self.factors.two_level and not ruled

    @cached_property
    def mutational(self) -> bool:
        """Whether every factor is a mutation, so that the row with none is the wild type."""
        named = sum(map(len, sites(self.factors.names).values()))
        return self.factors.two_level and named == len(self.factors)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.factors, self.forbidden, self.alternatives, self.changes)

    @property
    def size(self) -> float:
        """How many rows can be made, or more where the rules are too tangled to count them."""
        if self.free:
            return 2.0 ** len(self.factors) if len(self.factors) < 1000 else np.inf
        return self._sampler.size if self.candidates is None else len(self.candidates)

    def every_row(self) -> Packed:
        if self.candidates is not None:
            return self.candidates
        return self.factors.pack(self._sampler.every_row())

    def draw(self, coins: Coins, count: int) -> Packed:
        """Independent rows: uniform, or with `changes` uniform among those of a uniform count.

        :meta private:
        """
        if self.free or not count:
            return bits.uniform(coins, count, self.factors.bits)
        if self.candidates is not None:
            return self.candidates[coins.integers(len(self.candidates), count)]
        step = max(1, _BLOCK_CELLS // len(self.factors))
        sizes = [min(step, count - start) for start in range(0, count, step)]
        return np.concatenate([self.factors.pack(self._sampler.draw(coins, n)) for n in sizes])

    def allows(self, codes: Codes) -> Flags:
        """Which rows can be made.

        Args:
            codes: A matrix of rows by factors that holds the positions of the levels.
        """
        if self.candidates is not None:
            return np.isin(bits.keys(self.factors.pack(codes)), bits.keys(self.candidates))
        allowed = np.ones(len(codes), np.bool_)
        for rule in self.forbidden:
            allowed &= ~breaks(rule, codes)
        for group in self.alternatives:
            allowed &= codes[:, list(group)].sum(axis=1) <= 1
        if self.changes is not None:
            made = np.count_nonzero(codes, axis=1)
            allowed &= (self.changes[0] <= made) & (made <= self.changes[1])
        return allowed

    @cached_property
    def examples(self) -> Codes:
        """A fixed sample of the rows that can be made."""
        count = max(50, min(20_000, _BLOCK_CELLS // 4 // len(self.factors)))
        fixed = Coins.from_key(bytes(32))
        return self.factors.unpack(
            self.every_row() if self.size <= count else self.draw(fixed, count)
        )

    def sample(self, count: int) -> Codes:
        """Up to `count` of the `examples`, at random but the same each time."""
        return self.examples[np.random.default_rng(0).permutation(len(self.examples))[:count]]

    @cached_property
    def baseline(self) -> Codes:
        """The row that effects are read against.

        It is the wild type, or has every first level if that can be made. Otherwise it is the
        first candidate, or a row with as few changes as can be found.
        """
        first = np.zeros((1, len(self.factors)), self.factors.code_type)
        if self.candidates is not None and not self.mutational:
            listed = self.allows(first)[0]
            return np.asarray((first if listed else self.factors.unpack(self.candidates[:1]))[0])
        if not any(breaks(rule, first)[0] for rule in self.forbidden):
            return np.asarray(first[0])
        return np.asarray(self.examples[np.count_nonzero(self.examples, axis=1).argmin()])

    @cached_property
    def control(self) -> Codes:
        """The row that controls repeat: the baseline, unless the candidates lack it."""
        if self.candidates is None or self.allows(self.baseline[None])[0]:
            return self.baseline
        return np.asarray(
            self.factors.unpack(self.candidates[[bits.weights(self.candidates).argmin()]])[0]
        )
