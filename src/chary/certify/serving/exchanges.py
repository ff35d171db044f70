"""The exchanges that wait for their client's next message."""

import time

from chary.certify.protocol.messages import Relay
from chary.certify.server.session import Progress

MAX_WAITING = 4096
EXPIRY_SECONDS = 600.0


class Exchanges:
    """Each takes a few hundred bytes. The oldest give way, and their clients start again."""

    def __init__(self) -> None:
        self._waiting: dict[str, tuple[float, Progress]] = {}

    def __len__(self) -> int:
        self._expire()
        return len(self._waiting)

    def keep(self, progress: Progress) -> None:
        self._waiting[progress.ticket] = time.monotonic(), progress
        self._expire()

    def take(self, relay: Relay) -> Progress | None:
        """A ticket is good once, so nobody can probe one masked value with several answers."""
        self._expire()
        _, progress = self._waiting.pop(relay.ticket, (0.0, None))
        return progress if progress and progress.key_id == relay.key_id else None

    def _expire(self) -> None:
        while self._waiting:
            ticket, (since, _) = next(iter(self._waiting.items()))
            if len(self._waiting) <= MAX_WAITING and time.monotonic() - since < EXPIRY_SECONDS:
                return
            del self._waiting[ticket]
