"""Reading a user's ONNX file without leaving its folder, and running it on rows."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from chary.core.categories import Vocabulary
from chary.core.errors import InputError, listing
from chary.core.files import StrPath, open_input
from chary.core.optional import needing
from chary.core.tables import Table, as_table, is_table

if TYPE_CHECKING:
    import onnx

MAX_MODEL_BYTES = (2 << 30) - 1  # protobuf's own limit
_BATCH = 1024


def load_model(path: StrPath) -> "onnx.ModelProto":
    """The model with all its weights. `onnx` refuses external data outside the model's folder."""
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    with open_input(path) as file:
        if Path(path).stat().st_size > MAX_MODEL_BYTES:
            raise InputError(f"{path} is too large: an ONNX file holds at most 2 GiB.")
        data = file.read()
    try:
        model = onnx.load_model_from_string(data)
        onnx.load_external_data_for_model(model, str(Path(path).parent))
    except DecodeError:
        raise InputError(f"{path} is not an ONNX model, or is truncated.") from None
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InputError(f"Cannot read the weights of {path} from its folder: {error}") from None
    if not model.graph.node:
        raise InputError(f"{path} is not an ONNX model: it has no operators.")
    # `onnx` skips some tensors, which onnxruntime would then look for in the current folder.
    if has_external_data(model):
        raise InputError(
            f"Cannot read the weights of {path} from its folder: sparse weights, and those of "
            "functions, must be stored in the model's own file."
        )
    return model


def has_external_data(part: Any) -> bool:
    """Whether any tensor of a model, or of a part of one, is still in another file."""
    if part.DESCRIPTOR.name == "TensorProto":
        return bool(part.data_location == part.EXTERNAL)
    return any(
        has_external_data(child)
        for field, value in part.ListFields()
        if field.message_type
        for child in ([value] if hasattr(value, "ListFields") else value)
    )


def graph_inputs(graph: "onnx.GraphProto") -> list["onnx.ValueInfoProto"]:
    """The inputs that a caller must give. Old exporters list the weights among them too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def column_for(name: str, table: Table) -> str:
    """The table's column for an input. skl2onnx writes "income ($)" as "income____"."""
    matches = [each for each in table.names if re.sub(r"\W", "_", each) == name]
    return matches[0] if len(matches) == 1 else name


class OnnxModel:
    """Any model that onnxruntime can run, as a function of rows or of a table's columns."""

    def __init__(self, path: StrPath) -> None:
        with needing(f"Running {path}", advice="Install it: pip install onnxruntime"):
            import onnxruntime
        import onnx

        self._path = path
        self.proto = load_model(path)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors are raised below, so it need not print them
        try:
            self._session = onnxruntime.InferenceSession(
                self.proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"onnxruntime cannot load {path}: {error}") from None
        inputs = self._session.get_inputs()
        for kind in [each.type for each in inputs] or ["constant"]:
            if not kind.startswith("tensor("):
                raise InputError(
                    f"{path} takes a {kind}; it must take one tensor, or one a column."
                )
        if any(out.type.startswith("seq(tensor") for out in self._session.get_outputs()):
            raise InputError(
                f"{path} gives a sequence of tensors, as a model of several targets does. "
                "Export it for one target."
            )
        self.dtypes = {
            each.name: onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            for each in graph_inputs(self.proto.graph)
        }
        sides = [side if isinstance(side, int) else -1 for side in inputs[0].shape]
        self._batched = len(sides) > 1 or len(inputs) > 1
        self._fixed_batch = max([*sides, 0][0], 0) if self._batched else 1
        #: The shape of one input. A side that the model leaves open is -1.
        self.input_shape: tuple[int, ...] = tuple(sides[self._batched :])
        #: The names of its inputs, if it has one for each column of a table.
        self.columns: tuple[str, ...] = ()
        if len(inputs) > 1 or self.input_shape == (1,):
            self.columns = tuple(self.dtypes)

    def __call__(self, rows: Any) -> NDArray[Any]:
        """One row of scores per input if the model gives any, or else one label or value each."""
        tables = self.outputs(rows)
        widest = max(tables, key=lambda table: (table.size, table.dtype.kind == "f"))
        return widest if widest.shape[1] > 1 else widest[:, 0]

    def outputs(self, rows: Any) -> list[NDArray[Any]]:
        """Each output, with a row for each row of an array, a data frame or a dict of columns."""
        if self.columns and (isinstance(rows, Table) or is_table(rows)):
            table = as_table(rows)
            feeds = {name: self._column(table, name) for name in self.columns}
        elif len(self.columns) > 1:
            raise InputError(f"{self._path} takes the columns {listing(self.columns)} by name.")
        else:
            feeds = {name: self._shaped(np.asarray(rows, t)) for name, t in self.dtypes.items()}
        step, count = self._fixed_batch or _BATCH, len(next(iter(feeds.values())))
        batches = [
            self._run({name: values[start : start + step] for name, values in feeds.items()})
            for start in range(0, count, step)
        ]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def _column(self, table: Table, name: str) -> NDArray[Any]:
        dtype, name = self.dtypes[name], column_for(name, table)
        if dtype.kind == "O":  # The model compares text exactly, so give it its own spelling.
            words = [
                word.decode(errors="replace")
                for node in self.proto.graph.node
                for attribute in node.attribute
                if attribute.name in ("cats_strings", "keys_strings")
                for word in attribute.strings
            ]
            cells, known = table.text(name), Vocabulary(words)
            pairs = zip(cells, known.codes(cells).tolist(), strict=True)
            return self._shaped(np.array([c if i < 0 else words[i] for c, i in pairs], object))
        values = table.numbers(name)
        if dtype.kind != "f" and (broken := values % 1 != 0).any():
            place = table.where(int(broken.argmax()))
            raise InputError(f"{place}, column {name!r}: {self._path} takes a whole number.")
        return self._shaped(values.astype(dtype))

    def _shaped(self, inputs: NDArray[Any]) -> NDArray[Any]:
        if -1 in self.input_shape:
            return inputs
        if math.prod(inputs.shape[1:]) != math.prod(self.input_shape):
            raise InputError(
                f"{self._path} takes inputs of shape {self.input_shape}, "
                f"but the rows have shape {inputs.shape[1:]}."
            )
        return inputs.reshape(len(inputs), *self.input_shape)

    def _run(self, batch: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
        count = len(next(iter(batch.values())))
        size = self._fixed_batch or count
        feeds = {
            name: np.resize(values, (size, *values.shape[1:])) if self._batched else values[0]
            for name, values in batch.items()
        }
        try:
            outputs = self._session.run(None, feeds)
        except Exception as error:
            raise InputError(f"onnxruntime cannot run {self._path}: {error}") from None
        # ZipMap yields a dict of scores for each row.
        tables = [[[*row.values()] for row in o] if isinstance(o, list) else o for o in outputs]
        return [np.reshape(table, (size, -1))[:count] for table in tables]
