"""Runs a notebook's code cells in turn, as "Run All" does. It needs no Jupyter, which the user's Python may lack."""

import ast
import builtins
import json
import linecache
import os
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

_MAGIC_LINE = re.compile(r"(?P<indent>\s*)(?:(?P<name>\w+)\s*=\s*)?(?P<magic>[!%].*)", re.DOTALL)
_INSTALLS = re.compile(r"\b(pip3?|conda|mamba|apt|apt-get|uv)\b.*\b(install|uninstall|add)\b", re.DOTALL)
_AROUND_CODE = ("time", "timeit", "capture", "prun")


def main() -> None:
    notebook = Path(sys.argv[1]).resolve()
    try:
        cells = [cell for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code"]
        sources = ["".join(cell["source"]) for cell in cells]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{notebook.name} is not a Jupyter notebook of format 4.") from None
    os.chdir(notebook.parent)
    sys.argv = sys.argv[1:]
    builtins.display = print  # type: ignore[attr-defined]
    _names()["_vramplan_magic"] = _line_magic
    for number, source in enumerate(sources, 1):
        _run_cell(source, f"{notebook.name} cell {number}")


def _names() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _run_cell(source: str, title: str) -> None:
    first, _, rest = source.lstrip().partition("\n")
    if not first.startswith("%%"):
        _run_code(source, title)
        return
    magic, *words = shlex.split(first[2:])
    if magic in _AROUND_CODE:
        _run_code("\n" + rest, title)
    elif magic in ("bash", "sh"):
        _run_shell(rest)
    elif magic == "writefile":
        with Path(words[-1]).open("a" if "-a" in words else "w", encoding="utf-8") as file:
            file.write(rest + "\n")
    elif magic not in ("html", "markdown", "latex", "javascript", "js", "svg"):
        raise ValueError(f"A dry run does not know %%{magic}, in {title}.")


def _run_code(source: str, title: str) -> None:
    lines = textwrap.dedent(source).splitlines()
    linecache.cache[title] = len(source), None, [line + "\n" for line in lines], title
    exec(compile(_parsed(lines, title), title, "exec"), _names())


def _parsed(lines: list[str], title: str) -> ast.Module:
    """Only a line that Python refuses is a magic, since a line of a string or a formula may start with % too."""
    while True:
        try:
            return ast.parse("\n".join(lines), title)
        except SyntaxError as error:
            first = last = (error.lineno or 1) - 1
            while lines[last].endswith("\\") and last + 1 < len(lines):
                last += 1
            found = _MAGIC_LINE.fullmatch("\n".join(lines[first : last + 1]))
            if not found:
                raise
            lines[first : last + 1] = [""] * (last + 1 - first)
            lines[first] = found["indent"] + _as_python(found["name"], found["magic"])


def _as_python(name: str | None, magic: str) -> str:
    word, _, rest = magic.partition(" ")
    call = rest if word[1:] in _AROUND_CODE else f"_vramplan_magic({magic!r}, is_captured={bool(name)})"
    return f"{name} = {call}" if name else call


def _line_magic(line: str, *, is_captured: bool) -> list[str]:
    line = re.sub(r"\{([^{}]+)\}|\$(\w+)", _value_of, line)
    magic, _, rest = line[1:].partition(" ")
    if line.startswith("!") or magic in ("mkdir", "rm", "mv", "cp", "ls"):
        return _run_shell(line[1:], is_captured=is_captured)
    if magic == "cd":
        os.chdir(Path(rest.strip(" '\"")).expanduser())
    elif magic in ("env", "set_env") and re.search(r"[= ]", rest.strip()):
        name, value = re.split(r"\s*[= ]\s*", rest.strip(), maxsplit=1)
        os.environ[name] = value
    elif magic == "run":
        sys.argv = shlex.split(rest)
        _names().update(runpy.run_path(sys.argv[0], run_name="__main__"))
    else:
        print(f"The dry run skips %{magic}.", file=sys.stderr)
    return []


def _value_of(found: re.Match[str]) -> str:
    """As in IPython, what is no Python value is left to the shell."""
    with suppress(NameError, SyntaxError):
        return str(eval(found[1] or found[2], _names()))
    return found[0]


def _run_shell(script: str, *, is_captured: bool = False) -> list[str]:
    lines = script.replace("\\\n", " ").splitlines()
    kept = [line for line in lines if not _INSTALLS.search(line)]
    if kept != lines:
        print("The dry run installs nothing, and uses the packages that are there.", file=sys.stderr)
    output = subprocess.PIPE if is_captured else None
    done = subprocess.run(["bash", "-c", "\n".join(kept)], stdout=output, text=True, check=False)
    return (done.stdout or "").splitlines()
