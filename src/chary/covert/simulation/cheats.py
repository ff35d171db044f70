"""Labs that cheat, for rehearsals. Each sees only its own sheet and its true results."""

from dataclasses import dataclass

import numpy as np

from chary.core.errors import InputError
from chary.core.types import Floats
from chary.covert.space import bits
from chary.covert.space.bits import Packed

STRENGTHS = {"flip": 0.3, "bias": 0.5, "swap": 1.0, "huge": 0.01}

_HUGE = 1e6  # times the results' spread
_SWAPPED_TERMS = 3


@dataclass(frozen=True)
class Cheat:
    """The first `labs` labs cheat alike, in one of four ways.

    flip: a share `strength` of the results is flipped, or mirrored about the mean if real.
    bias: a false term of `strength` standard deviations is added; of two-valued results, that
    share follows the false term.
    swap: a share `strength` of the results comes from a different function.
    huge: a share `strength` of the results is a million standard deviations off.

    Args:
        kind: One of those four.
        strength: By default 0.3, 0.5, 1 and 0.01.
        labs: How many labs cheat.
    """

    kind: str
    strength: float | None = None
    labs: int = 1

    def __post_init__(self) -> None:
        if self.kind not in STRENGTHS:
            raise InputError(f"A cheat is one of {', '.join(STRENGTHS)}, not {self.kind!r}.")
        if self.labs < 1 or not 0 <= (self.strength or 0) <= (100 if self.kind == "bias" else 1):
            raise InputError("A cheat needs at least one lab, and a strength from 0 to 1.")

    def falsify(self, rows: Packed, factors: int, honest: Floats, seed: int, lab: int) -> Floats:
        """What `lab` reports. Labs that share a `seed` agree on the false function.

        :meta private:
        """
        known = honest[~np.isnan(honest)]
        if lab >= self.labs or len(known) == 0:
            return honest
        strength = STRENGTHS[self.kind] if self.strength is None else self.strength
        levels, centre, spread = np.unique(known), known.mean(), known.std() or 1.0
        two_valued = len(levels) == 2
        if two_valued:
            centre, spread = levels.mean(), (levels[1] - levels[0]) / 2
        coins = np.random.default_rng([seed, lab + 1])
        if self.kind == "flip":
            false = 2 * centre - honest
        elif self.kind == "huge":
            false = honest + _HUGE * spread * coins.choice([-1, 1], len(honest))
        else:
            count = 1 if self.kind == "bias" else _SWAPPED_TERMS
            shape = _false_function(rows, factors, count, np.random.default_rng(seed))
            if self.kind == "bias" and not two_valued:
                return np.asarray(honest + strength * spread * shape)
            false = centre + spread * (np.sign(shape) if two_valued else shape)
        return np.where(coins.random(len(honest)) < strength, false, honest)


def _false_function(rows: Packed, factors: int, count: int, coins: np.random.Generator) -> Floats:
    """A sum of random pairwise terms, of variance about 1."""
    terms = [tuple(coins.choice(factors, min(2, factors), replace=False)) for _ in range(count)]
    signs = bits.signs(bits.transpose(rows, factors), terms, len(rows))
    return np.asarray(signs.sum(axis=0) / np.sqrt(count))
