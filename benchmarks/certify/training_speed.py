"""`certify.train` beside scikit-learn's MLPClassifier, for each row that goes through the network.

In an epoch the peer sees each row once, without noise. Chary sees two noisy copies of it.
"""

import time
import warnings

import numpy as np
from sklearn.neural_network import MLPClassifier

from chary.certify import train

EPOCHS = 10


def main():
    warnings.simplefilter("ignore")
    for rows, inputs, classes in ((20_000, 14, 2), (2000, 50, 3), (5000, 784, 10)):
        x = np.random.default_rng(0).normal(size=(rows, inputs))
        y = x[:, :classes].argmax(axis=1)
        start = time.process_time()
        train(x, y, noise=0.2, epochs=EPOCHS, held_out=0)
        middle = time.process_time()
        MLPClassifier((32,), batch_size=128, max_iter=EPOCHS, tol=0).fit(x, y)
        ratio = (time.process_time() - middle) / (middle - start)
        print(
            f"{inputs}-32-{classes} on {rows:,} rows: {ratio:.2f} times the peer's speed for an "
            f"epoch, and {2 * ratio:.2f} for a noisy row"
        )


if __name__ == "__main__":
    main()
