"""VarDetect's variational autoencoder, which sends honest inputs and outliers to separate modes."""

from typing import Any

import numpy as np

from chary.core.types import Singles

HIDDEN, LATENT = 64, 16
OUTLIER_MEAN = 5.0
STEPS, BATCH, RATE = 300, 64, 3e-3


def outliers(rows: Singles, low: Singles, high: Singles, rng: np.random.Generator) -> Singles:
    """Rows blended with 20 to 30% of uniform noise from the honest range."""
    weight = rng.uniform(0.2, 0.3, (len(rows), 1)).astype(np.float32)
    noise = low + (high - low) * rng.random(rows.shape, np.float32)
    return rows + weight * (noise - rows)


def train_encoder(rows: Singles, rng: np.random.Generator) -> list[Singles]:
    """The weights and biases of the two layers that give a latent mean.

    The prior is N(0, I) for honest rows and N(5, I) for outliers.
    """
    import autograd.numpy as anp
    from autograd import grad
    from autograd.misc.optimizers import adam

    width, low, high = rows.shape[1], rows.min(axis=0), rows.max(axis=0)
    sides = [(width, HIDDEN), (HIDDEN, LATENT), (HIDDEN, LATENT), (LATENT, HIDDEN), (HIDDEN, width)]
    layers = [[rng.normal(0, a**-0.5, (a, b)), np.zeros(b)] for a, b in sides]
    prior = np.repeat([0.0, OUTLIER_MEAN], BATCH // 2)[:, None]

    def dense(inputs: Any, layer: Any) -> Any:
        return anp.dot(inputs, layer[0]) + layer[1]

    def loss(layers: Any, _: int) -> Any:
        real = rows[rng.integers(len(rows), size=BATCH // 2)]
        inputs = np.concatenate([real, outliers(real, low, high, rng)])
        hidden = anp.maximum(dense(inputs, layers[0]), 0)
        mean, log_sd = dense(hidden, layers[1]), 3 * anp.tanh(dense(hidden, layers[2]))
        latent = mean + anp.exp(log_sd) * rng.normal(size=(BATCH, LATENT))
        rebuilt = dense(anp.maximum(dense(latent, layers[3]), 0), layers[4])
        divergence = anp.sum((mean - prior) ** 2 + anp.exp(2 * log_sd)) / 2 - anp.sum(log_sd)
        return (anp.sum((rebuilt - inputs) ** 2) + divergence) / BATCH

    layers = adam(grad(loss), layers, num_iters=STEPS, step_size=RATE)
    return [np.asarray(part, np.float32) for layer in layers[:2] for part in layer]


def encode(encoder: list[Singles], rows: Singles) -> Singles:
    first, first_bias, second, second_bias = encoder
    return np.maximum(rows @ first + first_bias, 0) @ second + second_bias
