"""A network with what its user needs to know of it, and its form as an ONNX file."""

import base64
import binascii
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

import chary
from chary.certify.model.network import Network
from chary.certify.model.schema import Schema
from chary.certify.smoothing.noise import Noise, StoredNoise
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


@dataclass(frozen=True, eq=False)
class Model:
    """A network, the meaning of its inputs and classes, and the noise it was trained under."""

    network: Network
    schema: Schema
    noise: Noise | None = None

    def __post_init__(self) -> None:
        named = len(self.schema.classes)
        if self.schema.inputs != self.network.inputs or named not in (0, self.network.classes):
            raise InputError(
                f"{self.network} does not fit {self.schema.inputs} inputs and {named} classes."
            )

    def save(self, path: StrPath) -> None:
        """Write an ONNX file that any runtime can run, on inputs as `schema.encode` gives them."""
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
            slope = add("Add", add("Mul", value, activation.square), activation.linear)
            value = add("Mul", slope, value)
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
