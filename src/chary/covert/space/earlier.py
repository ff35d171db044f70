"""Factors as version 1 of the study and model files holds them."""

from dataclasses import dataclass

from chary.core import checks
from chary.covert.space.factors import Factors
from chary.covert.space.rules import Space


@dataclass(frozen=True)
class FactorsV1:
    names: tuple[str, ...]
    off: tuple[str, ...]
    on: tuple[str, ...]

    def space(self) -> Space:
        """It has no rules: such a study could switch on A12G and A12V together."""
        checks.require(len(self.off) == len(self.on), "Every factor needs two level names.")
        pairs = zip(self.off, self.on, strict=True)
        return Space(Factors(self.names, tuple((0, 1) if p == ("0", "1") else p for p in pairs)))
