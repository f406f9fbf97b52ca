"""Reads JSON and YAML as people save and paste them, within limits, into plain data.

Dates stay text, tags are dropped and no constructor runs. Messages never quote a file's values, which can be tokens.
"""

import re
import textwrap
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import chardet
from ruamel.yaml.error import YAMLError

from calc.access import current_access
from calc.configs.surroundings import Surroundings
from calc.errors import InputError, quoted
from calc.scenario.yaml_text import MAX_DEPTH, MAX_VALUES, mapping_of, plain_scalar, read_json, read_yaml

MAX_BYTES = 2**20

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# What web pages and word processors put in place of a space, of nothing and of a line break.
_LOOKALIKES = str.maketrans(
    dict.fromkeys("\xa0\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\ufeff\u200b\u200e\u200f\u2060\x1a", "")
    | dict.fromkeys("\r\x85\u2028\u2029", "\n")
)
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')
_FENCED = re.compile(r"\s*```\w*[ \t]*\n(.*)\n[ \t]*```\s*", re.DOTALL)
_STRING_OR_COMMENT = re.compile(
    r"""("(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?)|(?:(?<!:)//|#)[^\n]*|/\*.*?(?:\*/|\Z)""", re.DOTALL
)
_OPENS_AS_JSON = re.compile(r"(?:\s|(?://|#)[^\n]*+|/\*(?>.*?\*/))*+[{\[]", re.DOTALL)
_UNSPACED_LINE = re.compile(r"^[ -]*+[A-Za-z_]\w*+(?::[^\s/]| *=)", re.MULTILINE)


@dataclass(frozen=True)
class Document:
    name: str
    text: str = field(repr=False)
    data: Any = field(repr=False)
    path: Path | None = None  # only where it came from this machine's disk
    form: str = "data"  # or one of `sources.kinds`, until it is read; then "script", "command", "call" or "launcher"
    piece: bool = False  # cut from a pasted text, where it may be mere output or prose
    overridden: bool = False  # the next document is a command whose flags go over this one's keys
    surroundings: Surroundings | None = None  # of a command
    given: tuple[int, str] | None = None  # once it is read: the place and name of the given file that it came with


def load_file(path: str | PathLike[str]) -> Document:
    file, content = read_bytes(path)
    text = decode(content, file.name)
    return Document(file.name, text, parse(text, file.name), file)


def read_bytes(path: str | PathLike[str]) -> tuple[Path, bytes]:
    if not current_access().owner:
        raise InputError("This server reads no local paths. Upload the file, or paste its text.")
    if not isinstance(path, str | PathLike):
        raise InputError(f"{quoted(path)} is not the path of a file.")
    try:
        file = Path(path).expanduser()
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{quoted(str(path), 200)} can't be read: {error.strerror}.") from None
    except (ValueError, RuntimeError):
        raise InputError(f"{quoted(str(path), 200)} is not the path of a file.") from None
    return file, content


def load_content(content: bytes | str, name: str) -> Document:
    """An upload, or pasted text."""
    text = decode(content, name)
    return Document(name, text, parse(text, name))


def decode(content: bytes | str, name: str) -> str:
    """Text with plain spaces and line breaks, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    content = content.encode(errors="replace") if isinstance(content, str) else content
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is larger than 1 MB, which is the limit.")
    encoding = chardet.detect(content, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(f"{name} is not a text file. Give JSON or YAML.")
    text = content.decode(encoding, errors="replace")
    return text.rstrip("\0").replace("\r\r\n", "\n").replace("\r\n", "\n").translate(_LOOKALIKES)


def parse(text: str, name: str) -> Any:
    """Dicts, lists, text, numbers, booleans and None. An empty file gives None."""
    text = unfenced(text)
    try:
        return _parse_json(text) if looks_like_json(text) else _parse_yaml(text)
    except RecursionError:
        raise InputError(f"{name} is nested deeper than {MAX_DEPTH} levels.") from None
    except InputError as error:
        raise InputError(f"{name} {error}") from None


def unfenced(text: str) -> str:
    """Without the Markdown fence that comes along when text is copied from a chat or an issue."""
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def looks_like_json(text: str) -> bool:
    return bool(_OPENS_AS_JSON.match(text))


def without_comments(json_text: str) -> str:
    """Relaxed JSON as YAML that has the same lines."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), json_text).replace("\t", " ")


def _parse_json(text: str) -> Any:
    try:
        return within_limits(read_json(text))
    except InputError:
        raise
    except ValueError:
        text = text.translate(_STRAIGHT_QUOTES)
    # YAML before Hjson, which reads an unquoted `True,` or `cpu}` as text to the end of its line.
    try:
        return read_yaml(without_comments(text), relaxed_json=True)
    except YAMLError:
        import hjson
    try:
        return within_limits(hjson.loads(text, object_pairs_hook=lambda pairs: mapping_of(map(_trimmed, pairs))))
    except InputError:
        raise
    except (ValueError, IndexError, OverflowError) as error:
        place = f" at line {error.lineno}" if isinstance(error, hjson.HjsonDecodeError) else ""
        raise InputError(f"is not valid JSON{place}. Look for a missing quote, colon or bracket.") from None


def _trimmed(pair: tuple[str, Any]) -> tuple[str, Any]:
    key, value = pair
    return (key, plain_scalar(value[:-1])) if isinstance(value, str) and value.endswith(",") else pair


def _parse_yaml(text: str) -> Any:
    first_error = None
    for attempt in dict.fromkeys((text, *(textwrap.dedent(text.expandtabs(width)) for width in (4, 2, 8)))):
        try:
            return read_yaml(attempt)
        except YAMLError as error:
            first_error = first_error or error
    mark, problem = getattr(first_error, "problem_mark", None), getattr(first_error, "problem", None)
    if str(problem).startswith("found undefined alias") and mark:
        raise InputError(f"has an alias at line {mark.line + 1} that names no earlier anchor. Quote a leading *.")
    place = f" at line {mark.line + 1}" if mark else ""
    if unspaced := _UNSPACED_LINE.search(text):
        line = text.count("\n", 0, unspaced.start()) + 1
        raise InputError(f"is not valid YAML{place}. Put a colon and a space after the name at line {line}.")
    raise InputError(f"is not valid YAML{place}: {problem or 'it holds a control character'}.")


def within_limits(data: Any) -> Any:
    level, values = [data], 0
    for _ in range(MAX_DEPTH + 1):
        if (values := values + len(level)) > MAX_VALUES:
            raise InputError(f"holds more than {MAX_VALUES:,} values.")
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        if not containers:
            return data
        level = [child for children in containers for child in children]
    raise RecursionError
