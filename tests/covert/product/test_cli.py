import re
from pathlib import Path

import numpy as np
import pytest

from chary import covert
from tests.covert.product.helpers import SMALL, design, fill, oracle, random_rows, read, write

SHAPE = "--max-degree 2 --max-terms 3"


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    from chary.core.randomness import Coins

    seeds = iter(range(10**6))
    for module in ("studies.designing", "studies.study", "simulation.rehearsal"):
        monkeypatch.setattr(f"chary.covert.{module}.Coins", lambda: Coins._seeded(next(seeds)))


def test_plan(chary):
    out = chary("covert plan --factors 1000 --labs 2 --max-degree 5 --json").json
    assert (out["cover"], out["budget"]) == (
        "split",
        covert.plan(1000, labs=2, max_degree=5).budget,
    )
    assert "uniform" in chary("covert plan --factors 1000 --suspects 3,x7,900 --noise 1").out
    refusal = chary("covert plan --factors 1024 --max-degree 8 --max-terms 4", code=2).err
    assert "two labs" in refusal


def test_a_whole_study(chary):
    names = ["<b>A12G</b>" if index == 3 else f"m{index}" for index in range(64)]
    write("factors.csv", [["Name", "Off", "On"], *([name, "WT", "mutant"] for name in names)])
    said = chary(
        f"covert design --factors factors.csv --labs 2 --budget 400 {SHAPE} --reference 300 "
        "--responses yield,purity --response-range -3 7"
    ).out
    assert said.index("switches on about half") < said.index("Send sheets/lab-1.csv")
    assert sorted(path.name for path in Path("sheets").iterdir()) == ["lab-1.csv", "lab-2.csv"]

    study, truth = covert.Study.load("study.chary"), oracle(0.1)
    for lab, sheet in enumerate(study.sheets, 1):
        plates = np.arange(len(sheet)) % 2
        purity = [f"{v:.2f}" if v > -0.9 else "<-0.9" for v in oracle(0.2, terms={(9,): 1})(sheet)]
        head, *rows = fill(f"sheets/lab-{lab}.csv", truth(sheet) + plates - 0.5, purity)
        rows = [[*row, f"P{plate}"] for row, plate in zip(rows, plates, strict=True)]
        write(f"sheets/lab-{lab}.csv", [[*head, "Plate"], *rows])
    fill("study-reference.csv", truth(study.reference_rows))

    line = "covert analyze study.chary sheets/lab-2.csv sheets/lab-1.csv --plate plate"
    first, second = chary(f"{line} --reference study-reference.csv --json").json["findings"]
    assert [term["factors"] for term in first["terms"]] == [
        [],
        ["<b>A12G</b>"],
        ["m5", "m40"],
        ["m7", "m63"],
    ]
    assert (first["verified"], second["verified"]) == (True, False)
    assert second["terms"][1]["size"] == pytest.approx(1, abs=0.05)
    page = Path("study-finding/report.html").read_text()
    assert "What the lab could learn" in page
    assert re.search(r"&lt;b&gt;A12G.*\b(1\.9|2)[\d.]* lower when mutant, not WT", page)
    assert "<b>" not in page

    line = "covert predict study-finding/model-1-yield.chary study-finding/best-1-yield.csv"
    assert chary(f"{line} --json").json["predicted"][0] == first["best"][0]["predicted"]
    chary(f"{line} --out predicted.csv")
    assert float(read("predicted.csv")[1][1]) == pytest.approx(4.4, abs=0.1)
    line = "covert predict study-finding/model-1-yield.chary sheets/lab-1.csv"
    assert "180 more" in chary(line).out
    assert "overwritten" in chary(f"{line} --out sheets/lab-1.csv", code=2).err
    Path("sheets/lab-1.csv").rename("sheets/best.csv")
    line = "covert analyze study.chary sheets/best.csv sheets/lab-2.csv --responses yield"
    assert "overwritten" in chary(f"{line} --out sheets", code=2).err
    line = "covert simulate --table sheets/best.csv --report sheets/best.csv"
    assert "overwritten" in chary(line, code=2).err


def test_a_cheating_lab_ends_with_exit_code_1_and_no_model(chary):
    rows, truth = random_rows(100, seed=77), oracle()
    header = [*(f"x{index}" for index in range(64)), "result"]
    write("mine.csv", [header, *([*row, y] for row, y in zip(rows, truth(rows), strict=True))])
    chary(f"covert design --factors 64 --budget 200 {SHAPE} --noise 0 --reference mine.csv")
    fill("sheets/lab-1.csv", -truth(covert.Study.load("study.chary").sheets[0]))
    assert "Lab 1" in chary("covert analyze study.chary sheets/lab-1.csv", code=1).err
    chary("covert analyze study.chary sheets/lab-1.csv --responses RESULT", code=1)
    line = "covert analyze study.chary sheets/lab-1.csv --responses x0 --response-range 0 1"
    assert "leaves out" in chary(line, code=2).err
    assert not Path("study-finding").exists()
    line = "covert analyze study.chary sheets/lab-1.csv --reference mine.csv"
    assert "Leave out --reference" in chary(line, code=2).err


def test_a_copied_reference_is_not_sent_again_and_a_dry_run_spends_nothing(chary):
    rows = random_rows(40)
    table = [[*(f"x{index}" for index in range(64)), "result"], *([*row, 1] for row in rows)]
    write("mine.csv", table)
    write("copy.csv", table)
    line = f"covert design --factors 64 --budget 200 {SHAPE} --reference"
    assert "none is left" not in chary(f"{line} mine.csv --dry-run").out
    assert "none is left" not in chary(f"{line} mine.csv").out
    assert "none is left" in chary(f"{line} copy.csv --dry-run").out
    assert "none is left" not in chary(f"{line} copy.csv --dry-run --ledger other").out


def test_design_loses_nothing_and_keeps_the_secret_apart(chary):
    line = "covert design --factors a,b,c --levels WT/mutant --budget 20"
    chary(f"{line} --dry-run")
    assert "folder to be sent" in chary(f"{line} --sheets .", code=2).err
    assert not list(Path().iterdir())
    assert chary(f"{line} --json").json["sheets"] == ["sheets/lab-1.csv"]
    assert "already exists" in chary(f"{line} --study other.chary", code=2).err
    assert not Path("other.chary").exists()
    chary("covert sheets study.chary --sheets again")
    assert read("again/lab-1.csv") == read("sheets/lab-1.csv")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("design --factors missing.csv", "Cannot read missing.csv"),
        ("design --factors 5 --levels a", "two names"),
        ("simulate", "Give --table"),
        ("simulate --factors 5 --cheat bribe", "one of flip"),
        ("simulate --factors 5 --cheat flip --strength 2", "strength"),
        ("simulate --factors 5 --function run", "file or module"),
        ("simulate --factors 5 --function missing.py:run", "Cannot load"),
        ("simulate --factors 5 --function math:nope", "no function"),
        ("simulate --factors 5 --function math:sqrt", "failed on a matrix"),
    ],
)
def test_bad_usage_names_the_cause(chary, line, words):
    assert words in chary(f"covert {line}", code=2).err


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([["name", "on"], ["a", "x"]], "both of the columns"),
        ([["name", "off", "on"], ["a", "", "x"]], "row 2: give both"),
        ([["name", "off", "on"], ["a", "", ""], ["", "x", "y"]], "row 3: the factor has no name"),
    ],
)
def test_a_bad_list_of_factors_names_the_cause(chary, rows, words):
    assert words in chary("covert plan --factors", write("factors.csv", rows), code=2).err


def test_suspects_from_a_file_and_rows_that_lack_a_factor(chary):
    write("suspects.csv", [["name"], ["B"], ["c"]])
    chary("covert design --factors a,b,c --suspects suspects.csv --budget 30")
    study = covert.Study.load("study.chary")
    assert study.suspects.tolist() == [1, 2]
    study.analyze([study.sheets[0][:, 1] * 3.0]).model.save("model.chary")
    write("rows.csv", [["a", "b"], [0, 1]])
    assert "no column 'c'" in chary("covert predict model.chary rows.csv", code=2).err


@pytest.mark.usefixtures("repeatable")
def test_simulate_a_planted_response_a_table_and_a_function(chary):
    line = f"covert simulate --factors 64 --labs 2 --budget 600 {SHAPE}"
    assert "no false one in 2" in chary(f"{line} --runs 2 --noise 0").out
    assert "terms missed 0" in chary(f"{line} --noise 0").out
    assert "Caught" in chary(f"{line} --noise 0 --reference 200 --cheat swap").out
    assert "then exact" in chary("covert simulate --factors 50 --labs 2 --junta 2 --delta 1e-6").out

    rows = random_rows(200, 4)
    write("table.csv", [[*"abcd", "y"], *([*row, 3 * row[0] * row[1] + 0.5] for row in rows)])
    assert (
        chary("covert simulate --table table.csv --budget 60 --json").json["runs"][0]["r2"] > 0.99
    )

    Path("bench.py").write_text("def run(x):\n    return x[:, 1] & (x[:, 2] ^ x[:, 3])\n")
    chary("covert simulate --function bench.py:run --factors 64 --max-degree 3 --report tree.html")
    assert "Decision tree" in Path("tree.html").read_text()


def test_a_lowered_security_heads_the_report(tmp_path):
    study = design(1024, None, security=1, max_degree=20, max_terms=1, flip_rate=0.01)
    finding = study.analyze([np.ones(len(study.rows))])
    finding.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert re.search(r"</h1>\s*<p[^>]*>LOWERED SECURITY", page)
    assert "Not enough data" in page


def test_a_report_of_a_fully_tested_landscape(tmp_path):
    study = design(3, 100, **SMALL)
    study.analyze([study.sheets[0] @ [1.0, 2.0, 4.0]]).report(tmp_path / "report.html")
    assert "that can be made has been tested" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("repeatable")
def test_the_demo_learns_what_one_lab_cannot(chary):
    text = " ".join(chary("demo covert").out.split())
    assert "Verified" in text
    ours, *rivals = map(float, re.findall(r" (-?\d\.\d\d)\b", text[text.index("on fresh rows") :]))
    assert ours > 0.99
    assert len(rivals) == 3
    assert max(rivals) < 0.2


def test_a_table_that_lacks_only_an_avoided_pair_leaves_nothing_to_suggest(chary):
    rows = [[a, b, heat] for a in "ABCD" for b in "xyz" for heat in range(4) if a + b != "By"]
    write("t.csv", [["a", "b", "heat", "y"], *([*row, ord(row[0]) + row[2]] for row in rows)])
    (found,) = chary("covert fit t.csv --no-report --json").json["findings"]
    assert found["avoided"] == ["a=B with b=y"]
    assert "--no-avoid" in chary("covert suggest t-finding/model.chary").out
    assert not Path("suggested.csv").exists()
    chary("covert fit t.csv --no-report --no-avoid")
    assert "Wrote 4 rows" in chary("covert suggest t-finding/model.chary").out


def test_a_report_of_terms_opens_with_them_and_keeps_tied_rows_short(tmp_path):
    study = design(300, 200, **SMALL)
    study.analyze([1.0 - 2 * study.sheets[0][:, 7]]).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.index("Terms: 1") < page.index("Best measured") < page.index("tie for the best")
    assert len(re.findall(r"x\d+; and \d+ more", page)) >= 3
