import itertools
import json
import os
import shlex
from dataclasses import dataclass

# Tests run a process per core, so each keeps to one thread. This must precede NumPy's import.
for library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")

import numpy as np  # noqa: E402
import pytest  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out.splitlines()[-1])


@pytest.fixture
def chary(capsys, monkeypatch, tmp_path):
    """Run a command in process, inside tmp_path: chary("covert plan --json", code=0)."""
    from chary.cli.main import invoke

    monkeypatch.chdir(tmp_path)

    def run(line, *more, code=0):
        capsys.readouterr()
        outcome = Outcome(invoke([*shlex.split(line), *map(str, more)]), *capsys.readouterr())
        assert outcome.code == code, outcome.out + outcome.err
        return outcome

    return run


@pytest.fixture
def repeatable(monkeypatch):
    """Seed what public calls draw in this process: designs, smoothing noise and calibrations."""
    from chary.core.randomness import Coins

    def seeded_start(coins):
        coins._start(Coins._seeded(next(seeds)).token())

    def seeded_rng(seed=None):
        return default_rng(next(seeds) if seed is None else seed)

    seeds, default_rng = itertools.count(10**6), np.random.default_rng
    monkeypatch.setattr(Coins, "__init__", seeded_start)
    monkeypatch.setattr(np.random, "default_rng", seeded_rng)
