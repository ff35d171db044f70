"""Many small effects beside ridge regression, and the CPU time of large tables and lists."""

import argparse
import resource
import time

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

from chary import covert


def additive(runs):
    print("effects | rows | Chary | ridge")
    rng = np.random.default_rng()
    for count in (41, 100, 200, 400):
        scores = []
        for _ in range(runs):
            sizes, study = rng.normal(size=count), covert.design(count, 2 * count)
            fresh = rng.integers(0, 2, (1000, count))
            seen, actual = (
                rows @ sizes + rng.normal(0, 0.1 * count**0.5, len(rows))
                for rows in (study.sheets[0], fresh)
            )
            ridge = RidgeCV(np.logspace(-3, 3, 13)).fit(study.sheets[0].astype(float), seen)
            models = study.analyze([seen]), ridge
            scores.append([r2_score(actual, model.predict(fresh)) for model in models])
        print(count, 2 * count, *(f"{s:.3f}" for s in np.mean(scores, 0)), sep=" | ", flush=True)


def large():
    rng = np.random.default_rng(0)
    sizes = rng.normal(size=(6, 10))
    codes = np.indices([10] * 6).reshape(6, -1)
    columns = {f"f{at}": np.array([*"abcdefghij"])[column] for at, column in enumerate(codes)}

    def bench(rows):
        hidden = sizes[np.arange(6), rows].sum(axis=1)
        return np.tanh(hidden / 2) + rng.normal(0, 0.1, len(rows))

    def timed(what, work):
        start, result = time.process_time(), work()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{what}: {time.process_time() - start:.1f} s, peak {peak:.2f} GB", flush=True)
        return result

    space = timed("read a million candidates", lambda: covert.define(candidates=columns))
    study = timed("design 384 of them", lambda: covert.design(space, 384))
    finding = timed("analyze 384 rows", lambda: study.analyze([bench(study.sheets[0])]))
    timed("suggest 24 of the million", lambda: finding.suggest(24))
    large = covert.design(space, 5000)
    finding = timed("analyze 5,000 rows", lambda: large.analyze([bench(large.sheets[0])]))
    timed("the best 10 of the million by those", finding.best)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["additive", "large"])
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    large() if arguments.job == "large" else additive(arguments.runs)


if __name__ == "__main__":
    main()
