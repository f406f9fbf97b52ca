"""Reads JSON and YAML as people save and paste them, within limits, into plain data.

Dates stay text, tags are dropped and no constructor runs. Messages never quote a file's values, which can be tokens.
"""

import codecs
import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from calc.access import current_access
from calc.errors import InputError, quoted

MAX_BYTES = 2**20
MAX_DEPTH = 64
MAX_VALUES = 100_000  # with every alias written out

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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
_INTEGER = re.compile(r"[+-]?\d{1,40}", re.ASCII)
_FLOAT = re.compile(r"[+-]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][+-]?\d{1,2})?", re.ASCII)
_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS |= {"yes": True, "on": True, "no": False, "off": False}
_NO_KEY = object()


@dataclass(frozen=True)
class Document:
    name: str
    text: str = field(repr=False)
    data: Any = field(repr=False)
    path: Path | None = None  # only where it came from this machine's disk
    form: str = "data"  # or "script" or "command", whose settings `data` then holds


def load_file(path: str | PathLike[str]) -> Document:
    file, text = read_text(path)
    return Document(file.name, text, parse(text, file.name), file)


def read_text(path: str | PathLike[str]) -> tuple[Path, str]:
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
    return file, decode(content, file.name)


def load_content(content: bytes | str, name: str) -> Document:
    """An upload, or pasted text."""
    text = decode(content, name)
    return Document(name, text, parse(text, name))


def decode(content: bytes | str, name: str) -> str:
    """Text with plain spaces and line breaks, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    content = content.encode(errors="replace") if isinstance(content, str) else content
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is larger than 1 MB, which is the limit.")
    try:
        text = content.decode(_encoding(content))
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    if "\0" in text.rstrip("\0"):
        raise InputError(f"{name} is not a text file. Give JSON or YAML.")
    return text.rstrip("\0").replace("\r\r\n", "\n").replace("\r\n", "\n").translate(_LOOKALIKES)


def _encoding(content: bytes) -> str:
    if marked := next((encoding for mark, encoding in _MARKS if content.startswith(mark)), None):
        return marked
    if len(content) >= 4 and content[0:4:2] == b"\0\0" and 0 not in content[1:4:2]:
        return "utf-16-be"
    return "utf-16-le" if content[1:4:2] == b"\0\0" and 0 not in content[0:4:2] else "utf-8"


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
        return _within_limits(json.loads(text, object_pairs_hook=_mapping))
    except InputError:
        raise
    except ValueError:
        text = text.translate(_STRAIGHT_QUOTES)
    # YAML before Hjson, which reads an unquoted `True,` or `cpu}` as text to the end of its line.
    try:
        return _build(without_comments(text), relaxed_json=True)
    except yaml.YAMLError:
        import hjson
    try:
        return _within_limits(hjson.loads(text, object_pairs_hook=lambda pairs: _mapping(map(_trimmed, pairs))))
    except InputError:
        raise
    except (ValueError, IndexError, OverflowError) as error:
        place = f" at line {error.lineno}" if isinstance(error, hjson.HjsonDecodeError) else ""
        raise InputError(f"is not valid JSON{place}. Look for a missing quote, colon or bracket.") from None


def _trimmed(pair: tuple[str, Any]) -> tuple[str, Any]:
    key, value = pair
    return (key, _plain_scalar(value[:-1])) if isinstance(value, str) and value.endswith(",") else pair


def _parse_yaml(text: str) -> Any:
    first_error = None
    for attempt in dict.fromkeys((text, *(textwrap.dedent(text.expandtabs(width)) for width in (4, 2, 8)))):
        try:
            return _build(attempt)
        except yaml.YAMLError as error:
            first_error = first_error or error
    mark, problem = getattr(first_error, "problem_mark", None), getattr(first_error, "problem", None)
    if "nesting depth" in str(problem):  # the scanner looks ahead, and can meet its own limit before ours
        raise RecursionError
    place = f" at line {mark.line + 1}" if mark else ""
    raise InputError(f"is not valid YAML{place}: {problem or 'it holds a control character'}.")


def _mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) is not value and mapping[key] != value:
            raise InputError(f"gives {quoted(key)} twice, with different values. Remove one.")
    return mapping


def _within_limits(data: Any) -> Any:
    level, values = [data], 0
    for _ in range(MAX_DEPTH + 1):
        if (values := values + len(level)) > MAX_VALUES:
            raise InputError(f"holds more than {MAX_VALUES:,} values.")
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        if not containers:
            return data
        level = [child for children in containers for child in children]
    raise RecursionError


def _plain_scalar(text: str, key: object = None) -> Any:
    """YAML 1.2's numbers: PyYAML's own rules leave `5e8` as text, and make `010` eight."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    is_version = isinstance(key, str) and key.lower().endswith("engine_version")  # 0.10 is not 0.1
    return float(text) if len(text) < 40 and _FLOAT.fullmatch(text) and not is_version else text


@dataclass
class _Open:
    """A mapping or list whose end has not been reached."""

    is_mapping: bool
    anchor: str | None = None
    values_before: int = 0
    items: list[Any] = field(default_factory=list)
    key: Any = _NO_KEY

    def add(self, value: Any, line: int) -> None:
        if not self.is_mapping:
            self.items.append(value)
        elif self.key is not _NO_KEY:
            self.items.append((self.key, value))
            self.key = _NO_KEY
        elif isinstance(value, dict | list):
            raise InputError(f"has a list or a mapping as a key at line {line}. Quote any text that starts with {{.")
        else:
            self.key = value

    def closed(self) -> Any:
        if not self.is_mapping:
            return self.items
        merged: dict[Any, Any] = {}
        for bases in (value for key, value in self.items if key == "<<"):
            for base in bases if isinstance(bases, list) else [bases]:
                merged = base | merged if isinstance(base, dict) else merged
        return merged | _mapping(pair for pair in self.items if pair[0] != "<<")


def yaml_events(text: str) -> Iterable[Any]:
    return yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def _build(text: str, relaxed_json: bool = False) -> Any:
    """From the parser's events, so that a limit stops the work as soon as it is passed."""
    stack, values = [_Open(is_mapping=False)], 0
    anchors: dict[str | None, tuple[Any, int]] = {}
    for event in yaml_events(text):
        line, parent = event.start_mark.line + 1, stack[-1]
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(_Open(isinstance(event, yaml.MappingStartEvent), event.anchor, values))
            values += 1
            if len(stack) > MAX_DEPTH + 1:
                raise RecursionError
        elif isinstance(event, yaml.CollectionEndEvent):
            anchors[parent.anchor] = (stack.pop().closed(), values - parent.values_before)
            stack[-1].add(anchors[parent.anchor][0], line)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"has an alias at line {line} that names no earlier anchor. Quote a leading *.")
            values += anchors[event.anchor][1]
            parent.add(anchors[event.anchor][0], line)
        elif isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, parent, relaxed_json)
            anchors[event.anchor], values = (value, 1), values + 1
            parent.add(value, line)
        if values > 2 * MAX_VALUES:  # keys count here
            raise InputError(f"holds more than {MAX_VALUES:,} values once its aliases are written out.")
    documents = [document for document in stack[0].items if document is not None]
    if len(documents) > 1:
        raise InputError("holds several YAML documents. Keep one, or save each as a file.")
    return _within_limits(documents[0] if documents else None)


def _scalar(event: Any, parent: _Open, relaxed_json: bool) -> Any:
    if event.style or (event.tag or "").endswith(":str"):
        return event.value
    if parent.is_mapping and parent.key is _NO_KEY:
        return int(event.value) if _INTEGER.fullmatch(event.value) else event.value
    if relaxed_json and (not event.value or event.start_mark.line != event.end_mark.line):
        raise yaml.YAMLError  # the tail of an unquoted 4,096, or a missing comma
    return None if relaxed_json and event.value == "None" else _plain_scalar(event.value, parent.key)
