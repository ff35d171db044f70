"""A study's files: the jobs that run through them, secrets, interruptions and earlier versions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from chary import covert
from chary.core.errors import InputError
from chary.covert.sheets.writing import Sheet
from tests.covert.product.helpers import (
    MUTATIONS,
    can_react,
    fill,
    reaction,
    reactions,
    read,
    write,
)

VECTORS = Path(__file__).parents[2] / "vectors"
FACTORS = """name,levels,low,high,step
ligand,XPhos;SPhos;RuPhos;BrettPhos;PPh3,,,
base,KOH;CsF;K3PO4,,,
solvent,DMF;THF;water,,,
heat,,60,120,10
"""
pytestmark = pytest.mark.usefixtures("repeatable")


def test_a_reaction_screen_with_a_second_batch_and_a_round_at_home(chary):
    Path("factors.csv").write_text(FACTORS)
    write("rules.csv", [["solvent", "heat"], ["THF", "80;90;100;110;120"]])
    rules = "--factors factors.csv --forbid ligand=XPhos,base=KOH --forbid rules.csv"
    assert "60 rows in all" in chary(f"covert plan {rules}").out
    chary(f"covert design {rules} --responses yield --budget 40 --blind --wells 96")
    assert "whoever measures" in chary("covert extend study.chary --budget 30").out
    for ending in ("1.csv", "1-batch-2.csv"):
        recipes = pd.read_csv(f"sheets/make-{ending}")
        assert can_react(recipes)
        fill(f"sheets/measure-{ending}", reaction(recipes, 2))
    line = "covert analyze study.chary sheets/measure-1.csv"
    assert "sheet of batch 2 is missing" in chary(line, code=2).err
    line += " sheets/measure-1-batch-2.csv"
    assert "ligand=RuPhos" in chary(line).out
    assert "mean prediction by" in Path("study-finding/report.html").read_text()
    assert can_react(pd.read_csv("study-finding/best.csv"))

    chary("covert suggest study-finding/model.chary --count 8")
    rows = pd.read_csv("suggested.csv")
    fill("suggested.csv", reaction(rows))
    assert "already exists" in chary("covert suggest study-finding/model.chary", code=2).err
    (found,) = chary(f"{line} --own suggested.csv --no-report --json").json["findings"]
    assert found["measured"][0]["value"] >= reaction(rows).max() > 90


def test_a_further_batch_brings_a_reference_sheet_of_its_own(chary):
    Path("factors.csv").write_text(FACTORS)
    chary("covert design --factors factors.csv --budget 30 --reference 10 --noise 0")
    out = chary("covert extend study.chary --budget 20").out
    assert "Measure the 2 rows of study-reference-batch-2.csv" in out
    for stem in ("sheets/lab-1", "study-reference"):
        for path in (f"{stem}.csv", f"{stem}-batch-2.csv"):
            fill(path, reaction(pd.read_csv(path)))
    line = "covert analyze study.chary sheets/lab-1.csv sheets/lab-1-batch-2.csv --no-report"
    line += " --reference study-reference.csv"
    out = chary(line).out
    assert "from: lab 1 in batch 2." in out and "missing for 2 of the canaries" in out
    line += " --reference study-reference-batch-2.csv"
    assert "Too few" not in chary(line).out
    fill("sheets/lab-1-batch-2.csv", np.ones(20))
    assert "(batch 2) differ" in chary(line, code=1).err


def test_a_mutation_scan_from_a_measured_table(chary):
    (sheet,) = covert.design(MUTATIONS, 80, changes=(1, 3)).sheets
    variants = [":".join(np.array(MUTATIONS)[row == 1]) for row in sheet]
    write(
        "scan.csv",
        [["variant", "glow"], *zip(variants, sheet @ np.linspace(-1, 1, 24), strict=True)],
    )
    assert "A1G " in chary("covert fit scan.csv --no-report").out
    Path("rows.csv").write_text("changes\nA1G; A12G\nA11V\n")
    predicted = chary("covert predict scan-finding/model.chary rows.csv --json").json["predicted"]
    assert predicted == pytest.approx([0, 0.83], abs=0.1)
    chary("covert suggest scan-finding/model.chary --count 3 --out next.csv")
    assert read("next.csv")[0] == ["changes", "glow"]


@pytest.mark.parametrize("file_type", ["csv", "xlsx"])
def test_sheets_of_any_levels_are_checked_when_they_return(file_type, tmp_path):
    study = reactions(20)
    (path,) = study.write_sheets(tmp_path, file_type=file_type, layout="both")
    load, save = (pd.read_csv, "to_csv") if file_type == "csv" else (pd.read_excel, "to_excel")
    table = load(path).assign(result=np.arange(20.0))
    getattr(table, save)(path, index=False)
    assert study.read_sheets([path])["result"].values[study.order].tolist() == [*range(20)]
    table.loc[3, "heat"] = 60 + 10 * (table.loc[3, "heat"] == 60)
    getattr(table, save)(path, index=False)
    with pytest.raises(InputError, match="row 5: 'heat' was altered"):
        study.read_sheets([path])


def test_python_callers_cannot_put_the_secret_in_the_labs_folder(tmp_path):
    study = reactions(20)
    study.save(tmp_path / "first/inner/study")
    with pytest.raises(InputError, match="folder to be sent"):
        study.write_sheets(tmp_path / "first")
    study.write_sheets(tmp_path / "second")
    with pytest.raises(InputError, match="folder to be sent"):
        study.save(tmp_path / "second/study.chary")
    reactions(20, seed=1).save(tmp_path / "elsewhere.chary")


@pytest.mark.parametrize("finish", ["design", "sheets"])
def test_an_interrupted_design_can_be_finished(finish, chary, monkeypatch, own_ledger):
    line, real = "covert design --factors 30 --labs 2 --budget 60 --reference 20", Sheet.write

    def interrupted(sheet, **options):
        if sheet.path.name == "lab-2.csv":
            raise KeyboardInterrupt
        real(sheet, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Sheet, "write", interrupted)
        chary(line, code=130)
    fill("sheets/lab-1.csv", range(30))
    before = [Path(name).read_bytes() for name in ("study.chary", "sheets/lab-1.csv", own_ledger)]
    assert "already exists" in chary(line.replace("60", "80"), code=2).err
    chary(line if finish == "design" else "covert sheets study.chary")
    assert before == [Path(n).read_bytes() for n in ("study.chary", "sheets/lab-1.csv", own_ledger)]
    assert read("sheets/lab-2.csv")[1][0].startswith(covert.Study.load("study.chary").codes[1])
    assert "already exists" in chary(line, code=2).err


def test_files_of_version_1_give_what_they_gave(tmp_path):
    """The expected values come from release 0.1.0, in which A1G and A1V could both be on."""
    expected = json.loads((VECTORS / "covert-study/release-0.1.0.json").read_text())
    study = covert.Study.load(VECTORS / "covert-study/valid-alternatives.chary")
    assert [read(path) for path in study.write_sheets(tmp_path / "sheets")] == expected["sheets"]
    assert study.analyze(expected["results"]).kept_r2 > 0.9
    model = covert.Model.load(VECTORS / "covert-model/valid-dense.chary")
    assert model.predict(study.sheets[0]) == pytest.approx(expected["predicted"])
    assert len(covert.suggest(model, 3)["A1G"]) == 3
    assert len(study.extend(10).rows) == len(study.rows) + 10
