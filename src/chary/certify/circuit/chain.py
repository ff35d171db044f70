"""The prime chain: what each multiplication needs, and the primes and amplitudes that it gets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from msgspec import UNSET, UnsetType

from chary.certify.ckks.parameters import Parameters
from chary.certify.protocol.refresh import Choice, Mix, Refresh, Rounds
from chary.core.errors import InputError

LARGEST_AMPLITUDE = 2.0**200
_UNMIXED = Mix()


@dataclass(frozen=True)
class Pause:
    """A stage's floors if a refresh follows: `before` its drop, as `sent`, and as `returned`.

    `spread` bounds the root mean square difference between the slots sent for any two inputs and
    models within the range. Times the amplitude, it is what the mask has to hide. The floors are
    for the amplitude after the client's mix, unless that multiplies the amplitude by `growth`.
    """

    before: float
    sent: float
    returned: float
    spread: float
    forced: bool = False
    growth: float = 1.0
    #: The client chooses a class here, by scores in this unit.
    choice: Choice | None = None
    #: Maps of the results of so many stages earlier, which the client adds.
    plus: tuple[tuple[int, Mix], ...] = ()


@dataclass(frozen=True)
class Stage:
    """One multiplication, after which primes may be dropped.

    A "plain" stage multiplies the amplitude by at least `factor`. A "square" squares it and
    multiplies by `factor`. A "product" multiplies it by the result of `partner` stages earlier. A
    refresh recalls that result through the map `recall`, at an amplitude of at least `factor`.
    The floors are for the amplitude `before` a drop, `after` the stage, and after a drop. If
    the next stage carries this one's input over, `feeds` is the least gain that it needs for that.

    The rest serves the placing of refreshes. The stage ends with so many `ciphertexts`, takes
    `work` key switches for each, and is followed by `mix`. A refresh needs a `pause`.
    """

    kind: Literal["plain", "square", "product"]
    factor: float
    before: float
    after: float
    rescaled: float
    switches: int = 1
    partner: int = 0
    feeds: float = 0.0
    ciphertexts: int = 1
    work: float = 1.0
    mix: Mix | None = None
    pause: Pause | None = None
    recall: Mix = _UNMIXED


@dataclass(frozen=True)
class Step:
    """One stage as it runs: its plaintext's amplitude, and its own before and after its drop.

    If a `refresh` follows the drop, `after` is the amplitude that comes back.
    """

    gain: float
    before: float
    drop: int
    after: float
    refresh: Refresh | UnsetType = UNSET

    def __post_init__(self) -> None:
        sizes = self.gain, self.before, self.after
        if not 0 <= self.drop <= 2 or not all(1 <= size <= LARGEST_AMPLITUDE for size in sizes):
            raise InputError("a step of the prime chain is impossible")


@dataclass(frozen=True)
class Chain:
    """The parameters, the amplitude of a request, and a step for each multiplication.

    On the interactive route the request has a `level` of its own, and steps may end in a refresh.
    """

    parameters: Parameters
    amplitude: float
    steps: tuple[Step, ...]
    level: int | UnsetType = UNSET

    @cached_property
    def pauses(self) -> list[int]:
        """The steps that end in a refresh."""
        return [index for index, step in enumerate(self.steps) if step.refresh]

    @cached_property
    def rounds(self) -> Rounds:
        refreshes = tuple(step.refresh for step in self.steps if step.refresh)
        return Rounds(self.level or self.parameters.top, refreshes)

    @cached_property
    def levels(self) -> list[int]:
        """The level at which each step starts, and then the level after the last."""
        levels = [self.rounds.level]
        for step in self.steps:
            levels.append(step.refresh.level if step.refresh else levels[-1] - step.drop)
        return levels

    @property
    def reply_level(self) -> int:
        return 1 if self.steps[-1].refresh else self.levels[-1]
