"""The node's side on Flower."""

import logging

from flwr.app import ConfigRecord, Context, Error, Message, MessageType, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from chary.aggregate.encoding.contribution import Contribution
from chary.aggregate.errors import NotScheduled, Refused, told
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

IDENTITY = "chary-identity"


def masking_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Mask every train and evaluate reply, and let no other reply carry arrays.

    Put it first among the mods. The node's config names its files: `chary-identity`,
    `chary-roster`, and optionally `chary-plan` and `chary-ledger`. `chary-weight-key` names the
    metric that is its weight, if not "num-examples". `chary-accept` is `accept` of `join`.

    Args:
        message: What the server sent.
        context: The node's context.
        call_next: The rest of the app.
    """
    plan = None
    try:
        if _is_masked(message):
            _require_order(message, context)
            client, plan = _client(context)
            return _answer(message, context, call_next, client, plan)
        reply = call_next(message, context)
        if reply.has_content() and reply.content.array_records:
            raise Refused("This node sends no arrays outside secure aggregation.")
        return reply
    except NotScheduled:
        return Message(RecordDict(), reply_to=message)
    except Exception as error:
        return failure(message, error, private=plan is None or plan.privacy is not None)


def failure(message: Message, error: Exception, *, private: bool) -> Message:
    """Flower would send the exception's text to the server, and it may quote private values."""
    log.error("Secure aggregation: %s", error, exc_info=not isinstance(error, CharyError))
    reason = told(error, private=private)
    return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)


def is_bookkeeping(message: Message) -> bool:
    """Whether this is a stage of a round other than the upload."""
    return _is_masked(message) and _stage(message) not in (None, Stage.UPLOAD)


def _is_masked(message: Message) -> bool:
    return records.category(message.metadata.message_type) in records.MASKED_CATEGORIES


def _stage(message: Message) -> Stage | None:
    named = message.content.config_records.get(records.RECORD, ConfigRecord()).get(records.STAGE)
    return Stage(str(named)) if named in list(Stage) else None


def _weight_key(context: Context) -> str:
    return str(context.node_config.get("chary-weight-key", records.DEFAULT_WEIGHT_KEY))


def _require_order(message: Message, context: Context) -> None:
    if _stage(message) is None:
        raise Refused("This node answers only under masks. Wrap the strategy in SecureAggregation.")
    # A server that chose the weight could pick a metric that is zero on all nodes but one.
    if message.content.config_records[records.RECORD].get(records.WEIGHT_KEY) != _weight_key(
        context
    ):
        raise Refused(
            f"This node weights by {_weight_key(context)!r}, and the strategy by another metric. "
            "The node's chary-weight-key and the strategy's weighted_by_key must agree."
        )


def _answer(
    message: Message, context: Context, call_next: ClientAppCallable, client: Client, plan: Plan
) -> Message:
    stage, request = _stage(message), records.payload_of(message.content)
    assert stage is not None
    # A SuperNode starts a process per message. The ledger stops a copy of this being used twice.
    client.resume(records.payload_of(context.state))
    context.state.pop(records.RECORD, None)
    contribution = None
    if stage is Stage.UPLOAD:
        contribution = _contribute(message, context, call_next, plan, _weight_key(context))
    answer = client.answer(stage, request, contribution)
    context.state[records.RECORD] = ConfigRecord({records.PAYLOAD: client.suspend()})
    return Message(records.carrying(answer, bulky=stage is Stage.UPLOAD), reply_to=message)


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
    if not {IDENTITY, "chary-roster"} <= paths.keys():
        raise InputError("Give the SuperNode's --node-config chary-identity and chary-roster.")
    identity, roster = paths[IDENTITY], Roster.load(paths["chary-roster"])
    plan = Plan.load(paths["chary-plan"]) if "chary-plan" in paths else plans.plan(len(roster))
    own = paths.get("chary-ledger")
    ledger = FileLedger(own) if own else FileLedger.beside(identity)
    accept = paths.get("chary-accept")
    return Client(Identity.load(identity), roster, plan, ledger, accept=accept), plan
