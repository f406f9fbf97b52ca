"""What the readers of JSON and YAML share: their limits, and what a value without quotes means.

An error's message is the end of a sentence, which the caller starts with the name of the text.
"""

import re
from collections.abc import Iterable
from typing import Any

from calc.errors import InputError, quoted
from calc.units import POINT_IN_DOUBT

MAX_DEPTH = 64
MAX_VALUES = 100_000  # with every alias written out
TOO_DEEP = f"is nested deeper than {MAX_DEPTH} levels."

INTEGER = re.compile(r"[+-]?\d{1,40}", re.ASCII)
_FLOAT = re.compile(r"[+-]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][+-]?\d{1,2})?", re.ASCII)
_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS |= {"yes": True, "on": True, "no": False, "off": False}


def plain_scalar(text: str, key: object = None) -> Any:
    """A value that has no quotes. A number stays text where its spelling matters, and its field then reads it."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if INTEGER.fullmatch(text):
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


def within_limits(data: Any) -> Any:
    level, values = [data], 0
    for _ in range(MAX_DEPTH + 1):
        values += len(level)
        if values > MAX_VALUES:
            raise InputError(f"holds more than {MAX_VALUES:,} values.")
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        if not containers:
            return data
        level = [child for children in containers for child in children]
    raise InputError(TOO_DEEP)
