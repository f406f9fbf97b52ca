"""The renderers, with text that a user could have typed."""

import re

import pytest

from calc.report.html import report_html
from calc.report.model import Bar, Bars, Code, Figure, Figures, MemoryBar, Report, Sentences, Table
from calc.report.terminal import print_blocks, print_report
from calc.results.words import bytes_of
from calc.units import GIB, MIB


def report_of(text):
    bar = Bar(text, 1, text, "red")
    blocks = [
        Figures(text, [Figure(text, text, text)]),
        Table(text, [text], [[text]], text, [text]),
        *(Sentences(text, [text], style) for style in ("bullets", "numbered", "paragraphs", "warnings")),
        Code(text, text),
        Bars(text, [bar]),
        MemoryBar(text, [bar], 2, text),
    ]
    return Report(text, "fits", text, blocks[:4], blocks[4:])


def test_html_has_no_markup_of_the_users():
    shown = report_html(report_of('"><img src=x>'))
    assert "<img" not in shown and '"&gt;' not in shown and "&lt;img src=x&gt;" in shown


def test_the_terminal_gets_no_markup_emoji_or_control_codes(capsys):
    print_report(report_of("[red]:smile:\x1b[2J"))
    lines = [line for line in capsys.readouterr().out.splitlines() if line.strip("─")]
    assert all("[red]:smile: [2J" in line and line == line.rstrip() for line in lines)


def test_an_empty_block_leaves_no_title(capsys):
    blocks = [Figures("a", []), Table("b", ["c"], []), Sentences("d", []), Code("e", ""), Bars("f", [])]
    print_blocks(*blocks)
    assert not capsys.readouterr().out
    assert report_html(Report("g", answer=blocks, details=blocks)) == report_html(Report("g"))


def test_a_narrow_terminal_wraps_a_table_and_leaves_code_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    command = "llama-server " + "--flag value " * 10 + "--last"
    print_blocks(Table("", ["Name", "Why"], [["a", "many words " * 10]]), Code("", command))
    *table, code = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out).splitlines()
    assert code == command and max(map(len, table)) <= 40 and " ".join(table).count("words") == 10


def test_a_table_that_is_too_wide_breaks_no_figure(capsys):
    row = [f"${number},000,000" for number in range(10, 30)]
    print_blocks(Table("", [f"Pool{number}" for number in range(20)], [row]))
    printed = " ".join(capsys.readouterr().out.split())
    assert all(f"Pool{number}: {cell}" in printed for number, cell in enumerate(row))


@pytest.mark.parametrize(
    ("size", "text"),
    [(10 * GIB, "10.0 of 23.5 GiB"), (3.171 * GIB, "3.17 of 23.5 GiB"), (800 * MIB, "800 MiB of 23.5 GiB")],
)
def test_a_share_of_memory_has_its_unit_once_where_it_can(size, text):
    assert bytes_of(size, 23.5 * GIB) == text
