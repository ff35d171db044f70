"""ONNX import, held against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

from chary.certify.onnx_import import NeedsDistilling, load_model
from chary.core.errors import InputError
from tests.certify.graphs import Graph

ML = "ai.onnx.ml"


def run(model, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    # The optimiser's own fusions are not what is being compared.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})


def sample(graph):
    return graph.normal(*(1 if side == "N" else side for side in graph.shape), scale=1)


def imported(graph, output):
    """The imported network, once it has matched onnxruntime on random input."""
    model = graph.model(output)
    network = load_model(model).network
    for _ in range(3):
        x = sample(graph)
        ours = network(x.reshape(-1, network.inputs)).ravel()
        np.testing.assert_allclose(ours, run(model, x)[0].ravel(), rtol=2e-4, atol=2e-4)
    return network


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"strides": [2, 3]},
        {"pads": [1, 0, 2, 1]},
        {"dilations": [2, 1], "pads": [1, 1, 1, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID"},
        {"group": 2},
    ],
    ids=str,
)
def test_convolution(attributes):
    g = Graph("N", 4, 7, 8)
    kernels = g.normal(6, 4 // attributes.get("group", 1), 3, 2)
    imported(g, g.Conv("x", kernels, g.normal(6), **attributes))


def test_convolution_in_one_dimension_without_bias():
    g = Graph("N", 2, 9)
    imported(g, g.Conv("x", g.normal(3, 2, 4), strides=[2]))


@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 1, 1, 1], [0, 2, 2, 0]], ids=str)
def test_average_pool(pads, ceil_mode, count_include_pad):
    g = Graph("N", 2, 8, 7, opset=19)
    options = {"pads": pads, "ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    imported(g, g.AveragePool("x", kernel_shape=[3, 3], strides=[2, 3], **options))


LINEAR = {
    "global pool": lambda g: g.GlobalAveragePool("x"),
    "mean": lambda g: g.ReduceMean("x", axes=[2, -1], keepdims=0),
    "zero pad": lambda g: g.Pad("x", [0, 0, 1, 2, 0, 0, 0, 1]),
    "value pad": lambda g: g.Pad("x", [0, 0, 1, 2, 0, 0, 0, 1], 0.7),
    "reflect pad": lambda g: g.Pad("x", [0, 0, 1, 2, 0, 0, 0, 1], mode="reflect"),
    "cropping pad": lambda g: g.Pad("x", [0, 0, -1, 2, 0, 0, 0, -1]),
    "transpose": lambda g: g.Transpose("x", perm=[0, 2, 3, 1]),
    "reshape": lambda g: g.Reshape("x", [0, -1, 5]),
    "slice": lambda g: g.Slice("x", [1], [4], [3], [2]),
    "gather": lambda g: g.Gather("x", [2, 0], axis=1),
    "concat": lambda g: g.Concat("x", g.normal(1, 1, 4, 5), g.Neg("x"), "x", axis=1),
    "squeeze": lambda g: g.Squeeze(g.Unsqueeze("x", [1]), [1]),
    "casts": lambda g: g.Cast(g.Cast("x", to=TensorProto.DOUBLE), to=TensorProto.FLOAT),
    "no-ops": lambda g: g.Dropout(g.Identity("x")),
    "standardise": lambda g: g.Div(g.Sub("x", g.normal(3, 1, 1)), g.Sqrt([[[2.0]]])),
    "from a constant": lambda g: g.Sub(g.normal(5), "x"),
    "broadcast": lambda g: g.Add(g.GlobalAveragePool("x"), "x"),
    "sum": lambda g: g.Sum(g.normal(5), g.normal(4, 1), "x", "x"),
    "matrix on the right": lambda g: g.MatMul("x", g.normal(5, 2)),
    "matrix on the left": lambda g: g.MatMul(g.normal(2, 4), "x"),
    "vector on the right": lambda g: g.MatMul("x", g.normal(5)),
    "vector on the left": lambda g: g.MatMul(g.normal(4), "x"),
    "gemm": lambda g: g.Gemm(g.Flatten("x"), g.normal(60, 3), g.normal(3), alpha=0.5, beta=2.0),
    "gemm transposed": lambda g: g.Gemm(g.normal(60, 3), g.Flatten("x"), transA=1, transB=1),
    "batch norm": lambda g: g.BatchNormalization(
        "x", g.normal(3), g.normal(3), g.normal(3), [0.5, 1.0, 0.01], epsilon=0.01
    ),
    "view by shape": lambda g: g.Reshape(
        "x", g.Concat(g.Unsqueeze(g.Gather(g.Shape("x"), 0), [0]), [-1], axis=0)
    ),
    "computed constant": lambda g: g.Add("x", g.ConstantOfShape([4, 5])),
}


@pytest.mark.parametrize("name", LINEAR)
def test_linear_operator(name):
    g = Graph("N", 3, 4, 5)
    assert len(imported(g, LINEAR[name](g)).layers) == 1


def test_pad_and_squeeze_of_old_opsets():
    g = Graph(1, 1, 4, 4, opset=9)
    imported(g, g.Squeeze(g.Pad("x", pads=[0, 0, 1, 1, 0, 0, 1, 1], value=0.5), axes=[1]))


SQUARES = {
    "mul": lambda g, h: g.Mul(h, h),
    "pow": lambda g, h: g.Pow(h, 2.0),
    "two terms": lambda g, h: g.Add(g.Mul(g.Mul([0.3], h), h), g.Mul([0.7], h)),
    "horner": lambda g, h: g.Add(g.Mul(h, g.Add(g.Mul(h, g.normal(5)), 0.5)), 0.25),
    "shifted": lambda g, h: g.Mul(g.Add(h, 1.0), g.Sub(h, 2.0)),
    "some units linear": lambda g, h: g.Add(g.Mul(g.Pow(h, 2.0), [0.0, 1, 0, 1, 1]), h),
}


@pytest.mark.parametrize("name", SQUARES)
def test_ways_to_write_a_square(name):
    g = Graph("N", 6)
    hidden = SQUARES[name](g, g.dense("x", 6, 5))
    assert imported(g, g.dense(hidden, 5, 3)).shape == (6, 5, 3)


def test_square_of_a_square_is_a_second_layer():
    g = Graph("N", 6)
    fourth = g.Pow(g.Pow(g.dense("x", 6, 5), 2.0), 2.0)
    assert imported(g, g.dense(fourth, 5, 3)).shape == (6, 5, 5, 3)


def test_neighbouring_linear_operators_fold_into_one():
    g = Graph("N", 8, 8, 1)
    x = g.Pad(g.Transpose("x", perm=[0, 3, 1, 2]), [0, 0, 1, 1, 0, 0, 1, 1])
    x = g.Conv(x, g.normal(2, 1, 4, 4), strides=[2, 2])
    x = g.BatchNormalization(x, g.normal(2), g.normal(2), g.normal(2), [1.0, 2.0])
    x = g.AveragePool(g.Mul(x, x), kernel_shape=[2, 2])
    x = g.Pow(g.dense(g.Flatten(g.Conv(x, g.normal(3, 2, 2, 2))), 12, 7), 2.0)
    assert imported(g, g.dense(x, 7, 10)).shape == (64, 32, 7, 10)


@pytest.mark.parametrize("shape", [(4, 6), (6,)])
def test_fixed_batch_or_none(shape):
    g = Graph(*shape)
    assert imported(g, g.MatMul("x", g.normal(6, 3))).shape == (6, 3)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("softmax", ["Softmax", "LogSoftmax"])
def test_trailing_softmax_and_argmax_are_dropped(softmax, opset):
    g = Graph("N", 6, opset=opset)
    logits = g.dense("x", 6, 4)
    model = g.model(g.ArgMax(getattr(g, softmax)(logits), axis=1, keepdims=0), logits)
    x = g.normal(50, 6)
    np.testing.assert_allclose(load_model(model).network(x), run(model, x)[1], atol=1e-5)


def test_scikit_learn_head_gives_class_names():
    g = Graph("N", 6)
    scaled = g.Scaler("x", offset=[0.5] * 6, scale=[2.0] * 6, domain=ML)
    names = ["cat", "dog", "eel"]
    label, scores = g.LinearClassifier(
        scaled,
        coefficients=g.normal(18).tolist(),
        intercepts=[0.1, 0.0, -0.2],
        classlabels_strings=names,
        post_transform="SOFTMAX",
        outputs=2,
        domain=ML,
    )
    shares = g.ZipMap(
        g.Normalizer(scores, norm="L1", domain=ML), classlabels_strings=names, domain=ML
    )
    model, x = g.model(label, shares), g.normal(50, 6)
    ours = load_model(model)
    assert [ours.schema.classes[c] for c in ours.network.predict(x)] == list(run(model, x)[0])


def test_scikit_learn_head_for_two_classes():
    g = Graph("N", 6)
    probability = g.Sigmoid(g.dense("x", 6, 1))
    winner = g.ArgMax(g.Concat(g.Sub(1.0, probability), probability, axis=1), axis=1)
    model = g.model(g.Reshape(g.ArrayFeatureExtractor([3, 8], winner, domain=ML), [-1]))
    ours, x = load_model(model), g.normal(50, 6, scale=2)
    assert [int(ours.schema.classes[c]) for c in ours.network.predict(x)] == list(run(model, x)[0])


def test_a_refusal_lists_each_kind_of_obstacle_once(tmp_path):
    g = Graph("N", 6)
    x = g.Sigmoid(g.Tanh(g.dense(g.Tanh(g.Relu(g.dense("x", 6, 9))), 9, 4)))
    path = g.save(tmp_path / "my model.onnx", g.Softmax(g.dense(x, 4, 3)))
    with pytest.raises(NeedsDistilling) as refusal:
        load_model(path)
    assert refusal.value.obstacles == [
        "Tanh (node 2, 'tanh2') and 1 more",
        "Sigmoid (node 5, 'sigmoid5')",
    ]
    assert str(refusal.value).startswith(f"{path} cannot run encrypted")


def squared(g):
    return g.Pow(g.dense("x", 6, 6), 2.0)


def cubic(g, h):
    return g.Add(g.Mul(g.Add(g.Mul(g.Mul(h, h), -0.004), 0.197), h), 0.5)


DEEPER = {
    "cubic": lambda g: cubic(g, g.dense("x", 6, 6)),
    "fifth power": lambda g: g.Pow(g.dense("x", 6, 6), 5.0),
    "product of two tensors": lambda g: g.Mul(g.dense("x", 6, 6), "x"),
    "skip over a square": lambda g: g.Add(g.dense(squared(g), 6, 6), "x"),
    "skip over ReLUs": lambda g: g.Add(g.Relu(g.dense(g.Relu(g.dense("x", 6, 4)), 4, 6)), "x"),
    "a narrow skip": lambda g: g.Add(g.dense(g.Relu("x"), 6, 1), g.dense("x", 6, 1)),
    "computed weights": lambda g: g.Add("x", g.Tanh(g.MatMul(g.normal(2), g.normal(2, 6)))),
    "expanded bias": lambda g: g.Add("x", g.Expand(g.normal(6), [1, 6])),
    "split": lambda g: g.Max(*g.Split("x", axis=1, outputs=2)),
}


@pytest.mark.parametrize("name", DEEPER)
def test_polynomials_skips_and_computed_constants(name):
    g = Graph("N", 6)
    imported(g, DEEPER[name](g))


def test_a_convolutional_relu_network():
    g = Graph("N", 1, 8, 8)
    x = g.MaxPool(g.Relu(g.Conv("x", g.normal(2, 1, 3, 3))), kernel_shape=[2, 2], strides=[2, 2])
    assert imported(g, g.dense(g.Flatten(x), 18, 3)).gated


@pytest.mark.parametrize("outputs", [3, 6])
def test_a_matrix_times_a_column_vector_is_not_taken_for_a_batch(outputs):
    g = Graph(6, 1)
    assert imported(g, g.MatMul(g.normal(outputs, 6), "x")).shape == (6, outputs)


@pytest.mark.parametrize(
    "mixed",
    [
        lambda g: g.Sub("x", g.ReduceMean("x", axes=[0])),
        lambda g: g.Add("x", g.normal(4, 3)),
        lambda g: g.Reshape("x", [1, 12]),
    ],
)
def test_a_fixed_first_axis_is_a_batch_only_if_its_rows_are_treated_alike_and_apart(mixed):
    g = Graph(4, 3)
    assert imported(g, mixed(g)).shape == (12, 12)


@pytest.mark.parametrize("operator", ["Sub", "Add", "Mul"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint64])
def test_arithmetic_that_wraps_is_refused(operator, dtype):
    g = Graph("N", 3)
    changed = getattr(g, operator)("x", np.array(100, dtype))
    model = g.model(g.dense(g.Cast(changed, to=TensorProto.FLOAT), 3, 2))
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model.graph.input[0].type.tensor_type.elem_type = element
    with pytest.raises(NeedsDistilling, match="wraps"):
        load_model(model)


def test_a_label_after_permuted_probabilities_names_the_right_class():
    g = Graph("N", 6)
    shares = g.ArrayFeatureExtractor(g.Softmax(g.dense("x", 6, 3)), [2, 0, 1], domain=ML)
    model, x = g.model(g.ArgMax(shares, axis=1, keepdims=0)), g.normal(50, 6, scale=2)
    ours = load_model(model)
    assert [int(ours.schema.classes[c]) for c in ours.network.predict(x)] == list(run(model, x)[0])


REFUSED = {
    "exponent is not a whole": lambda g: g.Pow("x", 2.5),
    "both ReLUs and products": lambda g: g.Relu(squared(g)),
    "depends on the input": lambda g: g.Div(1.0, "x"),
    "fixed matrix": lambda g: g.MatMul(g.Transpose("x"), "x"),
    "rounds its input": lambda g: g.Cast("x", to=TensorProto.INT64),
    "Sqrt .node 0": lambda g: g.Sqrt("x"),
    "it is random": lambda g: g.Add("x", g.RandomNormal(shape=[6])),
    "Softmax. may change which class": lambda g: g.Softmax("x", axis=0),
    "ArgMax. may change which class": lambda g: g.ArgMax("x"),
    "Mul. may change which class": lambda g: g.Mul(g.Softmax("x"), 1 + g.normal(6, scale=0.01)),
    "Sub. may change which class": lambda g: g.Sub(1.0, g.Sigmoid(g.dense("x", 6, 1))),
    "Gather. may change which class": lambda g: g.Gather(g.Softmax("x"), [0, 1, 2], axis=1),
    "Extractor. may change which class": lambda g: g.ArrayFeatureExtractor(
        g.Softmax("x"), [0, 1, 2, 4, 3, 5], domain=ML
    ),
    "do not multiply": lambda g: g.MatMul("x", g.normal(5, 2)),
    "lacks 'missing'": lambda g: g.Add("x", "missing"),
    "must be finite": lambda g: g.Div("x", 0.0),
    "do not depend on the input": lambda g: g.Identity(g.normal(3)),
    "training mode": lambda g: g.Dropout("x", 0.5, True),
    "needs 6,000,000,006 numbers": lambda g: g.Pad("x", [10**9, 0, 0, 0]),
    "needs 1,000,000,000,000 numbers": lambda g: g.Add("x", g.ConstantOfShape([10**6, 10**6])),
    "needs 81,000,000 numbers": lambda g: g.Add("x", g.Add(g.normal(9000, 1), g.normal(9000))),
}


@pytest.mark.parametrize("words", REFUSED)
def test_refusals_name_their_cause(words):
    g = Graph("N", 6)
    with pytest.raises(InputError, match=words):
        load_model(g.model(REFUSED[words](g)))


def test_refusals_of_the_interface():
    g = Graph("N", "width")
    with pytest.raises(InputError, match="does not fix the size"):
        load_model(g.model(g.Identity("x")))
    g = Graph("N", 6)
    with pytest.raises(InputError, match="does not come from the logits"):
        load_model(g.model(g.dense("x", 6, 2), g.dense("x", 6, 3)))
    g = Graph("N", 6, opset=6)
    with pytest.raises(InputError, match="opset 6"):
        load_model(g.model(g.Identity("x")))


def test_weights_beside_the_model_are_read_and_those_outside_are_not(tmp_path):
    g = Graph("N", 6)
    (folder := tmp_path / "model").mkdir()
    path = folder / "model.onnx"
    model = g.model(g.dense("x", 6, 3))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert load_model(path).network.shape == (6, 3)

    (folder / "weights").rename(tmp_path / "weights")
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(e for e in tensor.external_data if e.key == "location").value = "../weights"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError):
        load_model(path)


def test_a_model_in_memory_reads_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = Graph("N", 6)
    model = g.model(g.dense("x", 6, 3))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    with pytest.raises(InputError, match="another file"):
        load_model(onnx.load("m.onnx", load_external_data=False))


def test_division_of_whole_numbers_is_not_taken_for_a_scaling():
    g = Graph("N", 3)
    model = g.model(g.dense(g.Cast(g.Div("x", 2), to=TensorProto.FLOAT), 3, 2))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    with pytest.raises(NeedsDistilling, match="rounds"):
        load_model(model)


def test_old_batch_normalization_in_training_mode_is_refused():
    g = Graph("N", 3, opset=9)
    normalized, *_ = g.BatchNormalization("x", *[np.ones(3)] * 4, outputs=5)
    with pytest.raises(InputError, match="training mode"):
        load_model(g.model(g.dense(normalized, 3, 2)))


@pytest.mark.parametrize("attributes", [{}, {"norm": "MAX"}])
def test_a_normalizer_that_can_reverse_the_classes_is_refused(attributes):
    g = Graph("N", 3)
    output = g.Normalizer(g.LogSoftmax(g.dense("x", 3, 4)), domain=ML, **attributes)
    with pytest.raises(NeedsDistilling, match="Normalizer"):
        load_model(g.model(output))


def test_batch_normalization_of_each_entry_is_refused_by_name():
    g = Graph("N", 2, 3, opset=7)
    output = g.BatchNormalization("x", *[np.ones((2, 3))] * 4, spatial=0)
    with pytest.raises(NeedsDistilling, match="spatial=0"):
        load_model(g.model(output))
