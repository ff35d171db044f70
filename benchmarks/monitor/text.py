"""Customers and thieves of a text model, on CLINC150. Half calibrates, with no predictions."""

from time import process_time

import numpy as np
import pandas as pd

from benchmarks.monitor.data import parser
from chary import monitor

LENGTH, RUNS = 50, 20

if __name__ == "__main__":
    folder, rng = parser(__doc__).parse_args().data / "text", np.random.default_rng(0)
    queries = pd.read_csv(folder / "clinc150.csv").sample(frac=1, random_state=rng)
    past, later = queries[: len(queries) // 2], queries[len(queries) // 2 :]
    start = process_time()
    watch = monitor.calibrate(past.text)
    print(f"Calibration: {(process_time() - start) / len(past) * 1e3:.1f} ms of CPU a text.")
    for key in ("domain", "intent"):
        found = [watch.observe(name, own.text) for name, own in later.groupby(key)]
        print(f"Customers of one {key}: {sum(s.alarm for s in found)} of {len(found)} flagged.")

    words, sentences = " ".join(past.text).split(), folder / "wikipedia_sentences.txt"
    articles = sentences.read_text().splitlines()
    for name, draw in {
        "Wikipedia sentences": lambda: articles[rng.integers(len(articles))],
        "Word salad": lambda: " ".join(words[n] for n in rng.integers(len(words), size=8)),
        "Shuffled queries": lambda: " ".join(
            rng.permutation(later.text.iloc[rng.integers(len(later))].split())
        ),
    }.items():
        runs = ([draw() for _ in range(LENGTH)] for _ in range(RUNS))
        alarms = [watch.using().observe("thief", texts).alarm_at or np.inf for texts in runs]
        timing = f"median {np.median(alarms):g}, latest {max(alarms):g}"
        print(f"{name}: {np.isfinite(alarms).sum()} of {RUNS} flagged; {timing}.")
