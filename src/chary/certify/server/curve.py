"""Certified accuracy against radius: the circuit's, beside that of exact smoothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.certify.model.datasets import UNLABELLED, Dataset
from chary.certify.smoothing.verdict import Verdict, check_radius
from chary.core.files import StrPath
from chary.core.report import canvas, save_figure
from chary.core.types import Floats

if TYPE_CHECKING:
    from chary.certify.server.service import Service


@dataclass(frozen=True, eq=False)
class Curve:
    """For each row, the radius at which its answer is certified and right, or −1."""

    radii: Floats

    @staticmethod
    def of(verdicts: Sequence[Verdict], labels: NDArray[np.intp] | None) -> "Curve":
        """Without `labels`, every answer counts as right."""
        answers = np.array([-1 if v.label is None else v.label for v in verdicts])
        right = answers >= 0 if labels is None else answers == labels
        return Curve(np.where(right, [v.radius or 0.0 for v in verdicts], -1.0))

    def at(self, radius: ArrayLike) -> Floats:
        """The share of rows that are certified to at least `radius`."""
        return np.asarray(1 - np.searchsorted(np.sort(self.radii), radius) / len(self.radii))


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """What a service would answer on a data set, beside exact smoothing on the same noise.

    Attributes:
        rows: The number of rows that were rehearsed.
        labelled: Whether they had classes. If not, every answer counts as right.
        circuit: `circuit.at(radius)` is the share that the circuit certifies rightly at a radius.
        exact: The same for exact counting.
        radii: The radii that were asked for, or five up to the largest that was certified.
        abstentions: How many rows abstained, by reason.
        overcounts: The number of rows with a count above the exact one. It should be 0.
        norm: What a radius measures.
    """

    rows: int
    labelled: bool
    circuit: Curve
    exact: Curve
    radii: list[float]
    abstentions: Counter[str | None]
    overcounts: int
    norm: str

    def plot(self, path: StrPath) -> None:
        """Draw certified accuracy against radius, as PNG, SVG or PDF.

        Args:
            path: The file. Its ending gives the format.
        """
        radii = np.linspace(0, 1.05 * _largest_radius(self.circuit, self.exact) or 1, 600)
        circuit, exact = 100 * self.circuit.at(radii), 100 * self.exact.at(radii)
        with canvas(6.4, 3.6) as figure:
            axes = figure.subplots()
            axes.plot(radii, circuit, linewidth=2.5, label="the encrypted circuit, rehearsed")
            axes.plot(radii, exact, "--", label="exact smoothing, on the same noise")
            axes.set(
                xlabel=f"radius ({self.norm})",
                ylabel="certified and right (%)" if self.labelled else "certified (%)",
                xlim=(0, radii[-1]),
                ylim=(0, 102),
            )
            axes.legend(loc="lower left")
            save_figure(figure, path)


def rehearse(service: "Service", data: Dataset, radii: Sequence[float] = ()) -> Rehearsal:
    """Run a service's circuit unencrypted on a data set.

    Args:
        service: The compiled service.
        data: Rows from `Dataset.for_model`. If some have classes, only those are used.
        radii: The radii to report on.
    """
    card = service.card
    for radius in radii:
        check_radius(radius, card.noise)
    inputs, classes = data.encoded(card.schema), data.truth(card.schema, card.classes)
    known = classes != UNLABELLED
    labels = classes[known] if known.any() else None
    comparison = service.compare(inputs if labels is None else inputs[known])
    circuit, exact = (Curve.of(v, labels) for v in (comparison.rehearsed, comparison.exact))
    top = _largest_radius(circuit, exact)
    return Rehearsal(
        rows=len(comparison.rehearsed),
        labelled=labels is not None,
        circuit=circuit,
        exact=exact,
        radii=list(radii) or sorted({float(f"{top * fifth / 5:.2g}") for fifth in range(5)}),
        abstentions=Counter(v.reason for v in comparison.rehearsed if v.label is None),
        overcounts=comparison.overcounts,
        norm=card.noise.norm if card.noise else "",
    )


def _largest_radius(*curves: Curve) -> float:
    return max(0.0, *(float(curve.radii.max()) for curve in curves))
