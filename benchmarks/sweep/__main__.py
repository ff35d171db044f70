"""Time every public function and command at two sizes, with peak memory, beside any peer.

    python -m benchmarks.sweep [WORD ...]      only the cases whose names hold one of the words

Each case runs in a process of its own (Linux), first at scale 1 untimed, so that imports and
compilation are not counted. Peak memory is that of the whole process while the work runs.
"""

import contextlib
import importlib
import multiprocessing
import pkgutil
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.sweep.cases import CASES, Pair

for _module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if not _module.name.startswith("_"):
        importlib.import_module(f"benchmarks.sweep.{_module.name}")


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(name, scale):
    """Seconds, peak megabytes, and how a peer compares."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        work = CASES[name].prepare(scale)
        Path("/proc/self/clear_refs").write_text("5")  # forget the set-up's peak
        seconds = timed(work.ours if isinstance(work, Pair) else work)
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
        if not isinstance(work, Pair):
            return seconds, peak, ""
        return seconds, peak, f"{timed(work.peer) / seconds:,.1f}× {work.peer_name}"


def row(name):
    _, (small, small_peak, _), (large, large_peak, peer) = (measure(name, s) for s in (1, 1, 10))
    return (
        f"| `{name}` | {CASES[name].size} | {small:.3g} | {large:.3g} | "
        f"{small_peak:,.0f} | {large_peak:,.0f} | {peer} |"
    )


def main(words):
    print("| case | size | s | s at 10× | MB | MB at 10× | speed against the peer at 10× |")
    print("|---|---|---|---|---|---|---|", flush=True)
    failed = False
    for name in CASES:
        if not words or any(word in name for word in words):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
                try:
                    print(process.submit(row, name).result(), flush=True)
                except Exception as error:
                    print(f"{name} failed: {error!r}", file=sys.stderr)
                    failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
