"""certify: import, training, the command line, the server and batches.

Encrypted cases use reveal="scores", so that the circuit's time does not hide that of its shell.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing.util import Finalize

import numpy as np

from benchmarks.certify.served import served as serve_process
from benchmarks.sweep.cases import Pair, case, command
from benchmarks.sweep.certify_circuit import small_service
from chary import certify
from tests.certify.examples import loans, write_csv
from tests.certify.graphs import Graph

NOISE = "age 5, hours 3"


def lender(rows):
    """Write a model with its service and keys, and a table of `rows` applicants."""
    training = certify.train(loans(), "decision", noise=NOISE, epochs=20)
    training.model.save("m.onnx")
    service = training.compile(reveal="scores")
    service.save("m.service")
    service.card.save("m.card")
    command("certify keygen m.card")()
    write_csv("rows.csv", loans(rows, seed=1))
    return service


@case("certify.load_model", "a convolution of 4 maps on 28×28")
def load_model(scale):
    g = Graph("N", 1, 28, 28)
    x = g.AveragePool(
        g.Conv("x", g.normal(4 * scale, 1, 5, 5)), kernel_shape=[4, 4], strides=[4, 4]
    )
    path = g.save("m.onnx", g.dense(g.Flatten(g.Mul(x, x)), 144 * scale, 10))
    return lambda: certify.load_model(path)


@case("certify.train", "2,000 rows of 50 numbers, 5 epochs")
def train(scale):
    from sklearn.neural_network import MLPClassifier

    x = np.random.default_rng(0).normal(size=(2000 * scale, 50))
    y = x[:, :3].argmax(axis=1)
    peer = MLPClassifier((32,), batch_size=128)

    def without_noise():
        for _ in range(5):
            peer.partial_fit(x, y, classes=[0, 1, 2])

    return Pair(
        lambda: certify.train(x, y, noise=0.2, epochs=5), without_noise, "MLPClassifier, no noise"
    )


@case("chary certify train", "3,000 rows, 5 epochs")
def train_command(scale):
    write_csv("rows.csv", loans(3000 * scale))
    return command(f"certify train rows.csv --label decision --sigma '{NOISE}' --epochs 5")


@case("chary certify compile", "3,000 calibration rows")
def compile_command(scale):
    lender(3000 * scale)
    return command("certify compile m.onnx --calibration rows.csv")


@case("chary certify rehearse", "200 rows")
def rehearse_command(scale):
    lender(200 * scale)
    return command("certify rehearse m.service rows.csv --plot curve.png")


@case("chary certify keygen", "1 client")
def keygen_command(scale):
    lender(1)
    return lambda: [command(f"certify keygen m.card --key {n}.key")() for n in range(scale)]


@case("chary certify encrypt", "3 rows")
def encrypt_command(scale):
    lender(3 * scale)
    return command("certify encrypt rows.csv --out batch")


@case("chary certify evaluate", "3 requests")
def evaluate_command(scale):
    encrypt_command(scale)()
    return command("certify evaluate m.service batch --keys client.keys")


@case("chary certify decrypt", "3 replies")
def decrypt_command(scale):
    evaluate_command(scale)()
    return command("certify decrypt batch --out decisions.csv")


def served(service):
    """The address of a server that runs until the case's process ends, which skips `atexit`."""
    stack = ExitStack()
    Finalize(None, stack.close, exitpriority=100)
    return stack.enter_context(certify.serve(service, workers=1)).url


@case("chary certify ask", "3 rows")
def ask_command(scale):
    ask = command(f"certify ask {served(lender(3 * scale))} rows.csv --key client.key")
    ask()  # The keys go up, and the worker starts.
    return ask


@case("certify.Remote.ask_many", "3 rows")
def ask_many(scale):
    remote, rows = certify.Remote(served(lender(1))), loans(3 * scale, seed=1)
    remote.ask(loans(1))
    return lambda: list(remote.ask_many(rows))


@case("certify.serve", "a start and a stop, 400 features")
def serve(scale):
    service = small_service(400 * scale, reveal="scores")

    def work():
        with certify.serve(service, workers=1) as server, certify.Remote(server.url):
            pass

    return work


@case("chary certify serve", "a new process until it listens, 400 features")
def serve_command(scale):
    small_service(400 * scale, reveal="scores").save("m.service")

    def work():
        with serve_process("m.service", "--workers", "1"):
            pass

    return work


@case("certify.Service.save and load", "400 features")
def store(scale):
    service = small_service(400 * scale, reveal="scores")
    return lambda: (service.save("m.service"), certify.Service.load("m.service"))


@case("certify.rehearse", "200 rows")
def rehearse(scale):
    service = lender(200 * scale)
    return lambda: certify.rehearse(service, certify.Dataset.of("rows.csv", "decision"))


@case("certify.Dataset and Schema.encode", "10,000 rows")
def encode(scale):
    schema = lender(10_000 * scale).card.schema
    return lambda: certify.Dataset.for_model(schema, "rows.csv").encoded(schema)


@case("certify.evaluate_batch", "3 requests")
def evaluate_batch(scale):
    service, client = lender(1), certify.Client.load("client.key")
    keys = certify.EvaluationKeys.load("client.keys")
    requests = [client.encrypt(x) for x in service.card.schema.encode(loans(3 * scale))]
    return lambda: list(certify.evaluate_batch(service, keys, requests, ThreadPoolExecutor(1)))


@case("certify.explain", "100 verdicts")
def explain(scale):
    service = lender(1)
    verdicts = service.rehearse(loans(100 * scale))
    return lambda: [str(certify.explain(service.card, verdict)) for verdict in verdicts]
