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


def test_sparse_weights_are_not_looked_for_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outside").write_bytes(WEIGHTS.tobytes())
    model = linear("n")
    del model.graph.initializer[:]
    values, places = numpy_helper.from_array(WEIGHTS.ravel(), "w"), np.arange(6, dtype=np.int64)
    onnx.external_data_helper.set_external_data(values, "outside")
    values.ClearField("raw_data")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), WEIGHTS.shape)
    model.graph.sparse_initializer.append(sparse)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="from its folder"):
        OnnxModel(tmp_path / "model/m.onnx")


def test_an_input_that_is_no_tensor_is_refused(tmp_path):
    model = linear("n")
    model.graph.input[0].CopyFrom(helper.make_tensor_sequence_value_info("s", 1, ["n", 3]))
    model.graph.node.insert(0, helper.make_node("ConcatFromSequence", ["s"], ["x"], axis=0))
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="must take one tensor"):
        OnnxModel(tmp_path / "m.onnx")


def test_an_output_that_is_a_sequence_of_tensors_is_refused(tmp_path):
    model = linear("n")
    model.graph.node.append(helper.make_node("SequenceConstruct", ["y", "y"], ["s"]))
    model.graph.output[0].CopyFrom(helper.make_tensor_sequence_value_info("s", 1, ["n", 2]))
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="several targets"):
        OnnxModel(tmp_path / "m.onnx")(np.zeros((2, 3)))
