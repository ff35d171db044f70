"""From tables, images and teachers to a model."""

import numpy as np
import onnx
import pytest
from scipy.special import log_softmax

from chary import certify
from chary.certify.training import fitting, train
from chary.core.errors import InputError
from chary.core.onnx_files import OnnxModel
from chary.core.tables import write_table
from tests.certify.examples import digits, loans, write_csv
from tests.certify.graphs import Graph, classifier

LOANS, NEW = loans(), loans(400, seed=1)
GRANTED = np.array(NEW["decision"]) == "granted"


def trained(data=LOANS, label="decision", **options):
    return train(data, label, **{"noise": "age 5, hours 3", "hidden": [4], "epochs": 40} | options)


def decisions(training, rows=NEW):
    model = training.model
    return np.array(model.schema.classes)[model.network.predict(model.schema.encode(rows))]


def granted(**options):
    return decisions(trained(**options)) == "granted"


def test_a_table_with_categories_gaps_and_raw_units(tmp_path):
    data = LOANS | {
        "age": ["?" if i % 9 == 0 else age for i, age in enumerate(LOANS["age"])],
        "decision": ["", "", *LOANS["decision"][2:]],
    }
    write_table(tmp_path / "a.xlsx", list(data), zip(*data.values(), strict=True))
    write_csv(tmp_path / "a.csv", data, header=False, delimiter=";")
    sheet = trained(tmp_path / "a.xlsx", leave_out=["Sex"])
    text = trained(tmp_path / "a.csv", leave_out=["Sex"], columns=list(data))
    assert ((decisions(sheet) == "granted") == GRANTED).mean() > 0.9
    assert (sheet.model.network.layers[0].weights == text.model.network.layers[0].weights).all()
    assert (sheet.skipped, sheet.model.schema.left_out) == (2, ("sex",))


@pytest.mark.parametrize("hidden", [[], [5], [6, 4]])
def test_the_exported_model_runs_anywhere_and_comes_back_whole(hidden, tmp_path):
    model = trained(hidden=hidden, epochs=5).model
    model.save(tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    back, x = certify.load_model(tmp_path / "m.onnx"), model.schema.encode(NEW)
    assert (back.schema, back.noise) == (model.schema, model.noise)
    np.testing.assert_allclose(back.network(x), model.network(x), atol=1e-4)
    np.testing.assert_allclose(OnnxModel(tmp_path / "m.onnx")(x), model.network(x)[:, 0], atol=1e-3)


def test_images_are_learned_within_a_small_range_of_logits():
    images, labels = digits()
    training = train(images, labels, noise=0.1, hidden=[16], epochs=25)
    logits = training.model.network(training.held_out.inputs)
    assert (logits.argmax(axis=1) == training.held_out.labels).mean() > 0.92
    assert np.abs(logits - logits.mean(axis=1, keepdims=True)).max() < 16
    assert training.model.schema.eight_bit


def test_noise_is_fresh_in_every_batch(monkeypatch):
    seen, step = [], fitting._Learner.step

    def watched(self, rows, noise, targets):
        seen.extend([*noise[:, 0].tolist(), *(-noise[:, 0]).tolist()])
        step(self, rows, noise, targets)

    monkeypatch.setattr(fitting._Learner, "step", watched)
    train(np.zeros((200, 2)), [0, 1] * 100, noise=1.0, epochs=5, held_out=0)
    assert len(seen) == 2000
    assert len(set(seen)) > 1900  # Drawn once, there would be 400 values.


def test_threshold_class_weights_and_the_positive_class():
    plain = granted().mean()
    assert granted(threshold=0.9).mean() < plain - 0.04
    assert granted(threshold=0.9, positive="denied").mean() > plain + 0.04
    assert granted(class_weights={"granted": 10}).mean() > plain + 0.04


def test_balanced_weights_find_a_rare_class():
    x = np.random.default_rng(0).normal(size=(1000, 1)) + (rare := np.arange(1000) < 30)[:, None]

    def recall(weights):
        network = train(
            x, rare, noise=None, hidden=[], epochs=60, class_weights=weights
        ).model.network
        return network.predict(x[rare]).mean()

    assert recall(None) < 0.2 < 0.5 < recall("balanced")


@pytest.mark.parametrize("positive", [None, "denied"])
def test_a_column_of_scores_overrules_the_labels(positive):
    scores = np.where(np.array(LOANS["home"]) == "rent", 0.9, 0.1)
    training = trained(LOANS | {"score": scores}, teacher_scores="score", positive=positive)
    assert (
        (decisions(training) == (positive or "granted")) == (np.array(NEW["home"]) == "rent")
    ).all()
    assert "score" not in [column.name for column in training.model.schema.columns]


def test_columns_of_scores_are_matched_to_classes_by_name():
    own = (np.array(LOANS["home"]) == "own") * 1.0
    data = LOANS | {"p_granted": own, "p_denied": 1 - own}
    for positive in (None, "granted"):
        training = trained(data, teacher_scores=["p_granted", "p_denied"], positive=positive)
        assert ((decisions(training) == "granted") == (np.array(NEW["home"]) == "own")).all()


def test_distilling_a_relu_network_needs_no_labels(tmp_path):
    random = np.random.default_rng(0)
    teacher = classifier(
        tmp_path / "t.onnx", random.normal(size=(4, 6)), random.normal(size=(6, 3))
    )
    training = train(random.normal(size=(2000, 4)), noise=0.05, teacher=teacher, epochs=30)
    report = training.assess(training.compile(reveal="scores"))
    assert report.teacher_agreement > 0.85
    assert report.accuracy is report.auc is None


@pytest.mark.parametrize("head", ["logits", "logit", "label"])
def test_teachers_that_give_logits_or_only_labels(head, tmp_path):
    g = Graph(1, 2)
    logits = g.MatMul("x", [[9.0], [0.0]] if head == "logit" else [[-9.0, 9.0], [0.0, 0.0]])
    teacher = g.save(tmp_path / "t.onnx", g.ArgMax(logits, axis=1) if head == "label" else logits)
    x = np.random.default_rng(0).normal(size=(500, 2))
    network = train(x, noise=0.05, teacher=teacher, hidden=[], epochs=150).model.network
    assert (network.predict(x) == (x[:, 0] > 0)).mean() > 0.95


@pytest.mark.usefixtures("repeatable")
def test_rates_by_group_are_those_of_the_service():
    training = trained(noise="income 3000", groups=["home"], held_out=0.5, epochs=80)
    report = training.assess(training.compile(reveal="scores"))
    own, rent = report.groups
    assert (own.group, rent.group, own.rows + rent.rows) == ("own", "rent", 300)
    assert own.approval > 0.4 > 0.25 > rent.approval
    assert 0 < report.abstention < 0.3
    assert report.abstention * 300 == pytest.approx(
        own.abstention * own.rows + rent.abstention * rent.rows
    )
    assert report.auc > 0.95


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"label": None}, "no column of classes"),
        ({"label": "income"}, "If they are amounts"),
        ({"label": "income", "regression": True}, "no label to certify"),
        ({"label": [0, 1]}, "600 rows but 2 labels"),
        ({"hidden": [4, 4, 4]}, "at most two"),
        ({"epochs": 0}, "at least 1"),
        ({"held_out": 1}, "below 1"),
        ({"threshold": 1.5}, "above 0 and below 1"),
        ({"positive": "maybe"}, "no class 'maybe'"),
        ({"class_weights": {"granted": 0}}, "must be positive"),
        ({"class_weights": "even"}, "balanced"),
        ({"groups": ["income"]}, "Add a column of bands"),
        ({"leave_out": list(LOANS)[:-1]}, "no column left"),
        ({"teacher_scores": "income"}, "row 1: a teacher's score is a probability"),
        ({"teacher_scores": "income", "teacher": "t.onnx"}, "not both"),
        ({"data": np.zeros((4, 5000)), "label": [0, 1] * 2}, "limit is 4,096"),
        ({"data": np.zeros(4), "label": [0, 1] * 2}, "one row for each example"),
        ({"data": np.eye(4), "label": [0, 1] * 2}, "inputs have no names"),
        ({"data": np.eye(4), "label": [0, 1] * 2, "leave_out": ["a"]}, "no named columns"),
        ({"data": np.eye(3), "label": [0, 1, 2], "threshold": 0.2}, "needs two classes"),
        ({"data": np.eye(3), "label": [0, 1, 2], "positive": 2}, "two classes"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(InputError, match=words):
        trained(**({"noise": 1.0} if "no names" not in words else {}) | options)


def test_a_teacher_of_another_shape_is_pointed_to_scores(tmp_path):
    teacher = classifier(tmp_path / "t.onnx", np.eye(3), np.eye(3))
    with pytest.raises(InputError, match="`teacher_scores`"):
        trained(teacher=teacher)


def test_a_constant_column_gets_no_huge_weight():
    network = trained(LOANS | {"rate": [0.1] * 600}, epochs=2).model.network
    assert np.abs(network.layers[0].weights).max() < 10


@pytest.mark.parametrize(
    ("labels", "classes", "skipped"),
    [(["+", "-", "NA", None], ("+", "-"), 10), (["a", "b", "-", "b"], ("a", "b"), 5)],
)
def test_marks_for_no_class(labels, classes, skipped):
    training = train(np.arange(20.0)[:, None], labels * 5, noise=1, hidden=[], epochs=1)
    assert (training.model.schema.classes, training.skipped) == (classes, skipped)


def test_a_model_of_bytes_gets_pixels_from_0_to_255(tmp_path):
    images, _ = digits()
    g = Graph("N", 8, 8)
    pixels = g.Div(g.Cast(g.Flatten("x"), to=onnx.TensorProto.FLOAT), 255.0)
    weights = g.normal(64, 3, scale=2)
    model = g.model(g.MatMul(pixels, weights - weights.mean(axis=0)))
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    onnx.save(model, path := tmp_path / "bytes.onnx")
    truth = OnnxModel(path)(images).argmax(axis=1)

    service = certify.compile(path, images, reveal="scores")
    assert (service.network.predict(service.card.schema.encode(images)) == truth).all()
    np.testing.assert_array_equal(service.card.schema.encode_one(images[0]), images[0].ravel())
    student = train(images, noise=0.05, teacher=path, hidden=[], epochs=30).model
    assert (student.network.predict(student.schema.encode(images)) == truth).mean() > 0.9


def test_a_teacher_that_ignores_its_input_is_refused(tmp_path):
    teacher = classifier(tmp_path / "t.onnx", -np.eye(2), np.eye(2))
    with pytest.raises(InputError, match="every row alike"):
        train(np.arange(20.0).reshape(10, 2), noise=1, teacher=teacher)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_gradient_is_that_of_the_stated_loss(classes):
    random = np.random.default_rng(0)
    slope = fitting._binary_entropy if classes == 2 else fitting._cross_entropy
    learner = fitting._Learner([3, 5, 4, 1 if classes == 2 else 4], slope, 1, random)
    learner.parameters[:] = random.normal(size=learner.parameters.shape)
    learner._descend = lambda: None
    x, targets = random.normal(size=(20, 3)) * 2, random.random((20, classes))
    learner.step(*(each.astype(np.float32) for each in (x, 0 * x, targets)))

    def loss():
        layers = [certify.Affine(weights.T, bias) for weights, bias in learner.layers]
        squares = [certify.Quadratic([0.25] * n, [0.5] * n) for n in (5, 4)]
        logits = certify.Network(layers, squares)(x) * ([-0.5, 0.5] if classes == 2 else 1)
        centred = logits - logits.mean(axis=1, keepdims=True)
        excess = centred - centred.clip(-8, 8)
        assert excess.any()
        return (0.01 * excess**2 - targets * log_softmax(logits, axis=1)).sum() / len(x)

    for index, gradient in enumerate(learner._gradient):
        losses = []
        for step in (2**-10, -(2**-9), 2**-10):
            learner.parameters[index] += step
            losses.append(loss())
        assert (losses[0] - losses[1]) * 2**9 == pytest.approx(gradient, rel=0.01, abs=0.01)


def test_labels_that_are_values_train_a_regressor(tmp_path):
    data = LOANS | {"limit": ["", *(np.array(LOANS["income"][1:]) / 10 + 500)]}
    options = {"label": "limit", "regression": True, "leave_out": ["decision"], "epochs": 100}
    training = trained(data, noise=None, **options)
    assert training.skipped == 1
    assert training.assess(training.compile()).r2 > 0.97
    training.model.save(tmp_path / "m.onnx")
    assert certify.load_model(tmp_path / "m.onnx").schema.regression
    split = trained(data, threshold=6000, positive="at most", **options)
    assert split.assess(split.compile(reveal="scores")).accuracy > 0.9
    with pytest.raises(InputError, match="must lie among the values"):
        trained(data, threshold=1e6, **options)
