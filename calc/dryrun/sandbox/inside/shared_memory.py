"""multiprocessing's locks and shared memory, on files of the mirror.

The C library makes them in /dev/shm. Landlock can't open that to new files without opening the data that is kept there.
"""

from __future__ import annotations

import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

_SEMAPHORE_BYTES = 32  # sizeof(sem_t)


def _file_of(name: str, prefix: str = "") -> Path:
    return Path("/dev/shm", prefix + name.lstrip("/"))


def install() -> None:
    import _multiprocessing
    import _posixshmem

    usual: Any = _multiprocessing.SemLock

    class SemLock:
        """Python's own lock, around an unnamed semaphore in a file that other processes can map too."""

        SEM_VALUE_MAX = usual.SEM_VALUE_MAX

        def __init__(self, kind: int, value: int | None, maxvalue: int, name: str, unlink: bool) -> None:
            import ctypes

            libc, file = ctypes.CDLL(None), _file_of(name, "sem.")
            libc.mmap.restype = ctypes.c_void_p
            with file.open("r+b" if value is None else "x+b") as opened:
                opened.truncate(_SEMAPHORE_BYTES)
                # Python's mmap would hold a descriptor for each lock. This mapping stays until the process ends.
                size, access = ctypes.c_size_t(_SEMAPHORE_BYTES), mmap.PROT_READ | mmap.PROT_WRITE
                address = libc.mmap(None, size, access, mmap.MAP_SHARED, opened.fileno(), ctypes.c_long(0))
            if value is not None:
                libc.sem_init(ctypes.c_void_p(address), 1, value)
            if unlink:
                file.unlink()
            self._lock, self.name = usual._rebuild(address, kind, maxvalue, None), None if unlink else name

        @classmethod
        def _rebuild(cls, handle: int, kind: int, maxvalue: int, name: str) -> SemLock:
            return cls(kind, None, maxvalue, name, False)

        def __getattr__(self, name: str) -> Any:
            return getattr(self._lock, name)

        def __enter__(self) -> bool:
            return self._lock.__enter__()

        def __exit__(self, *details: object) -> None:
            self._lock.__exit__(*details)

    def unlink_semaphore(name: str) -> None:
        with suppress(FileNotFoundError):
            _file_of(name, "sem.").unlink()

    vars(_multiprocessing).update(SemLock=SemLock, sem_unlink=unlink_semaphore)
    vars(_posixshmem).update(
        shm_open=lambda name, flags, mode=0o777: os.open(_file_of(name), flags, mode),
        shm_unlink=lambda name: _file_of(name).unlink(),
    )
