"""YAML as people type it, in a file, a flag, a URL or a cell, as plain data.

ruamel.yaml composes the nodes and no constructor runs: dates stay text, and tags are dropped.
A message is the end of a sentence, which the caller starts with the text's name.
"""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from calc.errors import InputError, quoted
from calc.units import POINT_IN_DOUBT

MAX_DEPTH = 64
MAX_VALUES = 100_000  # with every alias written out
MAX_TYPED_CHARACTERS = 2000  # longer text in a field is a program's, and so is strict JSON

_INTEGER = re.compile(r"[+-]?\d{1,40}", re.ASCII)
_FLOAT = re.compile(r"[+-]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][+-]?\d{1,2})?", re.ASCII)
_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS |= {"yes": True, "on": True, "no": False, "off": False}
_COLON = re.compile("[:=]")
_UNSPACED_PAIR = re.compile(r"([\w.-]+) *[:=] *(.*)")
_UNSPACED_OPENING = re.compile(r"""([{,]\s*[\w.-]+)[:=](?=[{\["'])""")


def read_yaml(text: str, relaxed_json: bool = False) -> Any:
    """Raises a `YAMLError` for bad syntax, and a `RecursionError` past `MAX_DEPTH`."""
    text, roots = _composed(text)
    reader = _Reader(text, relaxed_json)
    documents = [document for root in roots if (document := reader.value(root)) is not None]
    if len(documents) > 1:
        raise InputError("holds several YAML documents. Keep one, or save each as a file.")
    return documents[0] if documents else None


def read_typed(text: str) -> Any:
    """A mapping or a list in a flag, a URL or a cell."""
    try:
        try:
            return read_json(text)
        except json.JSONDecodeError:
            if len(text) > MAX_TYPED_CHARACTERS:
                raise
            return read_yaml(text)
    except InputError as error:
        raise InputError(f"{quoted(text)} {error}") from None
    except (ValueError, YAMLError, RecursionError):
        raise InputError(f"{quoted(text)} is not valid JSON. Look for a missing quote, colon or bracket") from None


def read_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=mapping_of, parse_float=plain_float)


@lru_cache(maxsize=16)  # the advisor asks again for each of its choices
def lines_of_keys(text: str) -> dict[tuple[str, ...], int]:
    """The line of each key that is reached through mappings alone. The text has been read, so it is within limits."""
    text, roots = _composed(text)
    reader, lines = _Reader(text), {}
    pending: list[tuple[tuple[str, ...], Node]] = [((), root) for root in roots]
    while pending:
        path, node = pending.pop()
        for key, value in reader.pairs(node) if isinstance(node, MappingNode) else ():
            lines[*path, key.value] = _line(key)
            if value.start_mark.index >= key.start_mark.index:  # else an alias, whose keys stand elsewhere
                pending.append(((*path, key.value), value))
    return lines


def plain_scalar(text: str, key: object = None) -> Any:
    """A value that has no quotes. A number stays text where its spelling matters, and its field then reads it."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    is_version = isinstance(key, str) and key.lower().endswith("engine_version")  # 0.10 is not 0.1
    return plain_float(text) if len(text) < 40 and _FLOAT.fullmatch(text) and not is_version else text


def plain_float(text: str) -> float | str:
    return text if POINT_IN_DOUBT.fullmatch(text) else float(text)


def mapping_of(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) is not value and mapping[key] != value:
            raise InputError(f"gives {quoted(key)} twice, with different values. Remove one.")
    return mapping


def _composed(text: str) -> tuple[str, list[Node]]:
    """The documents' roots, and the text that their marks point into."""
    try:
        return text, _roots(text)
    except YAMLError:
        spaced = _UNSPACED_OPENING.sub(r"\1: ", text)  # as in {gpu:{base:t4}}
        if spaced == text:
            raise
        return spaced, _roots(spaced)


class _CountingComposer(Composer):
    """Stops as soon as the limit is passed: a megabyte of tiny values would take half a minute."""

    nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.nodes += 1
        if self.nodes > MAX_VALUES:
            raise InputError(f"holds more than {MAX_VALUES:,} keys and values.")
        return super().compose_node(parent, index)


def _roots(text: str) -> list[Node]:
    yaml = YAML(typ="safe", pure=True)  # the C composer has no limit on depth
    yaml.Composer = _CountingComposer
    yaml.max_depth = MAX_DEPTH + 1
    yaml.composer.warn_double_anchors = False
    try:
        return list(yaml.compose_all(text))
    except MaxDepthExceededError:
        raise RecursionError from None
    except InputError:
        raise
    except (AssertionError, ValueError, OverflowError):  # an unknown %YAML version, or an escape past Unicode's end
        raise YAMLError from None


def _line(node: Node) -> int:
    return node.start_mark.line + 1


def _scalar_at(place: Node, text: str) -> ScalarNode:
    return ScalarNode(None, text, place.start_mark, place.end_mark)


class _Reader:
    def __init__(self, text: str, relaxed_json: bool = False) -> None:
        self._text, self._relaxed_json = text, relaxed_json
        self._count = 0

    def value(self, node: Node, parents: tuple[Node, ...] = (), key: object = None) -> Any:
        self._count += 1
        if self._count > MAX_VALUES:
            raise InputError(f"holds more than {MAX_VALUES:,} values once its aliases are written out.")
        if isinstance(node, ScalarNode):
            return self._scalar(node, key)
        if node in parents:
            raise InputError(f"has an alias at line {_line(node)} inside the anchor that it names.")
        if len(parents) >= MAX_DEPTH:
            raise RecursionError
        if isinstance(node, SequenceNode):
            return [self.value(item, (*parents, node)) for item in node.value]
        assert isinstance(node, MappingNode)
        return self._mapping(node, (*parents, node))

    def _mapping(self, node: MappingNode, parents: tuple[Node, ...]) -> dict[Any, Any]:
        own: list[tuple[Any, Any]] = []
        merged: dict[Any, Any] = {}
        for key_node, value_node in self.pairs(node):
            key = key_node.value
            if not key_node.style and _INTEGER.fullmatch(key):
                key = int(key)
            value = self.value(value_node, parents, key)
            if key != "<<":
                own.append((key, value))
                continue
            for base in value if isinstance(value, list) else [value]:
                if isinstance(base, dict):
                    merged = base | merged
        return merged | mapping_of(own)

    def _scalar(self, node: ScalarNode, key: object) -> Any:
        if node.style or self._text.startswith("!!str", node.start_mark.index):
            return node.value
        if self._relaxed_json and (not node.value or node.start_mark.line != node.end_mark.line):
            raise YAMLError  # a missing value or comma, which Hjson may yet read
        return None if self._relaxed_json and node.value == "None" else plain_scalar(node.value, key)

    def pairs(self, node: MappingNode) -> list[tuple[ScalarNode, Node]]:
        """Between braces, YAML takes `method:lora` and the tail of `4,096` for keys that have no value."""
        pairs: list[tuple[ScalarNode, Node]] = []
        has_pairs = _COLON.search(self._text, node.start_mark.index, node.end_mark.index)  # else a set, or a {blank}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise InputError(
                    f"has a list or a mapping as a key at line {_line(key)}. Quote any text that starts with {{."
                )
            if not node.flow_style or not has_pairs or not self._stands_alone(key, value):
                pairs.append((key, value))
            elif not key.style and (found := _UNSPACED_PAIR.fullmatch(key.value)):
                pairs.append((_scalar_at(key, found[1]), _scalar_at(key, found[2].strip("\"'"))))
            elif pairs and _continues(pairs[-1][1], key):
                name, head = pairs.pop()
                pairs.append((name, ScalarNode(None, f"{head.value},{key.value}", head.start_mark, key.end_mark)))
            elif self._relaxed_json and key.start_mark.line != key.end_mark.line:
                raise YAMLError
            else:
                after = f" after {quoted(pairs[-1][0].value)}" if pairs else ""
                raise InputError(
                    f"has an entry with no colon{after}, at line {_line(key)}. "
                    "Write each as name: value, and put a list in brackets or a value that holds commas in quotes."
                )
        return pairs

    def _stands_alone(self, key: Node, value: Node) -> bool:
        if not isinstance(value, ScalarNode) or value.value or value.style:
            return False
        return not self._text[key.end_mark.index : key.end_mark.index + 100].lstrip().startswith(":")


def _continues(value: Node, tail: ScalarNode) -> bool:
    """Whether nothing but a comma stands between two pieces of plain text."""
    plain = isinstance(value, ScalarNode) and not value.style and not tail.style
    return plain and tail.start_mark.index == value.end_mark.index + 1
