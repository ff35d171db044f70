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

__all__ = ["Goal", "Probing", "choose", "decode", "draw_probes", "plan_probing", "relations_needed"]
