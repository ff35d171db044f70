"""Decoders for what the low-degree learner cannot reach: terms of any degree, and trees."""

from chary.covert.decoders.goal import Goal
from chary.covert.decoders.probing import (
    Probing,
    choose,
    decode,
    draw_probes,
    plan_probing,
    relations_needed,
)
from chary.covert.decoders.tree import Tree
from chary.covert.decoders.tree_learning import distil_tree, learn_tree

__all__ = [
    "Goal",
    "Probing",
    "Tree",
    "choose",
    "decode",
    "distil_tree",
    "draw_probes",
    "learn_tree",
    "plan_probing",
    "relations_needed",
]
