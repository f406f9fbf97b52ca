"""What a shell holds at one point of a script, and what is left of that after a statement that we don't follow."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from calc.configs.secrets import names_a_secret

# Marks inside a word, from Unicode's private area.
UNKNOWN = "\ue000"  # A value that only running would give, or a secret.
UNSET = "\ue001"  # a variable that the script never sets. It is empty to a test, and unknown as a value.
MARKS = re.compile("[\ue000-\ue003]")
NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SET_BY_THE_SYSTEM = re.compile(
    r"[?!$_-]|RANDOM|SECONDS|REPLY|OPT(ARG|IND)|BASH\w*|HOSTNAME|OSTYPE|USER|HOME|PWD|E?UID|SLURM_ARRAY_\w+"
)
_ANY_OTHER = "*"  # This entry stands for every variable that has no entry.


def is_known(text: str) -> bool:
    return UNKNOWN not in text and UNSET not in text


@dataclass
class State:
    """A scalar is an array of one. `facts` are by kind and name, such as ("exported", "HOME").

    Where two branches disagree about a variable or a fact, it is unknown.
    """

    values: dict[str, list[str]] = field(default_factory=lambda: {"@": []})
    facts: dict[tuple[Any, str], Any] = field(default_factory=dict)

    def copy(self) -> "State":
        return State(dict(self.values), dict(self.facts))

    def get(self, name: str) -> list[str]:
        if ("untracked", name) in self.facts:
            return [UNKNOWN]
        default = [UNKNOWN] if _SET_BY_THE_SYSTEM.fullmatch(name) else self.values.get(_ANY_OTHER, [UNSET])
        return self.values.get(name, default)

    def set(self, name: str, items: list[str]) -> None:
        self.values[name] = [UNKNOWN] if names_a_secret(name) or ("readonly", name) in self.facts else items
        if exports_all := self.facts.get(("option", "allexport")):
            self.facts["exported", name] = exports_all

    def forget(self, text: str) -> None:
        """Every variable that the text names. A part of it that is unknown could name any."""
        if not is_known(text):
            self.forget_all()
        for name in NAME.findall(text):
            self.values[name] = [UNKNOWN]

    def forget_all(self) -> None:
        self.values = {name: [UNKNOWN] for name in (*self.values, _ANY_OTHER) if name != "@"} | {"@": self.values["@"]}

    def mark(self, kind: str, names: Iterable[str]) -> None:
        self.facts |= {(kind, name): True for name in names}

    def of_a_child(self) -> "State":
        """What a program that the script starts finds in its environment."""
        child = State()
        for name in self.values:
            if exported := name == _ANY_OTHER or self.facts.get(("exported", name)):
                items = self.get(name)
                child.values[name] = items if exported is True and len(items) == 1 else [UNKNOWN]
                child.facts["exported", name] = True
        return child


def merged(states: Sequence[State]) -> State:
    """What holds whichever of these the shell is in."""
    first, result = states[0], State()
    for name in {name: None for state in states for name in state.values}:
        result.values[name] = first.get(name) if all(s.get(name) == first.get(name) for s in states) else [UNKNOWN]
    for key in {key for state in states for key in state.facts}:
        same = all(state.facts.get(key) == first.facts.get(key) for state in states)
        result.facts[key] = first.facts.get(key) if same else UNKNOWN
    return result
