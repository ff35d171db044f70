"""A session that shares the ciphertexts of one large request among several processes."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise

from chary.certify.ckks.ring import Ciphertext, Packed
from chary.certify.protocol.keys import EvaluationKeys
from chary.certify.protocol.messages import Relay, Request
from chary.certify.server.session import Session
from chary.certify.server.workers import Storable, load_anew, lodge, perform, process_pool
from chary.core.errors import CharyError
from chary.core.randomness import Coins
from chary.core.types import Floats


class SharedSession(Session):
    """For the one-message route. Each process holds the keys, and runs some of the batches."""

    def __init__(self, service: Storable, keys: EvaluationKeys, processes: int) -> None:
        keys.manifest.check_address("These keys were", service.card.id)
        cuts = [service.plan.layout.batches * share // processes for share in range(processes + 1)]
        self._own, *self._shares = (range(*ends) for ends in pairwise(cuts))
        with ExitStack() as resources, _helper_deaths():
            self._lodging = resources.enter_context(lodge(service, keys))
            self._helpers = [resources.enter_context(process_pool()) for _ in self._shares]
            starting = [helper.submit(load_anew, self._lodging) for helper in self._helpers]
            super().__init__(service, EvaluationKeys.load(self._lodging.keys))
            for started in starting:
                started.result()
            self._resources = resources.pop_all()

    def _segment(
        self, message: Request | Relay, seeds: tuple[bytes, ...], noise: Floats
    ) -> list[Ciphertext]:
        _, circuit = self._open()
        with _helper_deaths():
            others = [
                helper.submit(perform, self._lodging, _packed_batches, message, share, noise)
                for helper, share in zip(self._helpers, self._shares, strict=True)
            ]
            results = [_batches(self, message, self._own, noise)] + [
                [self._ring.unpack_ciphertext(*each) for each in other.result()] for other in others
            ]
        return circuit.finish(circuit.merge(results), Coins())

    def close(self) -> None:
        super().close()
        self._resources.close()


def _batches(
    session: Session, request: Request | Relay, batches: range, noise: Floats
) -> list[Ciphertext]:
    _, circuit = session._open()
    return circuit.batches(circuit.first_layer(*session._parts(request, ())), batches, noise)


def _packed_batches(
    session: Session, request: Request, batches: range, noise: Floats
) -> list[tuple[Packed, int]]:
    results = _batches(session, request, batches, noise)
    return [(session._ring.pack_ciphertext(each), each.coeff_modulus_size()) for each in results]


@contextmanager
def _helper_deaths() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise CharyError(
            "A helper process died, perhaps short of memory. Open a new session."
        ) from None
