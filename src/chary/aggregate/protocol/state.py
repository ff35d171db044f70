"""What a client holds between the stages of a round."""

from dataclasses import dataclass, field

from chary.aggregate.protocol.link import Link
from chary.aggregate.protocol.messages import Stage
from chary.core.stored import Kind, Migration


@dataclass(repr=False)
class Neighbour:
    link: Link
    mask_key: bytes
    shares: bytes = b""  # Of its seed, then of its masking key.
    survived: bool = False


@dataclass(repr=False)
class OpenRound:
    """After the upload, `neighbours` are those whose shares arrived.

    `partners` holds the secret that the client has agreed with each other member of its group.
    """

    serial: int
    number: int
    answered: Stage
    seal_secret: bytes
    mask_secret: bytes
    seed: bytes
    neighbours: dict[int, Neighbour] = field(default_factory=dict)
    partners: dict[int, bytes] = field(default_factory=dict)
    survivors_digest: bytes = b""


@dataclass(repr=False)
class _FirstOpenRound:
    serial: int
    answered: Stage
    seal_secret: bytes
    mask_secret: bytes
    seed: bytes
    neighbours: dict[int, Neighbour]
    update_digest: bytes
    survivors_digest: bytes


def _closed(first: _FirstOpenRound) -> OpenRound:
    """A round of the first protocol cannot go on, so nothing is left to answer."""
    return OpenRound(first.serial, 1, Stage.UNMASK, b"", b"", b"")


SUSPENDED = Kind(
    "aggregate-suspended",
    2,
    OpenRound,
    max_bytes=1 << 20,
    secret=True,
    earlier={1: Migration(_FirstOpenRound, _closed)},
)
