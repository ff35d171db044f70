"""A tree ensemble: one gate compares, and a second finds the leaves whose comparisons all hold.

The second gate gives each leaf a score of at most 1, and of at most 0 unless the leaf is truly
reached. What a tree's scores lack of 1 is charged to the doubt, at that tree's whole range. So only
an unsure comparison on the path that a sample really takes costs anything.
"""

import numpy as np

from chary.certify.compiler.gating.goal import Gated, Goal
from chary.certify.compiler.gating.thresholds import moved_clear
from chary.certify.compiler.lowering import Lowered
from chary.certify.folds.gates import FINEST_GAP, Comparing, comparison_gate, indicator_gate
from chary.certify.model.network import Affine, Network
from chary.certify.model.schema import Schema
from chary.certify.protocol.inputs import Box
from chary.certify.smoothing.noise import Noise
from chary.core.types import Floats, Indices

# Noise exceeds so many deviations with a chance below 10⁻²⁶, so comparisons need no guard.
_DEVIATIONS = 11
_PATH_ERROR = 0.06  # what the comparisons on a path may together be off by, as a share of one
_GAPS = [FINEST_GAP * 2**power for power in range(8, -1, -1)]


def lower_trees(
    network: Network, schema: Schema, box: Box, x: Floats, noise: Noise | None, goal: Goal
) -> Gated:
    trees, (comparisons, values) = network.trees, network.layers
    assert trees
    paths = trees.paths()
    owners, depth = np.array([tree for tree, _ in paths]), max(len(way) for _, way in paths)
    middles, halves = _spans(values.weights, owners)

    deviations = noise.deviations(network.inputs) if noise else np.zeros(network.inputs)
    comparisons, schema = moved_clear(comparisons, schema, box, x, deviations == 0)
    reach = np.abs(comparisons.weights) @ (box.half_widths + _DEVIATIONS * deviations)
    reach = np.maximum(reach + np.abs(comparisons(box.centre)), 1e-300)
    _, closest = trees.walk(comparisons(goal.inputs) / reach)
    for gap in _GAPS:
        doubts = (closest < gap / 2) @ halves
        # Without noise a lost vote is the answer, and leads on the training rows are too clear.
        if (goal.lost_to(doubts) if noise else 10 * goal.blurred_by(doubts)) <= goal.loss:
            break
    comparing = comparison_gate(gap, _PATH_ERROR / depth / 2)
    scales = (1 - abs(comparing.shift)) / reach
    first = Affine(
        comparisons.weights * box.half_widths * scales[:, None],
        comparisons(box.centre) * scales + comparing.shift,
    )

    second, slack, most = _violations(paths, comparing, comparisons.outputs, depth)
    # Half of the usual doubt goes to the leaves that are reached, and half to all the others.
    budget = goal.doubt / 4
    sums = max(float(halves.sum()), 1e-300), max(float(halves[owners].sum()), 1e-300)
    indicating = indicator_gate(
        (-1.0, -(1 - slack) / most),
        (-slack / most, slack / most),
        min(budget / sums[0], 0.01),
        min(budget / sums[1], 0.01),
    )
    second = Affine(-second.weights / most, -second.bias / most)

    # With these, every leaf's weight in every margin is at least 0.
    weights = np.vstack([values.weights - middles[:, owners], -halves[owners]]) / indicating.unit
    last = Affine(weights, np.append(values.bias + middles.sum(axis=1), halves.sum()))
    most_doubt = sums[0] + indicating.deficit * sums[1]
    gates = comparing.gate, indicating.gate
    lowered = Lowered((first, second, last), network.outputs, box, gates, most_doubt)
    return Gated(lowered, goal.lost_to(doubts), schema)


def _spans(values: Floats, owners: Indices) -> tuple[Floats, Floats]:
    """Each tree's middle value for each output, and how far its leaves move a lead from there."""
    middles, halves = np.zeros((len(values), owners.max() + 1)), np.zeros(owners.max() + 1)
    for tree in range(len(halves)):
        own = values[:, owners == tree]
        middles[:, tree] = (own.min(axis=1) + own.max(axis=1)) / 2
        # A single output leads over 0.
        halves[tree] = np.ptp(np.pad(own - middles[:, [tree]], ((1, 0), (0, 0))), axis=0).max()
    return middles, halves


def _violations(
    paths: list[tuple[int, list[tuple[int, bool]]]], comparing: Comparing, count: int, depth: int
) -> tuple[Affine, float, float]:
    """The layer that sums, for each leaf, how far its comparisons are from the outcomes it needs.

    With it come a `slack` and the `most` that a sum can be. A sum is at least 1 − slack if the leaf
    is not reached, within the slack of 0 if it is clearly reached, and never below −slack.
    """
    # A wrong outcome counts at least 1, even where the comparison is a tie.
    if_positive, if_not = 1.001 / (1 - comparing.most_below), 1.001 / comparing.least_above
    weights, bias = np.zeros((len(paths), count)), np.zeros(len(paths))
    for leaf, (_, way) in enumerate(paths):
        for test, positive in way:
            weights[leaf, test] += -if_positive if positive else if_not
            bias[leaf] += if_positive * positive
    heaviest = depth * max(if_positive, if_not)
    layer = Affine(weights / comparing.unit, bias)
    return layer, heaviest * comparing.error, heaviest * (1 + comparing.error)
