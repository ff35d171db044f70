"""ReLUs and trees in the form that the circuit runs: layers, gates, and a doubt.

A gate only approximates its activation. The doubt is one more output, which bounds how far that
can have raised the lead of any class over any other. The circuit subtracts it from every margin,
so approximation may cost a vote and never adds one.
"""

import numpy as np

from chary.certify.compiler.calibration import FEW_ROWS, public_coins, spread_rows
from chary.certify.compiler.gating.forests import lower_trees
from chary.certify.compiler.gating.goal import Gated, Goal
from chary.certify.compiler.gating.rectifiers import lower_rectifiers
from chary.certify.model.network import Network
from chary.certify.model.schema import Schema
from chary.certify.protocol.inputs import Box
from chary.certify.smoothing.noise import Noise
from chary.core.types import Floats

_TRIED = 4096  # noisy inputs


def gated_form(
    network: Network,
    schema: Schema,
    box: Box,
    x: Floats,
    noise: Noise | None,
    agreement: float,
    *,
    values: bool = False,
) -> Gated:
    """The cheapest gates that should cost about half of the decisions that `agreement` allows.

    The rows `x` set the gates' sharpness and range, and have no bearing on soundness.
    """
    tried = np.resize(
        spread_rows(x, _TRIED), (_TRIED if noise else min(len(x), _TRIED), x.shape[1])
    )
    if noise:
        tried = tried + noise.sample(public_coins(), *tried.shape)
    goal = Goal(tried, network(tried), (1 - agreement) / 2, noise is not None, values)
    if network.trees:
        return lower_trees(network, schema, box, x, noise, goal)
    # Room above the largest value seen in each unit. Each doubling costs about one more fold.
    return lower_rectifiers(network, box, goal, room=8 if len(x) < FEW_ROWS else 2 if noise else 3)
