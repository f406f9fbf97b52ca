"""Python's file functions, changed so that a script does not notice the sandbox."""

from __future__ import annotations

import builtins
import errno
import glob
import io
import os
import pathlib
import shutil
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import update_wrapper
from typing import Any

from . import shared_memory
from .mirror import Mirror

MIRROR = Mirror.of_this_process()
_inner = threading.local()  # This is set while the mirror itself is at work.


class _Replacement:
    """Like a built-in function, and unlike one of Python's, it does not become a method when a class holds it."""

    def __init__(self, usual: Any, replacement: Callable[..., Any]) -> None:
        update_wrapper(self, usual)
        self._usual, self._replacement = usual, replacement

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._replacement(self._usual, *arguments, **keywords)

    def __reduce__(self) -> str:
        return self._usual.__name__


def _replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    usual = getattr(owner, name)
    new = _Replacement(usual, replacement)
    setattr(owner, name, new)
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if usual in supported:
            supported.add(new)
    # Before Python 3.11, pathlib keeps its functions in this class.
    accessor = getattr(pathlib, "_NormalAccessor", None)
    if getattr(accessor, name, None) is usual:
        setattr(accessor, name, new)
    globber = getattr(glob, "_StringGlobber", None)  # and from 3.13 there
    if getattr(globber, name, None) is usual:
        setattr(globber, name, new)


def turned(path: Any, purpose: str, **options: Any) -> Any:
    """The path to use in place of `path`. `purpose` names one of the mirror's `for_` methods."""
    if MIRROR is None or getattr(_inner, "is_busy", False) or not isinstance(path, (str, bytes, os.PathLike)):
        return path
    _inner.is_busy = True
    try:
        text = os.fsdecode(path)
        found = getattr(MIRROR, f"for_{purpose}")(text, **options) if text else text
    finally:
        _inner.is_busy = False
    if found == text:
        return path
    return os.fsencode(found) if isinstance(path, bytes) else found


def redirect(owner: Any, name: str, **purposes: str) -> None:
    """`purposes` are for the function's first arguments, by their names."""

    def call(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        if any(key.endswith("dir_fd") and value is not None for key, value in keywords.items()):
            return usual(*arguments, **keywords)
        given = list(arguments)
        for place, (key, purpose) in enumerate(purposes.items()):
            if purpose == "reading" and keywords.get("follow_symlinks") is False:
                purpose = "link"
            if place < len(given):
                given[place] = turned(given[place], purpose)
            elif key in keywords:
                keywords[key] = turned(keywords[key], purpose)
        return usual(*given, **keywords)

    _replace(owner, name, call)


def _open(usual: Any, file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
    if keywords.get("opener") is None:  # A call with an opener reaches us through os.open.
        writes = set(mode) & set("wax+")
        file = turned(file, "writing", keeps_content="w" not in mode) if writes else turned(file, "reading")
    try:
        return usual(file, mode, *arguments, **keywords)
    except OSError as error:
        # An ordinary user's overlay can't copy a file of another group, though it can put a new one in its place.
        if error.errno != errno.EOVERFLOW or not os.path.isfile(file):
            raise
    path = pathlib.Path(os.fsdecode(file)).resolve()
    with usual(path, "rb") as old:
        path.unlink()
        with usual(path, "wb") as new:
            if "w" not in mode:
                shutil.copyfileobj(old, new)
    return usual(file, mode, *arguments, **keywords)


def _open_descriptor(usual: Any, path: Any, flags: int, *arguments: Any, **keywords: Any) -> int:
    if keywords.get("dir_fd") is None:
        writes = flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
        path = turned(path, "writing", keeps_content=not flags & os.O_TRUNC) if writes else turned(path, "reading")
    return usual(path, flags, *arguments, **keywords)


class _Entry:
    """An os.DirEntry of the mirror's, under the path that the script asked by, and with no stand-in showing."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())


class _Entries(AbstractContextManager):
    def __init__(self, folder: Any, names: list[Any]) -> None:
        self._entries = (_Entry(folder, name) for name in names)
        self.close = self._entries.close

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()


def _scan(usual: Any, path: Any = ".") -> Any:
    if MIRROR is None or path is None or isinstance(path, int):
        return usual(path)
    found = turned(path, "listing")
    if not os.path.abspath(os.fsdecode(found)).startswith(MIRROR.root):
        return usual(found)
    return _Entries(os.fspath(path), os.listdir(found))


def _set_times(usual: Any, path: Any, *_: Any, **keywords: Any) -> None:
    """The call itself does nothing here, but Path.touch goes by whether it fails."""
    os.stat(path, dir_fd=keywords.get("dir_fd"), follow_symlinks=keywords.get("follow_symlinks", True))


def _truncate(usual: Any, path: Any, length: int) -> None:
    """By descriptor, since an old kernel's filter forbids it by name."""
    if isinstance(path, int):
        usual(path, length)
    else:
        with pathlib.Path(os.fsdecode(path)).open("r+b") as file:
            file.truncate(length)


def _remove_tree(usual: Any, path: Any, *arguments: Any, **keywords: Any) -> None:
    if keywords.get("dir_fd") is None and not os.path.islink(path):
        path = turned(path, "folder")
    usual(path, *arguments, **keywords)


def _rename(usual: Any, src: Any, dst: Any, **keywords: Any) -> None:
    """An overlay can't rename a folder that was there before, and one file system may here be several."""
    try:
        usual(src, dst, **keywords)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EOVERFLOW) or any(keywords.values()):
            raise
        source, target = pathlib.Path(os.fsdecode(src)), pathlib.Path(os.fsdecode(dst))
        if source.is_dir() and not source.is_symlink():
            if target.exists():
                target.rmdir()
            shutil.copytree(source, target, symlinks=True)
            shutil.rmtree(source)
        else:
            target.unlink(missing_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)
            source.unlink()


def install() -> None:
    for name in ("rename", "replace"):
        _replace(os, name, _rename)
    _replace(io, "open", _open)
    builtins.open = io.open
    if MIRROR is None:
        return
    by_purpose = {
        "reading": ("stat", "access", "listdir", "statvfs", "listxattr", "getxattr"),
        "link": ("lstat", "readlink"),
        "entry": ("unlink", "remove", "mkfifo"),
        "folder": ("mkdir", "rmdir", "chdir"),
    }
    for purpose, names in by_purpose.items():
        for name in names:
            redirect(os, name, path=purpose)
    for name in ("rename", "replace"):
        redirect(os, name, src="entry", dst="entry")
    redirect(os, "link", src="writing", dst="entry")
    redirect(os, "symlink", src="target", dst="entry")
    _replace(os, "open", _open_descriptor)
    _replace(os, "scandir", _scan)
    _replace(os, "utime", _set_times)
    _replace(os, "truncate", _truncate)
    _replace(shutil, "rmtree", _remove_tree)
    shared_memory.install()
