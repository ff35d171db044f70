import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from chary import InputError
from chary.core.onnx_files import OnnxModel, load_model

WEIGHTS = np.arange(6, dtype=np.float32).reshape(3, 2)


def linear(batch):
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, 3])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [batch, 2])],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_runs_any_number_of_rows(tmp_path, batch):
    onnx.save(linear(batch), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    model, rows = OnnxModel(tmp_path / "m.onnx"), np.arange(15).reshape(5, 3)
    np.testing.assert_allclose(model(rows), rows @ WEIGHTS)
    with pytest.raises(InputError, match="shape"):
        model(np.zeros((2, 4)))


@pytest.mark.parametrize("location", ["../outside", "link", "absolute"])
def test_reads_no_file_outside_the_models_folder(tmp_path, location):
    (tmp_path / "outside").write_bytes(WEIGHTS.tobytes())
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path / "outside")
    model = linear("n")
    weights = model.graph.initializer[0]
    place = str(tmp_path / "outside") if location == "absolute" else location
    onnx.external_data_helper.set_external_data(weights, place)
    weights.ClearField("raw_data")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="from its folder"):
        load_model(folder / "m.onnx")


@pytest.mark.parametrize("content", [b"", b"id,price\n1,2\n", linear(1).SerializeToString()[:40]])
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match="not an ONNX model"):
        load_model(tmp_path / "m.onnx")
