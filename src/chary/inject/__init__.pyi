from .bounds.best_decoys import Attack, best_attack
from .bounds.curves import FrequencyProblem, MeanProblem, RegressionProblem, error_curve
from .bounds.divergences import Divergence, divergence, effective_sample_size
from .bounds.lower import (
    LowerBound,
    family_bound,
    frequency_bound,
    mean_bound,
    regression_bound,
)
from .bounds.minimax import fano, le_cam
from .domains.declared import Range
from .estimators.estimates import Estimate
from .estimators.frequencies import estimate_frequencies
from .estimators.means import estimate_mean
from .estimators.regression import DecoyLine, DecoyRows, estimate_regression
from .mechanisms.direct import epsilon_for, genuine_for, randomize
from .release.mixing import Mixed, mix
from .release.planning import Plan, plan
from .release.recipe import Recipe
from .survey.findings import Findings, estimate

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
