"""The monitor's file, and the conversion of its first version."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.core.stored import Kind, Migration
from chary.monitor.calibration.learned import Calibration, HeldOut, Preparer
from chary.monitor.detectors.default import sketches
from chary.monitor.detectors.default.cells import Cells
from chary.monitor.detectors.default.detector import KEPT, Segmented
from chary.monitor.detectors.default.edits import Marker
from chary.monitor.detectors.default.geometry import DIMENSION, LANDMARKS, Geometry, as_points
from chary.monitor.detectors.default.scoring import Scorer
from chary.monitor.detectors.default.segments import Segments
from chary.monitor.detectors.published.extraction import ExtractionMonitor
from chary.monitor.detectors.published.prada import Prada
from chary.monitor.detectors.published.vardetect import VarDetect
from chary.monitor.features.mapping import Mapping
from chary.monitor.features.outcomes import Outcomes
from chary.monitor.features.parts import MAX_CELLS, Part, field_parts
from chary.monitor.features.queries import Scaler
from chary.monitor.options import LEAST_FALSE_ALARM

_UNSURE, _MISSING = 2, 3  # among the five scores of version 1
_RARE = 0.02


class ScalerV1(Struct, frozen=True, eq=False):
    centre: NDArray[np.float32]
    gain: NDArray[np.float32]
    extremes: NDArray[np.float32]
    keys: NDArray[np.uint64]


class ProjectionV1(Struct, frozen=True, eq=False):
    axes: NDArray[np.float32]
    step: float  # the unit of a point's coordinates
    signs: NDArray[np.float32]
    rotation: NDArray[np.float32]


class RankingV1(NamedTuple):
    """Honest rows, class by class. Within a class, each score is sorted on its own."""

    landmarks: NDArray[np.float32]
    landmark_starts: NDArray[np.int64]
    points: NDArray[np.float32]
    starts: NDArray[np.int64]
    scores: NDArray[np.float32]
    prints: NDArray[np.uint32]
    sketches: NDArray[np.uint64]
    own_gates: NDArray[np.float32]
    other_gates: NDArray[np.int64]


class DefaultV1(Struct, frozen=True, eq=False, tag="default"):
    projection: ProjectionV1
    ranking: RankingV1
    false_alarm: float
    tolerance: float


class CalibrationV1(Struct, frozen=True, eq=False):
    id: str
    mapping: Mapping
    scaler: ScalerV1
    outcomes: Outcomes
    detector: DefaultV1 | Prada | ExtractionMonitor | VarDetect
    rows: int
    whole_log: bool = True
    held_out: HeldOut | None = None


def _upgrade(old: CalibrationV1) -> Calibration:
    scaler, detector = Scaler(old.scaler.centre, old.scaler.gain), old.detector
    require(old.mapping.width == scaler.width, "the mapping has the wrong width")
    parts: list[Part] = []
    gaps: list[tuple[float, float]] = []
    missing, gain = 0.0, scaler.gain.copy()
    if isinstance(detector, DefaultV1):
        _check(detector, scaler.width, len(old.outcomes.classes))
        missing = float(np.mean(detector.ranking.scores[_MISSING] > 0))
    for (field, span), part in zip(old.mapping.spans, field_parts(old.mapping), strict=True):
        if field.kind == "vector" and field.width <= MAX_CELLS:
            parts += [Part(f"{field.name}[{n}]", "number", 1) for n in range(field.width)]
        else:
            parts.append(part)
        usual = missing, 0.0
        if field.kind == "category":  # a one-hot feature's centre is its frequency
            shares = scaler.centre[span].tolist()
            usual = dict(zip(field.categories, shares, strict=False)).get("", 0), shares[-1]
            if isinstance(detector, DefaultV1):
                # No segment can vouch for a rare category's customers, so it must not count.
                gain[span] *= scaler.centre[span] >= _RARE
        gaps += [usual] * (len(parts) - len(gaps))
    preparer = Preparer(Scaler(scaler.centre, gain), old.outcomes, tuple(parts))
    if isinstance(detector, DefaultV1):
        shaped(old.scaler.keys, "keys", scaler.width)
        marker = Marker.of(preparer.parts, old.scaler.keys.astype(np.uint32))
        converted = _segmented(detector, preparer, marker)
    return Calibration(
        old.id,
        old.mapping,
        preparer,
        converted if isinstance(detector, DefaultV1) else detector,
        np.array(gaps, np.float32).clip(1e-3, 1),
        old.rows,
        old.whole_log,
        old.held_out,
    )


def _check(old: DefaultV1, width: int, groups: int) -> None:
    ranking = old.ranking
    require(LEAST_FALSE_ALARM <= old.false_alarm < 1, "false_alarm is out of range")
    require(1e-30 < old.projection.step < 1e30, "the step is out of range")
    shaped(old.projection.axes, "axes", width, DIMENSION)
    for points, starts, least in (
        (ranking.landmarks, ranking.landmark_starts, 1),
        (ranking.points, ranking.starts, 0),
    ):
        shaped(starts, "starts", groups + 1)
        in_range = starts[0] == 0 < starts[-1] and np.diff(starts).min() >= least
        require(in_range and np.diff(starts).max() <= 1024, "a group's size is out of range")
        shaped(points, "points", DIMENSION, starts[-1])
    shaped(ranking.scores, "scores", 5, ranking.starts[-1])
    shaped(ranking.sketches, "sketches", ranking.starts[-1], 2)


def _segmented(old: DefaultV1, preparer: Preparer, marker: Marker) -> Segmented:
    """The file has the points of honest rows but not their fields, so the segments are its classes
    and clusters. It kept a sample of each class, so the bound is proven for classes alone."""
    ranking, projection, rng = old.ranking, old.projection, np.random.default_rng(0)
    landmarks, points = (
        as_points(columns.T * projection.step) for columns in (ranking.landmarks, ranking.points)
    )
    geometry = Geometry.around(projection.axes, rng.permutation(landmarks)[:LANDMARKS], rng)
    scorer = Scorer(preparer.parts, len(ranking.starts) - 1, geometry, Cells.none(), None)
    order = rng.permutation(len(points))
    groups = np.repeat(np.arange(scorer.groups), np.diff(ranking.starts))
    confidence = -ranking.scores[_UNSURE, order]
    members, scores = scorer.placed(geometry.place(points[order]), groups[order], confidence)
    known = ranking.sketches[order[: sketches.RANKED]]
    sketcher = sketches.Sketcher(projection.signs, projection.rotation, known, 0)
    return Segmented(
        scorer,
        Segments.fit(scorer.axes(0), members, scores, old.false_alarm, KEPT),
        points[order[:KEPT]],
        marker,
        sketcher.fitted(known, known),
        old.false_alarm,
        old.tolerance,
    )


# Secret, for it holds traces of customers' queries, and lets its reader rehearse an evasion.
CALIBRATION = Kind(
    "monitor",
    2,
    Calibration,
    max_bytes=1 << 30,
    secret=True,
    earlier={1: Migration(CalibrationV1, _upgrade)},
)
