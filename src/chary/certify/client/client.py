"""The party with the private input and the secret key."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from chary.certify.ckks.secret import KeyHolder, Ternary, draw_secret
from chary.certify.client.query import Query, open_slots
from chary.certify.model.schema import Input
from chary.certify.protocol.card import Card
from chary.certify.protocol.keys import EvaluationKeys, Manifest, SwitchingKey
from chary.certify.protocol.messages import Reply, Request
from chary.certify.protocol.reading import read_slots
from chary.certify.protocol.refresh import SlotRows
from chary.certify.smoothing.verdict import Verdict, check_radius
from chary.core.errors import InputError
from chary.core.files import StrPath
from chary.core.randomness import Coins
from chary.core.stored import Kind


@dataclass(frozen=True, eq=False)
class _Secret:
    card: Card
    key_id: str
    coefficients: Ternary = field(repr=False)

    def __post_init__(self) -> None:
        Manifest(self.card.id, self.key_id, 0)
        values = self.coefficients
        if values.shape != (self.card.parameters.degree,) or not np.isin(values, (-1, 0, 1)).all():
            raise InputError("its secret does not suit its card")


SECRET_KEY = Kind("certify-secret-key", 1, _Secret, max_bytes=17 << 20, secret=True)


def _drawn(card: Card, coins: Coins) -> _Secret:
    return _Secret(card, coins.token(16).hex(), draw_secret(card.parameters.degree, coins))


class Client:
    """Encrypts inputs for the service that `card` describes, under a fresh secret key.

    Args:
        card: The service's public card.
    """

    def __init__(self, card: Card) -> None:
        if not isinstance(card, Card):
            raise InputError("A client is made from a card: use service.card or Card.load(path).")
        self._secret = _drawn(card, Coins())

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a secret key, with its card.

        Args:
            path: A file from `save` or `chary certify keygen`.
        """
        client = cls.__new__(cls)
        client._secret = SECRET_KEY.load(path)
        return client

    def save(self, path: StrPath) -> None:
        """Write the secret key and the card, readable by their owner alone. Nothing is replaced.

        Args:
            path: A file that does not exist yet.
        """
        SECRET_KEY.save(path, self._secret)

    @property
    def card(self) -> Card:
        return self._secret.card

    @property
    def key_id(self) -> str:
        return self._secret.key_id

    @cached_property
    def interactive(self) -> "Client":
        """The client for the interactive route. Its key follows from this one, so save this."""
        card = self.card.interactive
        if card is self.card:
            return self
        material = f"chary certify route 1 {card.id}".encode() + self._secret.coefficients.tobytes()
        client = Client.__new__(Client)
        client._secret = _drawn(card, Coins.from_key(hashlib.sha256(material).digest()))
        return client

    @cached_property
    def _holder(self) -> KeyHolder:
        return KeyHolder(self.card.parameters, self._secret.coefficients)

    @property
    def evaluation_keys(self) -> EvaluationKeys:
        """The keys for the server. They are made anew each time they are read, so save them."""
        address = self.card.id, self.key_id
        return EvaluationKeys(
            Manifest(*address, len(self.card.keys)),
            lambda: (
                SwitchingKey(*address, spec.step, self._holder.evaluation_key(spec))
                for spec in self.card.keys
            ),
        )

    def encrypt(self, x: Input) -> Request:
        """Encrypt one input, for the one-message route.

        Args:
            x: An array, cells by column name, or the path of an image.
        """
        self.card.check_one_message()
        return self._request(x)

    def query(self, x: Input, radius: float | None = None) -> Query:
        """Start an interactive exchange. The server needs `interactive.evaluation_keys`.

        Args:
            x: An array, cells by column name, or the path of an image.
            radius: Abstain unless at least this much is certified.
        """
        client = self.interactive
        check_radius(radius, self.card.noise)
        return Query(client.card, client._holder, client._request(x), radius)

    def _request(self, x: Input) -> Request:
        patterns, level = self.card.patterns(self.card.schema.encode_one(x)), self.card.course.level
        ciphertexts = tuple(self._holder.encrypt(pattern, level) for pattern in patterns)
        return Request(self.card.id, self.key_id, ciphertexts)

    def open(self, reply: Reply, radius: float | None = None) -> Verdict:
        """Decrypt a reply.

        Args:
            reply: What the server made of a request.
            radius: Abstain unless at least this much is certified.
        """
        return self.card.verdict(read_slots(self.card, self._slots(reply)), radius)

    def _slots(self, reply: Reply) -> list[SlotRows]:
        if not isinstance(reply, Reply):
            raise InputError("Only a reply can be opened: pass what session.evaluate returned.")
        reply.check_address("This reply was", self.card.id, self.key_id)
        return open_slots(self._holder, reply, self.card.reply_ciphertexts, self.card.readout.level)

    def __repr__(self) -> str:
        return f"Client(key {self.key_id[:8]} for card {self.card.id[:8]})"
