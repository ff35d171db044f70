"""The FastAPI example, as two real server processes that share their state."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
from sklearn.datasets import load_digits

from chary import monitor

EXAMPLE = Path(__file__).parents[2] / "examples" / "monitor_fastapi"


@contextmanager
def server(folder, state):
    keys = json.dumps({"key-1": "ann", "key-2": "thief"})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"-m uvicorn app:create_app --factory --fd {listener.fileno()} --app-dir"
        process = subprocess.Popen(
            [sys.executable, *command.split(), EXAMPLE],
            cwd=folder,
            env={**os.environ, "API_KEYS": keys, "CHARY_MONITOR_STATE": state},
            pass_fds=[listener.fileno()],
        )
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=address, timeout=300, trust_env=False) as client:
            yield client
    finally:
        process.kill()
        process.wait()


def ask(api, key, row):
    return api.post("/predict", json={"inputs": row.tolist()}, headers={"x-api-key": key})


def test_two_servers_share_one_view_which_outlives_them(shared_state, tmp_path, rng):
    subprocess.run([sys.executable, EXAMPLE / "app.py"], cwd=tmp_path, check=True)
    digits, noise = rng.permutation(load_digits().data), rng.uniform(0, 16, (80, 64))
    with ExitStack() as stack:
        servers = [stack.enter_context(server(tmp_path, shared_state)) for _ in range(2)]
        honest = [ask(servers[n % 2], "key-1", digits[n]).status_code for n in range(20)]
        stolen = [ask(servers[n % 2], "key-2", row).status_code for n, row in enumerate(noise)]
        assert ask(servers[0], "wrong", digits[0]).status_code == 401
    assert set(honest) == {200}
    answered = stolen.index(403)
    assert set(stolen[answered:]) == {403}
    with monitor.load(tmp_path / "digits.monitor", state=shared_state) as watch:
        assert watch.status("ann").queries == 20
        assert watch.status("thief").alarm_at == answered + 1
