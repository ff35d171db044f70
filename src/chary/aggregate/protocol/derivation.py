"""Every key of a round, bound to the version, the purpose, the federation and the serial."""

import hashlib

import msgspec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from chary.aggregate.errors import Refused
from chary.aggregate.membership.roster import KEY_BYTES, Roster
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol.masks import Mask
from chary.core.errors import InputError

_VERSION = b"chary aggregate 1 "
_FIELD = 2**255 - 19
# The u-coordinates of every point of order 2, 4 or 8 on Curve25519 and its twist.
_LOW_ORDER = {
    0,
    1,
    _FIELD - 1,
    325606250916557431795983626356110631294008115727848805560023387167927233504,
    39382357235489614581723060781553021112529911719440698176882885853963445705823,
}


def federation(roster: Roster, plan: Plan) -> str:
    """One name for a roster and a plan that fit each other."""
    if len(roster) != plan.tolerance.clients:
        raise InputError(
            f"The plan is for {plan.tolerance.clients} clients, and the roster has {len(roster)}."
        )
    return roster.fingerprint + plan.fingerprint


def subject(task_digest: bytes, metric_names: tuple[str, ...]) -> bytes:
    """What clients must agree on for their masks to cancel."""
    return hashlib.sha256(msgspec.msgpack.encode([task_digest, metric_names])).digest()


def public_key(secret: X25519PrivateKey) -> bytes:
    return secret.public_key().public_bytes_raw()


def agree(secret: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return secret.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise Refused("A key has low order, so it would hide nothing.") from None


def has_low_order(public: bytes) -> bool:
    """Whether `agree` would refuse this key, without the cost of an exchange."""
    return int.from_bytes(public, "little") % 2**255 % _FIELD in _LOW_ORDER


class Derivation:
    """The keys and statements of one round. All fields have fixed lengths."""

    def __init__(self, roster: Roster, plan: Plan, serial: int) -> None:
        self._roster = roster
        self._round = _VERSION + federation(roster, plan).encode() + serial.to_bytes(8)

    def keys_statement(self, seal_key: bytes, mask_key: bytes, seed_digest: bytes) -> bytes:
        return self._round + b"keys" + seal_key + mask_key + seed_digest

    def seed_digest(self, seed: bytes) -> bytes:
        return hashlib.sha256(self._round + b"seed" + seed).digest()

    def link_keys(self, shared: bytes, client: int, peer: int) -> bytes:
        """A cipher key and a tag key for two neighbours."""
        return self._expand(shared, b"link" + self._pair(client, peer), 2 * KEY_BYTES)

    def self_mask(self, seed: bytes, client: int, subject: bytes) -> Mask:
        return Mask(self._expand(seed, b"self" + self._roster[client].key + subject), True)

    def pair_mask(self, shared: bytes, client: int, peer: int, subject: bytes) -> Mask:
        """What `client` adds. `peer` adds the opposite."""
        key = self._expand(shared, b"pair" + self._pair(client, peer) + subject)
        return Mask(key, client < peer)

    def _pair(self, client: int, peer: int) -> bytes:
        members = self._roster.members
        return members[min(client, peer)].key + members[max(client, peer)].key

    def _expand(self, secret: bytes, purpose: bytes, length: int = KEY_BYTES) -> bytes:
        return HKDF(SHA256(), length, salt=None, info=self._round + purpose).derive(secret)
