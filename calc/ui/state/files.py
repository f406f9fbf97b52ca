"""The files that one page has imported. They may hold secrets, so no link holds them."""

from dataclasses import dataclass, field
from typing import Any

from calc.configs.findings import Missing
from calc.configs.reading import Reading, doubts_for
from calc.errors import InputError

PASTED = "pasted text"

Contents = list[tuple[str, bytes | str]]


@dataclass
class Files:
    uploads: dict[str, bytes] = field(default_factory=dict)  # by name, in the order of reading
    pasted: str = ""
    replaced: dict[str, str] = field(default_factory=dict)  # those that are kept and not read, with what replaced each
    answers: dict[str, str] = field(default_factory=dict)
    questions: list[Missing] = field(default_factory=list)
    reading: Reading | None = None  # the last that succeeded
    read: Contents = field(default_factory=list)  # and what it was of
    error: InputError | None = None
    recording_error: InputError | None = None  # of the last that was sent
    model_error: InputError | None = None  # of a config.json that was sent to the model picker
    uncapped_gpu: Any = None  # as the sidebar had it, before a file's max_memory

    def contents(self) -> Contents:
        given: Contents = [*self.uploads.items(), *([(PASTED, self.pasted)] if self.pasted.strip() else [])]
        return [(name, content) for name, content in given if name not in self.replaced]

    def forget(self, name: str) -> None:
        """What this file had replaced is read again, unless it was replaced in its turn."""
        successor = self.replaced.pop(name, None)
        for old in [old for old, new in self.replaced.items() if new == name]:
            if successor:
                self.replaced[old] = successor
            else:
                del self.replaced[old]

    def overrun(self, result: Any, model: Any) -> list[str]:
        """The warning that the run outlasts the files' time limit, while the page still shows their model."""
        if self.reading is None or self.reading.scenario.get("model") != model:
            return []
        sentence = self.reading.time_limit_warning(result)
        return [sentence] if sentence else []

    def reweighed(self, given: dict[str, Any]) -> dict[str, Any]:
        """Whether a guess about the files is a doubt depends on the card and the other entries, so it follows them."""
        if self.reading is None or self.reading.scenario.get("model") != given.get("model"):
            return given
        try:
            names = doubts_for(self.reading, given)
        except InputError:  # the page will say what is wrong with the entries
            return given
        return {name: value for name, value in (given | {"unmodelled": names}).items() if name != "unmodelled" or names}
