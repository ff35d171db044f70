import base64
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from chary import InputError, monitor
from chary.monitor.records.columns import RecordColumns
from chary.monitor.serving.bodies import read_request
from tests.monitor.helpers import fit, fit_log, honest, label, loans, noise, odd_loans, write_log


def features(watch, records):
    return watch.calibration.mapping.read(RecordColumns(records, "")).rows


def test_the_mapping_knows_each_kind_of_field(lender):
    kinds = {field.name: field.kind for field in lender.calibration.mapping.fields}
    assert kinds == {"age": "number", "income": "number", "job": "category", "text": "vector"}
    row = features(lender, [{"age": "30", "job": " Nurse", "text": [[1, 2, 3], [4, 5, 6]]}])[0]
    np.testing.assert_equal(row, [30, np.nan, 0, 1, 0, 0, 1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("junk", ["abc", [1, 2], [[1], 2], {"a": 1}, 10**400, None, "\ud800"])
def test_junk_in_any_field_reads_as_missing(lender, junk):
    row = features(lender, [dict.fromkeys(["age", "income", "job", "text"], junk)])[0]
    assert not np.isfinite(row).any()


def test_a_look_alike_key_cannot_hide_the_real_one(lender):
    assert features(lender, [{"AGE": 1, "age": 2, "Age": 3}])[0, 0] == 2
    assert features(lender, [{"Age": 3}])[0, 0] == 3


def test_json_csv_and_live_records_agree(lender, tmp_path, rng):
    records = loans(rng, 200, "ann") + odd_loans(rng, 60)
    found = [
        monitor.scan(lender.using(), write_log(tmp_path / name, records))
        for name in ("log.jsonl", "log.csv")
    ]
    live = lender.using()
    for client, own in (("ann", records[:200]), ("thief", records[200:])):
        status = live.observe_records(client, own, [record["prediction"] for record in own])
    assert found[0] == found[1] == monitor.Scan(260, 2, [status])
    with pytest.raises(InputError, match="list of dicts"):
        live.observe_records("ann", records[0], "yes")


def test_a_csv_log_gives_the_same_mapping(lender, tmp_path):
    watch = fit_log(write_log(tmp_path / "log.csv", loans(np.random.default_rng(2), 3000)))
    assert watch.calibration.mapping == lender.calibration.mapping


def test_junk_cells_do_not_stop_a_scan(lender, tmp_path, rng):
    records = [r | {"age": rng.choice(["inf", "old", "1e999"])} for r in loans(rng, 80, "thief")]
    found = monitor.scan(lender.using(), write_log(tmp_path / "log.csv", records))
    assert not found.flagged
    assert [str(notice) for notice in found.noticed[0].notices] == [
        "'age' is missing or unreadable"
    ]


def test_clocks_ids_and_the_rest_of_a_response_are_left_out(tmp_path, rng):
    records = [
        {
            "at": 1.7e9 + 3 * number,
            "ticket": f"t-{number}",
            "latency_ms": rng.random(),
            "user": record["client"],
            "request": {"age": record["age"], "text": record["text"]},
            "response": {"probabilities": {"no": p, "yes": 1 - p}, "cost": rng.random()},
        }
        for number, record in enumerate(loans(rng, 800))
        for p in [record["age"] / 100]
    ]
    path = write_log(tmp_path / "log.jsonl", records)
    mapping = monitor.calibrate_log(path).calibration.mapping
    assert [field.name for field in mapping.fields] == ["request.age", "request.text"]
    assert set(mapping.ignored) == {"at", "ticket", "latency_ms", "response.cost"}
    assert mapping.roles.prediction == ("response.probabilities.no", "response.probabilities.yes")
    chosen = monitor.calibrate_log(path, features=["at", "request"], ignore="request.age")
    assert [field.name for field in chosen.calibration.mapping.fields] == ["at", "request.text"]


def test_arrays_in_an_npz_file_are_vectors(tmp_path, rng):
    rows, late = honest(rng, 2000), np.concatenate([honest(rng, 99), noise(rng, 50)])
    np.savez(tmp_path / "past.npz", x=rows, y=label(rows))
    np.savez(tmp_path / "late.npz", x=late, y=label(late), who=np.repeat(["a", "b"], [99, 50]))
    watch = fit_log(tmp_path / "past.npz")
    assert [(f.name, f.width) for f in watch.calibration.mapping.fields] == [("x", 48)]
    with pytest.raises(InputError, match="no field 'client'"):
        monitor.scan(watch, tmp_path / "late.npz")
    assert [s.client for s in monitor.scan(watch, tmp_path / "late.npz", client="who").flagged] == [
        "b"
    ]


@pytest.mark.parametrize("name", ["log.jsonl", "log.csv"])
def test_a_long_log_streams_and_calibration_samples_all_of_it(
    name, lender, tmp_path, rng, monkeypatch
):
    by_job = sorted(loans(rng, 1500), key=lambda record: record["job"])
    path = write_log(tmp_path / name, by_job + odd_loans(rng, 50))
    monkeypatch.setattr("chary.monitor.records.logs.PIECE_CHARACTERS", 20_000)
    monkeypatch.setattr("chary.core.tables.reading._CHUNK_CELLS", 1000)
    monkeypatch.setattr("chary.monitor.records.logs.SAMPLE_VALUES", 6000)
    monkeypatch.setattr("chary.monitor.records.logs.RUN", 10)
    found = monitor.scan(lender.using(), path)
    assert (found.queries, [status.client for status in found.flagged]) == (1550, ["thief"])
    made = fit_log(path).calibration
    assert not made.whole_log
    assert 200 < made.rows < 1500
    job = next(field for field in made.mapping.fields if field.name == "job")
    assert job.categories == ("clerk", "nurse", "pilot")
    assert made.preparer.scaler.centre[dict(made.mapping.spans)[job]][:3].min() > 0.2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_lines_as_windows_saves_them(encoding, lender, tmp_path, rng):
    records = [record | {"income": np.nan} for record in loans(rng, 3, "é")]
    text = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    (tmp_path / "log.txt").write_bytes(text.encode(encoding))
    watch = lender.using()
    monitor.scan(watch, tmp_path / "log.txt")
    assert watch.status("é").queries == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"client": "a"}\n{"client": ', "line 2 is not a JSON object"),
        ('{"client": "a"}\n[1]', "line 2 is not a JSON object"),
        ('{"a":' * 100_000, "nested too deeply"),
        ('[\n {"client": "a"}]', "one JSON array"),
        ('{"age": 3}', "no field 'client'"),
        ('{"client": "a", "prediction": "no"}', "no field 'age'"),
        ("client,age,prediction\na,3,no\nb,4,no", "no field 'income'"),
    ],
    ids=range(7),
)
def test_a_bad_log_is_refused_with_its_cause(text, words, lender, tmp_path):
    (tmp_path / "log").write_text(text)
    with pytest.raises(InputError, match=words):
        monitor.scan(lender.using(), tmp_path / "log")


def test_a_prediction_is_optional(lender, tmp_path, rng):
    def unanswered(records):
        return [{k: v for k, v in record.items() if k != "prediction"} for record in records]

    watch = fit_log(write_log(tmp_path / "past.jsonl", unanswered(loans(rng, 1000))))
    assert watch.describe()["predicts"] is None
    late = loans(rng, 100, "ann") + odd_loans(rng, 50)
    for each, records in ((watch, late), (lender, unanswered(late))):
        found = monitor.scan(each.using(), write_log(tmp_path / "late.jsonl", records))
        assert [status.client for status in found.flagged] == ["thief"]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: "".join(rng.choice(list("ACGT"), 60)),
        lambda rng: "".join(rng.choice(list("CNO()=c1"), 12)),
        lambda rng: f"https://example.org/{rng.integers(10**9)}.png",
        lambda rng: base64.b64encode(rng.bytes(300)).decode(),
        lambda rng: rng.integers(5000, size=rng.integers(3, 30)).tolist(),
        lambda rng: [{"sku": int(n)} for n in rng.integers(5000, size=3)],
    ],
    ids=["DNA", "SMILES", "URL", "audio", "tokens", "objects"],
)
def test_a_log_whose_real_input_would_go_unwatched_is_refused(draw, tmp_path, rng):
    records = [{"payload": draw(rng), "language": ["en", "de"][n % 2]} for n in range(300)]
    log = write_log(tmp_path / "log.jsonl", records)
    with pytest.raises(InputError, match=r"'payload' would go unwatched.*`ignore`"):
        fit_log(log)
    assert fit_log(log, ignore=["payload"]).describe()["fields"] == {"language": "category"}


def test_a_log_of_ids_alone_is_refused(tmp_path):
    with pytest.raises(InputError, match="`features`"):
        fit_log(write_log(tmp_path / "b.jsonl", [{"q": f"w{n}", "label": 1} for n in range(300)]))


def test_base64_images_are_decoded(tmp_path, rng):
    def encoded(pixels, form="PNG", prefix=""):
        image = Image.fromarray(np.uint8(pixels.reshape(8, 8) * 15)).resize((48, 48), 0)
        image.save(data := io.BytesIO(), form)
        return prefix + base64.b64encode(data.getvalue()).decode()

    digits = rng.permutation(load_digits().data)
    log = write_log(tmp_path / "log.csv", [{"scan": encoded(digit)} for digit in digits[:900]])
    fit_log(log).save(tmp_path / "m")
    watch = monitor.load(tmp_path / "m", state=":memory:")
    assert watch.describe()["fields"] == {"scan": "image"}
    jpegs = [encoded(digit, "JPEG", "data:image/jpeg;base64,") for digit in digits[900:1100]]
    assert watch.observe("ann", jpegs) == replace(watch.status("ann"), alarm=False, notices=())
    assert watch.observe("thief", [encoded(rng.random(64) * 16) for _ in range(20)]).fields == (
        "scan",
    )
    broken = watch.observe("bob", [jpegs[0][:-300], "no image", jpegs[0][:200]] * 4)
    assert (broken.alarm, broken.notices[0].field) == (False, "scan")


def test_the_pixels_of_a_request_are_counted_before_any_is_decoded():
    def encoded(side, grey=0):
        Image.new("L", (side, side), grey).save(data := io.BytesIO(), "PNG")
        return base64.b64encode(data.getvalue()).decode()

    mapping = fit([{"scan": encoded(8, grey)} for grey in range(200)]).calibration.mapping
    large = {"scan": encoded(5000)}
    assert len(read_request(mapping, json.dumps([large] * 40).encode(), {}, None).records) == 40
    with pytest.raises(InputError, match="over 1,000,000,000 pixels"):
        read_request(mapping, json.dumps([large] * 41).encode(), {}, None)


def test_a_scan_tests_each_client_in_one_batch_however_they_mingle(
    lender, tmp_path, rng, monkeypatch
):
    records = [record | {"client": n % 300} for n, record in enumerate(loans(rng, 6000))]
    watch, changes = lender.using(), []
    record = watch._record
    monkeypatch.setattr(watch, "_record", lambda *given: changes.append(1) or record(*given))
    assert monitor.scan(watch, write_log(tmp_path / "log.jsonl", records)).clients == 300
    assert len(changes) <= 306


def test_a_row_of_units_is_no_query_but_one_without_an_id_is(lender, rng, tmp_path):
    records = loans(rng, 300)
    units = dict.fromkeys(records[0], "") | {"age": "years", "income": "USD"}
    log = write_log(tmp_path / "log.csv", [units, *records, records[0] | {"client": ""}])
    assert monitor.scan(lender.using(), log).queries == 301
    assert fit_log(log).calibration.rows == 301
