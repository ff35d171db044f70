import base64
import io
import json
from pathlib import Path

import numpy as np
from fastapi import FastAPI
from fastapi.testclient import TestClient
from PIL import Image

from benchmarks.sweep.cases import Pair, case, command
from chary import monitor

rng = np.random.default_rng(0)
MODEL = "def predict(x):\n    return (x[:, 0] * x[:, 1] + x[:, 2] > 0).astype(int)\n"


def traffic(count, width=300):
    rows = (rng.normal(size=(count, width)) / np.arange(1, width + 1)).astype(np.float32)
    return rows, rows[:, :4].argmax(axis=1)


def records(count):
    rows, labels = traffic(count, 12)
    return [
        {"client": f"c{rng.integers(200)}", "plan": f"p{rng.integers(5)}", "prediction": label}
        | {f"f{place}": round(value, 5) for place, value in enumerate(row)}
        for row, label in zip(rows.tolist(), labels.tolist(), strict=True)
    ]


def write_log(name, count):
    made = records(count)
    lines = [",".join(made[0]), *(",".join(map(str, record.values())) for record in made)]
    Path(name).write_text("\n".join(lines if name.endswith(".csv") else map(json.dumps, made)))
    return name


def saved():
    monitor.calibrate_log(write_log("past.csv", 4000)).save("api.monitor", replace=True)
    return "api.monitor"


@case("monitor.calibrate", "5,000 rows of 300")
def calibrate(scale):
    rows, labels = traffic(5000 * scale)
    return lambda: monitor.calibrate(rows, labels)


@case("monitor.calibrate_log", "10,000 rows of CSV, 200 clients")
def calibrate_log(scale):
    log = write_log("log.csv", 10_000 * scale)
    return lambda: monitor.calibrate_log(log)


@case("monitor.Monitor.save, load, describe", "from 5,000 rows of 300")
def save_and_load(scale):
    watch = monitor.calibrate(*traffic(5000 * scale))

    def work():
        watch.save("api.monitor")
        return monitor.load("api.monitor", state=":memory:").describe()

    return work


@case("monitor.observe", "2,000 rows of 300")
def observe(scale):
    known, (rows, labels) = traffic(5000), traffic(2000 * scale)
    ours, prada = (
        monitor.calibrate(*known),
        monitor.calibrate(*known, method="prada", threshold=0.01),
    )
    return Pair(
        lambda: ours.using().observe("c", rows, labels),
        lambda: prada.using().observe("c", rows, labels),
        "our vectorised PRADA",
    )


@case("monitor.observe_records", "2,000 records")
def observe_records(scale):
    watch, made = monitor.load(saved(), state=":memory:"), records(2000 * scale)
    return lambda: watch.using().observe_records("c", made, [r["prediction"] for r in made])


def sentences(count):
    words = np.array(["please", "book", "cancel", "my", "the", "flight", "card", "today", "now"])
    return [" ".join(rng.choice(words, 7)) for _ in range(count)]


@case("monitor.observe, text", "100 sentences")
def observe_text(scale):
    watch, texts = monitor.calibrate(sentences(300)), sentences(100 * scale)
    return lambda: watch.using().observe("c", texts)


def images(count):
    def encoded():
        Image.fromarray(rng.integers(256, size=(64, 64), dtype=np.uint8)).save(
            data := io.BytesIO(), "PNG"
        )
        return base64.b64encode(data.getvalue()).decode()

    return [encoded() for _ in range(count)]


@case("monitor.observe, base64 images", "300 images of 64 × 64")
def observe_images(scale):
    watch, sent = monitor.calibrate(images(300)), images(300 * scale)
    return lambda: watch.using().observe("c", sent)


@case("monitor.Monitor.collusion", "4 clients of 250 rows")
def collusion(scale):
    watch = monitor.calibrate(*traffic(2000, 30), method="extraction", threshold=1)
    for client in range(4 * scale):
        watch.observe(client, *traffic(250, 30))
    return lambda: watch.collusion(range(4 * scale))


@case("monitor.Monitor.admit, refund, status, accept, reset", "200 clients, SQLite")
def accounts(scale):
    watch = monitor.load(saved(), budget=10)
    steps = watch.admit, watch.refund, watch.status, watch.accept, watch.reset
    return lambda: [step(client) for step in steps for client in range(200 * scale)]


@case("monitor.scan", "10,000 JSON lines, 200 clients")
def scan(scale):
    watch, log = monitor.load(saved(), state=":memory:"), write_log("log.jsonl", 10_000 * scale)
    return lambda: monitor.scan(watch, log)


@case("monitor.audit", "200 queries a client, 1 trial, the default monitor")
def audit_function(scale):
    inputs, options = traffic(600 * scale, 12)[0], {"trials": 1, "methods": ["default"]}
    return lambda: monitor.audit(lambda x: x.argmax(axis=1), inputs, queries=200 * scale, **options)


@case("monitor.Middleware", "100 requests, SQLite")
def middleware(scale):
    app, made = FastAPI(), records(100 * scale)
    app.add_middleware(monitor.Middleware, monitor=monitor.load(saved()))

    @app.post("/predict")
    async def predict(record: dict):
        return {"prediction": record["prediction"]}

    def work():
        with TestClient(app) as client:
            for record in made:
                client.post("/predict", json=record).raise_for_status()

    return work


@case("chary monitor calibrate", "10,000 JSON lines")
def calibrate_command(scale):
    log = write_log("log.jsonl", 10_000 * scale)
    return command(f"monitor calibrate {log} --out new.monitor --replace")


@case("chary monitor scan (JSON Lines)", "10,000 lines, 200 clients")
def scan_json(scale):
    return command(f"monitor scan {saved()} {write_log('log.jsonl', 10_000 * scale)}")


@case("chary monitor scan (CSV)", "10,000 rows, 200 clients")
def scan_csv(scale):
    return command(f"monitor scan {saved()} {write_log('log.csv', 10_000 * scale)}")


def stored(count):
    with monitor.load(saved(), budget=10) as watch:
        for client in range(count):
            watch.admit(client)


@case("chary monitor status", "1,000 clients")
def status(scale):
    stored(1000 * scale)
    return command("monitor status api.monitor")


@case("chary monitor accept", "one of 1,000 clients")
def accept(scale):
    stored(1000 * scale)
    return command("monitor accept api.monitor 7")


@case("chary monitor reset", "one of 1,000 clients")
def reset(scale):
    stored(1000 * scale)

    def work():
        command("monitor reset api.monitor 7")()
        with monitor.load("api.monitor", budget=10) as watch:
            watch.admit(7)

    return work


@case("chary monitor audit", "200 queries a client, 2 trials")
def audit(scale):
    Path("model.py").write_text(MODEL)
    np.savez("inputs.npz", x=rng.normal(size=(600 * scale, 12)))
    return command(f"monitor audit model.py:predict inputs.npz --queries {200 * scale} --trials 2")
