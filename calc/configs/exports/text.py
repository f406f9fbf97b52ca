"""The pieces of text that exports share."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from calc.configs.reading import CARRIED
from calc.configs.tools.tool import Keys
from calc.results.records import plain


@dataclass(frozen=True)
class Variable:
    """A word that the shell fills in. It stops the command where the variable is unset or empty."""

    name: str
    suffix: str = ""


def shell_word(value: Any) -> str:
    if isinstance(value, Variable):
        return f'"${{{value.name}:?}}{value.suffix}"'
    text = value if isinstance(value, str) else json.dumps(value)
    return f"~/{shlex.quote(text[2:])}" if text.startswith("~/") else shlex.quote(text)


def comment(carried: dict[str, Any]) -> str:
    return f"# {CARRIED}: {json.dumps(plain(carried))}\n" if carried else ""


def command(start: str, flags: Keys) -> str:
    """A list is a flag's several words, and a tuple gives the flag once for each."""
    lines = [start]
    for key, given in flags.items():
        for value in given if isinstance(given, tuple) else [given]:
            lines.append(" ".join(map(shell_word, _flag_words(key, value))))
    return " \\\n  ".join(lines) + "\n"


def _flag_words(key: str, value: Any) -> list[Any]:
    dashes = "--no-" if value is False else "--"
    name = key if key.startswith("-") else dashes + key.replace("_", "-")
    if isinstance(value, bool):
        return [name]
    return [name, *value] if isinstance(value, list) else [name, value]
