"""Plots for estimates, bounds and plans."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from chary.core.files import StrPath
from chary.core.report import COLOURS, canvas, save_figure
from chary.inject.bounds.curves import Point
from chary.inject.release.planning import Plan
from chary.inject.survey.findings import Findings
from chary.inject.survey.sizing import Assessment

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

_MOST_BARS = 40


@dataclass(frozen=True)
class Picture:
    caption: str
    draw: Callable[["Figure"], None]
    height: float = 3.4
    numbers: Callable[[], tuple[list[str], list[list[object]]]] | None = None
    """The headings and rows behind it, where they take as long to find as it takes to draw."""

    def save(self, path: StrPath) -> None:
        with canvas(height=self.height) as figure:
            self.draw(figure)
            save_figure(figure, path)


class Entry(NamedTuple):
    group: str
    label: str
    value: float | None
    low: float
    high: float
    face_value: float


def of_findings(findings: Findings, entries: Sequence[Entry]) -> Picture:
    order = {label: place for place, label in enumerate(dict.fromkeys(e.label for e in entries))}
    shown = sorted(entries, key=lambda entry: order[entry.label])[:_MOST_BARS]

    def label(entry: Entry) -> str:
        return f"{entry.label[:30]} · {entry.group[:24]}" if findings.groups else entry.label[:30]

    def draw(figure: "Figure") -> None:
        axes, places = figure.subplots(), np.arange(len(shown))
        figures = np.array([entry[2:] for entry in shown], float).reshape(-1, 4)
        # An open interval runs to the edge.
        finite = figures[np.isfinite(figures)]
        least, most = (finite.min(), finite.max()) if finite.size else (0, 1)
        value, face_value = figures[:, [0, 3]].T
        edges = least - (most - least) / 4, most + (most - least) / 4
        low, high = figures[:, 1:3].T.clip(*edges)
        if np.isinf(figures).any() and least < most:
            axes.set_xlim(edges)
        percent = 100 * findings.overall.estimate.confidence
        axes.hlines(places, low, high, lw=6, alpha=0.35, label=f"{percent:g}% interval")
        if np.isfinite(value).any():
            axes.plot(value, places, "o", color=COLOURS[0], label="estimate")
        if np.isfinite(face_value).any():
            axes.plot(face_value, places, "x", color=COLOURS[1], label="at face value")
        axes.set_yticks(places, list(map(label, shown)))
        axes.set_ylim(max(len(shown), 1) - 0.5, -0.5)
        axes.set_xlabel(f"{findings.quantity}: {findings.column[:40]}")
        axes.grid(axis="x", alpha=0.25)
        figure.legend(loc="outside upper center", ncols=3)

    cut = f" The first {len(shown)} of {len(entries):,}." if len(entries) > len(shown) else ""
    return Picture(f"Estimates for the genuine records.{cut}", draw, 1.3 + 0.27 * len(shown))


def of_curves(found: Assessment) -> Picture:
    def panel(axes: "Axes", positions: Sequence[float], points: Sequence[Point]) -> None:
        simulated = np.array([point.simulated for point in points], float)
        if np.isfinite(simulated).any():
            axes.plot(positions, simulated, "o-", color=COLOURS[1], label="Chary, simulated")
        bounds = [point.bound.rmse for point in points]
        axes.plot(positions, bounds, color=COLOURS[0], label="lower bound for any estimator")
        axes.set_yscale("log")
        axes.grid(alpha=0.25)

    def draw(figure: "Figure") -> None:
        over_shares, over_records = found.curves
        left, right = figure.subplots(1, 2, sharey=True)
        panel(left, [point.genuine for point in over_shares], over_shares)
        panel(right, [point.records for point in over_records], over_records)
        left.set(xlabel="genuine share α", ylabel="root mean squared error")
        left.set_title(f"n = {over_shares[0].records:,}")
        right.set(xlabel="records n", xscale="log", title=f"α = {over_records[0].genuine:.3g}")
        _plain_ticks(left.yaxis, right.xaxis)
        figure.legend(*right.get_legend_handles_labels(), loc="outside upper center", ncols=2)

    def numbers() -> tuple[list[str], list[list[object]]]:
        return ["records", "genuine share", "lower bound", "simulated error"], [
            [point.records, point.genuine, point.bound.rmse, point.simulated]
            for curve in found.curves
            for point in curve
        ]

    caption = "The worst-case error, over the genuine share and the sample size."
    return Picture(caption, draw, numbers=numbers)


def of_plan(chosen: Plan) -> Picture:
    def privacy(plan: Plan) -> float | None:
        return plan.epsilon if chosen.scheme else plan.genuine

    def draw(figure: "Figure") -> None:
        axes, others = figure.subplots(), chosen.alternatives()
        axes.plot(np.array(list(map(privacy, others)), float), [each.records for each in others])
        axes.plot(privacy(chosen) or 0, chosen.records, "o", label="this plan")
        axes.set_xlabel("privacy ε" if chosen.scheme else "genuine share α")
        axes.set(ylabel="genuine records", yscale="log")
        axes.set_title(f"For an error of {chosen.error:.3g}")
        axes.grid(alpha=0.25)
        axes.legend()
        _plain_ticks(axes.yaxis)

    return Picture("What the same error costs with more or less privacy.", draw)


def _plain_ticks(*logarithmic: "Axis") -> None:
    """The house style turns mathematical text off, so powers of ten are written out."""
    from matplotlib.ticker import LogLocator, NullFormatter

    for axis in logarithmic:
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        axis.set_minor_formatter(NullFormatter())
