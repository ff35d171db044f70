"""Everything that a monitor learned from honest traffic."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict
from numpy.typing import NDArray

from chary.core.checks import require, shaped
from chary.core.errors import InputError
from chary.core.types import Flags, Floats
from chary.monitor.detectors import Detector
from chary.monitor.detectors.default.detector import Segmented
from chary.monitor.features.mapping import Inputs, Mapping
from chary.monitor.features.outcomes import Outcomes
from chary.monitor.features.parts import Part, part_starts
from chary.monitor.features.queries import Queries, Scaler, find_gaps
from chary.monitor.features.text import Embedder, open_embedder

MOST_BLAMED = 5
MAX_RANKED = 200_000


class HeldOut(Struct, frozen=True):
    """How a trial calibration treated whole customers of whom it saw nothing.

    Args:
        customers: How many were held out: a fifth of those in the log.
        alarms: How many of them were flagged.
        queries: How many queries they sent in all.
    """

    customers: int
    alarms: int
    queries: int

    def __post_init__(self) -> None:
        counted = 0 <= self.alarms <= self.customers <= self.queries and self.customers > 0
        require(counted, "the held-out counts are out of range")

    @property
    def rate(self) -> float:
        """The share of the customers who were flagged."""
        return self.alarms / self.customers

    @property
    def interval(self) -> tuple[float, float]:
        """The rate's 95% confidence interval."""
        from chary.core.binomial import interval

        return interval(self.alarms, self.customers)


class TextModel(Struct, frozen=True, eq=False):
    source: str
    probe: NDArray[np.float32]

    def __post_init__(self) -> None:
        shaped(self.probe, "probe", None)

    def open(self, source: str | None) -> Embedder:
        embedder = open_embedder(source or self.source)
        if embedder.probe.shape != self.probe.shape or embedder.probe @ self.probe < 0.999:
            raise InputError(
                f"{source or self.source} is not the text model that the monitor was calibrated "
                "with. Set `text_model` to a copy of that one, or calibrate again."
            )
        return embedder


class Preparer(Struct, frozen=True, eq=False, dict=True):
    """From inputs and predictions to the queries that a detector takes."""

    scaler: Scaler
    outcomes: Outcomes
    parts: tuple[Part, ...]

    def __post_init__(self) -> None:
        widths = [part.width for part in self.parts]
        require(min(widths, default=0) > 0, "a part's width is out of range")
        require(sum(widths) == self.scaler.width, "the parts have the wrong width")

    def prepare(self, inputs: Inputs, predictions: NDArray[Any] | None) -> Queries:
        return Queries(
            self.scaler.apply(inputs.rows),
            find_gaps(inputs.rows, *self._layout),
            inputs.words,
            *self.outcomes.read(predictions, len(inputs.rows)),
        )

    @cached_property
    def _layout(self) -> tuple[list[int], Flags]:
        return part_starts(self.parts), np.array([part.kind == "category" for part in self.parts])


class Calibration(Struct, frozen=True, eq=False):
    id: str
    mapping: Mapping
    preparer: Preparer
    detector: Detector
    usual_gaps: NDArray[np.float32]  # for each part, how often it was missing, and unknown
    rows: int
    whole_log: bool = True
    held_out: HeldOut | None = None
    text_model: TextModel | None = None

    def __post_init__(self) -> None:
        parts, mapping = self.preparer.parts, self.mapping
        require(mapping.width == self.preparer.scaler.width, "the mapping has the wrong width")
        texts = {field.width for field in mapping.fields if field.kind == "text"}
        fitting = {len(self.text_model.probe)} if self.text_model else set()
        require(texts == fitting, "the text model has the wrong width")
        shaped(self.usual_gaps, "gaps", len(parts), 2)
        require(((self.usual_gaps > 0) & (self.usual_gaps <= 1)).all(), "a share is out of range")
        self.detector.check(parts, len(self.outcomes.classes))

    def __repr__(self) -> str:
        return f"<Calibration {self.id}: {self.rows:,} rows of {self.mapping.width:,} features>"

    @property
    def outcomes(self) -> Outcomes:
        return self.preparer.outcomes

    def prepare(self, inputs: Inputs, predictions: NDArray[Any] | None) -> Queries:
        queries = self.preparer.prepare(inputs, predictions)
        if predictions is not None and queries.doubtful.any():
            # The text has no name in it, so Python shows it once however many classes are new.
            warnings.warn(
                "A prediction is missing, or of a class or form that the monitor was not fitted "
                "on. Such queries are judged more leniently. If they are common, pass predictions "
                "as they were at calibration, or calibrate again.",
                stacklevel=1,
            )
        return queries

    def describe(self) -> dict[str, Any]:
        mapping, outcomes, held_out = self.mapping, self.outcomes, self.held_out
        default = self.detector if isinstance(self.detector, Segmented) else None
        per_ranked = max(2, self.rows / MAX_RANKED)
        return {
            "method": type(self.detector).__struct_config__.tag,
            "rows": self.rows,
            "whole_log": self.whole_log,
            "features": mapping.width,
            "fields": {field.name: field.kind for field in mapping.fields},
            "ignored": mapping.ignored,
            "client": mapping.roles.client,
            "prediction": mapping.roles.prediction,
            "predicts": outcomes.predicts if outcomes.given else None,
            "classes": outcomes.classes if outcomes.given else (),
            "pooled": outcomes.pooled,
            "text_model": self.text_model and self.text_model.source,
            "false_alarm": default and default.false_alarm,
            "tolerance": default and default.tolerance,
            "segments": default and default.segments.count,
            "segment_rows": default
            and int(round(default.segments.least(default.false_alarm) * per_ranked, -1)),
            "held_out": held_out
            and {**asdict(held_out), "rate": held_out.rate, "interval": held_out.interval},
        }

    def blamed(self, blame: Floats | None) -> tuple[str, ...]:
        """The names of the fields that count most in an alarm."""
        if blame is None:
            return ()
        names = [part.name for part in self.preparer.parts]
        names.append(", ".join(self.mapping.roles.prediction[:MOST_BLAMED]) or "prediction")
        order = np.argsort(-blame, kind="stable")[:MOST_BLAMED]
        return tuple(names[n] for n in order if n == order[0] or 4 * blame[n] > blame[order[0]])
