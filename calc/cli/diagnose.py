"""`vramplan diagnose`."""

from collections import deque
from dataclasses import replace
from typing import Any

import click

from calc.cli.inputs import given_flags, read_inputs, scenario_options
from calc.cli.output import json_option, print_json
from calc.configs.documents import text_of
from calc.diagnosis import diagnose
from calc.diagnosis.log import MAX_CHARACTERS
from calc.errors import InputError, quoted
from calc.report.diagnosis import diagnosis_report
from calc.report.terminal import print_report


@click.command("diagnose")
@json_option
@click.argument("log")
@scenario_options
def command(log: str, files: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Say why a run ran out of memory, and what to do.

    LOG is a file, or - to paste or pipe one. With the run's configs or flags, this also finds the allocation that
    failed, and searches for fixes.
    """
    text = _read_log(log)
    diagnosis = diagnose(text)
    if files or given_flags(flags):
        inputs = read_inputs(files, flags)
        diagnosis = diagnose(text, inputs.scenario)
        diagnosis = replace(diagnosis, notes=(*diagnosis.notes, *inputs.warnings))
    if as_json:
        print_json(diagnosis)
    else:
        print_report(diagnosis_report(diagnosis))


def _read_log(name: str) -> str:
    """The end of a long log, and its first bytes, which name the encoding."""
    try:
        with click.open_file(name, "rb") as stream:
            mark = stream.read(2)
            chunks = deque(iter(lambda: stream.read(2 * MAX_CHARACTERS), b""), maxlen=2)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it is not the path of a file"
        raise InputError(f"{quoted(name, 200)} can't be read: {reason}. Give a file, or - to paste the log.") from None
    content = mark + b"".join(chunks)
    # A log with stray bytes, as a crash leaves it, does not pass for text and is still worth reading.
    return text_of(content) or content.decode(errors="replace")
