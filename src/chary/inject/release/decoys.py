"""Drawing the decoys of a release: uniform ones, or mimics of a table or of the data itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from chary.core.randomness import Coins
from chary.core.tables import Table
from chary.core.types import Indices
from chary.inject.domains.declared import Domain, Range
from chary.inject.mechanisms.schemes import Scheme


@dataclass(frozen=True)
class Decoys:
    uniform: bool
    cover: Table | None
    coins: Coins

    def replaced(self, name: str, scheme: Scheme, truth: Any) -> Indices:
        if self.uniform:
            return scheme.draw(truth, self.coins)
        planted = np.flatnonzero(self.coins.uniform(len(truth)) >= scheme.genuine)
        mixed: Indices = truth.astype(np.int64)
        mixed[planted] = self._rows({name: scheme}, {name: truth}, len(planted))[name]
        return mixed

    def appended(
        self, schemes: Mapping[str, Scheme], truth: Mapping[str, Indices], rows: int
    ) -> dict[str, Indices]:
        """The genuine rows, and after them enough decoys to make `rows` in all."""
        planted = self._rows(schemes, truth, rows - len(next(iter(truth.values()))))
        return {name: np.concatenate([truth[name], planted[name]]) for name in schemes}

    def _rows(
        self, schemes: Mapping[str, Scheme], truth: Mapping[str, Indices], count: int
    ) -> dict[str, Indices]:
        domains = {name: scheme.domain for name, scheme in schemes.items()}
        if self.uniform:
            return {name: self.coins.integers(domains[name].size, count) for name in domains}
        if self.cover is None:
            return {n: _mirror_image(domains[n], truth[n], count, self.coins) for n in domains}
        models = self.coins.integers(len(self.cover), count)
        return {name: domains[name].encode(self.cover, name)[models] for name in domains}


def _mirror_image(domain: Domain, codes: Indices, count: int, coins: Coins) -> Indices:
    """Draws from the column's own distribution, reflected, or with categories secretly paired off.

    Mirroring twice changes nothing, so at α = ½ the truth and its image fit the result equally.
    """
    if isinstance(domain, Range):
        # Between neighbouring values, so that a decoy is no exact image of one genuine record.
        ranks = coins.uniform(count) * (len(codes) - 1)
        drawn = np.rint(np.interp(ranks, np.arange(len(codes)), np.sort(codes))).astype(np.int64)
        return domain.size - 1 - drawn
    order = coins.permutation(domain.size)
    partner = np.empty_like(order)
    partner[order] = order[::-1]
    return partner[codes[coins.integers(len(codes), count)]]
