"""The report's plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from chary.core.printable import printable
from chary.core.types import Floats
from chary.covert.analysis.conclusions import Analysis
from chary.covert.models.contrasts import Contrast
from chary.covert.space.gaps import in_gaps
from chary.covert.space.mutations import AMINO_ACIDS, mutation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 20
_MOST_POINTS = 3000
_MOST_SIDE = 40  # rows or columns of a heat map
_MOST_SITES = 60


@dataclass(frozen=True, eq=False)
class HeatMap:
    caption: str
    cells: Floats
    down: list[str]
    across: list[str]
    titles: tuple[str, str] | None = None
    """The two factors of a map of predictions. Without them, the cells are effects about 0."""

    def draw(self, axes: "Axes", response: str) -> None:
        reach = float(np.nanmax(np.abs(self.cells))) or 1.0
        limits = (-reach, reach) if self.titles is None else (None, None)
        colours = "RdBu_r" if self.titles is None else "viridis"
        image = axes.imshow(self.cells, colours, aspect="auto", vmin=limits[0], vmax=limits[1])
        upright = max(map(len, self.across)) * len(self.across) < 70
        across = [shortened(label, 24) for label in self.across]
        axes.set_xticks(range(len(across)), across, fontsize=7, rotation=0 if upright else 90)
        axes.set_yticks(range(len(self.down)), [shortened(v, 32) for v in self.down], fontsize=7)
        if self.titles is not None:
            axes.set(ylabel=shortened(self.titles[0], 40), xlabel=shortened(self.titles[1], 40))
        axes.set_facecolor("#dfe2e6")
        axes.figure.colorbar(image, ax=axes, label=shortened(response, 40))


def shortened(text: str, most: int) -> str:
    """It keeps both ends, as long names such as SMILES often begin alike."""
    return printable(
        text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[1 - most // 3 :]}"
    )


def effects(axes: "Axes", shown: Sequence[Contrast], response: str) -> None:
    values = np.array([each.value for each in shown])
    margins = np.abs(np.nan_to_num([[each.low, each.high] for each in shown] - values[:, None]))
    axes.errorbar(values, range(len(shown)), xerr=margins.T, fmt="o", label="on the baseline")
    if any(each.average is not None for each in shown):
        averages = np.array([each.average for each in shown], np.float64)
        axes.plot(averages, range(len(shown)), "D", fillstyle="none", label="on average")
        axes.legend(fontsize=8, loc="lower right")
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(shown)), [shortened(each.label, 48) for each in shown], fontsize=8)
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"change in {shortened(response, 40)}")


def fit(axes: "Axes", finding: Analysis) -> None:
    predicted, values = (each[:: max(1, len(each) // _MOST_POINTS)] for each in finding.held_out)
    if (labels := finding.model.labels) is not None:
        groups = [predicted[values == label] for label in labels]
        axes.hist(groups, 15, label=[f"result {label:g}" for label in labels])
        axes.set(xlabel="predicted mean", ylabel="rows")
        axes.legend()
        return
    axes.scatter(predicted, values, s=10, alpha=0.5, linewidths=0)
    axes.axline((float(predicted.mean()),) * 2, slope=1, color="grey", linewidth=0.8)
    axes.set(xlabel="predicted", ylabel="measured")


def heat_map(finding: Analysis) -> HeatMap | None:
    """By position for mutations, by level where factors share theirs, and otherwise by pairs."""
    model, singles = finding.model, finding.level_effects
    factors, cells = model.factors, dict[tuple[str, str], float]()
    if model.space.mutational:
        named = [
            (found, e.value) for e in singles if (found := mutation(factors.names[e.levels[0][0]]))
        ]
        kept = list(dict.fromkeys(found.site for found, _ in named))[:_MOST_SITES]
        cells = {
            (found.after, found.site): value for found, value in sorted(named) if found.site in kept
        }
        order = {acid: at for at, acid in enumerate(AMINO_ACIDS)}
        down = sorted({after for after, _ in cells}, key=lambda after: order.get(after, 20))
        caption = "What each mutation does to the wild type, by position and new residue."
        caption += f" The {_MOST_SITES} positions that matter most." * (len(kept) == _MOST_SITES)
    elif len({frozenset(levels) for levels in factors.levels}) == 1 and not factors.two_level:
        levels = sorted((*e.levels[0], e.value) for e in singles)
        cells = {(factors.names[at], str(factors.levels[at][code])): v for at, code, v in levels}
        down = list(dict.fromkeys(name for name, _ in cells))[:_MOST_SIDE]
        caption = "What each level does to the baseline row. Grey cells are the baseline's own."
    else:
        return _by_two_factors(finding)
    across = list(dict.fromkeys(label for _, label in cells))[:_MOST_SITES]
    grid = np.array([[cells.get((row, column), np.nan) for column in across] for row in down])
    return HeatMap(caption, grid, down, across) if cells else None


def _by_two_factors(finding: Analysis) -> HeatMap | None:
    model, factors = finding.model, finding.model.factors
    pair = [at for at, _ in finding.pair_effects[0].levels] if finding.pair_effects else []
    singles = [each.levels[0][0] for each in finding.level_effects]
    leading = list(dict.fromkeys([*(pair if factors.two_level else []), *singles]))[:2]
    if len(leading) < 2:
        return None
    rows = model.space.sample(2500)
    if not len(rows := rows[~in_gaps(factors, model.gaps, factors.pack(rows))]):
        return None
    sides = np.minimum(factors.sizes[leading], _MOST_SIDE)
    cell = np.ravel_multi_index(
        tuple((rows[:, leading] * sides // factors.sizes[leading]).T), sides
    )
    counts = np.bincount(cell, minlength=sides.prod())
    means = np.bincount(cell, model.expected(factors.pack(rows)), len(counts))
    down, across = (
        [f"{factors.levels[at][-(-place * factors.sizes[at] // side)]}" for place in range(side)]
        for at, side in zip(leading, sides, strict=True)
    )
    first, second = (factors.names[at] for at in leading)
    caption = (
        f"The mean prediction by {first} (down) and {second} (across), over the other factors. "
        f"Grey cells cannot be made, {'are avoided by the table, ' * bool(model.gaps)}or are too "
        "rare to show."
    )
    return HeatMap(
        caption,
        (means / np.where(counts, counts, np.nan)).reshape(sides),
        down,
        across,
        (first, second),
    )
