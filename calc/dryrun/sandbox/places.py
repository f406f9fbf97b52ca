"""Where a command is likely to write. Each protection prepares these places, and forbids the rest no less."""

import os
import re
import stat
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

_SMALL_FILE_BYTES = 2**20
_MOST_COPIED_BYTES = 64 * 2**20
_MOST_ENTRIES = 5000
_MOST_SCRIPTS = 20
_SCRIPTS = (".sh", ".bash", ".py", ".yaml", ".yml", ".toml")
_PATH = re.compile(r"[\w.~/+@-]+")


def named_paths(command: Sequence[str], environment: Mapping[str, str]) -> list[Path]:
    """What exists of each path in the command, its variables and its scripts. Looking also wakes an automounter."""
    found = dict.fromkeys([Path.cwd(), Path("/var/tmp").resolve()])
    texts, scripts = deque([*command, *environment.values()]), 0
    while texts:
        for word in _PATH.findall(texts.popleft()):
            if "/" not in word and not word.endswith(_SCRIPTS):
                continue
            with suppress(OSError, RuntimeError):
                path = Path(word).expanduser().resolve()
                path = next(part for part in (path, *path.parents) if part.exists())
                if path not in found and path.suffix in _SCRIPTS and path.is_file() and scripts < _MOST_SCRIPTS:
                    scripts += 1
                    with path.open(errors="replace") as script:
                        texts.append(script.read(_SMALL_FILE_BYTES))
                found[path] = None
    return list(found)


def nearest_entries(folders: Sequence[Path]) -> Iterator[Path]:
    """The folders and what is in them, level by level, up to a limit. Environments and git's objects are left out."""

    def walk() -> Iterator[Path]:
        waiting = deque(folders)
        while waiting:
            path = waiting.popleft()
            yield path
            with suppress(OSError):
                is_installed = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
                if not (path.is_symlink() or is_installed or path.name in (".git", "node_modules")):
                    with os.scandir(path) as entries:
                        room = max(_MOST_ENTRIES - len(waiting), 0)
                        waiting.extend(Path(entry.path) for entry in islice(entries, room))

    return islice(walk(), _MOST_ENTRIES)


class CopyBudget:
    """Logs and configs are worth copying ahead of a write. Weights and data are not."""

    def __init__(self) -> None:
        self._left = _MOST_COPIED_BYTES

    def takes(self, status: os.stat_result) -> bool:
        if not stat.S_ISREG(status.st_mode) or status.st_size > min(_SMALL_FILE_BYTES, self._left):
            return False
        self._left -= status.st_size
        return True
