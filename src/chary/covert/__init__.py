"""Learn through a lab that you don't trust (Canetti and Karchmer 2021).

`design` draws experiments that look uniformly random to each lab, and `Study.analyze` turns their
results into the response's heavy terms.
"""

from chary.covert.designs.drawing import design
from chary.covert.models.model import Model
from chary.covert.planning.plans import Plan, plan
from chary.covert.sheets.results import Results
from chary.covert.simulation.cheats import Cheat
from chary.covert.simulation.oracles import Landscape, Planted, planted
from chary.covert.simulation.rehearsal import Rehearsal, simulate
from chary.covert.space.factors import Factors
from chary.covert.studies.finding import Finding
from chary.covert.studies.study import Study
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
