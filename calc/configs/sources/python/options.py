"""The arguments that a script declares, as with argparse or a dataclass, and the flags that are given for them."""

from collections.abc import Mapping
from typing import Any

from calc.configs.config import is_on, plain_key
from calc.configs.findings import UNREAD
from calc.configs.sources.python.objects import Unknown
from calc.configs.sources.python.operators import CASTS, bounded

_PLAIN_ACTIONS = (None, "store", "store_true", "store_false")


class Flags:
    """`given` is None where there is no command to go by."""

    def __init__(self, given: Mapping[str, Any] | None) -> None:
        self.has_command = given is not None
        self.declared: set[str] = set()  # those that the script turns into values itself
        self.given = {plain_key(name): value for name, value in (given or {}).items()}
        self.given |= {plain_key(name): Unknown(name) for name in (given or {}).get(UNREAD, ())}

    def value(self, name: str, default: Any) -> Any:
        value = self.given.get(plain_key(name), default)
        return is_on(value) if isinstance(default, bool) and not isinstance(value, Unknown) else value

    def argument(self, flags: list[str], keywords: dict[str, Any]) -> tuple[str, Any]:
        """The name and the value of one `add_argument`, or one of click's options."""
        flag = next((flag for flag in flags if flag.startswith("--")), flags[0]).partition("/")[0]
        name, action = str(keywords.get("dest") or flag.lstrip("-").replace("-", "_")), keywords.get("action")
        kind = getattr(keywords.get("type"), "spelling", "own") if "type" in keywords else "str"
        is_needed = keywords.get("required") or kind in ("int", "float") or not flag.startswith("-")
        unset = {"store_true": False, "store_false": True}.get(str(action), Unknown() if is_needed else None)
        default = keywords.get("default", unset)
        spellings = [*map(plain_key, flags), plain_key(name)]
        self.declared |= set(spellings)
        value = next((self.given[key] for key in spellings if key in self.given), NotImplemented)
        if value is NotImplemented:
            value = default
        elif isinstance(value, Unknown) or (action not in _PLAIN_ACTIONS and not isinstance(default, bool)):
            return name, Unknown(name)
        elif action == "store_false" or kind == "bool":  # To bool(), the word False is true.
            return name, action != "store_false"
        elif isinstance(default, bool):
            return name, is_on(value)
        if isinstance(value, str) and kind in CASTS:
            return name, bounded(CASTS[kind], value)
        is_converted = kind not in CASTS and not kind.endswith("Path") and (isinstance(value, str) or value != default)
        return name, Unknown(name) if is_converted else value
