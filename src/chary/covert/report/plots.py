"""The report's plots."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from chary.covert.space import bits
from chary.covert.space.bits import Term
from chary.covert.studies.finding import Finding

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 20
_MOST_POINTS = 3000


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def effects(axes: "Axes", finding: Finding) -> None:
    shown = finding.effects[1 : MOST_BARS + 1]
    labels = [shortened(finding.study.factors.label(effect.term), 48) for effect in shown]
    margins = np.nan_to_num([effect.high - effect.value for effect in shown])
    axes.errorbar([effect.value for effect in shown], range(len(shown)), xerr=margins, fmt="o")
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(shown)), labels, fontsize=8)
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"size, in units of {finding.model.response}")


def fit(axes: "Axes", finding: Finding) -> None:
    rows = _trusted_rows(finding)
    rows = rows[:: max(1, len(rows) // _MOST_POINTS)]
    values = finding.results.values[rows]
    predicted = finding.model.expected(finding.study.rows[rows])
    if (labels := finding.model.labels) is not None:
        groups = [predicted[values == label] for label in labels]
        axes.hist(groups, 15, label=[f"result {label:g}" for label in labels])
        axes.set(xlabel="predicted mean", ylabel="rows")
        axes.legend()
        return
    axes.scatter(predicted, values, s=8, alpha=0.4, linewidths=0)
    axes.axline((float(predicted.mean()),) * 2, slope=1, color="grey", linewidth=0.8)
    axes.set(xlabel="predicted", ylabel="measured")


def interaction(axes: "Axes", finding: Finding, term: Term) -> None:
    """Mean results by the term's first two factors, where its others leave its sign alone."""
    factors, rows = finding.study.factors, _trusted_rows(finding)
    columns = bits.transpose(finding.study.rows[rows], len(factors))
    across, lines, rest = bits.signs(columns, [term[:1], term[1:2], term[2:]], len(rows)) < 0
    values = finding.results.values[rows]
    for level, name in enumerate((factors.off[term[1]], factors.on[term[1]])):
        cells = [values[(across == side) & (lines == level) & ~rest] for side in (0, 1)]
        means = [cell.mean() if len(cell) else np.nan for cell in cells]
        margins = [2 * cell.std() / np.sqrt(len(cell)) if len(cell) else 0.0 for cell in cells]
        label = f"{shortened(factors.names[term[1]], 24)}: {name}"
        axes.errorbar([0, 1], means, margins, marker="o", capsize=3, label=label)
    axes.set_xticks([0, 1], [factors.off[term[0]], factors.on[term[0]]])
    axes.set(xlim=(-0.3, 1.3), xlabel=shortened(factors.names[term[0]], 40), ylabel="mean result")
    if len(term) > 2:
        others = shortened(", ".join(factors.names[factor] for factor in term[2:]), 30)
        axes.set_title(f"where an even number of {others} are on", fontsize=8)
    axes.legend(fontsize=8)


def _trusted_rows(finding: Finding) -> NDArray[np.intp]:
    """The rows that the model was fitted to."""
    span = finding.study.round_rows(finding.estimate.round)
    usable = ~np.isnan(finding.results.values[span])
    usable[list(finding.estimate.fit.wild)] = False
    return np.arange(span.start, span.stop)[usable]
