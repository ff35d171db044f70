"""Reading a user's ONNX file without leaving its folder, and running it on rows."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chary.core.errors import InputError
from chary.core.files import StrPath, open_input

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


class OnnxModel:
    """Any model of one input that onnxruntime can run, as a function of rows."""

    def __init__(self, path: StrPath) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise InputError(
                f"Running {path} needs onnxruntime. Install it: pip install onnxruntime"
            ) from None
        import onnx

        self._path = path
        model = load_model(path)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors are raised below, so it need not print them
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"onnxruntime cannot load {path}: {error}") from None
        inputs = self._session.get_inputs()
        if len(inputs) != 1:
            raise InputError(f"{path} takes {len(inputs)} inputs; it must take one tensor.")
        if not inputs[0].type.startswith("tensor("):
            raise InputError(f"{path} takes a {inputs[0].type}; it must take one tensor.")
        if any(out.type.startswith("seq(tensor") for out in self._session.get_outputs()):
            raise InputError(
                f"{path} gives a sequence of tensors, as a model of several targets does. "
                "Export it for one target."
            )
        self._input = inputs[0].name
        declared = next(i for i in model.graph.input if i.name == self._input).type.tensor_type
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        sides = [side if isinstance(side, int) else -1 for side in inputs[0].shape]
        self._batched = len(sides) > 1
        self._fixed_batch = max(sides[0], 0) if self._batched else 1
        #: The shape of one input. A side that the model leaves open is -1.
        self.input_shape: tuple[int, ...] = tuple(sides[self._batched :])

    def __call__(self, rows: ArrayLike) -> NDArray[Any]:
        """One row of scores per input if the model gives any, or else one label or value each."""
        inputs = np.asarray(rows, self._dtype)
        if -1 not in self.input_shape:
            if math.prod(inputs.shape[1:]) != math.prod(self.input_shape):
                raise InputError(
                    f"{self._path} takes inputs of shape {self.input_shape}, "
                    f"but the rows have shape {inputs.shape[1:]}."
                )
            inputs = inputs.reshape(len(inputs), *self.input_shape)
        step = self._fixed_batch or _BATCH
        return np.concatenate(
            [self._run(inputs[i : i + step]) for i in range(0, len(inputs), step)]
        )

    def _run(self, batch: NDArray[Any]) -> NDArray[Any]:
        count = len(batch)
        size = self._fixed_batch or count
        padded = np.resize(batch, (size, *batch.shape[1:])) if size > count else batch
        try:
            outputs = self._session.run(None, {self._input: padded if self._batched else padded[0]})
        except Exception as error:
            raise InputError(f"onnxruntime cannot run {self._path}: {error}") from None
        tables = [
            # ZipMap yields a dict of scores for each row.
            np.array([list(row.values()) for row in out]) if isinstance(out, list) else out
            for out in outputs
        ]
        widest: NDArray[Any] = max(tables, key=np.size).reshape(size, -1)[:count]
        return widest if widest.shape[1] > 1 else widest[:, 0]
