"""The two short forms of a query: a point for distances, and a sketch to share across accounts."""

import math
from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.core.compiled import compiled
from chary.monitor.detectors.default.betting import DIMENSION

SKETCH_BITS = 128
STEPS_PER_SD = 1024  # so a 16-bit coordinate reaches 32 of the widest standard deviations
_SAMPLE_VALUES = 8_000_000


class Projection(Struct, frozen=True, eq=False):
    """A point is 31 principal components and the length of the rest, in whole `step`s.

    A sketch is the signs of 128 random projections, so the Hamming distance between two sketches
    grows with the angle between their queries. Folding first makes it cheap at any width.
    """

    axes: NDArray[np.float32]
    step: float
    signs: NDArray[np.float32]
    rotation: NDArray[np.float32]

    def __post_init__(self) -> None:
        shaped(self.axes, "axes", None, DIMENSION)
        shaped(self.signs, "signs", len(self.axes))
        shaped(self.rotation, "rotation", SKETCH_BITS, SKETCH_BITS)
        require(1e-30 < self.step < 1e30, "the step is out of range")

    @classmethod
    def fit(cls, rows: NDArray[np.float32], rng: np.random.Generator) -> Self:
        from sklearn.utils.extmath import randomized_svd

        width = rows.shape[1]
        # Scaled honest values lie within ±1, but for outliers that must not take over an axis.
        sample = rows[: max(200, _SAMPLE_VALUES // width)].clip(-2, 2)
        count = min(DIMENSION - 1, *sample.shape)
        _, lengths, found = randomized_svd(sample, count, random_state=rng.integers(1 << 31))
        axes = np.zeros((width, DIMENSION), np.float32)
        axes[:, :count] = found.T
        spread = max(lengths[0], np.linalg.norm(sample) / 8, 1e-9) / np.sqrt(len(sample))
        rotation = np.linalg.qr(rng.normal(size=(SKETCH_BITS, SKETCH_BITS)))[0]
        signs = rng.choice(np.array([-1, 1], np.float32), width)
        return cls(axes, float(spread / STEPS_PER_SD), signs, rotation.astype(np.float32))

    def apply(self, rows: NDArray[np.float32]) -> tuple[NDArray[np.int16], NDArray[np.uint64]]:
        points, folded = _reduce(rows, rows @ self.axes, self.signs.copy(), self.step)
        return points, np.packbits(folded @ self.rotation > 0, axis=1).view(np.uint64)


@compiled(fastmath=True)
def _reduce(
    rows: NDArray[np.float32],
    components: NDArray[np.float32],
    signs: NDArray[np.float32],
    step: float,
) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
    count, width = rows.shape
    points = np.empty((count, DIMENSION), np.int16)
    folded = np.zeros((count, SKETCH_BITS), np.float32)
    for row in range(count):
        values, fold, place = rows[row], folded[row], components[row]
        whole = kept = np.float32(0)
        for column in range(width):
            whole += values[column] * values[column]
        for axis in range(DIMENSION):
            kept += place[axis] * place[axis]
        # The 0.1% that is given up is far above the rounding error of this difference.
        place[DIMENSION - 1] = math.sqrt(max(float(0.999 * whole - kept), 0.0))
        for axis in range(DIMENSION):
            steps: float = place[axis] * (1 / step)
            points[row, axis] = round(min(max(steps, -32767.0), 32767.0))
        for start in range(0, width, SKETCH_BITS):
            part, flips = values[start : start + SKETCH_BITS], signs[start : start + SKETCH_BITS]
            for column in range(len(part)):
                fold[column] += part[column] * flips[column]
    return points, folded
