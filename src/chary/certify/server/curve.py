"""Certified accuracy against radius: the circuit's, beside that of exact smoothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core.files import StrPath
from chary.core.report import canvas, save_figure
from chary.core.types import Floats

if TYPE_CHECKING:
    from chary.certify.smoothing.verdict import Verdict


@dataclass(frozen=True, eq=False)
class Curve:
    """For each row, the radius at which its answer is certified and right, or −1."""

    radii: Floats

    @staticmethod
    def of(verdicts: Sequence["Verdict"], labels: NDArray[np.intp] | None) -> "Curve":
        """Without `labels`, every answer counts as right."""
        answers = np.array([-1 if v.label is None else v.label for v in verdicts])
        right = answers >= 0 if labels is None else answers == labels
        return Curve(np.where(right, [v.radius or 0.0 for v in verdicts], -1.0))

    def at(self, radius: ArrayLike) -> Floats:
        """The share of rows that are certified to at least `radius`."""
        return np.asarray(1 - np.searchsorted(np.sort(self.radii), radius) / len(self.radii))


def largest_radius(*curves: Curve) -> float:
    return max(0.0, *(float(curve.radii.max()) for curve in curves))


def plot(path: StrPath, circuit: Curve, exact: Curve, norm: str, *, labelled: bool) -> None:
    radii = np.linspace(0, 1.05 * largest_radius(circuit, exact) or 1, 600)
    with canvas(6.4, 3.6) as figure:
        axes = figure.subplots()
        axes.plot(
            radii, 100 * circuit.at(radii), linewidth=2.5, label="the encrypted circuit, rehearsed"
        )
        axes.plot(radii, 100 * exact.at(radii), "--", label="exact smoothing, on the same noise")
        axes.set(
            xlabel=f"radius ({norm})",
            ylabel="certified and right (%)" if labelled else "certified (%)",
            xlim=(0, radii[-1]),
            ylim=(0, 102),
        )
        axes.legend(loc="lower left")
        save_figure(figure, path)
