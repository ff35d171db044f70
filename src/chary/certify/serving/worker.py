"""A process that evaluates requests. It talks to the server over its standard input and output.

Only the server writes to that pipe, so pickle is safe there. What clients sent stays bytes.
"""

import gc
import os
import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from chary.certify.protocol.keys import EvaluationKeys
from chary.certify.protocol.messages import Request
from chary.certify.server.service import Service
from chary.certify.server.session import Session
from chary.core.errors import CharyError, InputError


class BadKeys(InputError):
    """A file of evaluation keys does not open."""


@dataclass(frozen=True)
class Job:
    key_id: str
    keys: Path
    #: None only checks the keys, as those of an upload, whatever is loaded under their id.
    request: bytes | None = None


def work(jobs: BinaryIO, results: BinaryIO) -> None:
    """Answer each job with a reply's bytes or an error, until the server closes the pipe."""
    service: Service = pickle.load(jobs)
    session: Session | None = None
    loaded = None
    while True:
        try:
            job: Job = pickle.load(jobs)
        except EOFError:
            return
        result: bytes | CharyError = b""
        try:
            # The file's identity, not the id that a client chose, says whose keys are loaded.
            status = job.keys.stat()
            identity = (job.key_id, status.st_ino, status.st_size)
            if session is None or job.request is None or loaded != identity:
                keys = read_keys(service, job)
                session = None
                gc.collect()  # Two sets of keys never share the memory.
                with _blaming_keys(job):
                    session, loaded = service.session(keys), identity
            if job.request is not None:
                result = session.evaluate(Request.from_bytes(job.request)).to_bytes()
        except FileNotFoundError:
            result = BadKeys("The keys are gone.")
        except CharyError as error:
            result = error
        pickle.dump(result, results)
        results.flush()


def read_keys(service: Service, job: Job) -> EvaluationKeys:
    """The quick checks: framing, card and id."""
    with _blaming_keys(job):
        keys = EvaluationKeys.load(job.keys)
        keys.manifest.check_address("These keys were", service.card.id)
        if keys.key_id != job.key_id:
            raise InputError("These keys were sent under the id of others.")
        return keys


@contextmanager
def _blaming_keys(job: Job) -> Iterator[None]:
    try:
        yield
    except CharyError as error:
        raise BadKeys(str(error).replace(str(job.keys), "The upload")) from None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to handle.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library that prints must not write among the results.
    work(sys.stdin.buffer, results)
