"""Reading a network of linear operators and squares from an ONNX model."""

import onnx

from chary.certify.model.annotated import Model, read_notes
from chary.certify.model.schema import Schema
from chary.certify.onnx_import.graph import NeedsDistilling, takes_bytes, trace
from chary.certify.onnx_import.head import class_names
from chary.core import onnx_files
from chary.core.errors import InputError
from chary.core.files import StrPath

__all__ = ["NeedsDistilling", "load_model"]


def load_model(model: StrPath | onnx.ModelProto) -> Model:
    """Import a model, folding neighbouring linear operators into one layer.

    Raises `NeedsDistilling` if it holds anything else, such as ReLU.
    """
    if isinstance(model, onnx.ModelProto):
        proto, source = model, "The model"
    else:
        proto, source = onnx_files.load_model(model), str(model)
    # Whatever is still external here, ONNX would look for in the current folder.
    if onnx_files.has_external_data(proto):
        raise InputError(f"{source} keeps weights in another file. Give the model's path instead.")
    network, shape = trace(proto, source)
    if notes := read_notes(proto, source):
        return Model(network, notes.schema, notes.noise.restore() if notes.noise else None)
    names = class_names(proto.graph)
    classes = names if len(names) == network.classes else ()
    return Model(network, Schema(shape, classes, white=255.0 if takes_bytes(proto.graph) else None))
