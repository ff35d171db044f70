"""Where a query lies: its principal components, and the nearest honest row in them."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.core.types import Flags, Floats, Indices, Singles

DIMENSION = 32
LANDMARKS = 4096
MAX_CLUSTERS = 32
CLUSTER_ROWS = 50
LEAST_CLOSENESS, MAX_CLOSENESS = 0.35, 0.6
_CLOSE_SHARE = 0.01  # of honest rows are that close to another
_SAMPLE_VALUES = 8_000_000
_RUN = 128


class Located(NamedTuple):
    points: NDArray[np.float16]  # 31 principal components, and the length of the rest
    nearest: Indices  # landmark
    far: Singles  # from it


class Geometry(Struct, frozen=True, eq=False, dict=True):
    axes: NDArray[np.float32]  # features x DIMENSION; the last is zero
    landmarks: NDArray[np.float16]  # the points of honest rows
    clusters: NDArray[np.uint8]  # of the landmarks
    closeness: float  # a near-duplicate lies within this share of the way to the nearest landmark

    def __post_init__(self) -> None:
        shaped(self.axes, "axes", None, DIMENSION)
        shaped(self.landmarks, "landmarks", None, DIMENSION)
        shaped(self.clusters, "clusters", len(self.landmarks))
        require(len(self.landmarks), "there is no landmark")
        require(0 <= self.closeness <= MAX_CLOSENESS, "the closeness is out of range")

    @classmethod
    def fit(cls, rows: Singles, numbers: list[int], rng: np.random.Generator) -> Self:
        """From scaled rows in random order. If a table's `numbers` are few, each gets an axis."""
        # Scaled honest values lie within ±1, but for outliers that must not take over an axis.
        sample = rows[: max(200, _SAMPLE_VALUES // rows.shape[1])].clip(-2, 2)
        if len(numbers) <= DIMENSION // 2:  # else a skewed one would vary too little to be kept
            sample[:, numbers] *= 3 / np.maximum(sample[:, numbers].std(axis=0), 1e-3)
        basis = rng.standard_normal((rows.shape[1], 2 * DIMENSION), np.float32)
        for _ in range(3):  # the randomized range finder of Halko, Martinsson and Tropp
            basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
        reduced = sample @ basis
        found = basis @ np.linalg.eigh(reduced.T @ reduced)[1][:, :-DIMENSION:-1]
        axes = np.zeros((rows.shape[1], DIMENSION), np.float32)
        axes[:, : found.shape[1]] = found
        return cls.around(axes, project(rows[:LANDMARKS], axes), rng)

    @classmethod
    def around(cls, axes: Singles, points: NDArray[np.float16], rng: np.random.Generator) -> Self:
        landmarks = np.unique(points, axis=0)
        marks = landmarks.astype(np.float32)
        centres = rng.permutation(marks)[: np.clip(len(marks) // CLUSTER_ROWS, 1, MAX_CLUSTERS)]
        for _ in range(12):  # k-means
            clusters = squared_distances(marks, centres).argmin(axis=1)
            centres = np.array([marks[clusters == c].mean(axis=0) for c in np.unique(clusters)])
        closeness = LEAST_CLOSENESS
        if len(marks) > 2:
            apart = np.partition(squared_distances(marks[:: len(marks) // 512 + 1], marks), 2)
            ratios = np.sqrt(apart[:, 1] / np.maximum(apart[:, 2], 1e-30))
            closeness = float(
                np.clip(np.quantile(ratios, _CLOSE_SHARE), LEAST_CLOSENESS, MAX_CLOSENESS)
            )
        return cls(axes, landmarks, clusters.astype(np.uint8), closeness)

    def locate(self, rows: Singles) -> Located:
        return self.place(project(rows, self.axes))

    def place(self, points: NDArray[np.float16]) -> Located:
        marks, lifted = self._search
        places = points.astype(np.float32)
        extended = np.column_stack([places, np.ones(len(places), np.float32)])
        nearest = np.empty(len(places), np.intp)
        for start in range(0, len(places), _RUN):
            nearest[start : start + _RUN] = (extended[start : start + _RUN] @ lifted).argmin(axis=1)
        return Located(points, nearest, np.linalg.norm(places - marks[nearest], axis=1))

    def filled(self, rows: Singles, absent: Flags) -> Singles:
        """With the `absent` features taken from the landmark that the others lie nearest to."""
        marks, axes = self._search[0], self.axes[~absent]
        lengths = np.einsum("ij,ij->i", marks @ (axes.T @ axes), marks)
        points, rows = rows[:, ~absent] @ axes, rows.copy()
        for start in range(0, len(rows), _RUN):
            nearest = (lengths - 2 * points[start : start + _RUN] @ marks.T).argmin(axis=1)
            rows[start : start + _RUN, absent] = marks[nearest] @ self.axes[absent].T
        return rows

    def offset(self, point: NDArray[np.float16], other: NDArray[np.float16]) -> Singles:
        """How two points differ, feature by feature."""
        return self.axes @ (point.astype(np.float32) - other)

    def residual(self, row: Singles) -> Singles:
        return row - self.axes @ (row @ self.axes)

    @cached_property
    def _search(self) -> tuple[Singles, Singles]:
        """The landmarks, and the matrix that takes (point, 1) to |mark|² - 2 point·mark."""
        marks = self.landmarks.astype(np.float32)
        return marks, np.vstack([-2 * marks.T, (marks**2).sum(axis=1)])


def project(rows: Singles, axes: Singles) -> NDArray[np.float16]:
    points = rows @ axes
    whole, kept = np.einsum("ij,ij->i", rows, rows), np.einsum("ij,ij->i", points, points)
    # The 0.1% that is given up is far above the rounding error of this difference.
    points[:, -1] = np.sqrt(np.maximum(0.999 * whole - kept, 0))
    return as_points(points)


def as_points(points: Singles) -> NDArray[np.float16]:
    return points.clip(-6e4, 6e4).astype(np.float16)


def squared_distances(these: NDArray[np.floating], those: NDArray[np.floating]) -> Floats:
    left, right = np.asarray(these, np.float64), np.asarray(those, np.float64)
    squares: Floats = left @ (-2 * right.T)
    squares += np.einsum("ij,ij->i", right, right)
    squares += np.einsum("ij,ij->i", left, left)[:, None]
    return np.maximum(squares, 0, out=squares)
