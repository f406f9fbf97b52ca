"""Printing that every command shares."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from calc.report import terminal
from calc.report.model import Sentences, Table

json_option = click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
printable = terminal.printable
print_line = terminal.print_line


def print_json(result: Any) -> None:
    click.echo(json.dumps(result.to_dict(), indent=2))


def show_status(text: str = "") -> None:
    """A line of progress on a terminal, in place of the last one. With no text, it clears that."""
    if sys.stderr.isatty():
        click.echo(f"\r\033[K{printable(text)}", nl=False, err=True)


def print_verdict(verdict: Any, sentence: str) -> None:
    terminal.print_headline(sentence, verdict)


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), title: str | None = None) -> None:
    terminal.print_blocks(Table(title or "", header, [list(map(str, row)) for row in rows]))


def print_notes(notes: Sequence[str], title: str = "Notes") -> None:
    terminal.print_blocks(Sentences(title, notes))
