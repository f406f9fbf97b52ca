"""What was traced for a preset ahead of time, in presets/ready/ID.xz.

A file is a line of JSON that says where each entry lies, and then the entries, the most used first. They compress
well only together, and unpacking them all takes longer than an estimate, so a file is unpacked only as far as needed.
"""

import json
import lzma
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from calc.models.presets import Preset, all_presets
from calc.store import PRESETS, MemoryCache, write_whole

_FIRST_BYTES = 2**18  # they hold the index, and what most estimates read
_GROWTH = 3
_unpacked: MemoryCache[bytes] = MemoryCache(4)


def ready_path(preset_id: str) -> Path:
    return PRESETS / "ready" / f"{preset_id}.xz"


def ready_entry(preset_id: str, name: str) -> Any | None:
    if name not in (places := _places(preset_id)):
        return None
    start, end = places[name]
    text = _unpacked_to(preset_id, end)
    return json.loads(text[start:end]) if len(text) >= end else None


def ready_names(preset_id: str) -> list[str]:
    return list(_places(preset_id))


@lru_cache(maxsize=128)
def _places(preset_id: str) -> dict[str, tuple[int, int]]:
    """Empty where the file is missing, damaged, or made for another config."""
    text = _unpacked_to(preset_id, _FIRST_BYTES)
    line = text[: text.find(b"\n") + 1]
    try:
        index = json.loads(line)
    except ValueError:
        return {}
    if index["config"] != all_presets()[preset_id].key:
        return {}
    return {name: (len(line) + start, len(line) + end) for name, (start, end) in index["entries"].items()}


def _unpacked_to(preset_id: str, end: int) -> bytes:
    known = _unpacked.get(preset_id) or b""
    if len(known) >= end:
        return known
    try:
        packed = ready_path(preset_id).read_bytes()
        return _unpacked.put(preset_id, lzma.LZMADecompressor().decompress(packed, max(end, _GROWTH * len(known))))
    except (OSError, lzma.LZMAError):
        return b""


def write_ready(preset: Preset, entries: Mapping[str, Any]) -> None:
    """Equal entries are stored once."""
    places: dict[bytes, tuple[int, int]] = {}
    index, end = {}, 0
    for name, value in entries.items():
        text = _compact(value)
        if text not in places:
            places[text] = end, end + len(text)
            end += len(text)
        index[name] = places[text]
    line = _compact({"config": preset.key, "entries": index}) + b"\n"
    assert len(line) <= _FIRST_BYTES
    write_whole(ready_path(preset.id), lzma.compress(b"".join((line, *places))))
    _places.cache_clear()
    _unpacked.clear()


def _compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
