"""The `[FILE...] [flags]` that several commands take."""

from collections.abc import Callable
from typing import Any

import click

from calc.fields import FieldSpec
from calc.scenario import Scenario, as_scenario, field_specs


def scenario_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds `files` and one flag for each scenario field. Values stay text here: the scenario reads them."""
    for spec in reversed(field_specs().values()):
        if spec.type is bool:
            negation = spec.flag.replace("--", "--no-", 1)
            function = click.option(negation, f"no_{spec.name}", is_flag=True, hidden=True)(function)
        function = _option(spec)(function)
    return click.argument("files", nargs=-1, metavar="[FILE]...")(function)


def _option(spec: FieldSpec) -> Any:
    metavar = {bool: "[true|false]", int: "N", float: "X"}.get(spec.type, "TEXT")
    choices = f" One of {', '.join(spec.choices)}." if spec.choices else ""
    bare: dict[str, Any] = {"is_flag": False, "flag_value": "true"} if spec.type is bool else {}
    return click.option(spec.flag, metavar=metavar, help=f"{spec.help}{choices} [{spec.default_text}]", **bare)


def given_flags(flags: dict[str, Any]) -> dict[str, Any]:
    given = {name: flags[name] for name in field_specs() if flags.get(name) is not None}
    return given | {name: False for name in field_specs() if flags.get(f"no_{name}")}


def scenario_from(files: tuple[str, ...], flags: dict[str, Any]) -> tuple[Scenario, list[str]]:
    """The scenario, flags over files, and warnings about what the files say that we don't model."""
    if not files:
        return as_scenario(given_flags(flags)), []
    from calc.configs.reading import scenario_from_files

    return scenario_from_files(files, given_flags(flags))
