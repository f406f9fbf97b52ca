"""Weight formats other than GGUF: what a quantised tensor takes, and which tensors a checkpoint quantises."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import Any

from calc.errors import InputError, quoted
from calc.results.notes import Note, remark, warning


@dataclass(frozen=True)
class Scheme:
    bits: float
    scales_per_weight: float = 0  # bytes, zero points included
    scales_per_row: float = 0
    group: int = 0  # columns that share a scale, where tensor parallel may not cut through them


def _grouped(bits: int, group: int, *, zero_points: bool) -> Scheme:
    """A 16-bit scale for each group, or for each row where the group is not positive."""
    scale = 2 + bits / 8 if zero_points else 2
    return Scheme(bits, scale / group, group=group) if group > 0 else Scheme(bits, scales_per_row=scale)


SCHEMES = {
    "fp8": Scheme(8, scales_per_row=4),
    "w8a8": Scheme(8, scales_per_row=4),
    "bnb-int8": Scheme(8, scales_per_row=4),
    "nf4": Scheme(4, 4 / 64),
    "nf4-double": Scheme(4, 1 / 64 + 4 / (64 * 256)),
    "awq": _grouped(4, 128, zero_points=True),
    "gptq": _grouped(4, 128, zero_points=True),
    "mxfp4": Scheme(4, 1 / 32),
    "nvfp4": Scheme(4, 1 / 16),
}
BITSANDBYTES = ("bnb-int8", "nf4", "nf4-double")
_MAX_PATTERNS = 200  # with wildcards; plain names cost nothing to match
_WRAPPERS = ("model", "language_model")  # checkpoints and transformers nest these in different orders


class Names:
    """Module names as quantisation configs list them: plain, with wildcards, or as `re:` patterns.

    A pattern is never run as a regular expression, since a config may be a stranger's. It is read as wildcards.
    """

    def __init__(self, patterns: object = ()) -> None:
        self._plain: set[str] = set()
        self.unread: list[str] = []
        globs: list[str] = []
        for pattern in patterns if isinstance(patterns, list | tuple) else ():
            text = str(pattern)[:200]
            if not text.startswith("re:") and "*" not in text:
                self._plain.add(_unwrapped(text))
                continue
            read = _as_globs(text)
            if read and len(globs) + len(read) <= _MAX_PATTERNS:
                globs += read
            else:
                self.unread.append(text)
        self._globs = re.compile("|".join(map(fnmatch.translate, globs))) if globs else None

    def __contains__(self, module: str) -> bool:
        name = _unwrapped(module)
        parts = name.split(".")
        spans = (".".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end))
        return bool(self._plain and not self._plain.isdisjoint(spans)) or bool(self._globs and self._globs.match(name))


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _as_globs(pattern: str) -> list[str]:
    if not pattern.startswith("re:"):
        return [f"*{_unwrapped(pattern)}*"]
    text = re.sub(r"\.[*+]|\\d[*+]?|\[0-9\][*+]?", "*", pattern[3:].lstrip("^")).replace("\\.", ".").replace("[.]", ".")
    pieces = re.split(r"\((?:\?:)?([\w|.]*)\)", text[:-1] if text.endswith("$") else text + "*")
    if len(pieces) > 5 or re.search(r"[^\w.*]", "".join(pieces[::2])):
        return []
    choices = (piece.split("|") for piece in pieces)
    return [_unwrapped("".join(parts)) for parts in product(*choices)]


@dataclass(frozen=True, eq=False)
class Format:
    name: str = "none"  # the scenario's `quantization`
    linear: Scheme | None = None
    experts: Scheme | None = None
    towers: bool = False  # vision and audio towers are quantised too
    kept: Names = field(default_factory=Names)
    targeted: tuple[tuple[Names, Scheme], ...] = ()  # these come before `linear` and `experts`
    fp8_cache: bool = False  # the checkpoint asks for one
    notes: tuple[Note, ...] = ()

    def scheme(self, module: str, role: str) -> Scheme | None:
        if module in self.kept:
            return None
        found = next((scheme for names, scheme in self.targeted if module in names), None)
        return found or {"linear": self.linear, "experts": self.experts}.get(role)


@cache
def named_format(name: str, *, has_experts: bool) -> Format:
    """The format with its usual settings. mxfp4 checkpoints quantise only the experts."""
    scheme = SCHEMES.get(name)
    return Format(name, None if name == "mxfp4" and has_experts else scheme, scheme, towers=name in BITSANDBYTES)


def stated_format(config: Mapping[str, Any], *, has_experts: bool) -> Format:
    """What the config's `quantization_config` says."""
    text_config = config.get("text_config")
    sources = (config, text_config if isinstance(text_config, Mapping) else {})
    stated = next(
        (s[key] for s in sources for key in ("quantization_config", "compression_config") if s.get(key)), None
    )
    if stated is None:
        return Format()
    try:
        found = _read(stated, has_experts)
    except (TypeError, ValueError, KeyError, AttributeError, IndexError, ArithmeticError):
        raise InputError(
            f"The config's quantization_config can't be read: {quoted(stated)}. Set quantization to size it anyway."
        ) from None
    if config.get("expert_dtype") == "fp4":
        found = replace(found, experts=SCHEMES["mxfp4"])
    lists = ("modules_to_not_convert", "ignore", "ignored_layers", "exclude_modules", "llm_int8_skip_modules")
    kept = Names([name for key in lists if isinstance(stated.get(key), list) for name in stated[key]])
    cache = stated.get("kv_cache_scheme")
    has_8_bit_scheme = isinstance(cache, Mapping) and cache.get("num_bits") == 8
    fp8_cache = has_8_bit_scheme or stated.get("kv_cache_quant_algo") == "FP8"
    notes = found.notes
    if kept.unread:
        wording = "The pattern {pattern} in quantization_config was not read, so weights may be larger."
        notes += (warning("unread_pattern", wording, pattern=quoted(kept.unread[0])),)
    return replace(found, kept=kept, fp8_cache=fp8_cache, notes=notes)


def _read(stated: Any, has_experts: bool) -> Format:
    method = str(stated.get("quant_method", "")).lower()
    if method == "bitsandbytes" or stated.get("load_in_4bit") or stated.get("load_in_8bit"):
        four_bit = "nf4-double" if stated.get("bnb_4bit_use_double_quant") else "nf4"
        return named_format("bnb-int8" if stated.get("load_in_8bit") else four_bit, has_experts=has_experts)
    if stated.get("config_groups"):
        return _from_groups(list(stated["config_groups"].values())[:16])
    if method in ("awq", "gptq", "auto-round"):
        scheme = _grouped(_bits(stated.get("bits", 4)), int(stated.get("group_size") or -1), zero_points=True)
        return Format("awq" if method == "awq" else "gptq", scheme, scheme)
    if method == "fp8" and stated.get("weight_block_size"):
        rows, columns = (abs(int(side)) for side in stated["weight_block_size"])
        scheme = Scheme(8, 4 / (rows * columns), group=columns)
        return Format("fp8", scheme, scheme)
    named = f"{method} {stated.get('quant_algo', '')}".lower()
    for name in ("nvfp4", "mxfp4", "fp8"):
        if name in named:
            return named_format(name, has_experts=has_experts)
    wording = "The config's quantisation method {method} is not modelled, so weights are sized unquantised."
    return Format(notes=(remark("unknown_format", wording, method=quoted(method)),))


def _bits(value: Any) -> int:
    if not 1 <= int(value) <= 16:
        raise ValueError(value)
    return int(value)


def _from_groups(groups: Iterable[Any]) -> Format:
    """compressed-tensors and ModelOpt: each group gives a scheme to the class `Linear`, or to modules by name."""
    everywhere, targeted, names = None, [], []
    for group in groups:
        name, scheme = _group_scheme(group["weights"])
        names.append((scheme.bits, name))
        targets = group.get("targets") or ["Linear"]
        if "Linear" in targets:
            everywhere = scheme
        else:
            targeted.append((Names(targets), scheme))
    return Format(min(names)[1], everywhere, everywhere, targeted=tuple(targeted))


def _group_scheme(weights: Any) -> tuple[str, Scheme]:
    bits, group = _bits(weights["num_bits"]), int(weights.get("group_size") or -1)
    if weights.get("type") == "float" and bits > 4:
        return "fp8", SCHEMES["fp8"]
    if weights.get("type") == "float":
        name = "mxfp4" if group == 32 else "nvfp4"
        return name, SCHEMES[name]
    if bits == 8 and group < 0:
        return "w8a8", SCHEMES["w8a8"]
    symmetric = weights.get("symmetric", True)
    return "gptq" if symmetric else "awq", _grouped(bits, group, zero_points=not symmetric)
