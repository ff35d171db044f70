"""Plots and report pages for estimates, bounds and plans."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from chary.core.files import StrPath
from chary.core.report import COLOURS, Report, canvas, save_figure
from chary.inject.bounds.curves import Point
from chary.inject.release.planning import Plan
from chary.inject.survey.findings import Findings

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

    def save(self, path: StrPath) -> None:
        with canvas(height=self.height) as figure:
            self.draw(figure)
            save_figure(figure, path)


def page(
    title: str,
    summary: Sequence[str],
    picture: Picture,
    names: Sequence[str],
    rows: Sequence[Sequence[object]],
    cautions: Sequence[str] = (),
) -> Report:
    report = Report(title)
    for sentence in summary:
        report.paragraph(sentence)
    for caution in cautions:
        report.notice(caution, "warning")
    with report.figure(picture.caption, height=picture.height) as figure:
        picture.draw(figure)
    report.table(names, rows)
    return report


def of_findings(findings: Findings) -> Picture:
    names, found = ["all rows", *findings.groups], [findings.overall, *findings.groups.values()]
    entries = [(g, k) for k in range(len(findings.labels)) for g in range(len(found))]
    shown = entries[:_MOST_BARS]

    def label(group: int, entry: int) -> str:
        own = findings.labels[entry][:30]
        return f"{own} · {names[group][:24]}" if findings.groups else own

    def draw(figure: "Figure") -> None:
        axes, places = figure.subplots(), np.arange(len(shown))
        value, low, high, face_value = np.array([found[g].figures(k) for g, k in shown], float).T
        percent = 100 * findings.overall.estimate.confidence
        axes.hlines(places, low, high, lw=6, alpha=0.35, label=f"{percent:g}% interval")
        if np.isfinite(value).any():
            axes.plot(value, places, "o", color=COLOURS[0], label="estimate")
        axes.plot(face_value, places, "x", color=COLOURS[1], label="at face value")
        axes.set_yticks(places, [label(*entry) for entry in shown])
        axes.set(
            ylim=(len(shown) - 0.5, -0.5), xlabel=f"{findings.quantity}: {findings.column[:40]}"
        )
        axes.grid(axis="x", alpha=0.25)
        figure.legend(loc="outside upper center", ncols=3)

    cut = f" The first {len(shown)} of {len(entries):,} figures." if entries != shown else ""
    caption = f"The genuine records, beside what taking every row for genuine would give.{cut}"
    return Picture(caption, draw, 1.3 + 0.27 * len(shown))


def of_curves(over_shares: Sequence[Point], over_records: Sequence[Point]) -> Picture:
    def panel(axes: "Axes", positions: Sequence[float], points: Sequence[Point]) -> None:
        simulated = np.array([point.simulated for point in points], float)
        if np.isfinite(simulated).any():
            axes.plot(positions, simulated, "o-", color=COLOURS[1], label="Chary, simulated")
        bounds = [point.bound.rmse for point in points]
        axes.plot(positions, bounds, color=COLOURS[0], label="lower bound for any estimator")
        axes.set_yscale("log")
        axes.grid(alpha=0.25)

    def draw(figure: "Figure") -> None:
        left, right = figure.subplots(1, 2, sharey=True)
        panel(left, [point.genuine for point in over_shares], over_shares)
        panel(right, [point.records for point in over_records], over_records)
        left.set(xlabel="genuine share α", ylabel="root mean squared error")
        left.set_title(f"n = {over_shares[0].records:,}")
        right.set(xlabel="records n", xscale="log", title=f"α = {over_records[0].genuine:.3g}")
        _plain_ticks(left.yaxis, right.xaxis)
        figure.legend(*right.get_legend_handles_labels(), loc="outside upper center", ncols=2)

    return Picture("The worst-case error, over the genuine share and the sample size.", draw)


def of_plans(chosen: Plan, alternatives: Sequence[Plan]) -> Picture:
    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        axes.plot([each.genuine for each in alternatives], [each.records for each in alternatives])
        axes.plot(chosen.genuine, chosen.records, "o", label="this plan")
        axes.set(xlabel="genuine share α", ylabel="genuine records", yscale="log")
        axes.set_title(f"For an error of {chosen.error:.3g}")
        axes.grid(alpha=0.25)
        axes.legend()
        _plain_ticks(axes.yaxis)

    return Picture("What the same error costs at other shares of decoys.", draw)


def _plain_ticks(*logarithmic: "Axis") -> None:
    """The house style turns mathematical text off, so powers of ten are written out."""
    from matplotlib.ticker import LogLocator, NullFormatter

    for axis in logarithmic:
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        axis.set_minor_formatter(NullFormatter())
