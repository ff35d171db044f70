"""Users' own kinds of model: agreement with exact counting, encrypted counts, and the costs.

The Adult pipelines are ONNX files in `--cases`. The other two are trained here with scikit-learn.
With `--concrete PYTHON`, that interpreter also times Concrete ML on boosted trees of the same size.
"""

import subprocess
import time
import warnings
from pathlib import Path

import numpy as np
import pandas
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import normalize

from benchmarks.certify.published import arguments
from chary import certify
from chary.core.randomness import Coins
from tests.certify.helpers import rehearsed


def adult(name):
    def load(options):
        calibration = pandas.read_csv(options.cases / "adult_rows.csv")
        names = [*calibration.columns[:2], "weight", *calibration.columns[2:]]
        test = pandas.read_csv(options.data / "adult.test", names=names, skiprows=1)
        return options.cases / f"{name}.onnx", calibration, "age 5, hours 3", test

    return load


def relu(options):
    train, test = (np.load(options.data / f"mnist_{part}.npz") for part in ("train", "test"))
    x, random = (train["x"].reshape(-1, 784) / 255).astype("float32"), np.random.default_rng(0)
    fitted = MLPClassifier([128], random_state=0)
    for _ in range(6):
        noisy = x + 0.5 * random.standard_normal(x.shape, "float32")
        fitted.partial_fit(noisy, train["y"], classes=range(10))
    layers = map(certify.Affine, (weights.T for weights in fitted.coefs_), fitted.intercepts_)
    return certify.Network(layers, ["relu"]), x[:4000], 0.5, test["x"].reshape(-1, 784) / 255


def intents(options):
    """77 of CLINC's intents, on unit vectors from latent semantic analysis."""
    table = pandas.read_csv(options.data / "text/clinc150.csv").sample(frac=1, random_state=0)
    table = table[table["intent"].isin(sorted(set(table["intent"]))[:77])]
    words = TfidfVectorizer().fit_transform(table["text"])
    x = normalize(TruncatedSVD(384, n_iter=2, random_state=0).fit_transform(words))
    fitted = LogisticRegression(C=10, max_iter=40).fit(x[2000:], table["intent"][2000:])
    network = certify.Network([certify.Affine(fitted.coef_, fitted.intercept_)])
    return network, x[2000:6000], 0.05, x[:2000]


MODELS = {name: adult(name) for name in ("adult_relu", "adult_boosting", "adult_forest")}
MODELS |= {"relu": relu, "intents": intents}


def encrypted(service, inputs):
    """The server's CPU seconds, a query's bytes, and how many counts equal rehearsed ones."""
    client = certify.Client(service.card)
    session, seconds, equal = service.session(client.evaluation_keys), [], 0
    for x in inputs:
        noise = service.sampler(Coins(), service.card.samples)
        query, exchange, spent, size = client.query(x), session.exchange(), 0.0, 0
        exchange._noise = noise
        while message := query.message:
            start = time.process_time()
            answer = exchange.answer(message)
            spent, size = spent + time.process_time() - start, size + len(message) + len(answer)
            query.receive(answer)
        seconds.append(spent)
        expected = service.card.verdict(rehearsed(service, x, noise))
        equal += (query.verdict.votes, query.verdict.counts) == (expected.votes, expected.counts)
    return np.median(seconds), size, equal


def main():
    parser = arguments(__doc__)
    parser.add_argument("--cases", type=Path, required=True)
    parser.add_argument(
        "--models", nargs="+", default=["adult_relu", "adult_boosting", "relu", "intents"]
    )
    parser.add_argument("--rehearsed", type=int, default=2000)
    parser.add_argument("--encrypted", type=int, default=20)
    parser.add_argument("--concrete", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.models:
        model, calibration, noise, test = MODELS[name](options)
        service = certify.compile(model, calibration, noise).interactive
        x, radius = (
            service.card.schema.encode(test)[: options.rehearsed],
            service.report.reference_radius,
        )
        comparison = service.compare(x)
        print(
            f"{name} ({service.network.summary}): {len(x):,} inputs, {comparison.overcounts} "
            f"overcounts, {comparison.agreement():.2%} of decisions agree, and "
            f"{comparison.agreement(radius):.2%} at radius {radius:.3g} "
            f"(compile expected {1 - service.report.extra_abstentions:.2%}); "
            f"{np.mean([v.certified for v in comparison.rehearsed]):.1%} certified",
            flush=True,
        )
        if options.encrypted:
            # Half are picked for a split vote, where noise has its best chance to change a count.
            split = [i for i, v in enumerate(comparison.rehearsed) if v.certified and v.votes < 120]
            chosen = list(dict.fromkeys([*split[: options.encrypted // 2], *range(len(x))]))
            seconds, size, equal = encrypted(service, x[chosen[: options.encrypted]])
            print(
                f"  {seconds:.2f} s on the server, {size / 1e6:.1f} MB a query, "
                f"{service.card.key_bytes / 1e6:.1f} MB of keys; "
                f"{equal} of {options.encrypted} encrypted counts equal the rehearsed ones",
                flush=True,
            )
    if options.concrete:
        peer = Path(__file__).with_name("concrete_trees.py")
        subprocess.run([options.concrete, peer, options.cases / "adult_rows.csv"], check=True)


if __name__ == "__main__":
    main()
