"""A program's arguments as keys with values: flags, flags with several values, and Hydra's overrides."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from calc.configs.config import plain_key
from calc.configs.documents import parse
from calc.configs.findings import UNREAD
from calc.configs.sources.shell.state import MARKS, is_known
from calc.configs.tools.tool import nested
from calc.errors import InputError
from calc.scenario.plain_data import plain_scalar

_FLAG = re.compile(r"(--?)([A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_OVERRIDE = re.compile(r"[+~]{0,2}([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_SWITCH = re.compile(r"(do|no|enable|disable|overwrite)[-_].*|trust.remote.code|push.to.hub")  # usually given bare
_MAX_KEY_DEPTH = 16


def leading_flags(words: Sequence[str], switches: Collection[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """A launcher's own flags, each with one value unless it is among `switches`; and the words after them."""
    pairs, index = [], 0
    while index < len(words) and (words[index].startswith("-") or not MARKS.sub("", words[index])):
        name, equals, value = words[index].lstrip("-").partition("=")
        index += 1
        if not is_known(name):
            pairs.append(("**", name))
        elif equals or plain_key(name) in switches or index == len(words) or words[index].startswith("-"):
            pairs.append((name, value if equals else "true"))
        else:
            pairs.append((name, words[index]))
            index += 1
    return pairs, list(words[index:])


def split_arguments(words: Sequence[str]) -> tuple[list[tuple[str, list[str]]], list[str]]:
    """Each key with its words, and the positional words. A flag takes every word up to the next key."""
    pairs: list[tuple[str, list[str]]] = []
    positional: list[str] = []
    values: list[str] | None = None
    for word in words:
        flag, override = _FLAG.fullmatch(word), _OVERRIDE.fullmatch(word)
        if flag:
            values = [] if flag[3] is None else [flag[3]]
            if flag[1] == "--" or not flag[2].isupper():  # -C is not -c, and none of these bears on memory
                pairs.append((flag[2], values))
            values = None if values else values
        elif override and values != []:
            pairs.append((override[1], [override[2]]))
            values = None
        elif word and not MARKS.sub("", word) and (values != [] or (pairs and _SWITCH.fullmatch(pairs[-1][0]))):
            if values == []:  # The variable may also be the switch's value.
                pairs[-1][1].append(word)
            pairs.append(("**", [word]))  # The variable may hold any flags.
        elif word.strip() or values == []:
            (positional if values is None else values).append(word)
    return pairs, positional


def as_keys(pairs: Sequence[tuple[str, Sequence[str] | str]]) -> dict[str, Any]:
    """The last of a repeated flag wins. Those whose values are unknown go under `UNREAD`."""
    found: dict[str, tuple[str, Any]] = {}
    for name, given in pairs:
        words = [given] if isinstance(given, str) else given
        if name == "middleware":  # vLLM adds each one, and any of them may guard the server.
            words = [word for other, listed in pairs if other == name for word in listed]
        values = [_value(word, name) for word in words]
        value = values[0] if len(values) == 1 else values or True  # A flag with no value is a switch.
        if not words and re.match(r"no[-_]\w", name):
            name, value = name[3:], False
        name = ".".join(name.split(".")[-_MAX_KEY_DEPTH:])
        unknown = not all(map(_is_usable, words))
        found[plain_key(name)] = (f"{UNREAD}.{name.rpartition('.')[2]}", "") if unknown else (name, value)
    keys = dict(found.values())
    empty = {name: None for name, value in keys.items() if value is None and "." not in name}
    return nested(keys) | empty


def _is_usable(word: str) -> bool:
    """Of a path, the last part will do."""
    last = re.split(r"[/\\]", word.rstrip("/"))[-1]
    return is_known(word) or (bool(last) and is_known(last))


def _value(word: str, name: str) -> Any:
    if word.startswith(("{", "[")) and is_known(word):
        try:
            return parse(word, f"The value of --{name[:60]}")
        except InputError:
            if re.search("deepspeed|config|kwargs", name):
                raise
    if word.lower() in ("none", "null"):
        return None
    return plain_scalar(MARKS.sub("$", word), name)
