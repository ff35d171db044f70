"""The node's side on Flower."""

import logging
from contextvars import ContextVar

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
_OPEN_QUERIES = "chary-open-queries"
_masking = ContextVar("masking", default=False)


def masking_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Mask every train and evaluate reply, and let no other reply carry data.

    The node's config names its files: `chary-identity`, `chary-roster`, and optionally
    `chary-plan` and `chary-ledger`. `chary-weight-key` names the metric that is its weight, if not
    "num-examples". `chary-accept` is `accept` of `join`. `chary-open-queries` lists the message
    types whose metrics and configs may leave unmasked, such as "query,query.status".

    Args:
        message: What the server sent.
        context: The node's context.
        call_next: The rest of the app.
    """
    if _masking.get():  # `guard_apps` has put it around the whole app already.
        return call_next(message, context)
    plan, outside = None, _masking.set(True)
    try:
        if records.category(message.metadata.message_type) not in records.MASKED_CATEGORIES:
            return _answer_query(message, context, call_next)
        stage = _ordered_stage(message, context)
        client, plan = _client(context)
        return _answer(stage, message, context, call_next, client, plan)
    except NotScheduled:
        return Message(RecordDict(), reply_to=message)
    except Exception as error:  # Flower would send its text, which may quote private values.
        log.error("Secure aggregation: %s", error, exc_info=not isinstance(error, CharyError))
        reason = told(error, private=plan is None or plan.privacy is not None)
        return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)
    finally:
        _masking.reset(outside)


def _ask_app(message: Message, context: Context, call_next: ClientAppCallable) -> RecordDict:
    reply = call_next(message, context)
    if reply.has_error():
        raise InputError(f"The app replied with an error: {reply.error.reason}")
    return reply.content


def _answer_query(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    kind, content = message.metadata.message_type, _ask_app(message, context, call_next)
    if content.array_records:
        raise Refused("This node sends no arrays outside secure aggregation.")
    opened = str(context.node_config.get(_OPEN_QUERIES, "")).replace(",", " ").split()
    if content and kind not in opened:
        raise Refused(
            f"This node sends nothing unmasked in reply to {kind!r}, "
            f"unless its {_OPEN_QUERIES} lists that."
        )
    return Message(content, reply_to=message)


def _weight_key(context: Context) -> str:
    return str(context.node_config.get("chary-weight-key", records.DEFAULT_WEIGHT_KEY))


def _ordered_stage(message: Message, context: Context) -> Stage:
    order = message.content.config_records.get(records.RECORD, ConfigRecord())
    if order.get(records.STAGE) not in list(Stage):
        raise Refused("This node answers only under masks. Wrap the strategy in SecureAggregation.")
    # A server that chose the weight could pick a metric that is zero on all nodes but one.
    if order.get(records.WEIGHT_KEY) != _weight_key(context):
        raise Refused(
            f"This node weights by {_weight_key(context)!r}, and the strategy by another metric. "
            "The node's chary-weight-key and the strategy's weighted_by_key must agree."
        )
    return Stage(str(order[records.STAGE]))


def _answer(
    stage: Stage,
    message: Message,
    context: Context,
    call_next: ClientAppCallable,
    client: Client,
    plan: Plan,
) -> Message:
    request = records.payload_of(message.content)
    # A SuperNode starts a process per message. The ledger stops a copy of this being used twice.
    client.resume(records.payload_of(context.state))
    context.state.pop(records.RECORD, None)
    contribution = None
    if stage is Stage.UPLOAD:
        contribution = _contribute(message, context, call_next, plan)
    answer = client.answer(stage, request, contribution)
    context.state[records.RECORD] = ConfigRecord({records.PAYLOAD: client.suspend()})
    content = records.carrying(answer, bulky=stage is Stage.UPLOAD)
    if stage is Stage.KEYS:
        content.config_records[records.RECORD][records.RUN_CONFIG] = records.run_digest(context)
    return Message(content, reply_to=message)


def _contribute(
    message: Message, context: Context, call_next: ClientAppCallable, plan: Plan
) -> Contribution:
    message.content = RecordDict(
        {name: record for name, record in message.content.items() if name != records.RECORD}
    )
    message_type, weight_key = message.metadata.message_type, _weight_key(context)
    task = records.task_of(message.content, message_type, message.metadata.group_id)
    task.setting += records.run_digest(context)
    content = _ask_app(message, context, call_next)
    metrics = records.flat_metrics(content)
    if weight_key not in metrics:
        raise InputError(f"The reply's metrics lack the weight {weight_key!r}.")
    weight = metrics.pop(weight_key)
    training = records.category(message_type) == MessageType.TRAIN
    update = records.only_arrays(content)[1] if training else {}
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
