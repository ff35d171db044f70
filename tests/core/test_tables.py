import zipfile

import numpy as np
import openpyxl
import pytest

from chary import InputError
from chary.core.tables import read_arrays, read_table, reading, sources, stream_table, write_table

CLEAN = "id,city,price\na1,Zürich,1200.5\na2,New York,-30.25\na3,Oslo,\n"
SAVED_DIFFERENTLY = {
    "semicolons and decimal commas": (
        "id;city;price\na1;Zürich;1.200,5\na2;New York;-30,25\na3;Oslo;n/a\n"
    ),
    "tabs": CLEAN.replace(",", "\t"),
    "declared separator": "sep=|\n" + CLEAN.replace(",", "|"),
    "title and empty rows": "Prices, 2024\nDraft\n,,\n\n" + CLEAN.replace("\n", "\n,,\n"),
    "case and padding": CLEAN.replace("id,city,price", " ID , City,PRICE "),
    "windows": CLEAN.replace("\n", "\r\n"),
    "index column": ",id,city,price\n0,a1,Zürich,1200.5\n1,a2,New York,-30.25\n2,a3,Oslo,?\n",
    "accounting": 'id,city,price\na1,Zürich,"1,200.50"\na2,New York,(30.25)\na3,Oslo\n',
    "joined files": CLEAN.replace("a3", "id,city,price\n# second part\na3"),
    "total": CLEAN + "Total,,1170.25\n",
    "decomposed accents": CLEAN.replace("ü", "u\u0308").replace("-30", "\u221230"),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


def assert_is_clean_table(table):
    assert table.text("id") == ["a1", "a2", "a3"]
    assert table.text("city") == ["Zürich", "New York", "Oslo"]
    np.testing.assert_array_equal(table.numbers("price"), [1200.5, -30.25, np.nan])


@pytest.mark.parametrize("expect", [(), ("id",)])
@pytest.mark.parametrize("variant", SAVED_DIFFERENTLY)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved, variant, expect):
    assert_is_clean_table(read_table(saved(SAVED_DIFFERENTLY[variant]), expect=expect))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(saved, encoding):
    assert_is_clean_table(read_table(saved(CLEAN, encoding)))


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp932", ["東京", "大阪", "京都"]),
        ("gbk", ["北京", "上海", "广州"]),
        ("cp949", ["서울", "부산"]),
    ],
)
def test_local_code_pages(saved, encoding, cities):
    text = "id,city\n" + "".join(f"{i},{city}\n" for i, city in enumerate(cities))
    assert read_table(saved(text, encoding)).text("city") == cities


@pytest.mark.parametrize("name", ["Temp (°C)", "Conc (µM)", "Größe", "Température"])
def test_one_accent_above_many_numbers(saved, name):
    text = f"id,{name},yield\n" + "".join(f"{i},{i % 70},0.{i}\n" for i in range(500))
    assert read_table(saved(text, "cp1252")).names[1] == name


def test_accents_that_first_appear_far_down(saved, monkeypatch):
    monkeypatch.setattr(sources, "_SAMPLE_BYTES", 200)
    assert read_table(saved("id,city\n" + "a,Oslo\n" * 90 + "b,Łódź\n")).text("city")[-1] == "Łódź"


@pytest.mark.parametrize("cells", [["D20N; V45A", "L63M"], ["L63M", "A1G,D20N", "V4A", "A1G,V4A"]])
def test_separators_inside_the_cells_of_a_single_column(saved, cells):
    assert read_table(saved("\n".join(["changes", *cells, ""]))).text("changes") == cells


@pytest.mark.parametrize("separator", ",;\t")
def test_a_wide_sheet_with_decimal_commas(saved, separator):
    value = "0.25" if separator == "," else "0,25"
    rows = [[f"f{i}" for i in range(500)], *[[value] * 500] * 20]
    table = read_table(saved("\n".join(map(separator.join, rows))))
    assert (table.matrix(table.names) == np.full((20, 500), 0.25)).all()


def test_a_file_without_a_header_takes_names(saved):
    rows = "| a comment\n" + CLEAN.partition("\n")[2]
    assert_is_clean_table(read_table(saved(rows), names=["id", "city", "price"]))
    assert_is_clean_table(read_table(saved(CLEAN), names=["id", "city", "price"]))
    with pytest.raises(InputError, match="3 columns, but 2 names"):
        read_table(saved(rows), names=["id", "city"])
    with pytest.raises(InputError, match="no header"):
        read_table(saved(rows))


def test_a_record_named_total_is_kept(saved):
    assert len(read_table(saved("name,size\npartial,3\nnone,4\ntotal,9\n"))) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("id,price\n", "no rows"),
        ("id,cost\na,1\n", "no column 'price'. Its columns are 'id', 'cost'"),
        ("id,price,PRICE,price\na,1,2,3\n", "2 columns named"),
        ("id,price\na,1\nb,about 2\n", "row 3, column 'price': 'about 2' is not a number"),
        ("id,price\na,2021_03\n", "not a number"),
        ("id,price\na,inf\n", "row 2.*infinite"),
        ("id;price\na;1.234\nb;7\n", "row 2.*could be 1.234 or 1234"),
        ('id,price\na,"1,234"\nb,7\n', "could be 1.234 or 1234"),
        ("id,price\na,1\nb,2\nc,3,5\nd,4\n", "row 4 has 3 cells"),
        ('id,price\n"a,1\nb,2\n', "quote left open"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text"),
        (b"PK\x03\x04 cut short", "damaged or truncated"),
    ],
)
def test_bad_files_get_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(content), expect=["id"]).numbers("price")


def test_other_cells_settle_the_decimal_mark(saved):
    assert read_table(saved("a;b\n1.234;0,5\n")).numbers("a") == [1234]
    assert read_table(saved("a;b\n1.234;0.5\n")).numbers("a") == [1.234]


@pytest.mark.parametrize("last", ["Total,{sum}", ",{sum}", "Average,{mean}"])
def test_streaming_gives_the_same_rows(saved, monkeypatch, last):
    monkeypatch.setattr(reading, "_CHUNK_CELLS", 4000)
    values = np.random.default_rng(0).integers(100, size=6010)
    rows = "".join(f"r{i},{value}\n" for i, value in enumerate(values))
    path = saved("id,n\n" + rows + last.format(sum=values.sum(), mean=values.mean()) + "\n")
    assert [len(part) for part in stream_table(path)] == [2000, 2000, 2010]
    table = read_table(path).select(["N"])
    assert table.numbers("n").tolist() == values.tolist()
    assert table.where(8).endswith("row 10")


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (reading, "MAX_CELLS", "too large"),
        (reading, "MAX_COLUMNS", "too wide"),
        (sources, "MAX_LINE_CHARACTERS", "line of over"),
    ],
)
def test_limits(saved, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match=message):
        read_table(saved(CLEAN))


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx"])
def test_written_text_stays_text_and_reads_back(tmp_path, ending):
    path = tmp_path / f"out.{ending}"
    texts = ["=1+1", "@cmd", "+A12G", "-x", "-", 'say "hi", é']
    values = [np.float64(-1.5), np.int8(2), np.nan, None, 3, 4.0]
    write_table(path, ["=name", "value"], zip(texts, values, strict=True))
    table = read_table(path)
    assert table.text("=name") == texts
    np.testing.assert_array_equal(table.numbers("value"), [-1.5, 2, np.nan, np.nan, 3, 4])
    if ending == "xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["A"]} == {"s"}
    else:
        lines = path.read_text("utf-8-sig").splitlines()
        assert all(line.startswith("'") for line in lines[:5])


def test_a_workbook_with_a_cover_sheet(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [["Prices"], [], ["id", "city", "price"], ["a1", "Zürich", 1200.5]]:
        sheet.append(row)
    sheet.append(["a2", "New York", -30.25])
    sheet.append(["a3", "Oslo"])
    book.save(path)
    assert_is_clean_table(read_table(path))
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="each of the sheets 'Data', 'Data Copy'"):
        read_table(path)


def test_a_full_row_that_starts_like_a_comment_is_kept(tmp_path):
    rows = [["order", "y"], ["# a note"], ["# 1001", 2], ["# 1002", 5]]
    assert read_table(workbook(tmp_path / "a.xlsx", rows)).text("order") == ["# 1001", "# 1002"]


def test_npz(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, x=np.arange(6).reshape(3, 2), y=np.array(["a", "b", "c"]))
    table = read_table(path, expect=["y"])
    assert table.names == ("x0", "x1", "y")
    assert table.numbers("x1").tolist() == [1, 3, 5]
    assert [table.is_numeric(name) for name in table.names] == [True, True, False]
    np.savez(path, x=np.zeros(3), y=np.zeros(2))
    with pytest.raises(InputError, match="one length"):
        read_table(path)
    np.savez(path, x=np.array([{}]))
    with pytest.raises(InputError, match="Object arrays"):
        read_arrays(path)


def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(2000))
    with pytest.raises(InputError, match="too large"):
        read_arrays(tmp_path / "bomb.npz")


def workbook(path, rows, formatted=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place in formatted:
        book.active[place].number_format = "0%"
    book.save(path)
    return path


def test_a_formula_without_a_saved_value_is_not_taken_for_missing(tmp_path):
    rows = [["id", "y"], ["a", 0.25], ["b", None], ["c", 2]]
    table = read_table(workbook(tmp_path / "a.xlsx", rows, ["B2", "B3", "XFD1", "A1048576"]))
    np.testing.assert_array_equal(table.numbers("y"), [0.25, np.nan, 2])
    with pytest.raises(InputError, match="formula in B5 has no saved value"):
        read_table(workbook(tmp_path / "b.xlsx", [*rows, ["d", "=B4*2"]], ["B3"]))


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, change(data))
    return path


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b'<row r="3">' + b"<c><v>1</v></c>" * 20_000, "too wide"),
        (b'<row r="1048576"><c r="XFD1048576"><v>1</v></c>', "limit"),
    ],
    ids=["wide", "far off"],
)
def test_a_sheet_past_the_limits_is_refused(tmp_path, row, message):
    path, end = workbook(tmp_path / "a.xlsx", [["y"], [1]]), b"</sheetData>"
    with pytest.raises(InputError, match=message):
        read_table(rewritten(path, lambda data: data.replace(end, row + b"</row>" + end)))


def test_a_strict_workbook(tmp_path):
    def strict(data):
        for part in (b"spreadsheetml/%smain", b"officeDocument/%srelationships"):
            usual = b"schemas.openxmlformats.org/" + part % b"2006/"
            data = data.replace(usual, b"purl.oclc.org/ooxml/" + part % b"")
        return data

    rows = [["id", "city", "price"], ["a1", "Zürich", 1200.5], ["a2", "New York", -30.25]]
    path = rewritten(workbook(tmp_path / "a.xlsx", [*rows, ["a3", "Oslo"]]), strict)
    assert b"purl.oclc.org" in zipfile.ZipFile(path).read("xl/workbook.xml")
    assert_is_clean_table(read_table(path))


def test_a_comma_in_text_does_not_scale_a_stored_number(tmp_path, saved):
    path = workbook(tmp_path / "a.xlsx", [["id", "y"], ["a", 1.234], ["b", "0,5"]])
    assert read_table(path).numbers("y").tolist() == [1.234, 0.5]
    path = workbook(tmp_path / "b.xlsx", [["x", "y"], ["0,5", "1.501"], ["2", 1.502]])
    assert read_table(path).numbers("y").tolist() == [1501, 1.502]
    assert read_table(saved('wells,y\n"1,2",1.234\n3,n/a\n')).numbers("y")[0] == 1.234


def test_decimal_commas_between_tabs_and_in_a_single_column(saved):
    assert read_table(saved("a\tb\n1.234\t0,5\n")).numbers("a") == [1234]
    assert read_table(saved("y\n1,5\n2,25\n3\n-4,5\n")).numbers("y").tolist() == [
        1.5,
        2.25,
        3,
        -4.5,
    ]
    with pytest.raises(InputError, match="no header"):
        read_table(saved("5\n3\n4\n"))


def test_a_last_row_cut_short_is_refused(saved):
    with pytest.raises(InputError, match="cut short: its last row, 3"):
        read_table(saved("id,y,z\na,125,1\nb,12"))
    assert len(read_table(saved("id,y,z\na,125,1\n# checked, twice\nb,125,\n# end"))) == 2


@pytest.mark.parametrize(
    ("descr", "shape"), [("<f8", (10**12,)), ("<f8", (10**12, 0)), ("<f8", (10**8, 0))]
)
def test_an_array_that_only_claims_to_be_huge_is_refused(tmp_path, descr, shape):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as entry:
        header = {"descr": descr, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(entry, header)
    with pytest.raises(InputError):
        read_table(tmp_path / "a.npz")


@pytest.mark.parametrize("array", [np.zeros(2, "f8,i4"), np.array([b"\xff"])])
def test_arrays_that_are_neither_numbers_nor_text_are_refused(tmp_path, array):
    np.savez(tmp_path / "a.npz", x=array)
    with pytest.raises(InputError):
        read_table(tmp_path / "a.npz")
