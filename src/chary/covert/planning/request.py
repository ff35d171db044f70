"""What the user asks of a study, checked once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypedDict

from chary.core.errors import InputError

COVERS = ("uniform", "split", "masked")
PROBES = ("sparse", "goldreich-levin")
MAX_LABS = 26
MAX_ROWS = 20_000_000
MAX_CELLS = 1 << 33  # rows times factors
MAX_JUNTA = 10


class Options(TypedDict, total=False):
    """The keywords that `plan`, `design` and `simulate` share. `Request` explains each."""

    labs: int
    max_degree: int | None
    max_terms: int | None
    noise: float | None
    flip_rate: float | None
    min_effect: float
    cover: str | None
    collusion: int | None
    security: float
    pivots_per_row: int | None
    probes: str | None
    tau: float | None
    delta: float
    false_alarm: float
    response_range: tuple[float, float] | None
    canaries: int | None
    rounds: int
    cross_checks: int
    junta: int | None


@dataclass(frozen=True)
class Request:
    """None always means unknown, or left to the planner."""

    labs: int = 1
    max_degree: int | None = None
    """The most factors in one term."""
    max_terms: int | None = None
    noise: float | None = None
    """The standard deviation of one measurement; 0 promises an exact response."""
    flip_rate: float | None = None
    """The chance that a two-valued result is wrong; 0 promises an exact response."""
    min_effect: float = 0.5
    """The size of the smallest term worth finding, in the units of `noise`."""
    cover: str | None = None
    collusion: int | None = None
    """How many labs may pool their sheets under the split cover: all but one unless given."""
    security: float = 128.0
    """The least estimated cost of breaking the masked cover, in bits."""
    pivots_per_row: int | None = None
    probes: str | None = None
    tau: float | None = None
    """Goldreich-Levin probes find every term of at least this share of half the range."""
    delta: float = 0.05
    """The chance that a stated guarantee fails."""
    false_alarm: float = 0.01
    """The chance that honest labs are accused."""
    response_range: tuple[float, float] | None = None
    canaries: int | None = None
    """How many reference rows hide in the sheets."""
    rounds: int = 1
    """Above 1, each round is by a coin flip all test or all learning."""
    cross_checks: int = 0
    """How many rows both of two labs run."""
    junta: int | None = None
    """The response is an exact function of at most this many factors: find its truth table."""

    def __post_init__(self) -> None:
        for name, (least, most) in _WHOLE.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InputError(f"{name} must be from {least} to {most:,}, not {value}.")
        for name, (allowed, words) in _REAL.items():
            value = getattr(self, name)
            if value is not None and not (math.isfinite(value) and allowed(value)):
                raise InputError(f"{name} must be {words}, not {value}.")
        for name, choices in (("cover", COVERS), ("probes", PROBES)):
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
        if self.response_range is not None:
            low, high = self.response_range
            if not 0 < high - low < 1e100:
                raise InputError("response_range must be two finite numbers, the lower first.")
        for broken, message in self._conflicts():
            if broken:
                raise InputError(message)

    def _conflicts(self) -> list[tuple[object, str]]:
        return [
            (
                self.noise and self.flip_rate is not None,
                "Give noise for real results or flip_rate for two-valued ones, not both.",
            ),
            (
                self.cover == "split" and self.labs < 2,
                "The split cover needs at least two labs.",
            ),
            (
                self.collusion is not None and self.collusion >= self.labs,
                "collusion must be less than labs. Against all of them, use the masked cover.",
            ),
            (
                (self.cross_checks or self.junta) and self.labs != 2,
                "Cross-lab checks and exact juntas need exactly two labs.",
            ),
            (
                self.rounds > 1 and not self.exact,
                "Test-or-learn rounds need an exact response: say noise=0 or flip_rate=0. "
                "For a noisy one, reference rows alone give canaries and a bound on the loss.",
            ),
            (
                self.rounds > 1 and (self.canaries is not None or self.cross_checks or self.junta),
                "Test-or-learn rounds take the place of canaries, cross-lab checks and juntas.",
            ),
            (
                self.junta and (self.noise or self.flip_rate or self.cover not in (None, "split")),
                "An exact junta needs a response without noise, and the split cover.",
            ),
            (
                self.cover == "uniform" and self.wants_goldreich_levin,
                "Goldreich-Levin probes need the split or the masked cover.",
            ),
        ]

    @classmethod
    def of(cls, options: Options) -> "Request":
        """From a caller's keywords, whose numbers may be of any numeric type."""
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise InputError(
                f"There is no option {unknown[0]!r}. "
                f"The options are {', '.join(Options.__annotations__)}."
            )
        given: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None
        }
        for name, value in given.items():
            if name in _WHOLE:
                given[name] = whole(value, name)
            elif name in _REAL:
                given[name] = _real(value, name)
            elif name == "response_range":
                if not hasattr(value, "__len__") or len(value) != 2:
                    raise InputError("response_range must be two numbers: (low, high).")
                given[name] = tuple(_real(end, name) for end in value)
        return cls(**given)

    @property
    def exact(self) -> bool:
        """Whether the user promised that a row always gives the same result."""
        return not self.flip_rate and (self.noise == 0 or self.flip_rate == 0 or bool(self.junta))

    @property
    def wants_goldreich_levin(self) -> bool:
        return self.probes == "goldreich-levin" or self.tau is not None


def whole(value: object, name: str) -> int:
    if isinstance(value, Integral) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise InputError(f"{name} must be a whole number, not {value!r}.")


def _real(value: object, name: str) -> float:
    if isinstance(value, Real):
        return float(value)
    raise InputError(f"{name} must be a number, not {value!r}.")


_WHOLE = {
    "labs": (1, MAX_LABS),
    "max_degree": (1, 100_000),
    "max_terms": (1, 100_000),
    "collusion": (1, MAX_LABS),
    "pivots_per_row": (3, 1024),
    "canaries": (0, MAX_ROWS),
    "rounds": (1, 64),
    "cross_checks": (0, MAX_ROWS),
    "junta": (1, MAX_JUNTA),
}
_REAL: dict[str, tuple[Any, str]] = {
    "noise": (lambda value: 0 <= value < 1e100, "a standard deviation of 0 or more"),
    "flip_rate": (lambda value: 0 <= value < 0.5, "at least 0 and under 0.5"),
    "min_effect": (lambda value: 1e-100 < value < 1e100, "above 0"),
    "security": (lambda value: 0 <= value <= 1024, "from 0 to 1,024 bits"),
    "tau": (lambda value: value > 0, "above 0"),
    "delta": (lambda value: 1e-30 < value < 1, "between 0 and 1"),
    "false_alarm": (lambda value: 0 < value < 1, "between 0 and 1"),
}
