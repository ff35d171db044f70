from .bounds.best_decoys import Attack, best_attack
from .bounds.curves import (
    FrequencyProblem,
    MeanProblem,
    Point,
    RegressionProblem,
    SchemeProblem,
    error_curve,
)
from .bounds.divergences import Divergence, divergence, effective_sample_size
from .bounds.lower import (
    LowerBound,
    family_bound,
    frequency_bound,
    mean_bound,
    regression_bound,
    scheme_bound,
)
from .bounds.minimax import fano, le_cam
from .domains.declared import Range
from .estimators.estimates import Estimate
from .estimators.frequencies import ShareEstimate, TopItem, estimate_frequencies
from .estimators.means import estimate_mean
from .estimators.regression import DecoyLine, DecoyRows, estimate_regression
from .mechanisms.designs import Design, crosswise, forced_response, unrelated_question, warner
from .mechanisms.direct import epsilon_for, genuine_for, randomize
from .mechanisms.questionnaires import Questionnaire, questionnaire
from .mechanisms.schemes import Scheme, scheme
from .release.mixing import Mixed, mix
from .release.planning import Plan, plan
from .release.recipe import Recipe
from .report.descriptions import Description, describe
from .survey.findings import Findings, estimate
from .survey.questions import Answer
from .survey.sizing import Assessment, Sizes, bound, sizes

__all__ = [
    "Answer",
    "Assessment",
    "Attack",
    "DecoyLine",
    "DecoyRows",
    "Description",
    "Design",
    "Divergence",
    "Estimate",
    "Findings",
    "FrequencyProblem",
    "LowerBound",
    "MeanProblem",
    "Mixed",
    "Plan",
    "Point",
    "Questionnaire",
    "Range",
    "Recipe",
    "RegressionProblem",
    "Scheme",
    "SchemeProblem",
    "ShareEstimate",
    "Sizes",
    "TopItem",
    "best_attack",
    "bound",
    "crosswise",
    "describe",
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
    "forced_response",
    "frequency_bound",
    "genuine_for",
    "le_cam",
    "mean_bound",
    "mix",
    "plan",
    "questionnaire",
    "randomize",
    "regression_bound",
    "scheme",
    "scheme_bound",
    "sizes",
    "unrelated_question",
    "warner",
]
