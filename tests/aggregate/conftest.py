import signal

import pytest

LONGEST_TEST = 600
LONGEST_CLEANUP = 30


@pytest.fixture(autouse=True)
def watchdog():
    """Fail a test that hangs on a socket, pipe or process, and again if its cleanup hangs."""

    def expire(number, frame):
        pytest.fail(f"Still waiting after {LONGEST_TEST} seconds.")

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, LONGEST_TEST, LONGEST_CLEANUP)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)
