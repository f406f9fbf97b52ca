"""The `vramplan` command. Each subcommand is the `command` of the module of its name, imported only when it runs."""

import atexit
import errno
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from calc.cli.grouped_help import write_options
from calc.errors import InputError
from calc.report.terminal import printable

COMMANDS = (
    *("app", "estimate", "dry-run", "diagnose", "advise", "sweep", "export", "size", "plan"),
    *("measure", "machine", "accuracy", "presets"),
)
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # about what a start makes. At Python's 700, collecting takes a tenth of it.


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Importing numpy starts a thread for each core, which our small arrays never use. A user's run still gets them."""
    is_ours = _BLAS_THREADS not in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_BLAS_THREADS]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        with _one_blas_thread():
            command = import_module(f"calc.cli.{cmd_name.replace('-', '_')}").command
        command.format_options = partial(write_options, command)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="vramplan")
def vramplan() -> None:
    """Will it fit on the GPU, how long will it take, and what will it cost?"""


def _exit_at_once(statuses: list[object]) -> None:
    """After a success, since freeing every object takes longer than the estimate did."""
    if statuses == [0]:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)


def main() -> None:
    if sys.argv[1:2] != ["app"]:  # a server keeps its memory small
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or Python would go through every object once more as it exits
    statuses: list[object] = []
    if sys.argv[1:2] == ["estimate"]:
        atexit.register(_exit_at_once, statuses)  # it runs after the handlers that the command registers
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console's code page may lack a name's letters
    try:
        vramplan(prog_name="vramplan")
    except SystemExit as done:
        statuses.append(done.code)
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
            raise
        # Python would try the unwritten output again as it exits, and fail again.
        with Path(os.devnull).open("wb") as nothing:
            os.dup2(nothing.fileno(), sys.stdout.fileno())
        subject = f"{error.filename} can't be used" if error.filename else "The output can't be written"
        with suppress(OSError):
            click.echo(f"Error: {subject}: {error.strerror or error}.", err=True)
        sys.exit(2)
