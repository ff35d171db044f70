"""Flower's unmodified SecAgg+ in one process, timed per party in CPU seconds.

Messages cross a protobuf round trip, which gives their size and is charged to neither side.
"""

import logging
import os
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

_HOME = tempfile.TemporaryDirectory()
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    FLWR_HOME=_HOME.name,
)

from flwr.app import ConfigRecord, Context, Message, RecordDict  # noqa: E402
from flwr.client.mod import secaggplus_mod  # noqa: E402
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, serde  # noqa: E402
from flwr.compat.common import recorddict_compat as compat  # noqa: E402
from flwr.server import LegacyContext  # noqa: E402
from flwr.server.compat.grid_client_proxy import GridClientProxy  # noqa: E402
from flwr.server.strategy import FedAvg  # noqa: E402
from flwr.server.workflow import SecAggPlusWorkflow, constant  # noqa: E402

_FIRST_NODE = 100
_UPLOAD = "collect_masked_vectors"


@dataclass(frozen=True)
class Outcome:
    mean: np.ndarray
    included: range
    client_seconds: float
    server_seconds: float
    upload_bytes: float


class _Grid:
    def __init__(self, updates, weight, dropouts):
        self.updates, self.weight, self.dropouts = updates, weight, dropouts
        nodes = range(_FIRST_NODE, _FIRST_NODE + len(updates))
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in nodes}
        self.seconds, self.sent, self.seconds_inside = Counter(), Counter(), 0.0

    def send_and_receive(self, messages, *, timeout=None):
        start = time.process_time()
        replies = [reply for message in messages if (reply := self._answer(message))]
        self.seconds_inside += time.process_time() - start
        return replies

    def _answer(self, message):
        node, trained = message.metadata.dst_node_id, None
        client = node - _FIRST_NODE
        if message.content["secaggplus_configs"]["stage"] == _UPLOAD:
            if client < self.dropouts:
                return None
            parameters = ndarrays_to_parameters([self.updates[client]])
            fit = FitRes(Status(Code.OK, ""), parameters, self.weight, {})
            trained = compat.fitres_to_recorddict(fit, keep_input=False)
        message = serde.message_from_proto(serde.message_to_proto(message))
        start = time.process_time()
        reply = secaggplus_mod(
            message, self.contexts[node], lambda m, _: Message(trained, reply_to=m)
        )
        self.seconds[client] += time.process_time() - start
        encoded = serde.message_to_proto(reply)
        self.sent[client] += encoded.ByteSize()
        return serde.message_from_proto(encoded)


def secagg_plus(updates, weight, dropouts, neighbours, threshold):
    """One round, in which the first `dropouts` clients vanish before they upload."""
    identity = sys.modules[Message.__module__].TaskIdentity
    identity.run_id = identity.node_id = identity.task_id = 1
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    count, grid = len(updates), _Grid(updates, weight, dropouts)
    strategy = FedAvg(min_fit_clients=count, min_available_clients=count)
    context = LegacyContext(Context(1, 1, {}, RecordDict(), {}), strategy=strategy)
    for node in grid.contexts:
        context.client_manager.register(GridClientProxy(node, grid, 1))
    context.state[constant.MAIN_CONFIGS_RECORD] = ConfigRecord({constant.Key.CURRENT_ROUND: 1})
    model = ndarrays_to_parameters([np.zeros_like(updates[0])])
    context.state[constant.MAIN_PARAMS_RECORD] = compat.parameters_to_arrayrecord(model, True)
    start = time.process_time()
    # Flower counts a client among its own shares, and its Shamir is cheapest on one thread.
    with patch("os.cpu_count", return_value=1):
        SecAggPlusWorkflow(neighbours + 1, threshold)(grid, context)
    server_seconds = time.process_time() - start - grid.seconds_inside
    included = range(dropouts, count)
    return Outcome(
        context.state[constant.MAIN_PARAMS_RECORD].to_numpy_ndarrays()[0],
        included,
        np.mean([grid.seconds[client] for client in included]),
        server_seconds,
        np.mean([grid.sent[client] for client in included]),
    )
