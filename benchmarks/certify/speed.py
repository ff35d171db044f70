"""Server CPU time on both routes, beside TenSEAL's plain inference and Phoenix's estimate.

The interactive route is measured over HTTP, and the one-message route, which alone is held against
Phoenix, from a request's bytes to a reply's.

Phoenix's keys do not fit in memory, so its time is an estimate: its key switches, priced by a
formula measured where a rotation at ring 2¹⁵ with 23 primes took 307 ms. That rotation is timed
here as well, to carry the estimate over. Each server runs in a process of its own, on one core.
"""

import csv
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

import numpy as np
import tenseal
import tenseal.sealapi as seal

from benchmarks.certify import loans
from benchmarks.certify.published import arguments, compiled, inputs
from benchmarks.certify.served import served
from chary import certify
from chary.certify.model.datasets import Dataset

MNIST = "mnist_mlp2_gaussian"
CASES = {  # the model, options to compile, and its name among Phoenix's operation counts
    "mnist": (MNIST, {}, "mnist_mlp2"),
    "scores": (MNIST, {"reveal": "scores", "noise": None}, None),
    "counted-scores": (MNIST, {"reveal": "scores"}, "mnist_mlp2"),
    "label": (MNIST, {"reveal": "label"}, "mnist_mlp2"),
    "adult": ("adult_mlp2", {}, "adult_mlp2"),
    "raw-adult": ("raw", {}, None),
    "cifar": (None, {}, "cifar_mlp3"),
    "mnist-99": (MNIST, {"agreement": 0.99}, "mnist_mlp2"),
    "uniform": ("mnist_mlp2_uniform", {}, "mnist_mlp2"),
    "mlp3": ("mnist_mlp3", {}, None),
}
DEFAULT_CASES = ["mnist"]


def median_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return statistics.median(times)


def reference_rotation():
    chosen = seal.EncryptionParameters(seal.SCHEME_TYPE.CKKS)
    chosen.set_poly_modulus_degree(1 << 15)
    chosen.set_coeff_modulus(seal.CoeffModulus.Create(1 << 15, [49] + [35] * 22 + [49]))
    context = seal.SEALContext(chosen, True, seal.SEC_LEVEL_TYPE.TC128)
    generator, keys, value = seal.KeyGenerator(context), seal.GaloisKeys(), seal.Ciphertext()
    generator.create_galois_keys([3], keys)
    seal.Encryptor(context, generator.secret_key()).encrypt_zero_symmetric(value)
    return median_seconds(lambda: seal.Evaluator(context).rotate_vector_inplace(value, 1, keys), 7)


def phoenix_seconds(data, name, rotation):
    with (data / "baselines" / "phoenix_op_counts.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["config"] == name]
    switches = [
        (int(r["primes"]), int(r["count"])) for r in rows if r["op"].startswith("keyswitch")
    ]
    return sum(n * (2.19 * L**2 + 8.5 * L + 4.3) for L, n in switches) / 1000 * rotation / 0.307


def tenseal_seconds(data):
    """The same network on `ckks_vector`, with its square completed so that three levels suffice."""
    network = certify.load_model(data / "models" / f"{MNIST}.onnx").network
    (first, last), (activation,) = network.layers, network.activations
    bits = [40, 30, 30, 30, 40]
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=bits, n_threads=1)
    context.global_scale = 2**30
    context.generate_galois_keys()
    image = inputs(data, MNIST)[1][0]
    request, replies = tenseal.ckks_vector(context, image), []
    shift = activation.linear / (2 * activation.square)
    outer = last.weights * activation.square
    matrices = first.weights.T.tolist(), outer.T.tolist()
    biases = (first.bias + shift).tolist(), (last.bias - outer @ shift**2).tolist()

    def infer():
        hidden = request.mm(matrices[0]) + biases[0]
        replies.append(hidden.square().mm(matrices[1]) + biases[1])

    seconds = median_seconds(infer, 2)
    assert np.argmax(replies[0].decrypt()) == network.predict(image)
    return seconds


def cifar_service(data):
    """3072-128-128-10 with random weights, at the greatest depth that the modulus allows."""
    rng, shape = np.random.default_rng(0), (3072, 128, 128, 10)
    layers = [
        certify.Affine(rng.normal(size=(n, m)) / m**0.5, np.zeros(n)) for m, n in pairwise(shape)
    ]
    activation = certify.Quadratic(np.full(128, 0.25), np.ones(128))
    x = np.load(data / "cifar10_test_jpeg.npz")["x"].reshape(-1, 3072) / 255
    network = certify.Network(layers, [activation, activation])
    return certify.compile(network, x, certify.Gaussian(0.25), samples=64, agreement=1.0), x


def raw_adult_service(data, folder):
    with chdir(folder):
        loans.train(data)
    service = certify.Service.load(folder / "model.service")
    schema = service.card.schema
    return service, Dataset.for_model(schema, data / "adult.test")[:10].encoded(schema)


def prepare(data, case, folder):
    name, options, _ = CASES[case]
    if name == "raw":
        service, x = raw_adult_service(data, folder)
    else:
        service, x = compiled(data, name, **options) if name else cifar_service(data)
    service.save(folder / "service")
    return service.report, x[:10]


def interactive(folder, x):
    """Clients' and server's seconds for new clients and for later queries, and the memory."""
    with served(folder / "service", "--workers", "1") as server:

        def spent(work, *given):
            before = np.array([time.process_time(), server.seconds()])
            work(*given)
            return np.array([time.process_time(), server.seconds()]) - before

        def newcomer(row):
            with certify.Remote(server.url) as remote:
                remote.ask(row)

        cold, first = spent(newcomer, x[0]), server.memory()
        new = np.median([spent(newcomer, row) for row in x[1:4]], axis=0)
        each = (server.memory() - first) / 3
        with certify.Remote(server.url) as remote:
            later = np.median([spent(remote.ask, row) for row in x[4:10]][1:], axis=0)
    return cold, new, later, first, each


def make_request(folder, x):
    client = certify.Client(certify.Service.load(folder / "service").card)
    client.save(folder / "secret")
    client.encrypt(x).save(folder / "request")
    return median_seconds(lambda: client.evaluation_keys.save(folder / "keys"), 1)


def serve(folder, repeats):
    """Seconds to load the keys and to go from a request's bytes to a reply's, and peak memory."""
    started = time.process_time()
    session = certify.Service.load(folder / "service").session(
        certify.EvaluationKeys.load(folder / "keys")
    )
    loading, request = time.process_time() - started, (folder / "request").read_bytes()

    def answer():
        reply = session.evaluate(certify.Request.from_bytes(request))
        (folder / "reply").write_bytes(reply.to_bytes())

    seconds = median_seconds(answer, repeats)
    # getrusage would include the peak of the process that this one was started from.
    status = Path("/proc/self/status").read_text()
    return loading, seconds, int(status.split("VmHWM:")[1].split()[0]) * 1024


def open_reply(folder):
    return certify.Client.load(folder / "secret").open(certify.Reply.load(folder / "reply"))


def alone(function, *given):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *given).result()


def against(seconds, plain):
    return f" = {seconds / plain:.3f} of TenSEAL" if plain else ""


def report_interactive(folder, report, x, plain):
    cold, new, later, first, each = interactive(folder, x)
    cost = report.exchange
    print(
        f"  interactive: server {later[1]:.3g} s{against(later[1], plain)} (predicted "
        f"{report.seconds:.2g}), client {later[0]:.2g} s; keys {report.key_bytes / 1e6:.1f} MB, "
        f"{cost.query_bytes / 1e6:.1f} MB in {cost.round_trips} round trips\n"
        f"    a new client, both sides and keys included: {new.sum():.3g} s"
        f"{against(new.sum(), plain)}; as a cold server's first, {cold.sum():.3g} s\n"
        f"    memory: {first / 1e6:.0f} MB with one client, {each / 1e6:.0f} MB for each other",
        flush=True,
    )
    return later[1]


def report_one_message(folder, report, x, plain, estimate):
    keygen = alone(make_request, folder, x[0])
    loading, seconds, memory = alone(serve, folder, 3 if report.seconds < 8 else 1)
    verdict = alone(open_reply, folder)
    sizes = [(folder / part).stat().st_size / 1e6 for part in ("request", "reply", "keys")]
    phoenix = estimate and f", {estimate / seconds:,.0f} times under Phoenix's {estimate:,.0f} s"
    print(
        f"  one message: server {seconds:.3g} s{against(seconds, plain)}{phoenix or ''}\n"
        f"    request {sizes[0]:.1f} MB, reply {sizes[1]:.2f} MB, keys {sizes[2]:.0f} MB (made in "
        f"{keygen:.1f} s, loaded in {loading:.1f} s), peak memory {memory / 1e9:.2f} GB; "
        f"label {verdict.label} with {verdict.votes} votes",
        flush=True,
    )
    return seconds


def main():
    parser = arguments(__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=DEFAULT_CASES)
    parser.add_argument("--interactive-only", nargs="*", default=[], metavar="CASE")
    options = parser.parse_args()
    data, tenseal_time = options.data.resolve(), None
    rotation = alone(reference_rotation)
    print(f"reference rotation: {rotation * 1000:.0f} ms", flush=True)
    if any(CASES[case][0] == MNIST for case in options.cases):
        tenseal_time = alone(tenseal_seconds, data)
        print(f"TenSEAL, plain and uncertified: {tenseal_time:.2f} s", flush=True)
    for case in options.cases:
        model, _, phoenix = CASES[case]
        plain = tenseal_time if model == MNIST else None
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            report, x = alone(prepare, data, case, folder)
            print(f"{case}:", flush=True)
            fast = report_interactive(folder, report.interactive, x, plain)
            if case not in options.interactive_only:
                estimate = phoenix and phoenix_seconds(data, phoenix, rotation)
                slow = report_one_message(folder, report, x, plain, estimate)
                keys = report.key_bytes / report.interactive.key_bytes
                print(f"  interactive is {slow / fast:.1f} times faster; keys 1/{keys:.0f}")


if __name__ == "__main__":
    main()
