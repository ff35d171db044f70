"""`chary certify`, from a raw table to a decision, and its errors."""

import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from chary import PeerError, certify
from chary.cli.certify import server as commands
from chary.core.tables import read_table
from tests.certify.examples import ROWS, digits, loans, network, plain_service, write_csv
from tests.certify.graphs import Graph, classifier

APPLICANTS = {
    "sex": ["female", "male"],
    "Income": [90000, 20000],
    "home": ["own", "rent"],
    "age": [30, 50],
    "hours per week": [40, ""],
}
TRAIN = (
    "certify train loans.csv --label decision --sigma 'age 5, hours 3' --leave-out sex "
    "--hidden 4 --epochs 40 --reveal scores"
)


@pytest.fixture
def lender(chary):
    write_csv("loans.csv", loans())
    write_csv("applicants.csv", APPLICANTS)
    return chary(TRAIN, "--group", "sex", "--class-weights", "granted 1.5")


@pytest.fixture
def exchange(chary):
    """A service, a client's keys, and one request."""
    plain_service().save("m.service")
    plain_service().card.save("m.card")
    np.save("row.npy", ROWS[0])
    chary("certify keygen m.card")
    chary("certify encrypt row.npy")


def test_from_a_table_to_a_fairness_certificate_by_files(chary, lender):
    assert "card lists the categories of: home." in lender.out
    assert "decided granted" in lender.out
    assert "sex: female" in lender.out
    chary("certify keygen model.card")
    assert Path("client.key").stat().st_mode & 0o077 == 0
    chary("certify encrypt applicants.csv --row 1 --out a.request")
    chary("certify evaluate model.service a.request --keys client.keys")
    words = chary("certify decrypt a.reply").out
    assert words.startswith("Decision: granted")
    assert "age: less than 8.1 higher or lower" in words
    assert "may alter the decision: income, home." in words
    assert "radius 1: yes" in chary("certify decrypt a.reply --radius 1").out
    assert "radius 3: no" in chary("certify decrypt a.reply --radius 3").out
    assert chary("certify decrypt a.reply --json").json["certificate"]["left_out"] == ["sex"]

    chary("certify encrypt applicants.csv --out batch")
    assert "new folder" in chary("certify encrypt applicants.csv --out batch", code=2).err
    chary("certify evaluate model.service batch --keys client.keys --workers 2")
    assert "denied" in chary("certify decrypt batch").out
    chary("certify decrypt batch --out decisions.xlsx")
    assert read_table("decisions.xlsx").text("decision") == ["granted", "denied"]


def test_serve_and_ask(chary, lender, monkeypatch, tmp_path):
    monkeypatch.setattr("typer.get_app_dir", lambda _: tmp_path / "settings")
    monkeypatch.setenv("CHARY_TOKEN", "sesame")
    command = "-m chary certify serve model.service --port 0 --workers 1 --memory 2 --json"
    with subprocess.Popen([sys.executable, *command.split()], stdout=subprocess.PIPE) as server:
        try:
            ask = f"certify ask {json.loads(server.stdout.readline())['url']} applicants.csv"
            words = chary(ask, "--row", 2, "--card", "model.card").out
            assert words.startswith("Decision: denied\nhours per week was empty")
            chary(ask, "--out", "decisions.csv")
            assert read_table("decisions.csv").text("decision") == ["granted", "denied"]
            assert len(list(Path("model.cache").iterdir())) == 1
            assert "401" in chary(ask, "--token", "open", code=2).err
            assert "no row 3" in chary(ask, "--row", 3, code=2).err
            assert "must end in" in chary(ask, "--out", "a.npz", code=2).err

            answers = certify.Remote.ask_many

            def breaking(*arguments):
                yield from list(answers(*arguments))[:1]
                raise PeerError("gone")

            monkeypatch.setattr(certify.Remote, "ask_many", breaking)
            assert "after 1 of 2 rows" in chary(ask, "--out", "part.csv", code=1).err
            assert read_table("part.csv").text("decision") == ["granted"]
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_a_server_that_is_killed_leaves_no_weights_behind(lender, tmp_path, ending):
    (scratch := tmp_path / "scratch").mkdir()
    command = "-m chary certify serve model.service --port 0 --workers 1 --memory 2"
    with subprocess.Popen(
        [sys.executable, *command.split()],
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # as without nohup
    ) as server:
        server.stdout.readline()
        lodged = list(scratch.glob("*/service"))
        os.killpg(server.pid, ending)
    assert lodged
    deadline = time.monotonic() + 30
    while any(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(scratch.iterdir())


@pytest.mark.usefixtures("repeatable")
def test_a_signal_stops_the_server_whichever_line_it_interrupts(monkeypatch):
    handlers, server = {}, SimpleNamespace(url="", workers=1, memory_bytes=0, one_message_bytes=0)
    monkeypatch.setattr(certify.Service, "load", lambda _: None)
    monkeypatch.setattr(certify, "serve", lambda *_, **__: nullcontext(server))
    monkeypatch.setattr(commands, "emit", lambda *_: None)
    fake = SimpleNamespace(signal=handlers.__setitem__, SIGINT=2, SIGTERM=15)
    monkeypatch.setattr(commands, "signal", fake)

    def interrupt(frame, *_):
        if 15 in handlers:
            handlers[15](15, frame)
        return interrupt

    def run():
        sys.settrace(interrupt)
        commands.serve(Path("m.service"))
        stopped.set()

    stopped = threading.Event()
    threading.Thread(target=run, daemon=True).start()
    assert stopped.wait(20)


def test_rehearse_plots_beside_exact_smoothing(chary, lender):
    write_csv("new.csv", loans(100, seed=2))
    result = chary("certify rehearse model.service new.csv --plot curve.png --json").json
    shares = [point["circuit"] for point in result["curve"]]
    assert shares == sorted(shares, reverse=True)
    assert shares[0] > 0.85
    assert all(point["circuit"] <= point["exact"] for point in result["curve"])
    assert Image.open("curve.png").format == "PNG"
    text = chary("certify rehearse model.service applicants.csv --radius 1 --rows 1").out
    assert "Answered, of 1 rows" in text
    assert "100.0%" in text


def test_a_tanh_model_is_refused_with_a_command_that_works(chary):
    random = np.random.default_rng(0)
    classifier("tanh net.onnx", random.normal(size=(4, 6)), random.normal(size=(6, 3)), "Tanh")
    np.savez("x.npz", x=random.normal(size=(500, 4)))
    Path("model.onnx").write_bytes(Path("tanh net.onnx").read_bytes())
    assert "did not write it" in chary("certify train x.npz --sigma 1", code=2).err
    line = "certify compile 'tanh net.onnx' --calibration x.npz"
    assert "--sigma SIGMA" in chary(line, code=2).err
    refusal = chary(line, "--sigma", 0.1, "--reveal", "scores", code=2).err
    assert "Tanh (node 1" in refusal
    command = shlex.split(refusal.splitlines()[-1])[1:]
    assert (
        chary("", *command, "--epochs", 99, "--json").json["held_out"]["teacher_agreement"] > 0.75
    )
    chary("certify compile student.onnx --calibration x.npz --reveal scores")


def test_a_refused_regressor_gets_a_command_that_works(chary):
    g = Graph("N", 2)
    g.save("values.onnx", g.dense(g.Tanh(g.dense("x", 2, 3)), 3, 1))
    np.savez("x.npz", x=np.random.default_rng(0).normal(size=(200, 2)))
    refusal = chary("certify compile values.onnx --calibration x.npz --regression", code=2).err
    assert "Classes" not in chary("", *shlex.split(refusal.splitlines()[-1])[1:], "--epochs", 5).out


def test_a_convolutional_network_classifies_an_encrypted_png(chary):
    g = Graph("N", 1, 8, 8)
    x = g.Conv(
        g.Pad("x", [0, 0, 1, 1, 0, 0, 1, 1]), g.normal(2, 1, 4, 4), g.normal(2), strides=[2, 2]
    )
    x = g.Conv(g.AveragePool(g.Mul(x, x), kernel_shape=[2, 2]), g.normal(3, 2, 2, 2))
    x = g.GlobalAveragePool(g.Transpose(g.Pow(x, 2.0), perm=[0, 1, 3, 2]))
    g.save("cnn.onnx", g.Softmax(g.dense(g.Flatten(x), 3, 10)))
    images, labels = digits()
    np.savez("images.npz", x=images[:200], y=labels[:200])
    Image.fromarray(images[3]).save("three.png")
    compiled = chary("certify compile cnn.onnx --calibration images.npz --reveal scores").out
    assert "divided by 255" in compiled
    chary("certify keygen cnn.card")
    chary("certify encrypt three.png")
    chary("certify evaluate cnn.service three.request --keys client.keys")
    (verdict,) = chary("certify decrypt three.reply --json").json["verdicts"]
    expected = certify.load_model("cnn.onnx").network(images[3].ravel() / 255)
    np.testing.assert_allclose(verdict["scores"], expected, atol=0.02)
    assert "without a certificate" in chary("certify decrypt three.reply").out
    assert (
        "drown" in chary("certify compile cnn.onnx --calibration images.npz --sigma 64", code=2).err
    )


def test_compile_prints_the_plan_and_warns_of_one_calibration_row(chary):
    certify.Model(network(), certify.Schema((4,))).save("m.onnx")
    write_csv("row.csv", dict(zip("abcd", ROWS[:1].T.tolist(), strict=True)))
    text = chary("certify compile m.onnx --calibration row.csv --sigma 0.1 --agreement 0.9").out
    for words in ("Depth", "Evaluation keys", "Request", "Server time", "Extra abstentions"):
        assert words in text
    assert "Warning: Only 1 calibration row" in text
    np.save("cov.npy", np.eye(4))
    line = "certify compile m.onnx --calibration row.csv --reveal scores --box -9 9"
    for option, norm in [("--covariance cov.npy", "Mahalanobis"), ("--uniform 1", "L1")]:
        chary(f"{line} {option}")
        assert certify.Card.load("m.card").noise.norm == norm
    assert "only one of" in chary(f"{line} --covariance cov.npy --sigma 1", code=2).err
    assert "numpy.save" in chary(f"{line} --covariance row.csv", code=2).err


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1.0, 2.0], "shape"),
        ([np.nan, 0, 0, 0], "must be finite"),
        ([1e9, 0, 0, 0], "outside the card's box"),
    ],
)
def test_bad_inputs(chary, exchange, values, words):
    np.save("bad.npy", values)
    assert words in chary("certify encrypt bad.npy", code=2).err
    assert not Path("bad.request").exists()


def test_keys_and_requests_for_another_card_or_key(chary, exchange):
    plain_service(1).card.save("other.card")
    chary("certify keygen other.card --key other.key")
    chary("certify keygen m.card --key second.key")
    chary("certify encrypt row.npy --key other.key --out other.request")
    evaluate = "certify evaluate m.service"
    assert "another card" in chary(f"{evaluate} row.request --keys other.keys", code=2).err
    assert "another card" in chary(f"{evaluate} other.request --keys client.keys", code=2).err
    assert "another key" in chary(f"{evaluate} row.request --keys second.keys", code=2).err
    assert "secret-key" in chary(f"{evaluate} row.request --keys client.key", code=2).err
    chary(f"{evaluate} row.request --keys client.keys")
    assert "another key" in chary("certify decrypt row.reply --key second.key", code=2).err


def test_truncated_files(chary, exchange):
    evaluate = "certify evaluate m.service row.request --keys client.keys"
    chary(evaluate)
    for name, line in {
        "m.card": "certify keygen m.card --key new.key",
        "client.key": "certify encrypt row.npy",
        "m.service": evaluate,
        "row.request": evaluate,
        "client.keys": evaluate,
        "row.reply": "certify decrypt row.reply",
    }.items():
        whole = Path(name).read_bytes()
        Path(name).write_bytes(whole[: len(whole) // 2])
        assert f"{name} is truncated" in chary(line, code=2).err
        Path(name).write_bytes(whole)


def test_logits_beyond_the_calibrated_range_abstain_with_that_reason(chary):
    steep = certify.Network((certify.Affine(np.array([[1.0, 1.0]]), np.zeros(1)),))
    rows = np.random.default_rng(0).normal(size=(200, 1)) * [10, -10] + [1, 0]
    certify.compile(steep, rows, 0.2, samples=32, agreement=0.9).save("m.service")
    np.save("far.npy", [[60.0, 60.0]])
    assert (
        "1 abstentions: the model's logits left" in chary("certify rehearse m.service far.npy").out
    )


def test_no_command_overwrites_a_secret_or_its_own_input(chary, exchange):
    secret = Path("client.key").read_bytes()
    Path("empty").mkdir()
    np.save("rows.npy", ROWS[:2])
    for line, words in [
        ("keygen m.card", "already exists"),
        ("keygen m.card --key new.key --out client.key", "already exists"),
        ("keygen m.card --key new.keys", "would be overwritten"),
        ("encrypt row.npy --out client.key", "would be overwritten"),
        ("encrypt rows.npy --out a.request", "Choose a --row"),
        ("evaluate m.service row.request --keys client.keys --out client.key", "already exists"),
        ("evaluate m.service empty --keys client.keys", "holds no .request"),
        ("train row.npy --sigma 1 --out client.key", "already exists"),
        ("rehearse m.service row.npy --plot a.png", "no radii"),
    ]:
        assert words in chary(f"certify {line}", code=2).err
    assert Path("client.key").read_bytes() == secret


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "Say how much noise"),
        ("--sigma 1 --uniform 1", "not both"),
        ("--sigma 1 --hidden wide", "widths such as"),
        ("--sigma 1 --epochs 1 --samples 3", "trained and saved, but did not compile"),
    ],
)
def test_training_options(chary, options, words):
    write_csv("loans.csv", loans(50))
    assert words in chary(f"certify train loans.csv --label decision {options}", code=2).err


def test_encrypt_names_the_cells_that_the_model_fills_in(chary):
    write_csv("loans.csv", loans(50))
    chary("certify train loans.csv --label decision --reveal scores --epochs 1 --hidden 0")
    chary("certify keygen model.card")
    write_csv("new.csv", loans(3) | {"age": [30, "", "?"], "home": ["", "own", "own"]})
    notes = chary("certify encrypt new.csv").err
    assert "In row 2 and 1 more, age is taken as " in notes
    assert "In row 1, home is taken as none of its listed values." in notes
    assert "home" not in chary("certify encrypt new.csv --row 3").err


def test_keygen_never_overwrites_evaluation_keys(chary):
    plain_service().card.save("m.card")
    chary("certify keygen m.card --key first.key --out my.keys")
    before = Path("my.keys").read_bytes()
    assert "my.keys already exists" in chary("certify keygen m.card --out my.keys", code=2).err
    assert (Path("my.keys").read_bytes(), Path("client.key").exists()) == (before, False)


def test_without_tenseal_certify_says_so_and_the_demo_goes_on(tmp_path):
    plain_service().card.save(tmp_path / "m.card")
    script = (
        "import sys; sys.modules['tenseal'] = None; from chary.cli.main import invoke; "
        "print(invoke(['certify', 'keygen', 'm.card']), invoke(['demo', 'certify']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split()[-2:] == ["2", "0"], done.stderr
    assert all("needs tenseal" in " ".join(text.split()) for text in (done.stdout, done.stderr))


def test_ask_works_where_no_key_can_be_kept(chary, monkeypatch):
    Path("file").touch()
    monkeypatch.setattr("typer.get_app_dir", lambda _: "file/settings")
    np.save("x.npy", ROWS[:1])
    with certify.serve(plain_service(), workers=1) as server:
        assert chary(f"certify ask {server.url} x.npy --json").json["verdicts"][0]["scores"]
