"""A temporary folder for secrets, which does not outlive its process however that ends."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

# Its input ends when its parent does, even on a signal that no handler can catch.
_JANITOR = """
import shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


@contextmanager
def private_folder() -> Iterator[Path]:
    with ExitStack() as stack, tempfile.TemporaryDirectory(prefix="chary-") as name:
        janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _JANITOR, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of the terminal's signals
        )
        stack.enter_context(janitor)
        stack.callback(janitor.kill)  # A forked process may hold its input open.
        yield Path(name)
