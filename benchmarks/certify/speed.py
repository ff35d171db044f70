"""Server CPU time for one prediction, beside TenSEAL's plain inference and Phoenix's estimate.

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
from itertools import pairwise
from pathlib import Path

import numpy as np
import tenseal
import tenseal.sealapi as seal

from benchmarks.certify.published import arguments, compiled, inputs
from chary import certify

MNIST = "mnist_mlp2_gaussian"
CASES = {  # the model, options to compile, and its name among Phoenix's operation counts
    "mnist": (MNIST, {}, "mnist_mlp2"),
    "scores": (MNIST, {"reveal": "scores", "noise": None}, None),
    "counted-scores": (MNIST, {"reveal": "scores"}, "mnist_mlp2"),
    "label": (MNIST, {"reveal": "label"}, "mnist_mlp2"),
    "adult": ("adult_mlp2", {}, "adult_mlp2"),
    "cifar": (None, {}, "cifar_mlp3"),
    "mnist-99": (MNIST, {"agreement": 0.99}, "mnist_mlp2"),
    "uniform": ("mnist_mlp2_uniform", {}, "mnist_mlp2"),
    "mlp3": ("mnist_mlp3", {}, None),
}
DEFAULT_CASES = list(CASES)[:6]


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


def prepare(data, case, folder):
    name, options, _ = CASES[case]
    service, x = compiled(data, name, **options) if name else cifar_service(data)
    client = certify.Client(service.card)
    service.save(folder / "service")
    client.save(folder / "secret")
    client.encrypt(x[0]).save(folder / "request")
    seconds = median_seconds(lambda: client.evaluation_keys.save(folder / "keys"), 1)
    return service.report, seconds, service.network.predict(x[0])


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


def main():
    parser = arguments(__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=DEFAULT_CASES)
    options = parser.parse_args()
    rotation = alone(reference_rotation)
    print(f"reference rotation: {rotation * 1000:.0f} ms", flush=True)
    plain = None
    if any(CASES[case][0] == MNIST for case in options.cases):
        plain = alone(tenseal_seconds, options.data)
        print(f"TenSEAL, plain and uncertified: {plain:.2f} s", flush=True)
    for case in options.cases:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            report, keygen, label = alone(prepare, options.data, case, folder)
            loading, seconds, memory = alone(serve, folder, 3 if report.seconds < 8 else 1)
            verdict = alone(open_reply, folder)
            sizes = [(folder / part).stat().st_size / 1e6 for part in ("request", "reply", "keys")]
        model, _, phoenix = CASES[case]
        line = f"{case}: {seconds:.3g} s (predicted {report.seconds:.3g})"
        if model == MNIST:
            line += f", {seconds / plain:.3g} of TenSEAL ({plain / seconds:.3g} times faster)"
        if phoenix:
            estimate = phoenix_seconds(options.data, phoenix, rotation)
            line += f", {estimate / seconds:,.0f} times faster than Phoenix's estimate"
            line += f" of {estimate:,.0f} s"
        print(
            f"{line}\n  {report.levels} levels, {report.primes} primes; request {sizes[0]:.1f} MB, "
            f"reply {sizes[1]:.2f} MB, keys {sizes[2]:.0f} MB (made in {keygen:.1f} s, loaded in "
            f"{loading:.1f} s), peak memory {memory / 1e9:.2f} GB\n"
            f"  label {verdict.label} with {verdict.votes} votes; unsmoothed label {label}",
            flush=True,
        )


if __name__ == "__main__":
    main()
