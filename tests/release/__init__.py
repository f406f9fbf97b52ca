"""What each release offered and what people stored with it, a folder for each. `record.py` adds the next."""

import json
from pathlib import Path

import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/names.json"))


def recorded(release, file):
    return json.loads((release / f"{file}.json").read_text(encoding="utf-8"))


def cases(file, section=None, slow=()):
    """A pytest parameter set (release, name, what was recorded) for each entry, in every release."""
    return [
        pytest.param(
            release, name, entry, id=f"{release.name}:{name}", marks=[pytest.mark.slow] if name in slow else []
        )
        for release in RELEASES
        for name, entry in (recorded(release, file)[section] if section else recorded(release, file)).items()
    ]


def lost(old, new, path=""):
    """Where `new` no longer holds what `old` did. It may hold more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{path}.{key} is gone" for key in old if key not in new]
        return gone + [fault for key in old if key in new for fault in lost(old[key], new[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [fault for index, item in enumerate(old) for fault in lost(item, new[index], f"{path}[{index}]")]
    same = old == new and isinstance(old, bool) == isinstance(new, bool)
    return [] if same else [f"{path} was {old!r}, and is {new!r}"]
