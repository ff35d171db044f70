"""Bounds, attacks and honest estimates for data with injected records.

Records come from P = αF + (1 - α)G, where α is the `genuine` share and G the `decoys`. An informed
learner knows G. A blind one knows its family at most. After Beatson, Wang and Liu (2016).
"""

from chary.inject.attacker import Attack, best_attack
from chary.inject.bounds import (
    LowerBound,
    family_bound,
    frequency_bound,
    mean_bound,
    regression_bound,
)
from chary.inject.curves import FrequencyProblem, MeanProblem, RegressionProblem, error_curve
from chary.inject.divergences import Divergence, divergence, effective_sample_size
from chary.inject.domains import Range
from chary.inject.estimates import Estimate
from chary.inject.frequencies import estimate_frequencies
from chary.inject.means import estimate_mean
from chary.inject.minimax import fano, le_cam
from chary.inject.mixing import Mixed, mix
from chary.inject.planning import Plan, plan
from chary.inject.recipe import Recipe
from chary.inject.regression import DecoyLine, DecoyRows, estimate_regression
from chary.inject.response import epsilon_for, genuine_for, randomize
from chary.inject.survey import Findings, estimate

__all__ = [
    "Attack",
    "DecoyLine",
    "DecoyRows",
    "Divergence",
    "Estimate",
    "Findings",
    "FrequencyProblem",
    "LowerBound",
    "MeanProblem",
    "Mixed",
    "Plan",
    "Range",
    "Recipe",
    "RegressionProblem",
    "best_attack",
    "divergence",
    "effective_sample_size",
    "epsilon_for",
    "error_curve",
    "estimate",
    "estimate_frequencies",
    "estimate_mean",
    "estimate_regression",
    "family_bound",
    "fano",
    "frequency_bound",
    "genuine_for",
    "le_cam",
    "mean_bound",
    "mix",
    "plan",
    "randomize",
    "regression_bound",
]
