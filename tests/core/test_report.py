from xml.etree import ElementTree

import pytest

from chary import InputError
from chary.core.report import Report, canvas, save_figure


def test_text_stays_text_everywhere(tmp_path):
    hostile = '"><script>$\\nonsense{$'
    report = Report(hostile)
    for add in (report.heading, report.paragraph, report.notice):
        add(hostile)
    report.bullets([hostile])
    report.facts({hostile: hostile})
    report.table([hostile, "n"], [[hostile, 12345], [None, 0.123456], [True, 98765.4]])
    with report.figure(hostile) as figure:
        figure.subplots().set_title(hostile)
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert page.count("&quot;&gt;&lt;script&gt;") == 12
    assert all(f">{text}<" in page for text in ("12,345", "0.1235", "98,765", "yes"))


def test_a_plot_takes_its_format_from_its_name(tmp_path):
    with canvas() as figure:
        save_figure(figure, tmp_path / "plot.PNG")
        with pytest.raises(InputError, match="must end in"):
            save_figure(figure, tmp_path / "plot.doc")
    assert (tmp_path / "plot.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error")
def test_control_characters_reach_no_picture_page_or_warning(tmp_path):
    name, report = "a\x1b[2J\x0c\uffff", Report("Title")
    with report.figure(name) as figure:
        figure.subplots().bar([name], [1])
        save_figure(figure, tmp_path / "plot.svg")
    report.save(tmp_path / "page.html")
    ElementTree.parse(tmp_path / "plot.svg")
    assert "a\ufffd[2J\ufffd\ufffd" in (tmp_path / "page.html").read_text("utf-8")
