"""Every key of a round, bound to the version, the purpose, the federation and the round."""

import hashlib

import msgspec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from nacl.bindings import crypto_scalarmult, crypto_scalarmult_base
from nacl.exceptions import CryptoError

from chary.aggregate.errors import Refused
from chary.aggregate.membership.roster import KEY_BYTES, Roster
from chary.aggregate.membership.seating import check_fit
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol.masks import Mask

_VERSION = b"chary aggregate 2 "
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
    check_fit(roster, plan)
    return roster.fingerprint + plan.fingerprint


def subject(task_digest: bytes, metric_names: tuple[str, ...]) -> bytes:
    """What clients must agree on for their masks to cancel."""
    return hashlib.sha256(msgspec.msgpack.encode([task_digest, metric_names])).digest()


def public_key(secret: bytes) -> bytes:
    return crypto_scalarmult_base(secret)


def agree(secret: bytes, public: bytes) -> bytes:
    """X25519. The binding does not check lengths, and would read past a short key."""
    if not len(secret) == len(public) == KEY_BYTES:
        raise Refused("A key has the wrong length.")
    try:
        return crypto_scalarmult(secret, public)
    except CryptoError:
        raise Refused("A key has low order, so it would hide nothing.") from None


def has_low_order(public: bytes) -> bool:
    """Whether `agree` would refuse this key, without the cost of an exchange."""
    return int.from_bytes(public, "little") % 2**255 % _FIELD in _LOW_ORDER


class Derivation:
    """The keys and statements of one round. All fields have fixed lengths."""

    def __init__(self, roster: Roster, plan: Plan, serial: int, number: int) -> None:
        self._roster = roster
        attempt = serial.to_bytes(8) + number.to_bytes(8)
        self._round = _VERSION + federation(roster, plan).encode() + attempt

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

    def partner_mask(self, shared: bytes, client: int, peer: int, subject: bytes) -> Mask:
        """A pair's mask from their seal keys. No share of those exists, so nobody can remove it.

        Whatever lists the coordinator shows, it cancels only in a sum that holds both partners.
        """
        key = self._expand(shared, b"mate" + self._pair(client, peer) + subject)
        return Mask(key, client < peer)

    def _pair(self, client: int, peer: int) -> bytes:
        members = self._roster.members
        return members[min(client, peer)].key + members[max(client, peer)].key

    def _expand(self, secret: bytes, purpose: bytes, length: int = KEY_BYTES) -> bytes:
        return HKDF(SHA256(), length, salt=None, info=self._round + purpose).derive(secret)
