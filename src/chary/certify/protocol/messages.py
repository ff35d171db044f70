"""What passes between client and server for one prediction."""

import re
from dataclasses import dataclass, field

from chary.certify.ckks.ring import Packed
from chary.certify.protocol.refresh import MAX_MESSAGE_BYTES
from chary.core.errors import InputError
from chary.core.stored import Kind, Stored


@dataclass(frozen=True, eq=False)
class Addressed(Stored):
    """Belongs to one card and one secret key."""

    card_id: str
    key_id: str

    def __post_init__(self) -> None:
        if not all(re.fullmatch("[0-9a-f]{32}", name) for name in (self.card_id, self.key_id)):
            raise InputError("an id is not 32 hexadecimal digits")

    def check_address(self, what: str, card_id: str, key_id: str | None = None) -> None:
        """Refuse it unless it belongs to `card_id` and any `key_id`. `what` opens the message."""
        if self.card_id != card_id:
            raise InputError(
                f"{what} made for another card ({self.card_id[:8]}, not {card_id[:8]}). "
                "Fetch this service's card, and make new keys from it."
            )
        if key_id not in (None, self.key_id):
            raise InputError(
                f"{what} made under another key ({self.key_id[:8]}, not {str(key_id)[:8]}). "
                "Use the secret key and the evaluation keys that were made together."
            )


@dataclass(frozen=True, eq=False)
class _Encrypted(Addressed):
    ciphertexts: tuple[Packed, ...] = field(repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.ciphertexts or any(packed.ndim != 1 for packed in self.ciphertexts):
            raise InputError("it holds no ciphertexts")


@dataclass(frozen=True, eq=False)
class Request(_Encrypted):
    """One encrypted input.

    Attributes:
        card_id: The card that it was made for.
        key_id: The key that it is encrypted under.
    """


@dataclass(frozen=True, eq=False)
class Reply(_Encrypted):
    """The encrypted answer to a request.

    Attributes:
        card_id: The card that it was made for.
        key_id: The key that it is encrypted under.
    """


@dataclass(frozen=True, eq=False)
class Relay(_Encrypted):
    """Either half of a refresh. The server draws the `ticket`, and the client repeats it."""

    ticket: str

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch("[0-9a-f]{32}", self.ticket):
            raise InputError("its ticket is not 32 hexadecimal digits")


Kind("certify-relay", 1, Relay, max_bytes=MAX_MESSAGE_BYTES + (1 << 20), max_field_bytes=1 << 16)
Kind("certify-request", 1, Request, max_bytes=64 << 20, max_field_bytes=1 << 16)
Kind("certify-reply", 1, Reply, max_bytes=1 << 30, max_field_bytes=1 << 20)
