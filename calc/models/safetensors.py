"""Tensor sizes from the headers of safetensors files. No weights are read."""

import json
import re
from collections import Counter
from pathlib import Path

from calc.errors import InputError, quoted
from calc.models.checkpoints import MAX_HEADER_BYTES, Checkpoint, read_each, read_start, remembered
from calc.models.hub import NotOnHubError, Repo
from calc.models.source import Model

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_FIRST_BYTES = 2**17
_MAX_JSON_BYTES = 4 * 2**20  # This is about 30,000 tensors, and takes ten times the room once parsed.
_PACKED = ("F8_E4M3", "F8_E5M2", "F4", "I8", "U8", "I32")
_LAYER = re.compile(r"(?:^|\.)(?:layers|h|block|blocks)\.(\d{1,5})\.")
_NOT_DECODER = re.compile(r"vis(ion|ual)|audio|(^|\.)encoder\.|projector")


def read_safetensors(model: Model) -> Checkpoint | None:
    place = model.folder or model.repo
    if place is None or (isinstance(place, Path) and not any((place / name).is_file() for name in (_SINGLE, _INDEX))):
        return None
    return remembered(place, ("safetensors", model.key), lambda: _read(place, model))


def _read(place: Repo | Path, model: Model) -> Checkpoint:
    filenames, stated_total = _shards(place)
    # One shard shows whether the rest are worth reading: plain weights are known exactly from the config.
    maybe_plain = stated_total and "quantization_config" not in model.config
    if maybe_plain and not _packed(_sums(place, filenames[len(filenames) // 2], model)):
        return Checkpoint(stated_total, quantised=False)
    sums: Counter[str | int] = sum(read_each(lambda name: _sums(place, name, model), filenames), Counter())
    if not _packed(sums):
        return Checkpoint(sums["total"], quantised=False)
    return Checkpoint(
        sums["total"],
        quantised=True,
        format="fp8" if sums["F8_E4M3"] + sums["F8_E5M2"] > sums["total"] / 2 else None,
        blocks=tuple(sums[layer] for layer in range(_decoder_depth(model))),
        embedding=sums["embedding"],
        head=0 if model.inventory.tied_head else sums["head"],
        rest=sums["rest"],
    )


def _decoder_depth(model: Model) -> int:
    return next((len(stack.order) for stack in reversed(model.inventory.stacks) if stack.text), 0)


def _packed(sums: Counter[str | int]) -> bool:
    return sum(sums[dtype] for dtype in _PACKED) > sums["total"] / 10


def _shards(place: Repo | Path) -> tuple[list[str], int]:
    if isinstance(place, Path) and not (place / _INDEX).is_file():
        return [_SINGLE], 0
    try:
        content = read_start(place, _INDEX, MAX_HEADER_BYTES)
    except NotOnHubError:
        return [_SINGLE], 0
    # Not parsed as JSON: an index can list 200,000 tensors, and only its file names matter.
    names = sorted({name[1].decode() for name in re.finditer(rb'"(\w[\w.-]{0,200}\.safetensors)"', content)})
    if not names or len(content) == MAX_HEADER_BYTES:
        raise InputError(f"{_INDEX} is too large, or names no files.")
    total = re.search(rb'"total_size":\s*(\d{1,15})', content)
    return names, int(total[1]) if total else 0


def _sums(place: Repo | Path, filename: str, model: Model) -> Counter[str | int]:
    """One file's bytes: in total, by packed dtype, and by the layer or part that loads them."""
    start = read_start(place, filename, _FIRST_BYTES)
    end = 8 + int.from_bytes(start[:8], "little")
    if len(start) < end <= _MAX_JSON_BYTES:
        start = read_start(place, filename, end)
    sums: Counter[str | int] = Counter()
    depth = _decoder_depth(model)
    try:
        for name, entry in json.loads(start[8:end]).items():
            if name != "__metadata__":
                first, last = map(int, entry["data_offsets"])
                if not 0 <= first <= last < 2**50:
                    raise ValueError(name)
                size = last - first
                sums["total"] += size
                sums[entry["dtype"] if entry["dtype"] in _PACKED else "plain"] += size
                sums[_part(name, depth)] += size
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError):
        raise InputError(f"{quoted(filename)} has no valid safetensors header.") from None
    return sums


def _part(name: str, depth: int) -> str | int:
    if _NOT_DECODER.search(name):
        return "rest"
    layer = _LAYER.search(name)
    if name.startswith("mtp.") or (layer and int(layer[1]) >= depth):
        return "unused"  # multi-token prediction, which only speculative decoding loads
    if layer:
        return int(layer[1])
    if re.search(r"lm_head|embed_out", name):
        return "head"
    return "embedding" if re.search(r"embed|wte|wpe|^shared\.", name) else "rest"
