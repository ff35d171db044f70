"""Covert learning through a single lab, hidden by a sparse-secret LPN assumption."""

from chary.covert.masked.cover import build
from chary.covert.masked.planner import MaskedPlan, OutOfReach, plan
from chary.covert.masked.security import Estimate, estimate

__all__ = ["Estimate", "MaskedPlan", "OutOfReach", "build", "estimate", "plan"]
