"""A log is scanned, and then the audit shows the thief that no monitor sees."""

import json
from pathlib import Path

import numpy as np

from chary.cli.demo.stage import Demo

BITS = 128
TREE = '''"""A decision tree with a deep XOR: no five of its bits tell anything of it."""


def predict(x):
    return (x[:, :5].sum(axis=1) + (x[:, 5:8].sum(axis=1) >= 2)).astype(int) % 2
'''


def run(demo: Demo) -> None:
    rng = np.random.default_rng(0)
    _write_logs(rng)
    demo.say(
        "An API reads handwritten digits. honest.jsonl is its past traffic. In today.jsonl, "
        "one of four clients sends noise, and another sends noisy copies of a few digits."
    )
    demo.command("monitor calibrate honest.jsonl --out digits.monitor")
    demo.command("monitor scan digits.monitor today.jsonl")

    Path("tree.py").write_text(TREE)
    np.savez_compressed("traffic.npz", x=rng.integers(2, size=(3000, BITS), dtype=np.uint8))
    demo.say(
        f"Now the limit. tree.py is a decision tree on {BITS} bits, whose honest traffic is "
        "uniform. The audit plays thieves against all four monitors."
    )
    demo.command(
        "monitor audit tree.py:predict traffic.npz --queries 1200 --design-queries 5000 --trials 2"
    )
    demo.say(
        "Compare the first row with the last. Honest queries teach standard learners nothing. "
        "The masked design looks the same to every monitor, yet it can copy the tree. "
        "Only a query budget limits it."
    )


def _write_logs(rng: np.random.Generator) -> None:
    from sklearn.datasets import load_digits
    from sklearn.linear_model import RidgeClassifier

    digits, labels = load_digits(return_X_y=True)
    model = RidgeClassifier().fit(digits, labels)
    past, ann, bob, seeds = np.split(rng.permutation(digits), [1500, 1640, 1790])
    copies = rng.choice(seeds, 150) + rng.integers(-1, 2, (150, 64))
    logs = {
        "honest.jsonl": {"past customers": past},
        "today.jsonl": {
            "ann": ann,
            "bob": bob,
            "noise": rng.integers(17, size=(150, 64)),
            "copies": copies.clip(0, 16),
        },
    }
    for name, clients in logs.items():
        lines = (
            json.dumps({"client": client, "pixels": row, "prediction": label}) + "\n"
            for client, rows in clients.items()
            for row, label in zip(
                rows.astype(int).tolist(), model.predict(rows).tolist(), strict=True
            )
        )
        Path(name).write_text("".join(lines))
