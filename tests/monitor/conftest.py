import os

import numpy as np
import pytest

from tests.monitor.helpers import calibrated, census, fit_log, loans, write_log


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def watch():
    return calibrated().using()


@pytest.fixture(scope="session")
def lender(tmp_path_factory):
    log = tmp_path_factory.mktemp("logs") / "loans.jsonl"
    return fit_log(write_log(log, loans(np.random.default_rng(2), 3000)))


@pytest.fixture
def redis_url():
    import redis

    url = os.environ["CHARY_TEST_REDIS"]
    with redis.Redis.from_url(url) as server:
        for key in server.scan_iter("chary-monitor:*"):
            server.delete(key)
    return url


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def shared_state(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "state.sqlite")
    return request.getfixturevalue("redis_url")


@pytest.fixture
def bank():
    return census().using()


@pytest.fixture
def patient(monkeypatch):
    """So that a busy machine does not pass for a hung store."""
    monkeypatch.setattr("chary.monitor.serving.middleware.PATIENCE_SECONDS", 60)
