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
from chary.aggregate.planning import Plan, plan
from chary.aggregate.privacy import Privacy
from chary.aggregate.roster import Member, Roster
from chary.aggregate.sharing import combine, split_shamir, split_xor
from chary.aggregate.simulation import Outcome, simulate
from chary.aggregate.task import Task
