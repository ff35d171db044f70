"""A client's long-lived signing key. No coordinator module imports this one."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nacl.signing import SigningKey

from chary.aggregate.membership.roster import KEY_BYTES, Member
from chary.core.errors import InputError
from chary.core.files import StrPath, refuse_existing
from chary.core.randomness import Coins
from chary.core.stored import Kind, Stored


@dataclass(frozen=True)
class Identity(Stored):
    """A client's name and secret Ed25519 key. `public` is the part for the roster.

    `save` writes a file that only its owner can read, and replaces none.

    Args:
        name: The site's name on the roster.
        secret: The private key's 32 bytes. `Identity.generate` draws them.
    """

    name: str
    secret: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if len(self.secret) != KEY_BYTES:
            raise InputError(f"An identity's secret is {KEY_BYTES} bytes long.")
        _ = self.public  # Checks the name.

    @staticmethod
    def generate(name: str) -> "Identity":
        """A new identity for the site of this `name`."""
        return Identity(name, Coins().token(KEY_BYTES))

    @cached_property
    def public(self) -> Member:
        """The part for the roster."""
        return Member(self.name, bytes(self._key.verify_key))

    def sign(self, statement: bytes) -> bytes:
        """This identity's signature on `statement`."""
        return self._key.sign(statement).signature

    @cached_property
    def _key(self) -> SigningKey:
        return SigningKey(self.secret)


IDENTITY = Kind("aggregate-identity", 1, Identity, max_bytes=1024, secret=True)


@dataclass(frozen=True)
class KeyFiles:
    """Where a site's new identity was written.

    Attributes:
        member: The public identity.
        secret: The file that the site keeps to itself.
        public: The file that it sends to the others.
        retired: After a rotation, the file that holds the key before.
    """

    member: Member
    secret: Path
    public: Path
    retired: Path | None = None


def create_identity(name: str, out: StrPath | None = None) -> KeyFiles:
    """Write a new secret identity, and beside it the public one. No file is replaced.

    Args:
        name: The site's name on the roster.
        out: The secret file. By default NAME.key.
    """
    made, secret = Identity.generate(name), Path(out or f"{name}.key")
    public = _public_path(secret)
    refuse_existing(public)
    made.save(secret)
    made.public.save(public)
    return KeyFiles(made.public, secret, public)


def rotate_identity(path: StrPath) -> KeyFiles:
    """Give a site a new key under the same name and file name, and so with the same ledger.

    The old key is kept beside it, for use until all sites have the revised roster.

    Args:
        path: The site's secret identity.
    """
    secret, old = Path(path), Identity.load(path)
    made, public = Identity.generate(old.name), _public_path(secret)
    if public.exists() and (owner := Member.load(public).name) != old.name:
        raise InputError(f"{public} belongs to {owner}, and would be replaced. Move it away.")
    retired = secret.with_suffix(f".retired-{old.public.fingerprint[:8]}")
    old.save(retired, replace=True)  # If it exists, an interrupted rotation left this same key.
    made.save(secret, replace=True)
    made.public.save(public)
    return KeyFiles(made.public, secret, public, retired)


def _public_path(secret: Path) -> Path:
    if secret.suffix == ".pub":
        raise InputError("The name ending in .pub is for the public file. End `out` in .key.")
    return secret.with_suffix(".pub")
