"""The pieces of text that exports share."""

import json
import shlex
from typing import Any

from calc.configs.reading import CARRIED
from calc.configs.tools.tool import Keys
from calc.results import plain


def comment(carried: dict[str, Any]) -> str:
    return f"# {CARRIED}: {json.dumps(plain(carried))}\n" if carried else ""


def command(start: str, flags: Keys) -> str:
    lines = [start]
    for key, value in flags.items():
        words = [
            item if isinstance(item, str) else json.dumps(item)
            for item in (value if isinstance(value, list) else [value])
        ]
        name = key if key.startswith("-") else f"--{'no-' * (value is False)}{key.replace('_', '-')}"
        lines.append(shlex.join([name] if isinstance(value, bool) else [name, *words]))
    return " \\\n  ".join(lines) + "\n"
