"""A process that evaluates requests. It talks to the server over its standard input and output.

Only the server writes to that pipe, so pickle is safe there. What clients sent stays bytes.
"""

import os
import pickle
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from chary.certify import EvaluationKeys, Request, Service, Session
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
                if session is not None:
                    session.close()
                session = None  # Two sets of keys never share the memory.
                session, loaded = _open(service, job), identity
            if job.request is not None:
                result = session.evaluate(Request.from_bytes(job.request)).to_bytes()
        except FileNotFoundError:
            result = BadKeys("The keys are gone.")
        except CharyError as error:
            result = type(error)(str(error).replace(str(job.keys), "The upload"))
        pickle.dump(result, results)
        results.flush()


def _open(service: Service, job: Job) -> Session:
    try:
        keys = EvaluationKeys.load(job.keys)
        if keys.key_id != job.key_id:
            raise InputError("These keys were sent under the id of others.")
        return service.session(keys)
    except CharyError as error:
        raise BadKeys(str(error)) from None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to handle.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library that prints must not write among the results.
    work(sys.stdin.buffer, results)
