"""Pipelines and tree ensembles as scikit-learn, XGBoost and LightGBM export them."""

import hashlib
import warnings
from functools import cache
from unittest.mock import Mock

import numpy as np
import onnx
import pandas
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, neural_network, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from chary import certify
from chary.core import categories
from chary.core.errors import InputError
from chary.core.onnx_files import OnnxModel
from tests.certify.examples import loans, write_csv
from tests.certify.graphs import Graph, stumps

FRAME = pandas.DataFrame(loans(400)).rename(columns={"hours per week": "hours"})
FRAME = FRAME.astype({"age": "float32", "income": "float32"})
FRAME.loc[::7, "home"] = "shared"
DECISIONS, THREE = (
    FRAME.pop("decision"),
    np.digitize(FRAME["income"] + 300 * FRAME["age"], [5e4, 7e4]),
)
NUMBERS, WORDS = ["age", "income"], ["home", "sex"]
GAPPY = FRAME.assign(
    age=FRAME["age"].mask(FRAME.index % 9 == 0), sex=FRAME["sex"].mask(FRAME.index % 8 == 0, "")
)
ARRAY = FRAME[["age", "hours", "income"]].to_numpy("float32")
Scaler, OneHot = preprocessing.StandardScaler, preprocessing.OneHotEncoder


def encoded(model, numbers=None, words=None):
    words = words or OneHot(handle_unknown="ignore")
    return make_pipeline(
        make_column_transformer((numbers or Scaler(), NUMBERS), (words, WORDS)), model
    )


def logistic():
    return linear_model.LogisticRegression()


def boosting(kind=ensemble.GradientBoostingClassifier):
    return kind(n_estimators=6, random_state=0)


PIPELINES = {
    "logistic": lambda: (encoded(logistic()), FRAME, DECISIONS),
    "imputers": lambda: (
        encoded(
            logistic(),
            make_pipeline(SimpleImputer(), preprocessing.MinMaxScaler()),
            make_pipeline(
                SimpleImputer(strategy="most_frequent", missing_values=""), OneHot(drop="first")
            ),
        ),
        GAPPY,
        DECISIONS,
    ),
    "relu": lambda: (
        encoded(
            neural_network.MLPClassifier([6], max_iter=150, learning_rate_init=0.02, random_state=0)
        ),
        FRAME,
        DECISIONS,
    ),
    "boosting": lambda: (encoded(boosting()), FRAME, DECISIONS),
    "ordinal": lambda: (encoded(boosting(), words=preprocessing.OrdinalEncoder()), FRAME, THREE),
    "forest": lambda: (
        encoded(ensemble.RandomForestClassifier(5, max_depth=4, random_state=0)),
        FRAME,
        DECISIONS,
    ),
    "tree after PCA": lambda: (
        make_pipeline(Scaler(), PCA(2), tree.DecisionTreeClassifier(max_depth=3)),
        ARRAY,
        THREE,
    ),
    "doubles": lambda: (make_pipeline(Scaler(), logistic()), ARRAY.astype(float), THREE),
    "products": lambda: (
        make_pipeline(Scaler(), preprocessing.PolynomialFeatures(), logistic()),
        ARRAY,
        DECISIONS,
    ),
    "codes in an array": lambda: (
        make_pipeline(
            make_column_transformer((OneHot(), [1]), (Scaler(), [2])),
            linear_model.RidgeClassifier(),
        ),
        ARRAY,
        DECISIONS,
    ),
    "imputer on an array": lambda: (
        make_pipeline(SimpleImputer(), Scaler(), logistic()),
        GAPPY[NUMBERS].to_numpy(),
        DECISIONS,
    ),
    "ridge": lambda: (encoded(linear_model.Ridge()), FRAME, FRAME["income"] / 1000),
    "boosted values": lambda: (boosting(ensemble.GradientBoostingRegressor), ARRAY, ARRAY[:, 0]),
    "relu values": lambda: (
        make_pipeline(Scaler(), neural_network.MLPRegressor(hidden_layer_sizes=[4], max_iter=20)),
        ARRAY,
        ARRAY[:, 0],
    ),
    "bins": lambda: (
        make_pipeline(preprocessing.KBinsDiscretizer(3, encode="onehot-dense"), logistic()),
        ARRAY[:, 2:],
        DECISIONS,
    ),
    "svr": lambda: (encoded(svm.SVR(C=30)), FRAME, FRAME["income"] / 1000),
}
REFUSED = {"bins", "svr"}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipelines")

    @cache
    def export(name):
        pipeline, x, y = PIPELINES[name]()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            options = {"zipmap": False} if name == "doubles" else None
            onnx.save(to_onnx(pipeline.fit(x, y), x[:1], options=options), folder / f"{name}.onnx")
        return folder / f"{name}.onnx", x

    return export


def decided(model, x):
    return np.array(model.schema.classes)[model.network.predict(model.schema.encode(x))]


@pytest.mark.parametrize("name", sorted(set(PIPELINES) - REFUSED))
def test_a_pipeline_gives_what_onnxruntime_gives(name, exported):
    path, x = exported(name)
    model, expected = certify.load_model(path), OnnxModel(path).outputs(x)[0]
    assert bool(model.schema.regression) == (expected.dtype.kind == "f")
    if model.schema.regression:
        np.testing.assert_allclose(model.network(model.schema.encode(x)), expected, 1e-4, 1e-4)
    else:
        assert len(np.unique(expected)) > 1
        assert decided(model, x).tolist() == expected[:, 0].astype(str).tolist()


@pytest.mark.parametrize("name", ["logistic", "relu", "boosting", "forest"])
@pytest.mark.parametrize(("positive", "column"), [(None, 1), ("denied", 0)])
def test_a_threshold_is_one_on_the_models_own_probability(name, positive, column, exported):
    path, x = exported(name)
    shares = OnnxModel(path)(x)[:, column]
    threshold = float(np.quantile(shares, 0.6)) - 1e-3
    model = certify.load_model(path).deciding(threshold, positive)
    assert model.schema.classes[1] == (positive or "granted")
    assert ((decided(model, x) == model.schema.classes[1]) == (shares > threshold)).all()


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("codes in an array", {"threshold": 0.7}, "gives no probability"),
        ("ordinal", {"positive": "1"}, "two classes"),
        ("logistic", {"threshold": 30}, "below 1"),
        ("logistic", {"positive": "maybe"}, "no class 'maybe'"),
        ("logistic", {"inputs": ["age"]}, "names its own"),
        ("logistic", {"regression": True}, "gives classes"),
        ("doubles", {"inputs": ["a", "a", "b"]}, "3 different columns"),
        ("ridge", {}, "no label to certify"),
        ("ridge", {"positive": "above"}, "only with a `threshold`"),
    ],
)
def test_options_that_do_not_fit_the_model(name, options, words, exported):
    with pytest.raises(InputError, match=words):
        certify.compile(*exported(name), 1.0, **options)


def test_cells_that_the_model_cannot_take_are_refused_and_never_made_up(exported):
    row = dict(FRAME.iloc[0])
    lenient, strict = (
        certify.load_model(exported(name)[0]).schema for name in ("logistic", "ordinal")
    )
    assert lenient.left_out == ("hours",)
    assert lenient.encode_one(row | {"home": "tent"})[lenient.one_hot].sum() == 1
    for change, words in [
        ({"age": ""}, "no imputer"),
        ({"home": "tent"}, "not know"),
        ({"home": ""}, "not know"),
    ]:
        with pytest.raises(InputError, match=words):
            strict.encode_one(row | change)


@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT"])
@pytest.mark.parametrize("scale", [0.0734, -3.1, 1.0])
def test_inputs_on_a_threshold_go_as_single_precision_sends_them(mode, scale, tmp_path):
    g, cells = Graph("N", 1), np.arange(-20, 60, dtype=np.float32) * np.float32(0.7)
    scaled = g.Scaler("x", offset=[38.47], scale=[scale], domain="ai.onnx.ml")
    thresholds = (cells - np.float32(38.47)) * np.float32(scale)
    path = g.save(tmp_path / "m.onnx", stumps(g, scaled, [0] * 80, thresholds, np.ones(80), mode))
    x = np.concatenate(
        [cells, np.nextafter(cells, 99), np.nextafter(cells, -99), np.arange(-20, 60) * 0.7]
    )[:, None]
    np.testing.assert_array_equal(certify.load_model(path).network(x)[:, 0], OnnxModel(path)(x))


@pytest.mark.parametrize("named", [False, True])
def test_trees_send_an_empty_cell_the_models_own_way(named, tmp_path):
    g, x = Graph("N", 3), ARRAY.astype(float)
    x[::3, 0] = x[::5, 2] = np.nan
    splits = (
        [0, 0, 0, 1, 2, 2],
        [ARRAY[1, 0], ARRAY[1, 0], 30.5, 35.5, 4e4, 6e4],
        2.0 ** np.arange(6),
    )
    path = g.save(tmp_path / "m.onnx", stumps(g, "x", *splits, missing=[1, 0, 0, 1, 1, 0]))
    data = dict(zip("abc", x.T, strict=True)) if named else x
    service = certify.compile(path, data)
    schema, expected = service.card.schema, OnnxModel(path)(x)
    assert [column.flags_missing for column in schema.columns] == [True, False, True]
    assert (service.network(schema.encode(data))[:, 0] == expected).all()
    assert [v.value for v in service.rehearse(x[:6])] == pytest.approx(expected[:6], abs=0.1)


@pytest.mark.parametrize("shared", [False, True])
def test_a_test_of_a_number_for_equality_is_refused(shared):
    g = Graph("N", 1)
    model = g.model(stumps(g, "x", [0], [2.0], [1.0], "EQ"))
    branches = next(a for a in model.graph.node[0].attribute if a.name == "nodes_falsenodeids")
    branches.ints[0] -= shared  # as in LightGBM's sets of categories
    with pytest.raises(certify.NeedsDistilling, match="for equality"):
        certify.load_model(model)


def test_a_bare_regressor_is_not_taken_for_a_classifier(tmp_path):
    g = Graph("N", 3)
    path = g.save(tmp_path / "m.onnx", g.MatMul("x", [[1.0], [0.0], [0.0]]))
    with pytest.raises(InputError, match="`regression=True`"):
        certify.compile(path, ARRAY, 1.0)
    service = certify.compile(path, ARRAY, regression=True)
    assert service.rehearse(ARRAY[0])[0].value == pytest.approx(ARRAY[0, 0], abs=0.1)
    assert certify.assess(service, ARRAY, ARRAY[:, 0]).r2 == pytest.approx(1)


def test_a_regressor_with_a_threshold_decides(exported):
    service = certify.compile(
        *exported("ridge"), "age 1", threshold=60, positive="at most", reveal="scores"
    )
    assert service.card.class_names == ("above 60", "at most 60")
    assert certify.assess(service, FRAME, FRAME["income"] / 1000).accuracy > 0.98


def test_a_pipeline_that_cannot_run_teaches_by_its_named_inputs(exported):
    path, x = exported("svr")
    with pytest.raises(certify.NeedsDistilling, match="SVMRegressor"):
        certify.load_model(path)
    x, options = (
        x.assign(home=x["home"].str.upper()),
        {"teacher": path, "hidden": [4], "epochs": 150},
    )
    with pytest.raises(InputError, match="no label to certify"):
        certify.train(x, noise="age 1", **options)
    split = certify.train(x, noise="age 1", threshold=50, **options)
    assert split.model.schema.classes == ("at most 50", "above 50")
    assert split.assess(split.compile(reveal="scores")).teacher_agreement > 0.9
    values = certify.train(x, noise=None, **options)
    assert values.assess(values.compile()).r2 > 0.9


def test_columns_keep_their_own_names_where_the_exporter_respells_them(chary):
    x = FRAME[NUMBERS].set_axis(["age.in.years", "income ($)"], axis=1)
    pipeline = make_pipeline(Scaler(), logistic()).fit(x, DECISIONS)
    onnx.save(to_onnx(pipeline, x[:1]), "m.onnx")
    write_csv("rows.csv", dict(x.assign(label=DECISIONS)))
    done = chary("certify compile m.onnx --calibration rows.csv --reveal scores --json").json
    assert done["assessment"]["accuracy"] == pipeline.score(x, DECISIONS)
    assert [column.name for column in certify.Card.load("m.card").schema.columns] == list(x)
    np.testing.assert_allclose(OnnxModel("m.onnx")(x), pipeline.predict_proba(x), atol=1e-5)


def test_columns_that_are_known_by_position_take_any_names(exported):
    service = certify.compile(*exported("imputer on an array"), reveal="scores")
    row = {"years": "", "pay": 7e4}
    certificate = certify.explain(service.card, service.rehearse(row)[0], row)
    assert [name for name, _ in certificate.filled] == ["X_0"]


def test_compile_reports_groups_and_shows_swapped_columns(chary, exported):
    write_csv("rows.csv", dict(FRAME.assign(paid=DECISIONS)))
    options = (
        "--calibration",
        "rows.csv",
        "--label",
        "paid",
        "--sigma",
        "age 3",
        "--reveal",
        "scores",
    )
    out = chary(
        "certify compile --out m.service --group sex --threshold 0.4",
        exported("logistic")[0],
        *options,
    ).out
    assert "decided granted" in out
    assert "sex: female" in out
    assert "Warning" not in out
    line, path = "certify compile --out m.service", exported("imputer on an array")[0]
    assert "--inputs" in chary(line, path, *options, code=2).err
    assert (
        chary(line, path, *options, "--inputs", "age,income", "--json").json["assessment"][
            "accuracy"
        ]
        > 0.75
    )
    assert (
        "Check the order"
        in chary(line, path, *options, "--inputs", "hours,age", "--threshold", 1e-9).out
    )


def one_output(path, *, sigmoid=False, offset=0.0):
    graph = Graph("N", 2)
    value = graph.Add(graph.MatMul("x", [[1.0], [2.0]]), [offset])
    return graph.save(path / "one.onnx", graph.Sigmoid(value) if sigmoid else value)


PAIRS = np.random.default_rng(0).normal(size=(40, 2))


@pytest.mark.parametrize(
    ("sigmoid", "stated", "names"),
    [
        (False, {"regression": True}, ["at most 0.5", "above 0.5"]),
        (False, {"positive": "1"}, ["1", "1"]),
        (True, {}, ["1", "1"]),
    ],
)
def test_a_threshold_applies_to_what_the_output_is(tmp_path, sigmoid, stated, names):
    path = one_output(tmp_path, sigmoid=sigmoid)
    service = certify.compile(path, PAIRS, threshold=0.5, reveal="scores", **stated)
    assert [each.name for each in service.rehearse([[0.3, 0], [0.7, 0]])] == names


def test_an_output_is_not_taken_for_what_it_may_not_be(tmp_path):
    with pytest.raises(InputError, match="does not say what its one output is"):
        certify.compile(one_output(tmp_path), PAIRS, threshold=0.5, reveal="scores")
    with pytest.raises(InputError, match="always give the same class"):
        certify.compile(one_output(tmp_path, offset=-50.0), PAIRS, reveal="scores")
    with pytest.raises(InputError, match="gives classes or probabilities"):
        certify.compile(one_output(tmp_path, sigmoid=True), PAIRS, regression=True)


@pytest.mark.parametrize("truth", [np.positive, lambda y: y > 0, lambda y: (y > 0).astype(str)])
def test_the_classes_of_a_bare_output_are_true_of_a_logit_and_of_a_value(tmp_path, truth):
    service = certify.compile(one_output(tmp_path), PAIRS, 0.01, reveal="scores")
    verdicts = service.rehearse([[-0.5, 0], [0.5, 0]])
    assert [(v.label, v.name) for v in verdicts] == [(0, "at most 0"), (1, "above 0")]
    assert certify.assess(service, PAIRS, truth(PAIRS @ [1, 2])).accuracy == 1


@pytest.mark.parametrize(
    ("stated", "classes"), [({}, ("at most 0", "above 0")), ({"positive": "1"}, ("0", "1"))]
)
def test_a_bare_teacher_is_not_taken_for_a_classifier_either(tmp_path, stated, classes):
    training = certify.train(PAIRS, noise=0.1, teacher=one_output(tmp_path), hidden=[], **stated)
    assert training.model.schema.classes == classes
    assert training.model.network.predict([[-1, -1], [1, 1]]).tolist() == [0, 1]


def with_rare_homes(encoder, model):
    """A pipeline that knows homes of one row each, its rows, and its service."""
    frame = FRAME[["income", "home"]].copy()
    frame.loc[:3, "home"] = ["Jane's palace", "Mill", "MILL", "OWN"]
    encoders = make_column_transformer((Scaler(), ["income"]), (encoder, ["home"]))
    pipeline = make_pipeline(encoders, model).fit(frame, frame["income"] / 1000 + (frame.index < 4))
    loaded = certify.load_model(to_onnx(pipeline, frame[:1]))
    service = certify.Service.from_bytes(certify.compile(loaded, frame).to_bytes())
    assert certify.compile(loaded, frame).card.id == service.card.id
    published = service.card.to_bytes().lower()
    assert b"palace" not in published
    assert b"mill" not in published
    np.testing.assert_allclose(
        service.network(service.card.schema.encode(frame))[:, 0], pipeline.predict(frame), 1e-5
    )
    return loaded.schema, service.card.schema


@pytest.mark.parametrize("encoder", [OneHot(), preprocessing.OrdinalEncoder()])
def test_a_rare_category_is_sealed_on_the_card_and_still_gets_the_models_answer(encoder):
    own, public = with_rare_homes(encoder, linear_model.Ridge())
    assert public.columns[1].listed == ["OWN", "own", "rent", "shared"]
    respelled = {"income": 1, "home": "jane's PALACE"}
    assert (public.encode(respelled) == own.encode(respelled)).all()
    for unknown in ("tent", "mill"):
        with pytest.raises(InputError, match=r"Its card lists 'OWN', 'own', 'rent', 'shared'\.$"):
            public.encode({"income": 1, "home": unknown})


def test_a_common_cell_costs_as_many_hashes_as_a_rare_one(monkeypatch):
    _, public = with_rare_homes(OneHot(handle_unknown="ignore"), linear_model.Ridge())
    monkeypatch.setattr(hashlib, "scrypt", scrypt := Mock(wraps=hashlib.scrypt))
    for count, home in enumerate(["own", "Mill", "Mill", "tent", ""], 1):
        public.encode({"income": 1, "home": home})
        assert scrypt.call_count == count


def test_a_common_cell_takes_as_many_lookups_as_a_rare_one(monkeypatch):
    _, public = with_rare_homes(OneHot(handle_unknown="ignore"), linear_model.Ridge())
    monkeypatch.setattr(categories, "category_key", key := Mock(wraps=categories.category_key))
    for home in ["rent", "Mill", "tent"]:
        key.reset_mock()
        public.encode({"income": 1, "home": home})
        assert key.call_count >= len(public.columns[1].categories)


def test_a_guess_cannot_confirm_a_rare_category_that_the_model_ignores():
    own, public = with_rare_homes(
        OneHot(handle_unknown="ignore"), tree.DecisionTreeRegressor(max_depth=1)
    )
    guess = {"income": 1, "home": "Jane's palace"}
    assert own.encode_one(guess)[own.one_hot].any()
    assert not public.encode_one(guess)[public.one_hot].any()
