"""`serve` and `join` as real processes: time per round, and the coordinator's peak memory.

python -m benchmarks.aggregate.over_http
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path

import numpy as np

from chary import aggregate
from chary.cli.common import aligned

# Clients, values, rounds.
ROWS = [(5, 10_000, 10), (4, 5_000_000, 2), (16, 5_000_000, 2)]
TRAINER = "def train(model, number):\n    return {'w': model['w'] + 0.5}, 1, {}\n"


def prepare(clients, values):
    identities = [aggregate.Identity.generate(f"site-{site}") for site in range(clients)]
    for site, identity in enumerate(identities):
        identity.save(f"{site}.key")
    aggregate.Roster.of(identity.public for identity in identities).save("roster.chary")
    aggregate.plan(clients, max_weight=1).save("plan.chary")
    aggregate.save_arrays("model.npz", {"w": np.zeros(values, np.float32)})
    Path("trainer.py").write_text(TRAINER)


def run(clients, rounds):
    """The seconds of each round but the first, and the coordinator's use of resources."""
    with ExitStack() as stack:

        def start(line, errors):
            command = [
                sys.executable,
                "-m",
                "chary",
                "aggregate",
                *line.split(),
                "--plan=plan.chary",
            ]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        hub = start(
            f"serve --model model.npz --rounds {rounds} --port 0 --silence 300", subprocess.PIPE
        )
        url = hub.stderr.readline().split()[-1]
        for site in range(clients):
            start(f"join {url} --identity {site}.key --train trainer.py:train", subprocess.DEVNULL)
        ends = [time.monotonic() for line in hub.stderr if line.startswith("Round")]
        usage = os.wait4(hub.pid, 0)[2]
    assert (np.load("global.npz")["w"] == rounds / 2).all()
    return np.diff(ends), usage


def main():
    rows = []
    for clients, values, rounds in ROWS:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            prepare(clients, values)
            seconds, usage = run(clients, rounds)
        rows.append([clients, f"{values:,}", float(np.median(seconds)), usage.ru_maxrss // 1024])
    print(*aligned(["clients", "values", "seconds a round", "coordinator MiB"], rows), sep="\n")


if __name__ == "__main__":
    main()
