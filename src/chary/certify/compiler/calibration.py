"""What the calibration data say: the input box, the logits' range, and what a schedule costs.

Nothing here bears on soundness. A poor calibration costs abstentions, never a wrong certificate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chary.certify.compiler.lowering import LogitRange, centring
from chary.certify.folds.proof import Schedule
from chary.certify.model.network import Affine
from chary.certify.protocol.inputs import Box
from chary.certify.smoothing.noise import Noise
from chary.core.randomness import Coins
from chary.core.types import Floats

BOX_WIDENING = 4
FEW_ROWS = 100
MOST_PAIRED = 22  # classes; with more, one is chosen first and only its margins are counted
_MOST_LOGITS = 1 << 24
_MOST_SAMPLES = 2048
_WORK = 1.5e9  # multiplications to spend on the noisy forward passes
_CHUNK = 1 << 18  # values at a time
_PRIOR_ROWS = 30  # the weight of the rule of thumb against the measured rows


def public_coins() -> Coins:
    """Calibration noise is no secret. A fixed stream makes compiling repeatable."""
    return Coins.from_key(bytes(32))


def default_box(x: Floats, noise: Noise | None, binary: NDArray[np.bool_]) -> Box:
    """The calibration range, rounded and widened fourfold on each side. Flags stay 0 to 1."""
    low, high = x.min(axis=0), x.max(axis=0)
    whole = high.max() - low.min()
    if not binary.any() and (len(x) < 3 or np.median(high - low) >= whole / 4):
        # Pixels share one scale, though a corner may be dark in every calibration image.
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    spans = np.maximum(high - low, noise.deviations(len(low)) if noise else 0.0)
    spans = np.where(spans > 0, spans, np.maximum(np.abs(low), 1.0))
    # The card is public, and the widening can be undone. So first round the range outwards, in
    # steps of at least half its width: 17 to 103 becomes 0 to 150.
    decades = 10 ** np.floor(np.log10(spans / 2))
    multiples = np.array([1.0, 2.0, 5.0, 10.0])
    steps = decades * multiples[np.searchsorted(multiples[:-1], spans / 2 / decades)]
    low, high = np.floor(low / steps) * steps, np.ceil(high / steps) * steps
    spans = np.maximum(high - low, 2 * steps)
    low, high = low - BOX_WIDENING * spans, high + BOX_WIDENING * spans
    return Box(np.where(binary, 0.0, low), np.where(binary, 1.0, high))


def spread_rows(x: Floats, count: int) -> Floats:
    """At most `count` rows, taken evenly, since files are often sorted by class."""
    return np.asarray(x[np.linspace(0, len(x) - 1, min(count, len(x))).astype(int)])


def typical_inputs(x: Floats, noise: Noise | None) -> Floats:
    rows = np.resize(spread_rows(x, 1024), (1024, x.shape[1]))
    return rows + noise.sample(public_coins(), *rows.shape) if noise else rows


@dataclass(frozen=True, eq=False)
class Trial:
    """The network's centred logits, by row and sample, and each hidden layer's greatest energy."""

    logits: NDArray[np.float32]
    energies: list[float]
    logit_size: float


def run_trial(
    layers: tuple[Affine, ...],
    box: Box,
    x: Floats,
    noise: Noise | None,
    samples: int,
    finish: Callable[[Floats], Floats] | None = None,
) -> Trial:
    """`layers` take scaled inputs and have squares between them, unless `finish` runs the rest."""
    samples = min(samples, _MOST_SAMPLES)
    work = 300 + sum(layer.weights.size + 8 * layer.inputs for layer in layers[1:])
    most = min(_WORK / work, _MOST_LOGITS / layers[-1].outputs) / samples
    rows = spread_rows(x, max(256, int(most)))
    first, centred = layers[0](box.scaled(rows)), centring(layers[-1].outputs)
    coins, draw = public_coins(), noise and noise.through(layers[0].weights / box.half_widths)
    logits = np.empty((len(rows), samples, len(centred)), np.float32)
    energies, squares = [0.0] * (len(layers) - 1), 0.0
    step = max(1, min(_CHUNK // (samples * first.shape[1]), len(rows) // 64))
    for start in range(0, len(rows), step):
        # The rows of a chunk share their noise, which costs less and estimates as well.
        values = first[start : start + step, None] + (draw(coins, samples) if draw else 0.0)
        values = values.reshape(-1, first.shape[1])
        values = finish(values) if finish else values
        for index, layer in enumerate(() if finish else layers[1:]):
            values *= values
            energies[index] = max(energies[index], float(values.sum(axis=1).max()))
            values = layer(values)
        squares += float(np.vdot(values, values)) / values.shape[1]
        logits[start : start + step] = (values @ centred.T).reshape(-1, samples, len(centred))
    return Trial(logits, energies, math.sqrt(squares / (len(rows) * samples)) or 1.0)


@dataclass(frozen=True, eq=False)
class Choice:
    """A schedule with its best range, and the decisions that they cost on the calibration rows."""

    schedule: Schedule
    bounds: LogitRange
    most_doubt: float
    expected_loss: float
    rows: int
    out_of_range: int
    lost: int


class Calibration:
    """Estimates how often a schedule decides otherwise than exact counting.

    A decision is lost when the guard trips, or when near-ties take a count below `needed`, which
    is a share of the samples. A wider range trades the first for the second.
    """

    def __init__(self, trial: Trial, needed: float, samples: int, most_doubt: float) -> None:
        logits, self._most_doubt = trial.logits, most_doubt
        self._rows, self._samples, classes = logits.shape
        lowest, highest = logits.min(axis=1).astype(float), logits.max(axis=1).astype(float)
        self._bounds = _shape_of_range(lowest, highest)
        excess = np.maximum(lowest / self._bounds.low, highest / self._bounds.high).max(axis=1)
        # The extremes of more samples than the trial drew grow as the root of their logarithm.
        growth = math.sqrt(math.log(samples + 1) / math.log(self._samples + 1))
        self._excess = np.sort(np.maximum(excess, 1e-6)) * growth
        top = np.log(self._excess[-max(10, self._rows // 100) :])
        self._tail = max(float(np.mean(top - top[0])), 0.02 + 0.4 / math.sqrt(self._rows))

        self._needed = math.ceil(needed * self._samples)
        width = max(int(samples > 1), round(min(0.04, (1 - needed) / 2) * self._samples))
        self._thresholds = np.arange(
            self._needed - width, min(self._needed + width, self._samples) + 1
        )
        winners = logits.argmax(axis=2)
        counts = np.stack([(winners == label).sum(axis=1) for label in range(classes)], axis=1)
        rows = np.flatnonzero(counts.max(axis=1) >= self._thresholds[0])
        self._counts = counts.max(axis=1)[rows]
        margins = logits[rows] @ self._bounds.margins()[counts.argmax(axis=1)[rows]].mT.astype(
            np.float32
        )
        self._margins, self._least = margins, margins.min(axis=2)
        # Where noise moves few logits, as in trees, near-ties go by the spread from row to row.
        deviations = np.maximum(logits.std(axis=1), logits[:, 0].std(axis=0) / 10)
        spreads = deviations.mean(axis=1) / self._bounds.pair_ranges().mean()
        self._noisiness = max(float(np.median(spreads)), 1e-9)

    def best_for(self, schedule: Schedule) -> Choice:
        quantiles = np.quantile(self._excess, [0.9, 0.97, 0.99, 0.997, 0.999, 1.0])
        beyond = self._excess[-1] * np.exp(self._tail * np.array([1.0, 2.0, 4.0]))
        choices = [self._try(schedule, reach) for reach in np.append(quantiles * 1.001, beyond)]
        return min(choices, key=lambda choice: choice.expected_loss)

    def _try(self, schedule: Schedule, reach: float) -> Choice:
        stretch = reach * schedule.guard / schedule.quiet
        tripped = int((self._excess > reach).sum())
        unseen = min(1.0, (self._excess[-1] / reach) ** min(1 / self._tail, 50))
        # Room for the doubt widens the range that the margins are scaled by.
        widened = stretch + self._most_doubt / self._bounds.pair_ranges().mean()
        votes = self._votes(schedule, widened)
        lost = (self._counts[:, None] >= self._thresholds) & (votes[:, None] < self._thresholds)
        # With few rows, go by the share of a borderline input's samples that are near-ties.
        rule = min(1.0, 0.2 * schedule.margin * widened / self._noisiness)
        near_ties = (lost.sum() / len(self._thresholds) + _PRIOR_ROWS * rule) / (
            self._rows + _PRIOR_ROWS
        )
        return Choice(
            schedule,
            self._bounds.stretched(stretch),
            self._most_doubt,
            min(1.0, float(near_ties + (tripped + unseen) / (self._rows + 1))),
            self._rows,
            tripped,
            int(((self._counts >= self._needed) & (votes < self._needed)).sum()),
        )

    def _votes(self, schedule: Schedule, stretch: float) -> Floats:
        """Clear wins all score about the same, so only the other samples go through the folds."""
        unclear = self._least < schedule.margin * stretch

        def score(margins: NDArray[np.float32]) -> Floats:
            scaled = np.ones((len(margins), schedule.rivals))  # a chosen class beats itself by 1
            scaled[:, : margins.shape[1]] = np.clip(margins.astype(float) / stretch, -1, 1)
            return schedule.score(scaled)

        some_clear = self._margins[:64][~unclear[:64]][:1024]
        clear = float(score(some_clear).mean()) if len(some_clear) else 1.0
        scores = np.bincount(unclear.nonzero()[0], score(self._margins[unclear]), len(unclear))
        return np.asarray(np.ceil(scores + clear * (~unclear).sum(axis=1) - 0.01))


def _shape_of_range(lowest: Floats, highest: Floats) -> LogitRange:
    """Bounds that most rows keep, class by class if there are rows enough to tell them apart."""
    rows, classes = lowest.shape
    if rows < 50 * classes or classes > MOST_PAIRED:
        size = np.full(classes, max(-lowest.min(), highest.max(), 1e-300))
        return LogitRange(-size, size)
    tail = max(0.005, 5 / rows)
    low, high = np.quantile(lowest, tail, axis=0), np.quantile(highest, 1 - tail, axis=0)
    floor = max(-low.min(), high.max(), 1e-300) / 4
    return LogitRange(np.minimum(low, -floor), np.maximum(high, floor))
