"""Printing for every command. Users' text is never read as markup or as a terminal's control codes."""

import json
import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import click

_VERDICT_COLOURS = {"fits": "green", "tight": "yellow", "oom": "red"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def print_json(result: Any) -> None:
    click.echo(json.dumps(result.to_dict(), indent=2))


def print_line(text: str = "") -> None:
    click.echo(printable(text))


def print_verdict(verdict: str, sentence: str) -> None:
    click.secho(printable(sentence), fg=_VERDICT_COLOURS[verdict], bold=True)


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    print_line(f"\n{title}" if title else "")
    table = Table(box=box.SIMPLE_HEAD if header else None, show_header=bool(header), show_edge=False)
    for name in header:
        table.add_column(printable(name), overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    console.print(table)


def print_notes(notes: Sequence[str], title: str = "Notes") -> None:
    if notes:
        print_line(f"\n{title}")
    width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    for note in notes:
        print_line(textwrap.fill(note, width, initial_indent=" - ", subsequent_indent="   "))
