import numpy as np
import openpyxl
import pytest

from chary import covert
from chary.core.errors import InputError
from chary.covert.sheets import writing
from chary.covert.space.levels import Lookup
from tests.covert.product.helpers import design, fill, read, write

FACTORS = {
    "A12G": ("WT", "mutant"),
    "=SUM(1)": ("-", "+"),
    'salt, "fine"': ("0.5", "1.5"),
    "Größe": ("none", "groß"),
    "flag": ("0", "1"),
}


@pytest.fixture
def study():
    return design(FACTORS, 40, labs=2)


@pytest.fixture
def values(study):
    return [np.arange(20) / 8 + 10 * lab + 0.01 for lab in range(2)]


@pytest.fixture
def filled(study, values, tmp_path):
    """Lab 1's cells, and a function that reads them back beside lab 2's clean sheet."""
    paths = study.write_sheets(tmp_path, layout="both")
    cells = fill(paths[0], values[0])
    fill(paths[1], values[1])

    def read_back(rows, delimiter=",", **options):
        write(paths[0], rows, delimiter)
        return study.read_sheets(paths[::-1], **options)["result"]

    return cells, read_back


def by_lab(study, column):
    return np.array([column[rows] for rows in study.sheet_rows])


MESS = {
    "as sent": lambda head, rows: [head, *rows],
    "re-sorted": lambda head, rows: [head, *rows[::-1]],
    "columns moved": lambda head, rows: [row[::-1] for row in [head, *rows]],
    "column added": lambda head, rows: [["plate", *head], *(["P1", *row] for row in rows)],
    "title rows": lambda head, rows: [["Acme Labs"], [], ["Run", "7"], head, *rows],
    "notes below": lambda head, rows: [head, *rows, [], ["", "checked by QA", *[""] * 6]],
    "upper case": lambda head, rows: [[cell.upper() for cell in row] for row in [head, *rows]],
    "padded": lambda head, rows: [[f" {cell} " for cell in row] for row in [head, *rows]],
    "repeats": lambda head, rows: [head, *rows, *rows[:5], *rows[:2]],
    "failed once": lambda head, rows: [head, [*rows[0][:-1], "n/a"], *rows],
    "ids and results only": lambda head, rows: [[row[0], row[-1]] for row in [head, *rows]],
    "exponents": lambda head, rows: [
        head,
        *([*row[:4], f"{float(row[4]):.1E}", *row[5:]] for row in rows),
    ],
    "truth values": lambda head, rows: [
        head,
        *([*row[:-2], str(row[-2] == "1").upper(), row[-1]] for row in rows),
    ],
}


@pytest.mark.parametrize("mess", MESS)
def test_a_messy_sheet_gives_the_clean_result(mess, study, values, filled):
    (head, *rows), read_back = filled
    assert np.array_equal(by_lab(study, read_back(MESS[mess](head, rows)).values), values)


def test_semicolons_and_decimal_commas(study, values, filled):
    cells, read_back = filled
    results = read_back([[cell.replace(".", ",") for cell in row] for row in cells], ";")
    assert np.array_equal(by_lab(study, results.values), values)


def test_failures_limits_and_repeats(study, filled):
    (head, *rows), read_back = filled
    for row, cell in zip(rows, ["", "N/A", "failed", "<0.1", "> 9", "≤ 2", "1"], strict=False):
        row[-1] = cell
    results = read_back([head, *rows[:-1], [*rows[6][:-1], "2"], [*rows[5][:-1], "4"]])
    np.testing.assert_equal(
        by_lab(study, results.values)[0, [0, 1, 2, 3, 4, 5, 6, -1]],
        [np.nan, np.nan, np.nan, 0.1, 9, 3, 1.5, np.nan],
    )
    assert by_lab(study, results.censored)[0, :7].tolist() == [0, 0, 0, -1, 1, 0, 0]


def test_repeats_of_a_two_valued_result_take_the_majority(tmp_path):
    study = design(3, 4)
    (path,) = study.write_sheets(tmp_path)
    head, *rows = fill(path, ["yes", "no", "Yes", "no"])
    write(path, [head, *rows, rows[0], [*rows[0][:-1], "no"], [*rows[1][:-1], "yes"]])
    values = study.read_sheets([path])["result"].values
    np.testing.assert_equal(by_lab(study, values)[0], [1, np.nan, 1, 0])


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        (0, "ZZZZZZ-04", "another study"),
        (0, "blank 3", "is unknown"),
        (0, "", "is unknown"),
        (0, "REF-1", "a reference row"),
        (0, "{code}-21", "is unknown"),
        (1, "A12G; Z9Z", "'Z9Z' is not a factor"),
        (1, "{other_changes}", "was altered"),
        (2, "{other_level}", "'A12G' was altered"),
        (2, "mutnat", "not one of its levels: 'WT', 'mutant'"),
        (2, "", "not one of its levels: 'WT', 'mutant'"),
        (7, "about 3", "not a number"),
    ],
)
def test_a_wrong_cell_gets_an_error_that_names_its_row(column, cell, words, study, filled):
    cells, read_back = filled
    row = cells[4]
    row[column] = cell.format(
        code=study.codes[0],
        other_level="WT" if row[2] == "mutant" else "mutant",
        other_changes="flag" if row[1] != "flag" else "A12G",
    )
    with pytest.raises(InputError, match=f"lab-1.csv, row 5.*{words}"):
        read_back(cells)


def test_a_missing_sheet_is_named(study, tmp_path):
    with pytest.raises(InputError, match="Lab 2's sheet is missing"):
        study.read_sheets(study.write_sheets(tmp_path)[:1])


@pytest.mark.parametrize("layout", writing.LAYOUTS)
def test_xlsx_sheets_round_trip(layout, study, values, tmp_path):
    paths = study.write_sheets(tmp_path, file_type="xlsx", layout=layout)
    for path, results in zip(paths, values, strict=True):
        book = openpyxl.load_workbook(path)
        assert all(cell.data_type != "f" for row in book.active for cell in row)
        column = book.active.max_column
        for row, result in enumerate(results, 2):
            book.active.cell(row, column, result)
        book.save(path)
    assert by_lab(study, study.read_sheets(paths)["result"].values) == pytest.approx(
        np.array(values)
    )


def test_a_sheet_shows_the_design_and_nothing_else(study, tmp_path):
    head, *rows = read(study.write_sheets(tmp_path, layout="both")[0])
    assert head == ["id", "changes", "A12G", "'=SUM(1)", *list(FACTORS)[2:], "result"]
    assert [row[0] for row in rows] == [f"{study.codes[0]}-{n:02}" for n in range(1, 21)]
    levels = list(FACTORS.values())
    assert [row[2:-1] for row in rows] == [
        [pair[bit] for pair, bit in zip(levels, row, strict=True)] for row in study.sheets[0]
    ]
    assert not any(cell.startswith("=") for row in rows for cell in row)


def test_a_sheet_of_many_blocks_round_trips(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BLOCK_BYTES", 10_000)
    monkeypatch.setattr("chary.core.tables.reading._CHUNK_CELLS", 10_000)
    study = design(130, 500, cover="uniform")
    (path,) = study.write_sheets(tmp_path)
    cells = fill(path, range(500))
    assert np.array_equal(np.array(cells)[1:, 1:-1].astype(int), study.sheets[0])
    assert by_lab(study, study.read_sheets([path])["result"].values)[0].tolist() == [*range(500)]


def test_sheets_that_cannot_be_written_are_refused(study, tmp_path):
    study.write_sheets(tmp_path)
    for subject, options, words in [
        (study, {}, "already exists"),
        (study, {"file_type": "ods"}, "csv, xlsx"),
        (design(["a;b"], 4), {"layout": "changes"}, "';'"),
        (design(20_000, 4, cover="uniform"), {"layout": "changes"}, "one cell"),
        (design(20_000, 4, cover="uniform"), {"file_type": "xlsx"}, "Use CSV"),
    ]:
        with pytest.raises(InputError, match=words):
            subject.write_sheets(tmp_path, **options)


def test_a_landscape_finds_its_factors_and_averages_repeats(tmp_path):
    rows = [["variant", "site", "heat", "glow"]]
    rows += [["v1", "WT", 10, 1], ["v2", "mut", 10, 2], ["v3", "wt", 9, 4], ["v4", "WT", 9, 6]]
    landscape = covert.Landscape.read(write(tmp_path / "table.csv", rows))
    assert landscape.factors.names == ("site", "heat")
    assert landscape.factors.on == ("mut", "10")
    np.testing.assert_equal(landscape([[0, 0], [0, 1], [1, 0], [1, 1]]), [5, 1, np.nan, 2])


@pytest.mark.parametrize("cells", [["1", "0", "7"], ["", "10", "1"], ["1", 0, "1"], ["é", "0"], []])
def test_many_cells_are_read_as_each_alone(cells):
    assert Lookup((0, 1)).codes(cells).tolist() == [Lookup((0, 1))[cell] for cell in cells]
