"""A user's files in several places, a fingerprint of them, and each protection in turn."""

import os
import shutil
import stat
import sys
import tempfile
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import pytest

from calc.dryrun.sandbox import command
from tests.support import unavailable

# With an older ABI, Landlock is asked for only what that version has: 1 can't move a file, and 2 can't stop truncate.
PROTECTIONS = {"overlay": ("overlay", 6), "landlock": ("landlock", 6), "landlock 1": ("landlock", 1)}
FILES = ("gone.txt", "moved.txt", "emptied.txt", "grown.txt", "mode.txt", "adapter/weights.bin", "run/old/log.txt")


@pytest.fixture(params=PROTECTIONS)
def protection(request, monkeypatch):
    name, abi = PROTECTIONS[request.param]
    if sys.platform != "linux":
        unavailable("the protections are Linux's")
    monkeypatch.setattr(command, "PROTECTIONS", (name,))
    monkeypatch.setattr(command, "NEWEST_LANDLOCK", abi)
    return name


def plant(folder):
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "large.bin").write_bytes(b"w" * (2**20 + 1))  # too large to be copied ahead


@contextmanager
def planted(*parents):
    folders = [Path(tempfile.mkdtemp(dir=parent)).resolve() for parent in parents]
    try:
        for folder in folders:
            plant(folder)
        yield folders
    finally:
        for folder in folders:
            shutil.rmtree(folder)


def fingerprint(*folders):
    """Every name, with its content, mode, owner, time and attributes."""
    found = {}
    for path in (path for folder in folders for path in (folder, *folder.rglob("*"))):
        status = path.lstat()
        content = sha256(path.read_bytes()).hexdigest() if stat.S_ISREG(status.st_mode) else None
        attributes = os.listxattr(path, follow_symlinks=False)
        found[str(path)] = (content, status.st_mode, status.st_uid, status.st_mtime_ns, status.st_nlink, attributes)
    return found
