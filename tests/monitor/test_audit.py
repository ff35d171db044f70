import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper, save

from chary import InputError, UnsafeParameters, monitor
from chary.monitor.auditing.extractors import Run, honest_data
from chary.monitor.auditing.running import _audit, _cast
from chary.monitor.auditing.tables import read_inputs
from chary.monitor.auditing.target import Target, open_model
from chary.monitor.options import Recipe
from tests.monitor.helpers import approve, honest, label, noise, people, tree

METHODS = ["default", "prada", "extraction", "vardetect"]


def seeded_audit(model, rows, methods, trials, queries, design_queries=5000, only=None):
    target = Target(model, rows, None, np.random.default_rng(0))
    cast, notes = _cast(target, queries, design_queries, 8, 4)
    cast = {name: cast[name] for name in only or cast}
    return _audit(target, [Recipe(method=m) for m in methods], cast, trials, None, notes)


def test_the_theorem(rng, tmp_path):
    found = seeded_audit(tree, rng.integers(2, size=(3000, 128)), METHODS, 2, 1200)
    players = found.players
    for method in METHODS:
        masked, fair = (
            players[name].against[method] for name in ("masked design", "honest client")
        )
        assert masked.flagged <= fair.flagged
    assert players["masked design"].fidelity >= 0.99
    assert max(found.honest_curve.values()) < 0.55
    for name in ("plain Goldreich-Levin", "split design", "boundary search"):
        assert players[name].against["default"].flagged == 2
        assert players[name].fidelity_against("default") < found.stolen_at
    assert players["shuffled Goldreich-Levin"].fidelity > 0.7
    assert found.undetected == ("masked design",)
    assert found.budget <= 2500
    found.report(tmp_path / "audit.html")
    page = (tmp_path / "audit.html").read_text()
    assert "impossibility theorem" in page
    assert f"at most {found.budget:,} queries" in page


def test_a_learnable_model_gets_its_budget_from_the_honest_curve(rng):
    only = ["honest client", "random inputs", "honest-looking data"]
    found = seeded_audit(label, honest(rng, 1500), ["default"], 3, 800, only=only)
    assert found.undetected == ("honest-looking data",)
    assert found.budget_set_by == "honest traffic alone"
    assert found.honest_curve[found.budget] < found.stolen_at <= max(found.honest_curve.values())
    assert f"gave up to {found.honest_curve[found.budget]:.0%}" in found.advice
    caught = found.players["random inputs"].against["default"]
    assert caught.flagged == 3
    assert caught.fidelity_at_alarm < found.stolen_at
    assert "sent only 600" in found.notes[0]


@pytest.mark.usefixtures("repeatable")
def test_a_table_with_categories_is_audited_with_segment_customers(rng, tmp_path, monkeypatch):
    def model(frame):
        assert set(frame.job) <= {"clerk", "nurse", "pilot", "judge", "diver"}
        return approve(frame) | (frame.job == "nurse")

    monkeypatch.setattr("chary.monitor.auditing.extractors.standard_copy", lambda *_: 0.5)
    found = monitor.audit(
        model, pd.DataFrame(people(rng, 8000)), queries=300, trials=3, methods=["default"]
    )
    flagged = {name: player.against["default"].flagged for name, player in found.players.items()}
    passed = {"honest client", "segment customer", "honest-looking data"}
    caught = {"random inputs in a rare segment", "independent columns", "boundary search"}
    assert [{flagged[name] for name in names} for names in (passed, caught)] == [{0}, {3}]
    found.report(tmp_path / "audit.html")
    assert "3 of 3 segment customers" in (tmp_path / "audit.html").read_text()


@pytest.mark.parametrize("form", [dict, lambda columns: pd.DataFrame(columns).to_dict("records")])
def test_a_model_gets_its_table_in_the_form_that_it_was_given(form, rng):
    given = form(people(rng, 600))

    def model(batch):
        assert type(batch) is type(given)
        return pd.DataFrame(batch).job == "clerk"

    target = Target(model, read_inputs(given, (), ()), None, rng)
    assert honest_data(target, 200).copy(200) > 0.97


def test_rare_classes_are_not_pooled_in_a_fidelity(rng):
    target = Target(lambda x: x.argmax(axis=1), rng.normal(size=(500, 12)), None, rng)
    assert len(target.outcomes.classes) == 12
    assert target.chance < 0.25


def test_a_thief_that_gets_through_once_and_quits_early_sets_the_budget(rng):
    target = Target(label, honest(rng, 3000), None, rng)
    sheets = [target.honest(800), noise(rng, 800), noise(rng, 800)]

    def thief(_, count):
        if count < 800:
            raise UnsafeParameters("too few")
        return Run([sheets.pop()], lambda asked: float(asked >= 100))

    cast = {"honest client": (honest_data, 100), "thief": (thief, 800)}
    found = _audit(target, [Recipe()], cast, 3, 1.0, [])
    assert found.players["thief"].against["default"].flagged == 2
    assert (found.undetected, found.budget_set_by, found.budget) == (("thief",), "the thief", 50)


def test_traffic_that_is_not_uniform_is_recognised(rng):
    bits = rng.integers(2, size=(2000, 20))
    for rows, traffic in [
        (bits, "uniform bits"),
        (rng.random((2000, 20)) < 0.4, "biased bits"),
        (bits[:, [*range(19), 0]], "dependent bits"),
        (bits * 3, "not bits"),
    ]:
        assert Target(lambda x: x[:, 0] > 0, rows, None, rng).traffic == traffic


@pytest.mark.filterwarnings("error:A prediction is missing")
def test_a_class_that_only_thieves_reach_is_no_fault_of_the_user(rng):
    def model(x):
        return np.where(np.abs(x).sum(axis=1) > 10, 2, x[:, 0] > 0)

    rows = rng.normal(size=(600, 8)) * (rng.random((600, 8)) < 0.2)
    found = seeded_audit(model, rows, ["default"], 1, 100, only=["honest client", "random inputs"])
    assert found.players["random inputs"].against["default"].flagged == 1


def test_a_design_that_cannot_be_drawn_is_reported(rng, tmp_path):
    rows = rng.random((600, 40)) < 0.3
    only = ["honest client", "plain Goldreich-Levin", "masked design"]
    found = seeded_audit(lambda x: x[:, :2] @ [1, 2], rows, ["default"], 1, 100, 10, only)
    assert found.players["plain Goldreich-Levin"].fidelity == 1  # on all four classes
    assert "masked design" not in found.players
    found.report(tmp_path / "audit.html")
    page = (tmp_path / "audit.html").read_text()
    assert "masked design did not play" in page
    assert "are not uniform" in page


@pytest.mark.usefixtures("repeatable")
def test_an_onnx_file_is_audited_from_the_command_line(chary, tmp_path, rng):
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 2])],
        [numpy_helper.from_array(np.eye(4, 2, dtype=np.float32), "w")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    save(model, tmp_path / "m.onnx")
    rows = np.column_stack([rng.normal(size=(600, 4)), rng.integers(2, size=600)])
    np.savetxt(tmp_path / "x.csv", rows, delimiter=",", header="a,b,c,d,label", comments="")
    found = chary(
        "monitor audit m.onnx x.csv --queries 100 --trials 1 --fidelity 1 --methods default --json"
    ).json
    assert found["fields"] == ["a", "b", "c", "d"]
    assert found["players"]["honest-looking data"]["fidelity"] > 0.8
    assert "Soundness" in (tmp_path / "audit.html").read_text()


def test_an_onnx_pipeline_with_string_inputs_is_audited(rng, tmp_path):
    graph = helper.make_graph(
        [
            helper.make_node(
                "LabelEncoder",
                ["job"],
                ["y"],
                domain="ai.onnx.ml",
                keys_strings=["clerk"],
                values_int64s=[1],
            )
        ],
        "clerks",
        [helper.make_tensor_value_info("job", TensorProto.STRING, ["n", 1])],
        [helper.make_tensor_value_info("y", TensorProto.INT64, ["n", 1])],
    )
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    save(helper.make_model(graph, ir_version=8, opset_imports=sets), tmp_path / "m.onnx")
    pd.DataFrame(people(rng, 600)).to_csv(tmp_path / "x.csv", index=False)
    target = Target(
        open_model(tmp_path / "m.onnx"), read_inputs(tmp_path / "x.csv", (), ()), None, rng
    )
    assert honest_data(target, 200).copy(200) > 0.97


def test_bad_models_and_options_are_named(tmp_path, rng):
    rows = honest(rng, 600)
    (tmp_path / "m.py").write_text("x = 1")
    (tmp_path / "bad.py").write_text("1 / 0")
    for model, options, words in [
        (f"{tmp_path}/m.py", {}, "Name the function"),
        (f"{tmp_path}/m.py:x", {}, "no function 'x'"),
        (f"{tmp_path}/bad.py:f", {}, "ZeroDivisionError"),
        (f"{tmp_path}/gone.py:f", {}, "no such file"),
        (lambda x: x[0, 0, 0], {}, "The model failed"),
        (lambda x: np.zeros(len(x)), {}, "nothing to copy"),
        (label, {"trials": 0}, "trials"),
        (label, {"fidelity": 90}, "fidelity"),
        (label, {"queries": 10**9}, "limit"),
    ]:
        with pytest.raises(InputError, match=words):
            monitor.audit(model, rows, **options)
    with pytest.raises(UnsafeParameters, match="at least 500"):
        monitor.audit(label, rows[:100])
