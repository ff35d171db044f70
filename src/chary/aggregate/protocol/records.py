"""What a site's ledger holds."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from chary.aggregate.membership.groups import Group
from chary.aggregate.planning.privacy import Loss
from chary.aggregate.protocol.messages import Stage
from chary.core import checks
from chary.core.errors import InputError
from chary.core.stored import Kind, Migration, Stored

Purpose = Literal["training", "statistics"]
PURPOSES: tuple[Purpose, ...] = ("training", "statistics")
_FINGERPRINT_LENGTH = 32


@dataclass
class Answered:
    """The last stage that a site answered under one roster and plan."""

    serial: int = 0
    stage: Stage = Stage.KEYS

    def __post_init__(self) -> None:
        _check_count(self.serial)


@dataclass
class Budget:
    """A site's privacy budget for one purpose, over all rosters, plans and keys.

    Attributes:
        epsilon: The ε that it allows.
        delta: The δ at which ε is counted.
        loss: What it has spent, in a form that adds up.
        noiseless: Whether it also takes part under plans without noise.
    """

    epsilon: float
    delta: float
    loss: Loss = field(default_factory=Loss)
    noiseless: bool = False

    def __post_init__(self) -> None:
        checks.positive(self.epsilon, "epsilon")
        checks.probability(self.delta, "delta")

    @property
    def spent(self) -> float:
        """The ε that it has used."""
        return self.loss.epsilon(self.delta)


@dataclass
class Record(Stored):
    """All that a site remembers.

    Attributes:
        site: Its name, once it has taken part.
        answered: By roster and plan, how far it has answered.
        budgets: Its privacy budgets. Training protects the whole site and statistics protect a
            row, so each has its own.
        plain_uploads: Its uploads without noise, which no ε covers.
        unpriced: By plan, uploads from a ledger of format version 1, which recorded no ε.
        groups: The groups in which it has worked.
        lacks_past: Whether it began after the site's first key, so that what the site spent
            before is unknown. No plan then sets a budget.
    """

    site: str = ""
    answered: dict[str, Answered] = field(default_factory=dict)
    budgets: dict[Purpose, Budget] = field(default_factory=dict)
    plain_uploads: int = 0
    unpriced: dict[str, int] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)
    lacks_past: bool = False

    def __post_init__(self) -> None:
        _check_count(min([self.plain_uploads, *self.unpriced.values()]))


def _check_count(count: int) -> None:
    if count < 0:
        raise InputError("a count is negative")


@dataclass
class _FirstEntry:
    serial: int
    stage: Stage
    uploads: int
    released: list[tuple[bytes, bytes]] = field(default_factory=list)


@dataclass
class _FirstRecord:
    by_federation: dict[str, _FirstEntry]


def _by_site(first: _FirstRecord) -> Record:
    """Only plans without privacy left digests. Any other upload may have spent some."""
    plain, unpriced = 0, Counter[str]()
    for federation, entry in first.by_federation.items():
        _check_count(entry.uploads)
        if entry.released:
            plain += entry.uploads
        elif entry.uploads:
            unpriced[federation[-_FINGERPRINT_LENGTH:]] += entry.uploads
    answered = {name: Answered(e.serial, e.stage) for name, e in first.by_federation.items()}
    return Record("", answered, {}, plain, dict(unpriced))


LEDGER = Kind(
    "aggregate-ledger",
    2,
    Record,
    max_bytes=1 << 24,
    secret=True,
    earlier={1: Migration(_FirstRecord, _by_site)},
)
