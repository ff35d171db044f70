"""VarDetect (Pal et al. 2021): do a client's latest queries encode like honest ones?"""

from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.core.types import Singles
from chary.monitor.detectors.interface import Alarm, Context, Honest, Reading, checkpoints
from chary.monitor.detectors.published.autoencoder import (
    HIDDEN,
    LATENT,
    encode,
    outliers,
    train_encoder,
)
from chary.monitor.features.parts import Part, part_starts
from chary.monitor.features.queries import Queries
from chary.monitor.options import Recipe

WINDOW = 100
WIDTHS = (1, 5, 10, 15, 20)
PERIOD = 25
TRIAL_WINDOWS = 200


class VarDetectHistory(Struct, frozen=True, eq=False, tag="vardetect"):
    latents: NDArray[np.float32]
    evidence: float

    def __post_init__(self) -> None:
        shaped(self.latents, "latents", None, LATENT)


class VarDetect(Struct, frozen=True, eq=False, tag="vardetect"):
    encoder: list[NDArray[np.float32]]
    reference: NDArray[np.float32]
    threshold: float

    @classmethod
    def fit(cls, honest: Honest, recipe: Recipe, rng: np.random.Generator) -> Self:
        rows = rng.permutation(honest.fitting.queries.rows).clip(-2, 2)
        encoder = train_encoder(rows, rng)
        reference = encode(encoder, rows[:WINDOW])
        if recipe.threshold:
            return cls(encoder, reference, recipe.threshold)
        latents = encode(encoder, honest.ranked.queries.rows)
        usual = max(
            discrepancy(rng.choice(latents, WINDOW), reference) for _ in range(TRIAL_WINDOWS)
        )
        blends = outliers(rows[-WINDOW:], rows.min(axis=0), rows.max(axis=0), rng)
        unusual = discrepancy(encode(encoder, blends), reference)
        # Between the worst honest window and the outliers, since a client has many windows.
        return cls(encoder, reference, max(1.25 * usual, (usual * unusual) ** 0.5))

    def score(self, queries: Queries) -> Queries:
        return queries

    def check(self, parts: tuple[Part, ...], groups: int) -> None:
        features = part_starts(parts)[-1]
        require(0 < self.threshold < np.inf, "VarDetect's threshold must be positive.")
        shapes = [(features, HIDDEN), (HIDDEN,), (HIDDEN, LATENT), (LATENT,)]
        require(len(self.encoder) == len(shapes), "the encoder has the wrong layers")
        for part, shape in zip(self.encoder, shapes, strict=True):
            shaped(part, "the encoder", *shape)
        shaped(self.reference, "reference", None, LATENT)
        require(len(self.reference), "the reference is empty")

    def update(
        self, history: VarDetectHistory | None, queries: Queries, context: Context
    ) -> Reading:
        history = history or VarDetectHistory(self.reference[:0], 0.0)
        latents = np.concatenate([history.latents, encode(self.encoder, queries.rows)])
        evidence = history.evidence
        for count in checkpoints(context.earlier, queries.size, PERIOD):
            if (end := len(history.latents) + count) >= WINDOW:
                evidence = discrepancy(latents[end - WINDOW : end], self.reference) / self.threshold
                if evidence >= 1:
                    reason = "its latest queries encode unlike honest traffic"
                    return Reading(None, evidence, Alarm(count - 1, reason))
        return Reading(VarDetectHistory(latents[-WINDOW:].copy(), evidence), evidence)


def discrepancy(sample: Singles, reference: Singles) -> float:
    """The maximum mean discrepancy under a sum of Gaussian kernels."""
    from scipy.spatial.distance import pdist, squareform

    apart = pdist(np.concatenate([sample, reference]), "sqeuclidean").astype(np.float32)
    kernel = squareform(sum(np.exp(apart * (-0.5 / width**2)) for width in WIDTHS))
    np.fill_diagonal(kernel, len(WIDTHS))
    signs = np.repeat([1 / len(sample), -1 / len(reference)], [len(sample), len(reference)])
    return float(max(signs @ kernel @ signs, 0) ** 0.5)
