"""Reading a network, a pipeline or a tree ensemble from an ONNX model."""

import onnx

from chary.certify.model.annotated import Model, read_notes
from chary.certify.model.distilling import NeedsDistilling
from chary.certify.onnx_import.graph import trace
from chary.core import onnx_files
from chary.core.errors import InputError
from chary.core.files import StrPath

__all__ = ["NeedsDistilling", "load_model"]


def load_model(model: StrPath | onnx.ModelProto) -> Model:
    """Import an ONNX model. Its encoders become the schema, and linear operators fold together.

    Args:
        model: The file, or a model in memory that holds all its weights.

    Raises:
        NeedsDistilling: It holds an operator that cannot run encrypted, such as Tanh.
    """
    if isinstance(model, onnx.ModelProto):
        proto, source = model, "The model"
    else:
        proto, source = onnx_files.load_model(model), str(model)
    # Whatever is still external here, ONNX would look for in the current folder.
    if onnx_files.has_external_data(proto):
        raise InputError(f"{source} keeps weights in another file. Give the model's path instead.")
    found = trace(proto, source)
    if notes := read_notes(proto, source):
        noise = notes.noise.restore() if notes.noise else None
        return Model(found.network, notes.schema, noise, link=None)
    return found
