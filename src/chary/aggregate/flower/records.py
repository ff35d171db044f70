"""How the protocol rides in Flower's records."""

import hashlib
import re
from collections.abc import Mapping

import msgspec
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Context,
    MessageType,
    MetricRecord,
    RecordDict,
)

from chary.aggregate.encoding.task import Task
from chary.aggregate.models.tensors import Arrays
from chary.core.errors import InputError

RECORD, BULK = "chary", "chary-upload"
STAGE, PAYLOAD, WEIGHT_KEY, RUN_CONFIG = "stage", "payload", "weight-key", "run-config"
DEFAULT_WEIGHT_KEY = "num-examples"
MASKED_CATEGORIES = (MessageType.TRAIN, MessageType.EVALUATE)
_LIST_ITEM = re.compile(r"(.*)\[(\d{3})\]")


def category(message_type: str) -> str:
    """The "train" of "train.custom"."""
    return message_type.partition(".")[0]


def carrying(payload: bytes, *, bulky: bool) -> RecordDict:
    """Flower sends an array in chunks, but a config in one piece, whatever its size."""
    if not bulky:
        return RecordDict({RECORD: ConfigRecord({PAYLOAD: payload})})
    array = Array(dtype="uint8", shape=(len(payload),), stype=RECORD, data=payload)
    return RecordDict({BULK: ArrayRecord({PAYLOAD: array})})


def payload_of(content: RecordDict) -> bytes:
    if bulk := content.array_records.get(BULK, ArrayRecord()).get(PAYLOAD):
        return bulk.data
    return bytes_of(content, PAYLOAD)


def bytes_of(content: RecordDict, name: str) -> bytes:
    value = content.config_records.get(RECORD, ConfigRecord()).get(name)
    return value if isinstance(value, bytes) else b""


def run_digest(context: Context) -> bytes:
    """The run's config comes from the server and steers the app, so masks are bound to it too."""
    return hashlib.sha256(msgspec.msgpack.encode(sorted(context.run_config.items()))).digest()


def only_arrays(content: RecordDict) -> tuple[str, Arrays]:
    """The name and content of the one ArrayRecord, which is the model."""
    if len(content.array_records) != 1:
        raise InputError("A train message and its reply must each hold exactly one ArrayRecord.")
    [(name, record)] = content.array_records.items()
    return name, {key: array.numpy() for key, array in record.items()}


def task_of(content: RecordDict, message_type: str, group: str) -> Task:
    """All that an app sees of a message is bound, or one node could be told a rate of zero."""
    training = category(message_type) == MessageType.TRAIN
    seen: list[object] = [message_type, group]
    for name, record in content.items():
        if not isinstance(record, ArrayRecord):
            seen.append([name, list(record.items())])
        elif training:  # The task hashes the model itself.
            seen.append([name, list(record)])
        else:
            digests = [hashlib.sha256(array.data).digest() for array in record.values()]
            seen.append([name, list(record), digests])
    setting = msgspec.msgpack.encode(seen)
    if training:
        return Task(only_arrays(content)[1], setting=setting)
    return Task(like={}, setting=setting)


def flat_metrics(content: RecordDict) -> dict[str, float]:
    """Every metric of a reply, with a list's items named like "recall[002]"."""
    metrics: dict[str, float] = {}
    for record in content.metric_records.values():
        for name, value in record.items():
            if isinstance(value, list):
                metrics.update({f"{name}[{i:03}]": item for i, item in enumerate(value)})
            else:
                metrics[name] = value
    return metrics


def metric_record(metrics: Mapping[str, float]) -> MetricRecord:
    """The inverse of `flat_metrics`, given names in order."""
    record = MetricRecord()
    lists: dict[str, list[float]] = {}
    for name, value in metrics.items():
        if item := _LIST_ITEM.fullmatch(name):
            lists.setdefault(item[1], []).append(value)
        else:
            record[name] = value
    record.update(lists)
    return record
