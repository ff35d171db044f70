"""One client's keys in the server's memory, and the evaluation of that client's messages."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, Protocol, Self

import numpy as np

from chary.certify.circuit.circuit import Circuit
from chary.certify.circuit.encrypted import Encrypted, constants_of
from chary.certify.circuit.plan import Plan
from chary.certify.ckks.parameters import SEED_BYTES, KeySpec
from chary.certify.ckks.ring import Ciphertext, Packed
from chary.certify.protocol.card import Card
from chary.certify.protocol.keys import EvaluationKeys
from chary.certify.protocol.messages import Relay, Reply, Request
from chary.certify.smoothing.noise import Sampler
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.stored import Buffer
from chary.core.types import Floats


class Compiled(Protocol):
    """What a session needs of a service."""

    @property
    def card(self) -> Card: ...

    @property
    def plan(self) -> Plan: ...

    @property
    def sampler(self) -> Sampler: ...


class Progress(NamedTuple):
    """All that a server keeps between two messages of an exchange. It holds no ciphertext.

    The seeds make the masks of the refreshes so far, and must stay secret from the client.
    """

    key_id: str
    ticket: str
    seeds: tuple[bytes, ...]

    def __repr__(self) -> str:
        return f"Progress(after {len(self.seeds)} refreshes)"


class Session:
    """Evaluates one client's messages. `Service.session` makes it.

    Args:
        service: The compiled model, on the route that the keys are for.
        keys: The client's evaluation keys.
    """

    def __init__(self, service: Compiled, keys: EvaluationKeys) -> None:
        keys.manifest.check_address("These keys were", service.card.id)
        self.service, self.key_id = service, keys.key_id
        backend = Encrypted(_checked(keys, service.card), constants_of(service.plan))
        self._ring = backend.ring
        self._loaded: tuple[Encrypted, Circuit[Ciphertext]] | None
        self._loaded = backend, Circuit(service.plan, backend)

    def evaluate(self, request: Request) -> Reply:
        """Run the one-message route, under fresh smoothing noise.

        Args:
            request: What `Client.encrypt` returned.
        """
        return self._evaluate(request, None)

    def exchange(self) -> "Exchange":
        """Start the server's side of one query, for a transport of your own."""
        return Exchange(self)

    def _evaluate(self, request: Request, noise: Floats | None) -> Reply:
        self.service.card.check_one_message()
        if not isinstance(request, Request):
            raise InputError("Only a request can be evaluated: pass what client.encrypt returned.")
        reply, _ = self._step(request, None, noise)
        assert isinstance(reply, Reply)
        return reply

    def _step(
        self, message: Request | Relay, progress: Progress | None, noise: Floats | None = None
    ) -> tuple[Relay | Reply, Progress | None]:
        """The answer to one message. Every call draws a new mask, so a repeat reuses none."""
        card, seeds = self.service.card, progress.seeds if progress else ()
        backend, _ = self._open()
        message.check_address("This request was", card.id, self.key_id)
        if len(seeds) != self.service.plan.noisy_segment:
            noise = np.zeros((card.samples, 0))
        elif noise is None:
            noise = self.service.sampler(Coins(), card.samples)
        values, coins = self._segment(message, seeds, noise), Coins()
        if len(seeds) == len(card.course.refreshes):
            return Reply(card.id, self.key_id, tuple(map(self._ring.pack_ciphertext, values))), None
        progress = Progress(self.key_id, coins.token(16).hex(), (*seeds, coins.token()))
        masked = tuple(backend.mask(values, progress.seeds))
        return Relay(card.id, self.key_id, masked, progress.ticket), progress

    def _segment(
        self, message: Request | Relay, seeds: tuple[bytes, ...], noise: Floats
    ) -> list[Ciphertext]:
        return self._open()[1].segment(len(seeds), self._parts(message, seeds), noise, Coins())

    def _parts(self, message: Request | Relay, seeds: tuple[bytes, ...]) -> list[list[Ciphertext]]:
        """The ciphertexts of a request, or of a refresh with their masks taken off."""
        card, fresh = self.service.card, message.ciphertexts
        course, number = card.course, len(seeds) - 1
        counts = (
            course.returned(number, card.parameters.slots) if seeds else [card.packing.ciphertexts]
        )
        if len(fresh) != sum(counts):
            raise InputError("The request has the wrong number of ciphertexts for its card.")
        if len({packed[:SEED_BYTES].tobytes() for packed in fresh}) < len(fresh):
            # They could cancel, and then SEAL throws.
            raise InputError("The request repeats a ciphertext. Encrypt the input again.")
        if not seeds:
            return [[self._ring.unpack_fresh(packed, course.level) for packed in fresh]]
        refresh, remaining = course.refreshes[number], iter(fresh)
        return [
            self._open()[0].unmask(list(islice(remaining, count)), part, seeds)
            for part, count in zip(refresh.parts, counts, strict=True)
        ]

    def _open(self) -> tuple[Encrypted, Circuit[Ciphertext]]:
        if self._loaded is None:
            raise InputError("It is closed, and holds no keys. Load the evaluation keys again.")
        return self._loaded

    def close(self) -> None:
        """Let go of the keys, and stop any helper processes."""
        self._loaded = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Exchange:
    """The server's side of one query. It takes and returns bytes, and does no I/O.

    Between messages it holds a few hundred bytes, so one that is abandoned can just be dropped.

    Attributes:
        done: Whether the last answer has been given, or a message has failed.
    """

    def __init__(self, session: Session) -> None:
        self._session, self.done = session, False
        self._progress: Progress | None = None
        self._noise: Floats | None = None

    def answer(self, message: Buffer) -> bytes:
        """The answer to the client's next message. A message is answered only once.

        Args:
            message: The `message` of the client's `Query`.
        """
        if self.done:
            raise InputError("This exchange is over. Start a new one.")
        progress = self._progress
        parsed = Relay.from_bytes(message) if progress else Request.from_bytes(message)
        if progress and isinstance(parsed, Relay) and parsed.ticket != progress.ticket:
            raise InputError("This message is a repeat, or belongs to another exchange.")
        self.done, self._progress = True, None
        answer, self._progress = self._session._step(parsed, progress, self._noise)
        self.done = self._progress is None
        return answer.to_bytes()


def _checked(keys: EvaluationKeys, card: Card) -> Iterator[tuple[KeySpec, Packed]]:
    mismatch = InputError("The evaluation keys are not the ones that the card calls for.")
    if keys.manifest.count != len(card.keys):
        raise mismatch
    for key, spec in zip(keys, card.keys, strict=True):
        if (key.card_id, key.key_id, key.step) != (card.id, keys.key_id, spec.step):
            raise mismatch
        yield spec, key.packed
