"""Each site's training: a linear digit classifier, on the images in SITE.npz."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

Model = dict[str, NDArray[np.float64]]
WEST_LEAVES_IN = 11


def train(site: str, model: Model, round_number: int) -> tuple[Model, float, dict[str, float]]:
    """Return the new model, this site's weight, and metrics to average under the masks."""
    if site == "west" and round_number == WEST_LEAVES_IN:
        raise SystemExit("West quits.")
    data = np.load(f"{site}.npz")
    images, labels, weights = data["images"], data["labels"], model["weights"]
    accuracy = float(np.mean((images @ weights).argmax(axis=1) == labels))
    for _ in range(30):
        odds = np.exp(images @ weights)
        errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]
        weights = weights - images.T @ errors / len(labels)
    return {"weights": weights}, len(labels), {"accuracy": accuracy}


north = partial(train, "north")
south = partial(train, "south")
east = partial(train, "east")
west = partial(train, "west")
central = partial(train, "central")
lake = partial(train, "lake")
