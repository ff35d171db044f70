"""The node's side on Flower."""

import logging

from flwr.app import ConfigRecord, Context, Error, Message, MessageType, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from chary.aggregate.encoding.contribution import Contribution
from chary.aggregate.errors import Refused
from chary.aggregate.flower import records
from chary.aggregate.membership.identity import Identity
from chary.aggregate.membership.roster import Roster
from chary.aggregate.planning import plans
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol.client import Client
from chary.aggregate.protocol.ledger import FileLedger
from chary.aggregate.protocol.messages import Stage
from chary.core.errors import CharyError, InputError

log = logging.getLogger("flwr")


def masking_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Mask every train and evaluate reply, and let no other reply carry arrays.

    Put it first among the mods. The node's config names its files: `chary-identity`,
    `chary-roster`, and optionally `chary-plan` and `chary-ledger`. `chary-weight-key` names the
    metric that is its weight, if not "num-examples".
    """
    try:
        if records.category(message.metadata.message_type) in records.MASKED_CATEGORIES:
            return _answer(message, context, call_next)
        reply = call_next(message, context)
        if reply.has_content() and reply.content.array_records:
            raise Refused("This node sends no arrays outside secure aggregation.")
        return reply
    except Refused as error:
        log.warning("Secure aggregation: %s", error)
        reason = str(error)
    except Exception as error:
        # Flower would send the exception's text to the server, and it may quote private values.
        log.error("Secure aggregation: %s", error, exc_info=not isinstance(error, CharyError))
        reason = "The node could not take part. Its own log says why."
    return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)


def _answer(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    order = message.content.config_records.get(records.RECORD)
    if order is None or order.get(records.STAGE) not in list(Stage):
        raise Refused("This node answers only under masks. Wrap the strategy in SecureAggregation.")
    stage, request = Stage(str(order[records.STAGE])), records.payload_of(message.content)
    # A server that chose the weight could pick a metric that is zero on all nodes but one.
    weight_key = str(context.node_config.get("chary-weight-key", records.DEFAULT_WEIGHT_KEY))
    if order.get(records.WEIGHT_KEY) != weight_key:
        raise Refused(
            f"This node weights by {weight_key!r}, and the strategy by another metric. "
            "The node's chary-weight-key and the strategy's weighted_by_key must agree."
        )
    client, plan = _client(context)
    # A SuperNode starts a process per message. The ledger stops a copy of this being used twice.
    client.resume(records.payload_of(context.state))
    context.state.pop(records.RECORD, None)
    contribution = None
    if stage is Stage.UPLOAD:
        contribution = _contribute(message, context, call_next, plan, weight_key)
    answer = client.answer(stage, request, contribution)
    context.state[records.RECORD] = ConfigRecord({records.PAYLOAD: client.suspend()})
    content = RecordDict({records.RECORD: ConfigRecord({records.PAYLOAD: answer})})
    return Message(content, reply_to=message)


def _contribute(
    message: Message, context: Context, call_next: ClientAppCallable, plan: Plan, weight_key: str
) -> Contribution:
    message.content = RecordDict(
        {name: record for name, record in message.content.items() if name != records.RECORD}
    )
    message_type = message.metadata.message_type
    task = records.task_of(message.content, message_type, message.metadata.group_id)
    reply = call_next(message, context)
    if reply.has_error():
        raise InputError(f"The app replied with an error: {reply.error.reason}")
    metrics = records.flat_metrics(reply.content)
    if weight_key not in metrics:
        raise InputError(f"The reply's metrics lack the weight {weight_key!r}.")
    weight = metrics.pop(weight_key)
    training = records.category(message_type) == MessageType.TRAIN
    update = records.only_arrays(reply.content)[1] if training else {}
    return Contribution(plan, task, update, weight, metrics)


def _client(context: Context) -> tuple[Client, Plan]:
    """Only the node's own config is trusted; the run's config comes from the server."""
    paths = {name: str(value) for name, value in context.node_config.items()}
    if not {"chary-identity", "chary-roster"} <= paths.keys():
        raise InputError("Give the SuperNode's --node-config chary-identity and chary-roster.")
    identity, roster = paths["chary-identity"], Roster.load(paths["chary-roster"])
    plan = Plan.load(paths["chary-plan"]) if "chary-plan" in paths else plans.plan(len(roster))
    own = paths.get("chary-ledger")
    ledger = FileLedger(own) if own else FileLedger.beside(identity)
    return Client(Identity.load(identity), roster, plan, ledger), plan
