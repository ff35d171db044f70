"""A client's long-lived signing key. No coordinator module imports this one."""

from dataclasses import dataclass, field
from functools import cached_property

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from chary.aggregate.membership.roster import KEY_BYTES, Member
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.randomness import Coins
from chary.core.stored import Kind


@dataclass(frozen=True)
class Identity:
    """A client's name and secret Ed25519 key. `public` is the part for the roster."""

    name: str
    secret: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if len(self.secret) != KEY_BYTES:
            raise InputError(f"An identity's secret is {KEY_BYTES} bytes long.")
        _ = self.public  # Checks the name.

    @staticmethod
    def generate(name: str) -> "Identity":
        return Identity(name, Coins().token(KEY_BYTES))

    @cached_property
    def public(self) -> Member:
        return Member(self.name, self._key.public_key().public_bytes_raw())

    def sign(self, statement: bytes) -> bytes:
        return self._key.sign(statement)

    def save(self, path: StrPath) -> None:
        """Write a file that only its owner can read. An existing one is never replaced."""
        IDENTITY.save(path, self)

    @staticmethod
    def load(path: StrPath) -> "Identity":
        return IDENTITY.load(path)

    @cached_property
    def _key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.secret)


IDENTITY = Kind("aggregate-identity", 1, Identity, max_bytes=1024, secret=True)
