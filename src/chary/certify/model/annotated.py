"""A network with what its user needs to know of it, and its form as an ONNX file."""

import base64
import binascii
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

import chary
from chary.certify.model.network import Affine, Network, Quadratic
from chary.certify.model.schema import Schema
from chary.certify.smoothing.noise import Noise, StoredNoise
from chary.core.checks import probability, real, require
from chary.core.errors import InputError
from chary.core.files import StrPath, atomic_write
from chary.core.stored import Kind, protect_secret
from chary.core.types import Floats

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True, eq=False)
class Notes:
    """What ONNX has no place for. It is stored, in base64, among the file's metadata."""

    schema: Schema
    noise: StoredNoise | None


NOTES = Kind("certify-model-notes", 1, Notes, max_bytes=1 << 28)


def read_notes(proto: "onnx.ModelProto", source: str) -> Notes | None:
    for entry in proto.metadata_props:
        if entry.key == NOTES.name:
            try:
                data = base64.b64decode(entry.value, validate=True)
            except (binascii.Error, ValueError):
                raise InputError(f"The metadata of {source} is damaged.") from None
            return NOTES.unpack(data, source=f"The metadata of {source}")
    return None


def log_odds(share: float) -> float:
    return math.log(share / (1 - share))


@dataclass(frozen=True, eq=False)
class Model:
    """A network, the meaning of its inputs and classes, and the noise it was trained under.

    Args:
        network: The weights.
        schema: How raw rows become its inputs, and the names of its classes.
        noise: The noise that `compile` uses unless it is given another.
        link: For two classes, the second one's lead at which it has a given probability.
            None if the model gives no probabilities.
    """

    network: Network
    schema: Schema
    noise: Noise | None = None
    link: Callable[[float], float] | None = log_odds

    def __post_init__(self) -> None:
        named = len(self.schema.classes)
        if self.schema.inputs != self.network.inputs or named not in (0, self.network.classes):
            raise InputError(
                f"{self.network} does not fit {self.schema.inputs} inputs and {named} classes."
            )

    def as_regressor(self) -> "Model":
        """This model, with its outputs taken for values and not for logits."""
        require(
            not self.schema.classes,
            "The model gives classes or probabilities, so it is no `regression`. Leave that out. "
            "A `threshold` then applies to the probability.",
        )
        return replace(self, schema=replace(self.schema, regression=True))

    def deciding(self, threshold: float | None = None, positive: str | None = None) -> "Model":
        """This model as a decision between two classes, of which the second is the positive one.

        Args:
            threshold: The probability above which the positive class wins. For a regressor, the
                value that divides its two classes, "at most" and "above" that value.
            positive: The class that approves. By default it is the model's second, or "above".
        """
        if threshold is None and positive is None:
            return self
        *hidden, last = self.network.layers
        schema, shift = self.schema, 0.0
        if schema.regression:
            require(threshold is not None, "A regressor has classes only with a `threshold`.")
            require(last.outputs == 1, "A `threshold` needs a regressor of one value.")
            cut = real(threshold, "threshold")
            schema, last = schema.split_at(cut), Affine(last.weights, last.bias - cut)
        else:
            require(last.outputs <= 2, "`threshold` and `positive` need a model of two classes.")
            require(
                bool(schema.classes) or last.outputs == 2 or positive is not None,
                "The model does not say what its one output is. If it is a value, give "
                "`regression=True`. If it is a logit, so that `threshold` is a probability, give "
                "`positive=1`.",
            )
            schema = replace(schema, classes=tuple(map(schema.class_name, range(2))))
            if last.outputs == 2:
                last = Affine(np.diff(last.weights, axis=0), np.diff(last.bias))
            if threshold is not None and self.link is None:
                raise InputError(
                    "This model gives no probability to hold against `threshold`. "
                    "If `train` made it, its threshold is built in: state it there."
                )
            if threshold is not None and self.link:
                shift = self.link(probability(threshold, "threshold"))
        ordered = schema if positive is None else schema.with_positive(positive)
        sign = 1 if ordered.classes == schema.classes else -1
        last = Affine(sign * last.weights, sign * last.bias - shift)
        network = Network((*hidden, last), self.network.activations)
        return Model(network, ordered, self.noise, self.link if threshold is None else None)

    def save(self, path: StrPath) -> None:
        """Write an ONNX file that any runtime can run, on inputs from `schema.encode`.

        Args:
            path: The file.
        """
        require(not self.network.trees, "Trees cannot be saved. Keep the file they came from.")
        protect_secret(path)
        with atomic_write(path) as file:
            file.write(self._as_onnx().SerializeToString())

    def _as_onnx(self) -> "onnx.ModelProto":
        from onnx import TensorProto, helper, numpy_helper

        nodes: list[onnx.NodeProto] = []
        weights: list[onnx.TensorProto] = []

        def add(operator: str, *operands: str | Floats, name: str = "") -> str:
            names = []
            for operand in operands:
                if not isinstance(operand, str):
                    tensor = numpy_helper.from_array(operand.astype(np.float32), f"w{len(weights)}")
                    weights.append(tensor)
                    operand = tensor.name
                names.append(operand)
            nodes.append(helper.make_node(operator, names, [name or f"{operator}{len(nodes)}"]))
            return str(nodes[-1].output[0])

        *hidden, last = self.network.layers
        value = add("Flatten", "input")
        for layer, activation in zip(hidden, self.network.activations, strict=True):
            value = add("Gemm", value, layer.weights.T, layer.bias)
            if isinstance(activation, Quadratic):
                slope = add("Add", add("Mul", value, activation.square), activation.linear)
                value = add("Mul", slope, value)
            else:
                value = add("Relu", value)
        add("Gemm", value, last.weights.T, last.bias, name="logits")
        graph = helper.make_graph(
            nodes,
            "network",
            [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["N", *self.schema.shape])],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["N", last.outputs])],
            weights,
        )
        proto = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", 17)],
            ir_version=8,
            producer_name="chary",
            producer_version=chary.__version__,
        )
        noise = self.noise.stored() if self.noise else None
        notes = base64.b64encode(NOTES.pack(Notes(self.schema, noise))).decode()
        helper.set_model_props(proto, {NOTES.name: notes})
        return proto
