"""Where data lives: the presets that ship with the package, and bounded caches in memory and on disk."""

import gzip
import hashlib
import json
import os
import shutil
import threading
import zlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar
from uuid import uuid4

from cachetools import Cache, LRUCache, TTLCache
from platformdirs import user_cache_path

_PACKAGE = Path(__file__).parent
PRESETS = _PACKAGE / "_presets" if (_PACKAGE / "_presets").is_dir() else _PACKAGE.parent / "presets"
DISK_LIMIT_BYTES = 256 * 2**20

Value = TypeVar("Value")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


# cachetools leaves locking to its caller. One lock serves every cache, so that a fork can wait until it is free.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class MemoryCache(Generic[Value]):
    """The most recently used entries, for `seconds` if given. Unlike `lru_cache`, it can be asked without computing.

    `limit` counts entries, or adds up their sizes where `size_of` is given.
    """

    def __init__(self, limit: int, seconds: float | None = None, size_of: Callable[[Value], int] | None = None) -> None:
        self._values: Cache[Hashable, Value]
        if seconds is None:
            self._values = LRUCache(limit, getsizeof=size_of)
        else:
            self._values = TTLCache(limit, seconds, getsizeof=size_of)

    def get(self, key: Hashable) -> Value | None:
        with _lock:
            return self._values.get(key)

    def put(self, key: Hashable, value: Value) -> Value:
        with _lock:
            self._values[key] = value
        return value

    def clear(self) -> None:
        with _lock:
            self._values.clear()


def cache_folder() -> Path:
    if named := os.environ.get("VRAMPLAN_CACHE"):
        return Path(named)
    return user_cache_path("vramplan")


def _entry(key: str) -> Path:
    return cache_folder() / f"vramplan-{key}.json.gz"


def read_cached(key: str) -> Any | None:
    """The stored value, or None where it is missing or damaged (gzip's checksum tells)."""
    try:
        stored = json.loads(gzip.decompress(_entry(key).read_bytes()))
        value = stored["value"] if stored["key"] == key else None
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError):
        return None
    with suppress(OSError):
        _entry(key).touch()
    return value


def write_cached(key: str, value: Any) -> None:
    """Store atomically. A read-only or full folder only costs a later trace."""
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        write_whole(_entry(key), gzip.compress(json.dumps({"key": key, "value": value}).encode()), mode=0o600)
        _evict_oldest()


def write_whole(path: Path, content: bytes, mode: int = 0o666) -> None:
    """All or nothing, so that a full disk leaves the file as it was. `mode` is for a new file."""
    path = Path(os.path.realpath(path))
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
        path.write_bytes(content)  # It is a device, a pipe, or a file that is not ours to replace.
        return
    draft = path.with_name(f"vramplan-{uuid4().hex}.draft")
    try:
        draft.touch(mode, exist_ok=False)
        if path.exists():
            shutil.copymode(path, draft)
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _evict_oldest() -> None:
    entries = [(path.stat(), path) for path in cache_folder().glob("vramplan-*.json.gz")]
    excess = sum(status.st_size for status, _ in entries) - DISK_LIMIT_BYTES
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= status.st_size
