"""No number is misread by a factor of 1,000, and no total or unit counts as a record."""

import csv

import numpy as np
import pandas as pd
import pytest

from chary import InputError, decimal_mark
from chary.core.tables import as_table, read_table, reading, stream_table

INCOMES = [1234, 2500, 3750, 1100, 2980, 4020, 1875, 2250, 950, 870]
RECORDS = [[str(i), "north" if i % 2 else "south", str(y)] for i, y in enumerate(INCOMES)]
TOTAL, MEAN = str(sum(INCOMES)), str(np.mean(INCOMES))
SUBTOTALS = [
    *RECORDS[:5],
    ["", "first total", str(sum(INCOMES[:5]))],
    *RECORDS[5:],
    ["", "second total", str(sum(INCOMES[5:]))],
]


@pytest.fixture
def saved(tmp_path):
    def save(rows, separator=","):
        with (tmp_path / "table.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows(rows)
        return tmp_path / "table.csv"

    return save


def beside(cells, others):
    return [["y", "other"], *zip(cells, others or ["x"] * len(cells), strict=True)]


@pytest.mark.parametrize(
    ("separator", "cells", "others", "values"),
    [
        (",", ["1,234", "2,500", "950"], ["1,2", "2", "1,3"], [1234, 2500, 950]),
        (";", ["1.234", "2.500", "950"], ["1.2", "2", "1.3"], [1234, 2500, 950]),
        ("\t", ["1.234", "2.500"], None, [1.234, 2.5]),
        ("\t", ["1.234", "2.500"], ["1,2", "3"], [1.234, 2.5]),
        (",", ["1.234", "2.500"], ["0,5", "see 1,2"], [1.234, 2.5]),
        (",", ["1.125", "2"], None, [1.125, 2]),
        (",", ["2.500", "950"], ["0.25", "3"], [2.5, 950]),
        (";", ["1,234", "2,500"], None, [1.234, 2.5]),
        (";", ["1.234", "1.234.567"], None, [1234, 1234567]),
        (",", ["$54,000", "-$1,250", "($30)", "$ 7.50"], None, [54000, -1250, -30, 7.5]),
        (",", ["$(45.00)", "$54,000"], None, [-45, 54000]),
        (";", ["54,000", "61,500"], ["1,7", "2,3"], [54, 61.5]),
        (",", ["$54,000", "$61,500"], None, [54000, 61500]),
        (";", ["1.234,50 €", "54.000 €"], None, [1234.5, 54000]),
    ],
)
def test_the_decimal_mark(saved, separator, cells, others, values):
    table = read_table(saved(beside(cells, others), separator))
    assert table.numbers("y").tolist() == table.select(["y"]).numbers("y").tolist() == values


@pytest.mark.parametrize(
    ("separator", "cells", "others"),
    [
        (";", ["1.234", "2.500"], ["1,3", "3"]),
        (",", ["1,234", "2,500"], ["1,3", "3"]),
        (",", ["1.234", "2.500", "950"], None),
        ("\t", ["1.234", "2.500", "950"], None),
        ("\t", ["1.234", "950"], None),
        (",", ["1.234", "987", "12.891"], None),
        ("\t", ["$1.234", "$2.500"], None),
        (";", ["1,234", "2,500", "950"], None),
        (";", ["€ 1,234", "€ 1,799"], None),
        (",", ["€ 1.234", "€ 1.799"], None),
        (",", ["1,234", "2,500", "950"], ["0,1", "2", "3"]),
    ],
)
def test_where_both_readings_remain_the_user_states_the_mark(saved, separator, cells, others):
    path = saved(beside(cells, others), separator)
    with pytest.raises(InputError, match=r"row 2, column 'y'.*1\.234 or 1234.*`decimal_mark`"):
        read_table(path).numbers("y")
    for mark in ".,":
        with decimal_mark(mark):
            assert read_table(path).numbers("y")[0] == (1.234 if mark in cells[0] else 1234)


def test_a_column_that_shows_its_mark_keeps_it(saved):
    with decimal_mark(","):
        assert read_table(saved([["y"], ["0.5"], ["1.234"]])).numbers("y")[1] == 1.234


def test_later_pieces_of_a_long_file_follow_the_first(saved, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK_CELLS", 200)
    path = saved(beside(["0,5"] + ["1.234"] * 299, None), "\t")
    assert [part.numbers("y")[-1] for part in stream_table(path)] == [1234] * 3


def test_two_currencies_are_not_added_up(saved):
    with pytest.raises(InputError, match="mixes"):
        read_table(saved([["y"], ["$5"], ["€5"]])).numbers("y")


def test_the_floats_of_a_data_frame_are_never_in_doubt():
    frame = pd.DataFrame({"y": pd.Series([2.125, None, 950], dtype=object), "z": ["0,5"] * 3})
    np.testing.assert_array_equal(as_table(frame).numbers("y"), [2.125, np.nan, 950])


@pytest.mark.parametrize(
    "rows",
    [
        [*RECORDS, ["", "", TOTAL]],
        [*RECORDS, ["", "Total", TOTAL]],
        [*RECORDS, ["Yhteensä", "", TOTAL]],
        [*RECORDS, ["Mean", "", MEAN], ["SD", "", "1050"], ["SEM", "", "332"]],
        [*RECORDS, ["Total", "", TOTAL], ["VAT", "", "14.6"]],
        [*RECORDS, ["Total", "", TOTAL], ["Average", "", MEAN], ["Source: payroll", "", ""]],
        [*RECORDS, ["Min", "", "870"], ["Max", "", "4020"], ["Avg.", "", MEAN]],
        [["", "everywhere", TOTAL], *RECORDS],
        SUBTOTALS,
        [*SUBTOTALS, ["", "", TOTAL]],
        [["-", "-", "-"], *RECORDS],
        [["---", "---", "---"], *RECORDS],
        [["", "–", "EUR"], *RECORDS],
        [["[-]", "[text]", "[€]"], *RECORDS, ["", "", TOTAL]],
    ],
)
def test_totals_and_units_are_skipped(saved, rows):
    assert read_table(saved([["id", "area", "y"], *rows])).numbers("y").tolist() == INCOMES


@pytest.mark.parametrize("value", [TOTAL, MEAN])
def test_a_total_that_looks_like_a_record_is_refused(saved, value):
    for rows in ([[y] for y in ["y", *INCOMES, value]], beside([*INCOMES, value], None)):
        with pytest.raises(InputError, match="row 12 seems to hold totals"):
            read_table(saved(rows))


@pytest.mark.parametrize(
    "rows",
    [
        [["0"], ["1"], ["2"], ["3"]],
        [["1"], ["5"], ["2"], ["4"], ["3"]],
        [["-", "-"], ["+", "-"], ["-", "+"]],
        [["-", "-", "-"], ["+", "-", "3"], ["-", "+", "-"], ["+", "+", "4"]],
        [["", "n/a"], ["a", "1"], ["b", "2"]],
        [["Ann", "31"], ["Bo", "28"], ["Max", "31"]],
        [["a", "3"], ["b", "4"], ["c", ""]],
    ],
)
def test_records_that_resemble_totals_or_units_are_kept(saved, rows):
    assert len(read_table(saved([list("abc")[: len(rows[0])], *rows]))) == len(rows)


def test_ordinary_tables_are_hardly_ever_mistaken(saved):
    rng, mistaken = np.random.default_rng(0), 0
    draws = [rng.normal, rng.lognormal, lambda size: rng.poisson(2, size), rng.random]
    for run in range(400):
        values = draws[run % 4](size=(rng.integers(3, 40), rng.integers(1, 3))).round(2)
        path = saved([["a", "b"][: values.shape[1]], *values])
        try:
            mistaken += len(read_table(path)) != len(values)
        except InputError:
            mistaken += 1
    assert mistaken <= 4  # at a rate of 1 in 1,000, more happen once in 16,000 runs


def lines(text):
    return [line.split(",") for line in text.split(" / ")]


@pytest.mark.parametrize(
    ("text", "records"),
    [
        ("site,y / North,BDL / North,1.5 / South,2.25", 3),
        ("sex,code / F,- / F,a / M,b", 3),
        ("name,low,high,unit / a,1,10,mM / b,1,10,mM / c,2,20,", 3),
        ("run,pooling,y / 1,none,0.81 / 2,max,0.85 / 3,mean,0.83", 3),
        ("assay,y / Albumin,4.2 / Globulin,2.1 / Urea,30 / Total protein,7.1", 4),
        ("dose / 100 / 50 / 25 / 12.5 / 6.3 / 3.1 / 1.6 / 0.8 / 0.4 / 0.2", 10),
        ("name,on,y / a,1,5 / b,0,9 / c,1,2 / All Saints,1,7", 4),
        ("changes,y / depth=2,1 / depth=3,3 / pooling=mean,2", 3),
        ("dose / 100 / 200 / 300", 3),
        (",y / 0,10 / 1,25 / 2,31 / Total,66", 3),
        ("name,y / A,10 / Total,10", 1),
        ("name,y / A,1.2 / B,3.4 / C,2.2 / Total,6.9", 3),
        ("name,y / A,10 / B,25 / C,31 / Grand Total,19.4", None),
        ("name,y / A,10 / B,25 / C,31 / Gesamtergebnis,66", 3),
        ("name,y / A,10 / B,25 / C,31 / Total (n=3),66", 3),
        ("name,y / A,10% / B,25% / C,65% / Total,100%", None),
        ("name,y / Shell,10 / BP,25 / Eni,31 / Total,12", None),
        ("name,y / A,1 / A,2 / A Total,3 / B,4 / B,7 / B Total,11 / Grand Total,14", 4),
        ("name,y / A,1 / A,2 / Mean,1.5 / B,4 / B,7 / Mean,5.5", 4),
        ("name,y / A,10 / B,25 / C,31 / Yhteensä,66", None),
        ("name,y / A,3 / x,1 / y,2 / B,11 / x,4 / y,7 / Grand Total,14", None),
        ("name,y / A,-10.25 / B,25.5 / C,-31.12 / D,40.01 / Balance,24.14", None),
        ("id,y / 1,1234 / 2,2500 / 3,3750 / ,2494.7", None),
    ],
)
def test_small_tables(saved, text, records):
    if records is None:
        with pytest.raises(InputError, match="seems to hold"):
            read_table(saved(lines(text)))
    else:
        assert len(read_table(saved(lines(text)))) == records


@pytest.mark.parametrize(
    "text", ["y\n54,000\n61,500\n", "n;y\na;54,000\nb;61,500\n", 'y,n\n54.000,"1,7"\n61.500,2\n']
)
def test_round_thousands_are_not_taken_for_decimals_on_habit_alone(tmp_path, text):
    (tmp_path / "pay.csv").write_text(text)
    with pytest.raises(InputError, match="could be 54 or 54000"):
        read_table(tmp_path / "pay.csv").numbers("y")
