"""Printing for every command. Users' text is never read as markup or as a terminal's control codes."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import click

_VERDICT_COLOURS = {"fits": "green", "tight": "yellow", "oom": "red"}
_PIPED_WIDTH = 160

json_option = click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def print_json(result: Any) -> None:
    click.echo(json.dumps(result.to_dict(), indent=2))


def print_line(text: str = "") -> None:
    click.echo(printable(text))


def print_verdict(verdict: str, sentence: str) -> None:
    click.secho(printable(sentence), fg=_VERDICT_COLOURS[verdict], bold=True)


def show_status(text: str = "") -> None:
    """A line of progress on a terminal, in place of the last one. With no text, it clears that."""
    if sys.stderr.isatty():
        click.echo(f"\r\033[K{text}", nl=False, err=True)


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), title: str | None = None) -> None:
    print_line(f"\n{title}" if title else "")
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    names = [printable(name) for name in header]
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH
    if not _print_if_plain(cells, names, width):
        _print_with_rich(cells, names, width)


def _print_if_plain(rows: list[list[str]], header: list[str], width: int) -> bool:
    """As rich prints it, where each character takes one column and no cell wraps. Loading rich takes 40 ms."""
    lines = [header, *rows] if header else rows
    columns = [max(map(len, column)) for column in zip_longest(*lines, fillvalue="")]
    gap = "   " if header else "  "
    needed = sum(columns) + len(gap) * (len(columns) - 1) + 2
    is_plain = all(cell.isascii() and "\n" not in cell for line in lines for cell in line)
    if not (rows and is_plain and needed <= width and (sys.stdout.encoding or "").lower().startswith("utf")):
        return False
    for line in lines:
        text = gap.join(map(str.ljust, line, columns)).ljust(needed - 2)
        if line is header:
            click.secho(f" {text} ", bold=True)
            click.echo("\u2500" * needed)
        else:
            click.echo(f" {text} ")
    return True


def _print_with_rich(rows: list[list[str]], header: list[str], width: int) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD if header else None, show_header=bool(header), show_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)


def print_notes(notes: Sequence[str], title: str = "Notes") -> None:
    if notes:
        print_line(f"\n{title}")
    width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    for note in notes:
        print_line(textwrap.fill(note, width, initial_indent=" - ", subsequent_indent="   "))
