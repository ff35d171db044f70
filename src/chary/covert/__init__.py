"""Learn through a lab that you don't trust (Canetti and Karchmer 2021).

`design` draws experiments that look uniformly random to each lab, and `Study.analyze` turns their
results into the response's heavy terms.
"""

from chary.covert.cheats import Cheat
from chary.covert.designing import design
from chary.covert.factors import Factors
from chary.covert.finding import Finding
from chary.covert.model import Model
from chary.covert.oracles import Landscape, Planted, planted
from chary.covert.planning import Plan, plan
from chary.covert.results import Results
from chary.covert.simulation import Rehearsal, simulate
from chary.covert.study import Study
from chary.covert.verification.checks import Tampering
from chary.covert.verification.verdict import Verification

__all__ = [
    "Cheat",
    "Factors",
    "Finding",
    "Landscape",
    "Model",
    "Plan",
    "Planted",
    "Rehearsal",
    "Results",
    "Study",
    "Tampering",
    "Verification",
    "design",
    "plan",
    "planted",
    "simulate",
]
