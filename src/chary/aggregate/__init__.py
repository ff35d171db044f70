"""Secure aggregation: the coordinator learns the mean of the clients' updates, and no update.

`simulate` runs a round in one process, `serve` and `join` run many between machines, and
`chary.aggregate.flower` runs them on Flower. `Client` and `Coordinator` are the bare protocol.
"""

from chary.aggregate.client import Client
from chary.aggregate.coordinator import Coordinator
from chary.aggregate.decoding import Result
from chary.aggregate.encoding import Contribution
from chary.aggregate.errors import Aborted, Refused
from chary.aggregate.identity import Identity
from chary.aggregate.ledger import FileLedger, Ledger
from chary.aggregate.messages import Stage
from chary.aggregate.model_files import load_arrays, save_arrays
from chary.aggregate.network.checkpoint import RoundRecord
from chary.aggregate.network.exchange import Deadlines
from chary.aggregate.network.server import Training, serve
from chary.aggregate.network.site import Participation, join
from chary.aggregate.planning import Plan, plan
from chary.aggregate.privacy import Privacy
from chary.aggregate.roster import Member, Roster
from chary.aggregate.sharing import combine, split_shamir, split_xor
from chary.aggregate.simulation import Outcome, simulate
from chary.aggregate.suggestion import suggest_bounds
from chary.aggregate.task import Task

__all__ = [
    "Aborted",
    "Client",
    "Contribution",
    "Coordinator",
    "Deadlines",
    "FileLedger",
    "Identity",
    "Ledger",
    "Member",
    "Outcome",
    "Participation",
    "Plan",
    "Privacy",
    "Refused",
    "Result",
    "Roster",
    "RoundRecord",
    "Stage",
    "Task",
    "Training",
    "combine",
    "join",
    "load_arrays",
    "plan",
    "save_arrays",
    "serve",
    "simulate",
    "split_shamir",
    "split_xor",
    "suggest_bounds",
]
