"""How a scenario field is declared and read. Its flag, URL parameter, widget and docs row come from the declaration."""

import json
import re
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from calc.errors import InputError, quoted
from calc.units import GIB_SCALES, LENGTH_SCALES, parse_amount, parse_count, parse_decimal, parse_number, parse_switch

MAX_TEXT = 100_000
MAX_IMAGE_SIDE = 16_384

_SYNONYMS = {
    "float32": "fp32",
    "f32": "fp32",
    "float": "fp32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "f16": "fp16",
    "half": "fp16",
    "no": "none",
    "off": "none",
    "false": "none",
    "null": "none",
    "flashattention": "flash",
    "flashattention2": "flash",
    "flashattention3": "flash",
    "fa2": "flash",
    "train": "training",
    "serve": "inference",
    "serving": "inference",
    "adamw": "adamw_torch",
    "adamw8bit": "adamw_bnb_8bit",
    "int8": "bnb-int8",
    "fp8e4m3": "fp8",
    "fp8e5m2": "fp8",
    "liger": "fused",
    "distillation": "distill",
    "gkd": "distill",
    "ulysses": "all_to_all",
    "a2a": "all_to_all",
    "p2p": "ring",
    "reranking": "classification",
    "reranker": "classification",
    "sequenceclassification": "classification",
    "textclassification": "classification",
    "asr": "speech_to_text",
}


class FieldReader:
    """In an annotation: turns what was typed into the field's value. It serves in pydantic's models too."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self.read = read

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(self.read, handler(source))


def _squashed(word: object) -> str:
    return re.sub(r"[\s_.-]", "", str(word).lower().strip().removeprefix("torch."))


def one_of(choices: Any) -> FieldReader:
    """Accept any usual spelling of one of a Literal's values."""
    values = get_args(choices)
    spellings = {word: value for word, value in _SYNONYMS.items() if value in values}
    spellings |= {_squashed(value): value for value in values}

    def read(value: object) -> str:
        if value in values:
            return str(value)
        if _squashed(value) not in spellings:
            raise InputError(f"{quoted(value)} is not one of {', '.join(values)}")
        return spellings[_squashed(value)]

    return FieldReader(read)


def structured(value: object) -> Any:
    """A mapping or list that was typed as text, in a flag or a URL; anything else as it is."""
    if isinstance(value, PathLike):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if not isinstance(value, str):
        return value
    text = value.strip()
    if len(text) > MAX_TEXT:
        raise InputError(f"the text is longer than {MAX_TEXT:,} characters")
    if not text.startswith(("{", "[")):
        return text
    from calc.scenario.yaml_text import (
        read_typed,  # most scenarios have no such text, and ruamel.yaml is slow to import
    )

    return read_typed(text)


def is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _names(value: object) -> tuple[str, ...]:
    value = structured(value)
    names = re.split(r"[,\s]+", value) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or len(names) > 64:
        raise InputError("give up to 64 module names, such as q_proj,v_proj")
    found = tuple(dict.fromkeys(str(name).strip() for name in names if str(name).strip() not in ("", "none")))
    for name in found:
        if not re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII):
            raise InputError(f"{quoted(name)} is not a module name. Patterns are not supported: list the names")
    return found


def _targets(value: object) -> str | tuple[str, ...]:
    names = _names(value)
    if not names:
        raise InputError("name at least one module, or all-linear")
    keywords = {"all": "all-linear", "alllinear": "all-linear", "default": "default"}
    return keywords.get(_squashed(names[0]), names) if len(names) == 1 else names


def _short_names(value: object) -> tuple[str, ...]:
    value = structured(value)
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or len(names) > 64:
        raise InputError("give up to 64 short names, such as dora,teacher_model")
    parts = (" ".join(part.split()) for name in names for part in str(name).split(","))
    found = tuple(dict.fromkeys(part for part in parts if part.lower() not in ("", "none")))
    for name in found:
        if not re.fullmatch(r"\w[\w .+/=:()'-]{0,79}", name):
            raise InputError(f"{quoted(name)} is not a short name: up to 80 letters, digits, spaces and simple signs")
    return found


def _image_size(value: object) -> int | str:
    value = structured(value)
    sides = value if isinstance(value, list | tuple) else re.split(r"[x\u00d7*]", str(value).lower().removesuffix("px"))
    if len(sides) not in (1, 2):
        raise InputError(f"{quoted(value)} is not a size such as 448 or 1280x960")
    pixels = [parse_count(side) for side in sides]
    if not all(1 <= side <= MAX_IMAGE_SIDE for side in pixels):
        raise InputError(f"each side must be between 1 and {MAX_IMAGE_SIDE:,} pixels")
    return pixels[0] if len(pixels) == 1 else "x".join(map(str, pixels))


def _unless_none(read: Callable[[object], Any]) -> FieldReader:
    nothing = ("none", "null", "unlimited", "off")
    return FieldReader(lambda value: None if str(value).strip().lower() in nothing else read(value))


Count = Annotated[int, FieldReader(parse_count)]
Length = Annotated[int, FieldReader(lambda value: parse_count(value, LENGTH_SCALES))]
Number = Annotated[float, FieldReader(parse_number)]
Switch = Annotated[bool, FieldReader(parse_switch)]
OptionalLength = Annotated[int | None, _unless_none(lambda value: parse_count(value, LENGTH_SCALES))]
OptionalCount = Annotated[int | None, _unless_none(parse_count)]
OptionalNumber = Annotated[float | None, _unless_none(parse_number)]
OptionalGib = Annotated[float | None, _unless_none(lambda value: parse_amount(value, GIB_SCALES))]
OptionalDecimal = Annotated[float | None, _unless_none(parse_decimal)]
OptionalAmount = Annotated[float | None, _unless_none(parse_amount)]
Amount = Annotated[float, FieldReader(parse_amount)]
ImageSize = Annotated[int | str | None, _unless_none(_image_size)]
Names = Annotated[tuple[str, ...], FieldReader(_names)]
ShortNames = Annotated[tuple[str, ...], FieldReader(_short_names)]
Targets = Annotated[str | tuple[str, ...], FieldReader(_targets)]

BOTH = ("training", "inference")
TRAINING = ("training",)
INFERENCE = ("inference",)


class Declaration(NamedTuple):
    default: Any
    label: str
    help: str
    kinds: tuple[str, ...]
    depends: str | None
    low: float | None
    high: float | None


def declare(
    default: Any,
    label: str,
    explanation: str,
    kinds: tuple[str, ...] = BOTH,
    *,
    depends: str | None = None,
    low: float | None = None,
    high: float | None = None,
) -> Any:
    """`depends` describes a default that is worked out from the model or from other fields."""
    return Declaration(default, label, explanation, kinds, depends, low, high)


class FieldSpec(NamedTuple):
    name: str
    label: str
    help: str
    kinds: tuple[str, ...]
    default: Any
    depends: str | None
    low: float | None
    high: float | None
    choices: tuple[str, ...]
    type: type  # bool, int, float, or str for everything that is typed as text
    optional: bool
    required: bool
    annotation: Any  # its type, with its readers

    @classmethod
    def of(cls, name: str, annotation: Any, declared: Declaration) -> "FieldSpec":
        held = get_args(annotation)[0]
        literal, required = get_origin(held) is Literal, declared.default is ...
        members = () if literal else get_args(held) or (held,)
        return cls(
            name=name,
            **declared._replace(default=None if required else declared.default)._asdict(),
            choices=get_args(held) if literal else (),
            type=next((kind for kind in (str, bool, int, float) if kind in members), str),
            optional=type(None) in members,
            required=required,
            annotation=annotation,
        )

    def read(self, typed: object) -> Any:
        """The value, checked. An error names the field."""
        value: Any = typed
        try:
            for reader in reversed(self.annotation.__metadata__):
                value = reader.read(value)
        except ValueError as error:
            raise InputError(f"{self.name}: {error}{'' if str(error).endswith(('.', '?')) else '.'}") from None
        if value is None:
            return None
        if self.low is not None and self.high is not None and not self.low <= value <= self.high:
            low, high = (f"{limit:,.6f}".rstrip("0").rstrip(".") for limit in (self.low, self.high))
            raise InputError(f"{self.name} must be between {low} and {high}, not {quoted(value)}.")
        return float(value) if self.type is float else value

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def default_text(self) -> str:
        return self.depends or as_text(self.default)


def as_text(value: Any) -> str:
    """A field's value as it stands in a flag or a URL. Reading it gives the value back."""
    if value is None or value == () or value == []:
        return "none"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping):
        return json.dumps(value, separators=(",", ":"))
    if isinstance(value, list | tuple):
        return ",".join(value)
    return str(value)
