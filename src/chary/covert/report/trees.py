"""A decision tree on a Matplotlib axis: the root on the left, and a line for each leaf."""

import itertools
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from chary.core.printable import printable
from chary.covert.decoders.tree import HIGH, LOW, Tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAF_COLOURS = {HIGH: "#f6c89f", LOW: "#b9d6ea"}


def draw_tree(
    axis: "Axes",
    tree: Tree,
    factor_names: Sequence[str],
    level_names: Sequence[Sequence[str]],
    depth: int = 4,
) -> None:
    """Draw the top `depth` levels, and count the leaves of whatever lies below them."""
    lines = itertools.count()

    def label(x: float, y: float, text: str, colour: str, align: str) -> None:
        box = {"boxstyle": "round,pad=0.25", "facecolor": colour, "edgecolor": "#8a8f98"}
        axis.text(x, y, text, ha=align, va="center", size=8, bbox=box, parse_math=False)

    def draw(node: int, level: int) -> float:
        factor = int(tree.nodes[node])
        if factor < 0 or level == depth:
            line = next(lines)
            value = tree.high if factor == HIGH else tree.low
            below = (tree.ends[node] - node + 1) // 2
            text = f"{value:g}" if factor < 0 else f"{below} more leaves"
            label(level, line, text, _LEAF_COLOURS.get(factor, "#eceef1"), "left")
            return line
        heights = [draw(child, level + 1) for child in (node + 1, int(tree.ends[node + 1]))]
        middle = sum(heights) / 2
        for height, name in zip(heights, level_names[factor], strict=True):
            axis.plot([level, level, level + 1], [middle, height, height], color="#8a8f98", lw=1)
            axis.annotate(
                _shortened(name, 10),
                (level + 0.36, height),
                ha="center",
                va="center",
                size=7,
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
                parse_math=False,
            )
        label(level, middle, _shortened(factor_names[factor], 14), "white", "center")
        return middle

    draw(0, 0)
    axis.set(xlim=(-0.45, min(depth, tree.depth) + 0.85), ylim=(next(lines) - 0.4, -0.6))
    axis.set_axis_off()


def _shortened(name: str, width: int) -> str:
    return "\n".join(textwrap.wrap(printable(name), width, max_lines=2, placeholder="…"))
