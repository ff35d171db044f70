"""What two neighbours say to each other through the coordinator.

Their keys come from signed, fresh X25519 keys that are never shared out. So a tag convinces its
addressee as a signature would, for a fiftieth of the cost, and cannot come from another round.
"""

import hmac
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from chary.aggregate.errors import Refused
from chary.aggregate.membership.roster import KEY_BYTES
from chary.aggregate.protocol.messages import TAG_BYTES


@dataclass(frozen=True)
class Link:
    client: int
    peer: int
    keys: bytes = field(repr=False)

    def seal(self, shares: bytes) -> bytes:
        """Each side seals once, so the sender's position is a safe nonce."""
        return AESGCM(self.keys[:KEY_BYTES]).encrypt(self.client.to_bytes(12), shares, None)

    def open(self, sealed: bytes) -> bytes:
        try:
            return AESGCM(self.keys[:KEY_BYTES]).decrypt(self.peer.to_bytes(12), sealed, None)
        except InvalidTag:
            raise Refused(
                f"The shares from client {self.peer} do not open: it or the coordinator lied."
            ) from None

    def vouch(self, statement: bytes) -> bytes:
        return self._tag(self.client, statement)

    def vouched(self, statement: bytes, tag: bytes | None) -> bool:
        """Whether the peer made `tag`. Callers count these against a threshold."""
        return tag is not None and hmac.compare_digest(tag, self._tag(self.peer, statement))

    def _tag(self, sender: int, statement: bytes) -> bytes:
        tag = hmac.digest(self.keys[KEY_BYTES:], sender.to_bytes(4) + statement, "sha256")
        return tag[:TAG_BYTES]
