"""The client's side of an exchange. It does no I/O, so any transport can carry it."""

import time

import numpy as np

from chary.certify.ckks.secret import KeyHolder
from chary.certify.protocol.card import Card
from chary.certify.protocol.messages import Relay, Reply, Request
from chary.certify.protocol.reading import read_slots
from chary.certify.protocol.refresh import SlotRows
from chary.certify.smoothing.verdict import Verdict
from chary.core.errors import InputError, PeerError
from chary.core.stored import Buffer

# Decoding and encoding a ciphertext take at most about as long as encrypting under 4 primes.
_PADDING_PRIMES = 6


class Query:
    """One question, from `Client.query`. Send each `message`, and `receive` the server's answer.

    The number and the sizes of the messages follow from the card, and no error depends on a
    decrypted value. Those values would reveal the secret key, so they never leave this object.

    Attributes:
        message: What to send next, or None once there is a verdict.
    """

    def __init__(
        self, card: Card, holder: KeyHolder, request: Request, radius: float | None
    ) -> None:
        self._card, self._holder, self._radius = card, holder, radius
        self._key_id = request.key_id
        self._refreshes = 0
        self._seen: dict[int, SlotRows] = {}
        self._verdict: Verdict | None = None
        self.message: bytes | None = request.to_bytes()

    @property
    def limit(self) -> int:
        """The most bytes that the server's next answer may have."""
        return self._card.message_bytes[2 * self._refreshes + 1]

    @property
    def verdict(self) -> Verdict:
        """The outcome, once `message` is None."""
        if self._verdict is None:
            raise InputError("This query has no verdict, since its exchange has not finished.")
        return self._verdict

    def receive(self, answer: Buffer) -> None:
        """Take the server's answer to `message`. After an error, start a new query.

        Args:
            answer: What `Exchange.answer` returned.
        """
        if self.message is None:
            raise InputError("This query is over. Start a new one.")
        self.message, card = None, self._card
        refreshing = self._refreshes < len(card.course.refreshes)
        try:
            parsed = Relay.from_bytes(answer) if refreshing else Reply.from_bytes(answer)
            parsed.check_address("It was", card.id, self._key_id)
        except InputError as error:
            raise PeerError(f"The server sent something else than it should: {error}") from None
        if isinstance(parsed, Relay):
            self.message = self._refreshed(parsed).to_bytes()
            return
        slots = open_slots(self._holder, parsed, card.reply_ciphertexts, card.readout.level)
        if card.course.choosing is not None:
            slots.append(self._seen[card.course.choosing][0])
        self._seen.clear()
        self._verdict = card.verdict(read_slots(card, slots), self._radius)

    def _refreshed(self, masked: Relay) -> Relay:
        course, number = self._card.course, self._refreshes
        refresh, *later = course.refreshes[number:]
        started = time.perf_counter()
        rows = np.stack(open_slots(self._holder, masked, refresh.ciphertexts, 1))
        self._seen[number] = refresh.choice(rows) if refresh.choice else rows
        slots = (row for part in refresh.parts for row in part(self._seen.__getitem__))
        timed = [self._holder.timed_encrypt(row, refresh.level) for row in slots]
        fresh, steady = tuple(packed for packed, _ in timed), sum(seconds for _, seconds in timed)
        # SEAL encodes large numbers more slowly, and a server can make their size depend on the
        # input. So answer after a time that follows from the steady part of the work alone.
        padding = _PADDING_PRIMES / refresh.level * max(1, refresh.ciphertexts / len(fresh))
        time.sleep(max(0.0, started + steady * (1 + padding) - time.perf_counter()))
        needed = {term.source for each in later for part in each.parts for term in part.terms}
        self._seen = {i: seen for i, seen in self._seen.items() if i in {*needed, course.choosing}}
        self._refreshes += 1
        return Relay(masked.card_id, masked.key_id, fresh, masked.ticket)


def open_slots(holder: KeyHolder, answer: Relay | Reply, count: int, level: int) -> list[SlotRows]:
    """The slots of a server's answer. Only its public form can make this fail."""
    if len(answer.ciphertexts) != count:
        raise PeerError("The server's reply has the wrong number of ciphertexts for the card.")
    try:
        return [holder.decrypt(each, level) for each in answer.ciphertexts]
    except InputError as error:
        raise PeerError(f"The server's reply is malformed. {error}") from None
