"""Real sockets on loopback. Silence is long here, so no test depends on the machine's speed."""

import hashlib
import logging
import re
import subprocess
import sys
import threading
from contextlib import ExitStack

import httpx
import ml_dtypes
import numpy as np
import pytest
from fastapi import FastAPI, Response

from chary import aggregate
from chary.aggregate import Aborted, Client, Deadlines, Identity, Privacy, Stage
from chary.aggregate.http import wire
from chary.aggregate.http.checkpoint import CHECKPOINT
from chary.aggregate.http.connection import Connection
from chary.core.errors import InputError, PeerError, UnsafeParameters
from chary.core.http.server import Listener, serving
from tests.aggregate.network import MODEL, WAIT, Network, stepper


def test_rounds_give_the_weighted_mean_and_metrics(tmp_path):
    network, seen = Network(tmp_path, 3), []
    server = network.serve(rounds=2, on_round=lambda training: seen.append(training.model["w"][0]))
    sites = [network.join(site) for site in range(3)]
    training = server.result(WAIT)
    assert seen == pytest.approx([8 / 6, 16 / 6])
    assert (training.model["w"].dtype, training.model["steps"]) == (np.float32, 200)
    assert [(r.included, r.weight, r.metrics["round"]) for r in training.history] == [
        (3, 6, 1),
        (3, 6, 2),
    ]
    for site in sites:
        assert site.result(WAIT).rounds == [1, 2]
        assert np.array_equal(site.result().model["w"], training.model["w"])


def test_a_trainer_gets_its_own_structure_and_types(tmp_path):
    network, model = Network(tmp_path, 3), [np.ones(2, ml_dtypes.bfloat16), (np.array([True]),)]
    server = network.serve(model)
    sites = [network.join(s, lambda m, _: ([m[0] * 2, m[1]], 1, {}), like=model) for s in range(3)]
    for final in (server.result(WAIT).model, *(site.result(WAIT).model for site in sites)):
        assert (final[0].dtype, list(final[0]), final[1][0].dtype) == (model[0].dtype, [2, 2], bool)


@pytest.mark.parametrize("stage", list(Stage))
def test_a_client_that_crashes_at_any_stage_is_a_dropout_and_rejoins(tmp_path, monkeypatch, stage):
    network, answer, crashed = Network(tmp_path, 6), Client.answer, threading.Event()
    notify = Connection.notify

    def crashing(self, current, *more):
        reply = answer(self, current, *more)
        if (self.position, current) == (4, stage) and not crashed.is_set():
            crashed.set()
            doomed.add(threading.current_thread())
            raise SystemExit
        return reply

    doomed = set()  # A killed process says no goodbye.
    monkeypatch.setattr(Client, "answer", crashing)
    monkeypatch.setattr(
        Connection, "notify", lambda *call: threading.current_thread() in doomed or notify(*call)
    )
    server = network.serve(rounds=2)
    sites = [network.join(site) for site in range(6)]
    assert isinstance(sites[4].exception(WAIT), SystemExit)
    assert network.join(4).result(WAIT).rounds == [2]
    first = np.array(network.federation.without(*[4] * (stage.rank <= Stage.UPLOAD.rank)))
    training = server.result(WAIT)
    assert [record.included for record in training.history] == [len(first), 6]
    assert training.model["w"][0] == pytest.approx(np.average(first, weights=first + 1) + 70 / 21)


def test_a_silent_client_s_partners_sit_out_but_help_to_unmask(tmp_path):
    network = Network(tmp_path, 6)
    server = network.serve(deadlines=Deadlines(300, 300, silence=3), attempts=50)
    sites = [network.join(site, wait=0) for site in range(5)]
    assert server.result(WAIT).history[0].included == 3
    assert [s for s in range(5) if sites[s].result(WAIT).rounds] == network.federation.without(5)


def test_the_training_deadline_aborts_a_round_that_nobody_joins(tmp_path):
    server = Network(tmp_path, 3).serve(deadlines=Deadlines(0.01, 0.01, 0.01), attempts=2)
    with pytest.raises(Aborted, match=r"all 2 attempts\. Only 0 of 3"):
        server.result(WAIT)


def test_a_bad_update_is_an_error_on_that_client_alone(tmp_path, caplog):
    network = Network(tmp_path, 7, coordinator="curious", group_size=1)
    server = network.serve()
    bad = network.join(5, lambda model, _: (model | {"w": np.full(3, np.nan)}, 1, {}))
    worse = network.join(6, lambda model, _: model)
    for site in range(5):
        network.join(site)
    assert "Tensor 'w' holds a NaN" in str(bad.exception(WAIT))
    assert "train must return" in str(worse.exception(WAIT))
    assert server.result(WAIT).history[0].included == 5
    assert "site-0005 has quit. Its update or table does not fit the plan" in caplog.text
    assert "site-0006 has quit. It failed" in caplog.text
    assert "NaN" not in caplog.text


def test_clients_hear_when_the_coordinator_gives_up_and_train_only_once(tmp_path):
    network, calls = Network(tmp_path, 3), []
    server = network.serve(attempts=2)

    def disagreeing(site):
        return lambda model, _: (calls.append(site) or model, 1, {f"loss{site}": 1})

    sites = [network.join(site, disagreeing(site)) for site in range(3)]
    assert "same metrics" in str(server.exception(WAIT))
    assert all(isinstance(site.exception(WAIT), Aborted) for site in sites)
    assert sorted(calls) == [0, 1, 2]


def test_privacy_is_charged_for_aborted_attempts_and_survives_a_restart(tmp_path, monkeypatch):
    network, model = Network(tmp_path, 3, privacy=Privacy(1, 1.0, rounds=3)), np.zeros(2)
    spent, advance = network.parties[1].privacy.spent, aggregate.Coordinator.advance
    with pytest.raises(UnsafeParameters, match="covers 3 rounds"):
        aggregate.serve(model, *network.parties, rounds=4)

    def run(rounds):
        server = network.serve(model, rounds=rounds, checkpoint=tmp_path / "state")
        for site in [network.join(s, lambda m, _: (m, 9, {"loss": 1})) for s in range(3)]:
            site.result(WAIT)
        return server.result(WAIT)

    def abort_once(self):
        if self.stage is Stage.UNMASK:
            monkeypatch.undo()
            raise Aborted("Lost.")
        advance(self)

    assert run(1).epsilon == spent(1)
    monkeypatch.setattr(aggregate.Coordinator, "advance", abort_once)
    history = run(3).history
    assert [(r.epsilon, r.weight, r.metrics) for r in history] == [
        (spent(1), 3, {}),
        (pytest.approx(spent(3)), 3, {}),
    ]
    budget = aggregate.FileLedger.beside(tmp_path / "0.key").read().budgets["training"]
    assert budget.spent == pytest.approx(spent(3))
    for other, complaint in [
        (model + 1, "another first model"),
        (model, "2 finished"),
    ]:
        with pytest.raises(InputError, match=complaint):
            aggregate.serve(other, *network.parties, checkpoint=tmp_path / "state", port=0)


def test_killed_processes_resume_and_no_serial_is_used_twice(tmp_path):
    """SIGKILL the coordinator in round 2 and a client in round 3, each while the round is open."""
    network = Network(tmp_path, 3)
    aggregate.save_arrays(tmp_path / "model.npz", MODEL)
    with ExitStack() as stack:

        def start(line):
            command = [
                sys.executable,
                "-m",
                "chary",
                "aggregate",
                *line.split(),
                "--plan=plan.chary",
            ]
            process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def await_line(process, pattern):
            return next(filter(None, (re.search(pattern, line) for line in process.stderr)))[0]

        def provide(number):
            update = {"w": np.full(3, 3.0 * number), "steps": np.array(100 * number)}
            aggregate.save_arrays(tmp_path / f"update-{number}.npz", update)

        serve = "serve --model model.npz --rounds 3 --silence 300 --port "
        hub = start(serve + "0")
        network.url = await_line(hub, r"http://\S+")
        join = f"join {network.url} --identity 0.key --update update-{{round}}.npz"
        provide(1)
        site, others = start(join), [network.join(s, stepper(s, metrics=False)) for s in (1, 2)]
        await_line(site, "update-2.npz")
        hub.kill()
        hub.wait()
        abandoned = CHECKPOINT.load(tmp_path / "global.npz.checkpoint")
        hub = start(serve + network.url.rpartition(":")[2])
        await_line(hub, "Resuming after round 1")
        provide(2)
        await_line(site, "update-3.npz")
        site.kill()
        provide(3)
        site = start(join)
        assert (hub.wait(WAIT), site.wait(WAIT)) == (0, 0)
    assert [other.result(WAIT).rounds for other in others] == [[1, 2, 3]] * 2
    expected = 0
    for number in (1, 2, 3):
        expected = (3 * number + 2 * (expected + 1) + 3 * (expected + 2)) / 6
    assert np.load(tmp_path / "global.npz")["w"] == pytest.approx(expected)
    assert CHECKPOINT.load(tmp_path / "global.npz.checkpoint").serial > abandoned.serial


def test_strangers_forgeries_and_oversized_bodies_are_turned_away(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    network = Network(tmp_path, 10, coordinator="curious", group_size=1)
    server = network.serve()
    roster, plan = network.parties
    assert httpx.get(f"{network.url}/model", trust_env=False).status_code == 401
    stranger = Connection(network.url, Identity.generate("x"), "", None, 0)
    with pytest.raises(InputError, match="not signed by a member"):
        stranger.status(None)
    with pytest.raises(InputError, match=f"plan {plan.fingerprint}"):
        aggregate.join(network.url, tmp_path / "0.key", roster, aggregate.plan(10), stepper(0))

    status = network.connection(0).status(None)
    while not status.stage:
        status = network.connection(0).status(status.version)
    path, signer = f"/rounds/{status.serial}/keys", network.federation.identities[0]
    federation, digest = network.federation.clients[0].federation, hashlib.sha256(b"a").hexdigest()
    signature = signer.sign(wire.request_statement(federation, "POST", path, digest))
    headers = {
        wire.CREDENTIALS: f"{signer.public.key.hex()} {federation} {digest} {signature.hex()}"
    }
    with httpx.Client(base_url=network.url, headers=headers, trust_env=False) as replayer:
        assert "not the one that was signed" in replayer.post(path, content=b"b").text
        assert replayer.delete(path).status_code == 401
    for site, method, where, body, complaint in [
        (7, "GET", path.replace("keys", "unmask"), b"", "not open"),
        (8, "POST", path, b"junk", "not written by Chary"),
        (8, "POST", path, b"junk", "not open"),
        (9, "POST", path, bytes(300_000), "too large"),
    ]:
        with pytest.raises(wire.Missed, match=complaint):
            network.connection(site).call(method, where, body)
    sites = [network.join(site, stepper(1)) for site in range(10)]
    assert [site.result(WAIT).rounds for site in sites] == [[1]] * 8 + [[]] * 2
    assert server.result(WAIT).history[0].included == 8
    assert "site-0008 is dropped" in caplog.text
    assert "site-0000 is turned away, since it pins another plan" in caplog.text


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (Response(bytes(1 << 20)), "too large"),
        (Response(b"hello"), "not written by Chary"),
        (Response(b"<html>", 404), "does not answer as a coordinator"),
        (Response(b"", 503), "answered 503"),
    ],
)
def test_a_server_that_is_no_coordinator_is_a_clear_error(tmp_path, reply, complaint):
    network, app = Network(tmp_path, 3), FastAPI()
    app.get("/status")(lambda: reply)
    with serving(app, Listener()) as network.url, pytest.raises(PeerError, match=complaint):
        network.join(0, wait=0.1).result(WAIT)


def test_unsafe_or_senseless_serving_is_refused(tmp_path):
    parties = Network(tmp_path, 3).parties
    with pytest.raises(UnsafeParameters, match="needs TLS"):
        aggregate.serve(MODEL, *parties, host="hub.invalid")
    with pytest.raises(InputError, match="at least 1"):
        aggregate.serve(MODEL, *parties, rounds=0)
    with pytest.raises(InputError, match="positive"):
        Deadlines(stage=0)


def test_tls_needs_the_private_authority(tmp_path):
    subprocess.run(
        [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ed25519",
            "-noenc",
            "-subj",
            "/CN=hub",
            "-keyout",
            "key.pem",
            "-out",
            "cert.pem",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
        ],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    network = Network(tmp_path, 3)
    server = network.serve(certificate=tmp_path / "cert.pem", private_key=tmp_path / "key.pem")
    assert "is not trusted" in str(network.join(0).exception(WAIT))
    for site in range(3):
        network.join(site, ca=tmp_path / "cert.pem")
    assert server.result(WAIT).history[0].included == 3
