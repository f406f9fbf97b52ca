"""The model that a folder, a GGUF file or an Ollama tag is named after."""

import re
from functools import cache
from typing import NamedTuple

from calc.models.presets import all_presets
from calc.serving.gguf_types import GGUF_TYPES

_GGUF_TYPE = re.compile(r"(?<![a-z0-9])(?:ud-)?(i?q([1-8])_[0-9a-z]{1,3}(?:_[a-z]{1,2})?|mxfp4|b?f16|fp16)(?![a-z0-9])")
_LARGEST_OF_BITS = {"1": "q2_k", "2": "q2_k", "3": "q3_k_m", "4": "q4_k_m", "5": "q5_k_m", "6": "q6_k"}
_STORED_AS = re.compile(r"[-_.](awq|gptq|fp8)(?:[-_](?:int4|dynamic))?$")
# Endings that leave the dimensions as they are.
_VARIANT = re.compile(
    r"[-_.:](instruct|bnb-[48]bit|unsloth|chat|it|pt|hf|base|text|gguf|latest|0000\d-of-\d{5}|2\d{3})$"
)
_FOLDERS = ("models", "model", "checkpoints", "ckpt", "ckpts", "weights", "pretrained", "pretrained_models", "llm")


class GgufType(NamedTuple):
    sized_as: str
    exact: bool


def gguf_type(name: str) -> GgufType | None:
    found = _GGUF_TYPE.search(_last_part(name))
    if not found:
        return None
    if found[1] in (*GGUF_TYPES, "mxfp4") or found[1].endswith("16"):
        return GgufType("none" if found[1].endswith("16") else found[1], True)
    return GgufType(_LARGEST_OF_BITS.get(found[2], "q8_0"), False)


def stored_format(path: str) -> str | None:
    found = _STORED_AS.search(_last_part(path))
    return found[1] if found else None


def is_path(name: str) -> bool:
    """Rather than a Hub id or a URL."""
    owner, _, rest = name.partition("/")
    if "://" in name:
        return not name.startswith("http")
    return (
        "\\" in name
        or "/" in rest
        or name.endswith(".gguf")
        or (bool(rest) and (owner.lower() in _FOLDERS or not owner[:1].isalnum()))
    )


def known_model(path: str) -> str | None:
    """The Hub id of the preset that the last part names, or of the repository in a folder of the Hub's cache."""
    if cached := re.search(r"models--([\w.-]+?)--([\w.-]+)", path):
        return f"{cached[1]}/{cached[2]}"
    name = _STORED_AS.sub("", _GGUF_TYPE.sub("", _last_part(path).removesuffix(".gguf")))
    while _squashed(name) not in _by_name():
        shorter = _VARIANT.sub("", name.rstrip("-_.:"))
        if shorter == name:
            return None
        name = shorter
    return _by_name()[_squashed(name)]


def _last_part(path: str) -> str:
    return re.split(r"[/\\]", path.strip().rstrip("/\\"))[-1][-200:].lower()


def _squashed(name: str) -> str:
    """Without its punctuation, but for a mark between digits: Qwen2.5-1.5B is not Qwen2.5-15B."""
    return re.sub(r"[^a-z0-9|]", "", re.sub(r"(?<=\d)[^a-z0-9]+(?=\d)", "|", name.lower()))


@cache
def _by_name() -> dict[str, str]:
    presets = [preset for preset in all_presets().values() if preset.hub]
    names = {_squashed(re.sub(r"-a\d+b$", "", preset.id)): preset.hub[0] for preset in presets}  # Ollama's qwen3:30b
    names |= {_squashed(preset.id): preset.hub[0] for preset in presets}
    return names | {_squashed(hub.rpartition("/")[2]): hub for preset in presets for hub in preset.hub[::-1]}
