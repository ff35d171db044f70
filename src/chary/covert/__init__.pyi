from . import masked
from .designs.ledger import Ledger
from .learning.fitting import Effect
from .models.contrasts import Contrast
from .models.model import Model
from .models.ranking import Combination, Measurement, suggest
from .options.request import Handling, Request
from .planning.plans import Plan, assumptions, plan
from .report.tables import write_suggestions
from .sheets.results import Results
from .simulation.cheats import Cheat
from .simulation.oracles import Landscape, Planted, planted
from .simulation.rehearsal import Rehearsal, simulate
from .space.defining import define
from .space.factor_table import read_factors
from .space.factors import Factors, Ordered, Range
from .space.rules import Space
from .studies.designing import design
from .studies.files import StudyFiles, Written
from .studies.finding import Finding, fit, write_findings
from .studies.study import Study
from .verification.checks import Tampering
from .verification.verdict import Verification

__all__ = [
    "Cheat",
    "Combination",
    "Contrast",
    "Effect",
    "Factors",
    "Finding",
    "Handling",
    "Landscape",
    "Ledger",
    "Measurement",
    "Model",
    "Ordered",
    "Plan",
    "Planted",
    "Range",
    "Rehearsal",
    "Request",
    "Results",
    "Space",
    "Study",
    "StudyFiles",
    "Tampering",
    "Verification",
    "Written",
    "assumptions",
    "define",
    "design",
    "fit",
    "masked",
    "plan",
    "planted",
    "read_factors",
    "simulate",
    "suggest",
    "write_findings",
    "write_suggestions",
]
