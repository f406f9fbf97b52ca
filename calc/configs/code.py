"""Settings that are written as a command line or a Python script. Both are parsed, and neither is ever run."""

import ast
import re
import shlex
import textwrap
import warnings
from contextlib import suppress
from typing import Any

from calc.configs.documents import parse
from calc.errors import InputError

MAX_CHARACTERS = 200_000
_COMMAND = re.compile(
    r"(?:\$ )?(?:\w+=\S* +)*+(?:vllm serve|torchrun|accelerate launch|deepspeed +[^: ]|python[\d.]* |trl \w|--\w)"
)
_SCRIPT = re.compile(
    r"^(?:import \w|from [\w.]+ import )|^[ \t]*+[\w, ]++= *[\w.]*(?:Arguments|Config|from_pretrained)\(", re.MULTILINE
)
_SECTIONS = {
    "TrainingArguments": "training",
    "Seq2SeqTrainingArguments": "training",
    "SFTConfig": "sft",
    "DPOConfig": "dpo",
    "GRPOConfig": "grpo",
    "SFTTrainer": "sft",
    "LoraConfig": "lora",
    "BitsAndBytesConfig": "quantization",
}
_CALLS_AS_SWITCHES = {
    "gradient_checkpointing_enable": "gradient_checkpointing",
    "prepare_model_for_kbit_training": "prepare_model_for_kbit_training",
}
_UNKNOWN = object()
UNREAD = "unread"  # the section that lists arguments whose values are computed


def is_script(text: str, name: str) -> bool:
    return name.lower().endswith(".py") or bool(_SCRIPT.search(text))


def is_command(text: str) -> bool:
    return any(_COMMAND.match(line.strip()) for line in text.splitlines()[:40] if not line.startswith((" ", "\t")))


def _check_size(text: str, name: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} is longer than {MAX_CHARACTERS:,} characters, the limit for a script or a command.")


def parse_command(text: str, name: str) -> dict[str, Any]:
    _check_size(text, name)
    try:
        words = shlex.split(re.sub(r"\\[ \t]*\n", " ", text), comments=True)
    except ValueError:
        raise InputError(f"{name} looks like a command, but a quote is left open.") from None
    flags: dict[str, Any] = {}
    for before, current, after in zip(["", *words], words, [*words[1:], "--"], strict=False):
        if before == "serve" and not current.startswith("-"):
            flags["model"] = current
        elif re.match(r"--?[a-zA-Z]", current):
            key, equals, value = current.lstrip("-").partition("=")
            given = value if equals else True if re.match(r"--|-[a-zA-Z]", after) else after
            flags[key] = parse(str(given), f"{name}: --{key}") if str(given).startswith("{") else given
    if any(word == "serve" or word.startswith("vllm.entrypoints") for word in words):
        flags.setdefault("served_model_name", None)
    return flags


def parse_script(text: str, name: str) -> dict[str, Any]:
    """The literal arguments of the calls that configure a run, as sections. Names of constants are followed."""
    _check_size(text, name)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(re.sub(r"(?m)^[!%].*", "", textwrap.dedent(text)))
        return _sections(tree)
    except SyntaxError as error:
        raise InputError(f"{name} is not valid Python at line {error.lineno}.") from None
    except (RecursionError, MemoryError, ValueError):
        raise InputError(f"{name} is nested too deeply to read.") from None


def _sections(tree: ast.Module) -> dict[str, Any]:
    constants: dict[str, Any] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            value, target = _literal(node.value, constants), node.targets[0].id
            constants[target] = value if constants.get(target, value) == value else _UNKNOWN
    sections: dict[str, Any] = {}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        function = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        arguments = {keyword.arg or "**": keyword.value for keyword in call.keywords}
        if function in _CALLS_AS_SWITCHES:
            sections.setdefault("calls", {})[_CALLS_AS_SWITCHES[function]] = True
        if function == "from_pretrained" and re.search("Model|For[A-Z]", getattr(owner, "id", "")):
            section, arguments = "model", arguments | dict(zip(["name"], call.args, strict=False))
        elif function == "get_peft_model" and "r" in arguments:
            section = "lora"
        elif not (section := _SECTIONS.get(function, "")):
            continue
        if "Fast" in getattr(owner, "id", ""):
            sections["use_unsloth"] = True
        for key, node in arguments.items():
            value = _literal(node, constants)
            target = sections.setdefault(section if value is not _UNKNOWN else UNREAD, {})
            target.setdefault(key, None if value is _UNKNOWN else value)
        sections.setdefault(section, {})
    if "dpo" in sections:
        sections["dpo"].setdefault("beta", 0.1)
    if "grpo" in sections:
        sections["grpo"].setdefault("num_generations", 8)
    if "quantization" in sections and not sections.keys() & {"sft", "dpo", "grpo"}:
        sections.setdefault("calls", {}).setdefault("prepare_model_for_kbit_training", False)
    for key in ("MAX_LENGTH", "MAX_SEQ_LENGTH", "SEQ_LEN", "max_length", "max_seq_length"):
        if type(constants.get(key)) is int:
            sections.setdefault("constants", {key: constants[key]})
    return sections


def _literal(node: ast.expr, constants: dict[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return constants.get(node.id, _UNKNOWN)
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "torch":
        return node.attr
    with suppress(ValueError, TypeError):
        return _plain(ast.literal_eval(node))
    return _UNKNOWN


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key if isinstance(key, int) else str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(item) for item in value]
    if not isinstance(value, str | int | float | None) or (isinstance(value, int) and abs(value) > 1e30):
        raise ValueError
    return value
