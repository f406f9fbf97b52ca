"""What a plan, a pool and a workload share: names, fields as people type them, and errors that name the field."""

import json
import re
import unicodedata
from collections.abc import Collection, Mapping
from datetime import date
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from calc.errors import InputError, did_you_mean, quoted
from calc.fleet.dates import date_text
from calc.scenario import Scenario
from calc.scenario.fields import is_empty

MAX_NAME = 100
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")


class FieldError(InputError):
    """Says which field is at fault, so that a sheet or a table can name the column."""

    def __init__(self, message: str, field: str = "", workload: int | None = None) -> None:
        super().__init__(message)
        self.field, self.workload = field, workload


def plain_key(key: object) -> str:
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


def parse_name(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | date):
        raise InputError(f"{quoted(value)} is not text. Put it in quotes")
    name = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", str(value)[: 10 * MAX_NAME])).split())
    if not 0 < len(name) <= MAX_NAME:
        raise InputError(f"a name has 1 to {MAX_NAME} characters")
    if any(unicodedata.category(letter) in ("Cc", "Cs") or letter in "\ufffe\uffff" for letter in name):
        raise InputError(f"{quoted(name)} holds a control character")
    return name


def split_names(text: str, known: Collection[str]) -> list[Any]:
    """One name, names between semicolons or commas, or a JSON list for names that hold those."""
    if " ".join(text.split()) in known:
        return [text]
    if text.lstrip().startswith("["):
        try:
            return list(json.loads(text))
        except (ValueError, RecursionError):
            pass
    parts = [part.strip() for part in re.split(r"[;\n]", text)]
    return [name for part in parts for name in ([part] if part in known else re.split(r"[,|]", part)) if name.strip()]


class PlanPart(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
    _always_saved: ClassVar[tuple[str, ...]] = ()

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**self._prepared(_given(fields, type(self).model_fields)))
        except ValidationError as error:
            raise self._explained(error.errors()) from None
        self._check()

    @classmethod
    def of(cls, value: object) -> Self:
        if isinstance(value, cls):
            return value
        if not isinstance(value, Mapping):
            raise FieldError(f"a {cls.__name__.lower()} is a mapping of fields, not {quoted(value)}.")
        return cls(**{str(key): item for key, item in value.items()})

    def to_dict(self) -> dict[str, Any]:
        """The fields that say something, in the order of their declaration."""
        values = ((name, getattr(self, name), info.default) for name, info in type(self).model_fields.items())
        return {
            name: _saved(value) for name, value, default in values if value != default or name in self._always_saved
        }

    def changed(self, **fields: Any) -> Self:
        return type(self)(**dict(self) | fields)

    @classmethod
    def _prepared(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return fields

    def _check(self) -> None:
        """Rules that span fields."""

    @classmethod
    def _explained(cls, problems: list[Any]) -> FieldError:
        problem = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")  # a typo explains the rest
        name, context = str(problem["loc"][0]), problem.get("ctx", {})
        if problem["type"] == "extra_forbidden":
            misplaced = "scenario" in cls.model_fields and name in Scenario.model_fields
            hint = " Put it under scenario." if misplaced else did_you_mean(name, cls.model_fields)
            return FieldError(f"{quoted(name)} is not a field of a {cls.__name__.lower()}.{hint}", name)
        if problem["type"] == "missing":
            return FieldError(f"{name} is missing.", name)
        for bound, words in (("ge", "at least"), ("le", "at most"), ("gt", "above")):
            if bound in context:
                return FieldError(f"{name} must be {words} {context[bound]:,g}, not {quoted(problem['input'])}.", name)
        message = problem["msg"].removeprefix("Value error, ")
        if name == "team_budgets_usd" and len(problem["loc"]) == 2:
            message = f"{problem['loc'][1]}: {message}"
        return FieldError(f"{name}: {message}{'' if message.endswith(('.', '?')) else '.'}", name)


def _given(fields: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Without the fields that were left empty. An unknown name stays, to be refused."""
    given: dict[str, Any] = {}
    for key, value in fields.items():
        if is_empty(value) and plain_key(key) in known:
            continue
        if plain_key(key) in given:
            raise FieldError(f"{plain_key(key)} is given twice.", plain_key(key))
        given[plain_key(key)] = value
    return given


def _saved(value: Any) -> Any:
    if isinstance(value, date):
        return date_text(value)
    if isinstance(value, tuple):
        return [_saved(item) for item in value]
    return value.to_dict() if isinstance(value, PlanPart | Scenario) else value
