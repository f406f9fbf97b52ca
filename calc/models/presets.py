"""The architectures in presets/models.yaml."""

import json
import zlib
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from calc.store import PRESETS, digest

_SOURCE, _PARSED = PRESETS / "models.yaml", PRESETS / "ready" / "models.json"


class Preset(NamedTuple):
    id: str
    title: str
    hub: tuple[str, ...]  # the first is the checkpoint it describes; the rest have the same dimensions
    config: dict[str, Any]
    key: str  # the config's digest
    fp32: tuple[str, ...]  # the Hub ids whose files are stored in fp32
    processor: dict[str, int]  # what its preprocessor_config.json says of an image's pixels
    advised: tuple[str, ...]  # the advisor's usual search needs no trace on cards with these 16-bit dtypes


def _entries() -> dict[str, Any]:
    """From a JSON copy while that is current, since loading the YAML takes 25 ms."""
    text = _SOURCE.read_text(encoding="utf-8")
    with suppress(OSError, ValueError):
        parsed = json.loads(_PARSED.read_bytes())
        if parsed["source"] == zlib.crc32(text.encode()):
            return parsed["entries"]
    import yaml

    return {id: entry | {"key": digest(entry["config"])} for id, entry in yaml.safe_load(text).items()}


def write_parsed() -> None:
    parsed = {"source": zlib.crc32(_SOURCE.read_text(encoding="utf-8").encode()), "entries": _entries()}
    _PARSED.write_text(json.dumps(parsed, separators=(",", ":")) + "\n", encoding="utf-8")


@cache
def all_presets() -> dict[str, Preset]:
    return {
        id: Preset(
            id,
            entry["title"],
            tuple(entry.get("hub", ())),
            entry["config"],
            entry["key"],
            tuple(entry.get("fp32", ())),
            entry.get("processor", {}),
            tuple(entry.get("advised", ("bf16",))),
        )
        for id, entry in _entries().items()
    }


@cache
def _by_name() -> dict[str, Preset]:
    return {
        name.lower(): preset for preset in all_presets().values() for name in (preset.title, *preset.hub, preset.id)
    }


def find_preset(name: str) -> Preset | None:
    return _by_name().get(name.lower())
