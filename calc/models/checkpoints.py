"""What a checkpoint's headers say, and how their first bytes are read from a folder or from the Hub."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from calc.access import current_access
from calc.errors import InputError, SupersededError, UnavailableError
from calc.models.hub import FRESH_SECONDS, Repo, fetch_file
from calc.store import MemoryCache, digest

MAX_HEADER_BYTES = 32 * 2**20
MAX_FILES = 512
_THREADS = 4
_SECONDS = 30

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    total_bytes: int  # every tensor in the files, loaded or not
    quantised: bool
    gguf: bool = False
    format: str | None = None  # a scenario's `quantization`, where the headers show it
    blocks: tuple[int, ...] = ()  # the decoder's layers
    embedding: int = 0
    head: int = 0
    rest: int = 0
    rough: bool = False  # a GGUF file of an architecture that we don't read, taken as a Llama
    experts: tuple[int, ...] = ()  # the part of each block that is routed experts, where the names show it
    kv_heads: tuple[int, ...] = ()  # each layer's, where a GGUF file with no config lists them


def read_start(place: Repo | Path, filename: str, count: int) -> bytes:
    if isinstance(place, Repo):
        return fetch_file(place, filename, first_bytes=count).content
    try:
        with (place / filename).open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"{filename} can't be read: {error.strerror}.") from None


def read_each(read: Callable[[str], Value], filenames: Sequence[str]) -> list[Value]:
    """A few at a time, as the asker, and within a deadline."""
    if len(filenames) > MAX_FILES:
        raise InputError(f"The checkpoint has {len(filenames):,} files; the limit is {MAX_FILES}.")
    deadline, context = time.monotonic() + _SECONDS, copy_context()

    def in_time(filename: str) -> Value:
        if time.monotonic() > deadline:
            raise UnavailableError(f"Reading the checkpoint's headers took over {_SECONDS} s.")
        return context.copy().run(read, filename)

    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(in_time, filenames))


_WAIT_SECONDS = 10
_RETRY_SECONDS = 60
_answers: MemoryCache[Any] = MemoryCache(64, FRESH_SECONDS)
_errors: MemoryCache[tuple[type[InputError], str]] = MemoryCache(64, _RETRY_SECONDS)  # a traceback would hold the bytes
_readers = threading.BoundedSemaphore(2)  # Headers are held in this process's memory, so few are read at once.


def remembered(place: Repo | Path, question: object, read: Callable[[], Value]) -> Value:
    """The answer, or the error, that this asker got a short while ago. A folder is read again when it changes."""
    from huggingface_hub import constants

    access = current_access()
    state = constants.ENDPOINT if isinstance(place, Repo) else _folder_state(place)
    key = digest(place, state, question, access.token, access.machine_token)
    if failed := _errors.get(key):
        raise failed[0](failed[1])
    answer = _answers.get(key)
    if answer is not None:
        return cast(Value, answer)
    if not _readers.acquire(timeout=_WAIT_SECONDS):
        raise UnavailableError("Other checkpoints are being read. Try again shortly.")
    try:
        return cast(Value, _answers.put(key, read()))
    except SupersededError:
        raise
    except InputError as error:
        _errors.put(key, (type(error), str(error)))
        raise
    finally:
        _readers.release()


def _folder_state(folder: Path) -> list[tuple[str, int, int]]:
    try:
        files = [(path.name, path.stat()) for path in folder.iterdir() if path.suffix in (".gguf", ".safetensors")]
    except OSError:
        return []
    return sorted((name, status.st_size, status.st_mtime_ns) for name, status in files)
