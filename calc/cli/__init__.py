"""The `vramplan` command. Each subcommand is the `command` of the module of its name, imported only when it runs."""

from importlib import import_module
from typing import Any

import click

from calc.errors import InputError

COMMANDS = ("app", "estimate", "advise", "export", "size", "plan", "measure", "machine", "accuracy", "presets")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"calc.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            from calc.cli.output import printable

            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="vramplan")
def vramplan() -> None:
    """Will it fit on the GPU, how long will it take, and what will it cost?"""


def main() -> None:
    vramplan(prog_name="vramplan")
