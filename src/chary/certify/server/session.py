"""One client's keys in the server's memory, and the evaluation of that client's requests."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol, Self

from chary.certify.circuit.circuit import Circuit
from chary.certify.circuit.encrypted import Encrypted
from chary.certify.circuit.meter import measure
from chary.certify.circuit.plan import Plan
from chary.certify.ckks.parameters import SEED_BYTES, KeySpec
from chary.certify.ckks.ring import Ciphertext, Packed
from chary.certify.protocol.card import Card
from chary.certify.protocol.keys import EvaluationKeys
from chary.certify.protocol.messages import Reply, Request
from chary.certify.smoothing.noise import Sampler
from chary.core.errors import CharyError, InputError
from chary.core.randomness import Coins
from chary.core.types import Floats


class Compiled(Protocol):
    """What a session needs of a service."""

    @property
    def card(self) -> Card: ...

    @property
    def plan(self) -> Plan: ...

    @property
    def sampler(self) -> Sampler: ...


class Session:
    """Evaluates requests. SEAL holds the interpreter lock, so more cores mean more processes."""

    def __init__(self, service: Compiled, keys: EvaluationKeys, processes: int = 1) -> None:
        if not isinstance(keys, EvaluationKeys):
            raise InputError(
                "A session needs client.evaluation_keys, or EvaluationKeys.load(path)."
            )
        if processes < 1:
            raise InputError(f"A session needs at least one process, not {processes}.")
        keys.manifest.check_address("These keys were", service.card.id)
        self.service, self.key_id = service, keys.key_id
        self._processes = min(processes, service.plan.layout.batches)
        with ExitStack() as resources:
            self._helpers: list[ProcessPoolExecutor] = []
            if self._processes > 1 and not keys.path:
                folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="chary-"))
                keys.save(Path(folder, "keys"))
                keys = EvaluationKeys.load(Path(folder, "keys"))
            for _ in range(1, self._processes):
                helper = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                self._helpers.append(resources.enter_context(helper))
            starting = [helper.submit(_start_helper, service, keys) for helper in self._helpers]
            backend = Encrypted(service.card.parameters, _checked(keys, service.card))
            backend.prepare(measure(service.plan).constants.values())
            with _helper_deaths():
                for started in starting:
                    started.result()
            self._ring = backend.ring
            self._circuit: Circuit[Ciphertext] | None = Circuit(service.plan, backend)
            self._resources = resources.pop_all()

    def evaluate(self, request: Request) -> Reply:
        """Run the circuit on a request, under fresh smoothing noise."""
        return self._evaluate(request, self.service.sampler(Coins(), self.service.card.samples))

    def _evaluate(self, request: Request, noise: Floats) -> Reply:
        card, batches = self.service.card, self.service.plan.layout.batches
        if not isinstance(request, Request):
            raise InputError("Only a request can be evaluated: pass what client.encrypt returned.")
        request.check_address("This request was", card.id, self.key_id)
        if len(request.ciphertexts) != card.packing.ciphertexts:
            raise InputError("The request has the wrong number of ciphertexts for its card.")
        seeds = {packed[:SEED_BYTES].tobytes() for packed in request.ciphertexts}
        if len(seeds) < len(request.ciphertexts):  # they could cancel, and then SEAL throws
            raise InputError("The request repeats a ciphertext. Encrypt the input again.")
        circuit = self._open_circuit()
        cuts = [batches * share // self._processes for share in range(self._processes + 1)]
        with _helper_deaths():
            others = [
                helper.submit(_help, request, range(start, stop), noise)
                for helper, start, stop in zip(self._helpers, cuts[1:], cuts[2:], strict=False)
            ]
            results = [self._run(request, range(cuts[1]), noise)] + [
                [self._ring.unpack_ciphertext(*each) for each in other.result()] for other in others
            ]
        reply = circuit.finish(circuit.merge(results), Coins())
        return Reply(card.id, self.key_id, tuple(map(self._ring.pack_ciphertext, reply)))

    def _run(self, request: Request, batches: range, noise: Floats) -> list[Ciphertext]:
        circuit = self._open_circuit()
        first = circuit.first_layer([self._ring.unpack_fresh(each) for each in request.ciphertexts])
        return circuit.batches(first, batches, noise)

    def _open_circuit(self) -> Circuit[Ciphertext]:
        if self._circuit is None:
            raise InputError("This session is closed.")
        return self._circuit

    def close(self) -> None:
        """Stop the helper processes, and let go of the keys."""
        self._circuit = None
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _checked(keys: EvaluationKeys, card: Card) -> Iterator[tuple[KeySpec, Packed]]:
    mismatch = InputError("The evaluation keys are not the ones that the card calls for.")
    if keys.manifest.count != len(card.keys):
        raise mismatch
    for key, spec in zip(keys, card.keys, strict=True):
        if (key.card_id, key.key_id, key.step) != (card.id, keys.key_id, spec.step):
            raise mismatch
        yield spec, key.packed


@contextmanager
def _helper_deaths() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise CharyError(
            "A helper process died. It may have run out of memory, or your script may lack an "
            '`if __name__ == "__main__":` guard. Open a new session.'
        ) from None


_in_helper: list[Session] = []


def _start_helper(service: Compiled, keys: EvaluationKeys) -> None:
    _in_helper.append(Session(service, keys))


def _help(request: Request, batches: range, noise: Floats) -> list[tuple[Packed, int]]:
    (session,) = _in_helper
    results = session._run(request, batches, noise)
    return [(session._ring.pack_ciphertext(each), each.coeff_modulus_size()) for each in results]
