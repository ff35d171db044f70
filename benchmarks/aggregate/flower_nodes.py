"""One round of Chary on Flower, with every node in this process."""

import logging
from unittest.mock import patch

import benchmarks.aggregate.flower_peer  # noqa: F401  It keeps Flower offline.

# isort: split
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity

from chary.aggregate.flower import SecureAggregation, masking_mod

app = ClientApp(mods=[masking_mod])


@app.train()
def train(message, context):
    content = {"arrays": message.content["arrays"], "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(content), reply_to=message)


class _Grid:
    def __init__(self, nodes):
        files = {"chary-roster": "roster.chary", "chary-plan": "plan.chary"}
        self.replies = []
        self.contexts = {
            node: Context(1, node, files | {"chary-identity": f"{site}.key"}, RecordDict(), {})
            for site, node in enumerate(range(10, 10 + nodes))
        }

    def get_node_ids(self):
        return list(self.contexts)

    def push_messages(self, messages):
        for message in messages:
            message.metadata.__dict__["_message_id"] = str(len(self.replies))
            self.replies.append(app(message, self.contexts[message.metadata.dst_node_id]))
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, ids):
        return [self.replies[int(each)] for each in ids]


def secure_round(nodes, model):
    """The current folder holds what `over_http.prepare` writes."""
    logging.getLogger("flwr").setLevel(logging.ERROR)
    strategy = SecureAggregation(FedAvg(fraction_evaluate=0), "roster.chary", "plan.chary")
    first = ArrayRecord({name: Array(array) for name, array in model.items()})
    with patch.multiple(TaskIdentity, _run_id=1, _node_id=1, _task_id=1):
        assert strategy.start(_Grid(nodes), first, num_rounds=1).arrays
