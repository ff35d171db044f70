import pytest

from tests.monitor.helpers import loans, odd_loans, write_log


@pytest.fixture
def logs(tmp_path, rng):
    write_log(tmp_path / "past.csv", [r | {"timestamp": 5} for r in loans(rng, 2000)])
    write_log(tmp_path / "late.jsonl", loans(rng, 120, "ann") + odd_loans(rng, 60, "b\x1b\nob"))


@pytest.mark.usefixtures("repeatable")
def test_the_whole_job(chary, logs, tmp_path):
    made = chary("monitor calibrate past.csv --out m --json").json
    assert (made["features"], made["ignored"]) == (12, ["timestamp"])
    assert made["held_out"]["customers"] == 6
    assert "There is no state" in chary("monitor status m", code=2).err

    text = chary("monitor scan m late.jsonl --budget 100").out
    assert "2 of 2 clients flagged" in text
    assert "over budget" in text
    assert "(text[" in text
    assert len(text.splitlines()) == 4
    assert "\x1b" not in text
    assert not (tmp_path / "m.sqlite").exists()

    (thief,) = chary("monitor scan m late.jsonl --state m.sqlite --json").json["flagged"]
    assert chary("monitor status m --json", thief["client"]).json["clients"] == [thief]
    assert "1 of 2 clients flagged" in chary("monitor status m").out
    assert "has not seen" in chary("monitor reset m nobody", code=2).err
    assert "--all" in chary("monitor reset m", code=2).err
    assert "Accepted 1 client." in chary("monitor accept m", thief["client"]).out
    assert "accepted" in chary("monitor status m --budget 5 --per day").out
    chary("monitor accept m --undo", thief["client"])
    chary("monitor reset m", thief["client"])
    assert chary("monitor status m --json").json["alarms"] == 0
    assert chary("monitor reset m --all --json").json == {"reset": ["ann"]}


@pytest.mark.usefixtures("repeatable")
def test_only_a_monitor_is_replaced_and_only_on_request(chary, logs):
    assert "Held-out customers: 0 of 6" in chary("monitor calibrate past.csv -o m").out
    assert "--replace" in chary("monitor calibrate past.csv -o m", code=2).err
    chary("monitor calibrate past.csv -o past.csv --replace", code=2)
    assert (
        "no false-alarm bound"
        in chary("monitor calibrate past.csv -o m --replace --method prada").out
    )
    assert "already exists" in chary("monitor audit x.onnx past.csv --report m", code=2).err


def test_no_command_writes_over_its_input(chary, logs):
    for command in (
        "audit m.py:f past.csv --report past.csv",
        "audit m.py:f past.csv --report m.py",
        "audit m.onnx past.csv --report m.onnx",
        "scan m past.csv --state past.csv",
    ):
        assert "also an input" in chary(f"monitor {command}", code=2).err


def test_the_audit_takes_a_log_with_categories(chary, logs, tmp_path, monkeypatch):
    monkeypatch.setattr("chary.monitor.auditing.extractors.standard_copy", lambda *_: 0.5)
    (tmp_path / "m.py").write_text("def f(x): return (x['job'] == 'nurse') & (x['text'][:, 0] < 1)")
    text = chary("monitor audit m.py:f past.csv --queries 100 --trials 1 --methods default").out
    assert "Inputs: 'age', 'income', 'job', 'text'." in text
    assert "segment customer" in text


@pytest.mark.usefixtures("repeatable")
def test_the_demo(chary, tmp_path):
    text = chary("demo monitor --keep kept").out
    assert "2 of 4 clients flagged" in text
    assert "masked design" in text
    assert (tmp_path / "kept" / "monitor" / "audit.html").exists()
