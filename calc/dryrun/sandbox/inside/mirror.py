"""A private copy of the file system that grows as it is changed, for where Landlock can only forbid.

A folder of the mirror starts as a stand-in for each entry of the real one: a symbolic link to it. A stand-in gives way
to a folder or a copy when something is to be changed there. The user's own links point within the mirror.
Paths stay strings here, because this runs beneath pathlib.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress

VARIABLE = "VRAMPLAN_MIRROR"
TOOLS = ("mkdir", "rmdir", "rm", "mv", "cp", "ln", "touch", "tee", "truncate", "vramplan-mirrored")
_MOST_LINKS = 40  # Linux follows no more links than this.


def _is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def _draft_beside(path: str) -> str:
    """Landlock's first version renames only within a folder."""
    return os.path.join(os.path.dirname(path), f".draft-{os.urandom(8).hex()}")


class Mirror:
    """Each `for_` method takes a path as the script gave it, and gives the one to use in its place."""

    def __init__(self, root: str, writable: Sequence[str]) -> None:
        self.root, self.writable = root, list(writable)

    def variables(self) -> dict[str, str]:
        return {VARIABLE: json.dumps([self.root, self.writable])}

    @classmethod
    def of_this_process(cls) -> Mirror | None:
        return cls(*json.loads(os.environ[VARIABLE])) if VARIABLE in os.environ else None

    def fill_root(self) -> None:
        self._fill(self.root, "/")

    def for_reading(self, path: str) -> str:
        return self._choose(path, self._find(path, follows=True, changes=False))

    def for_link(self, path: str) -> str:
        """For a look that follows no link, and so must not be shown a stand-in."""
        return self._find(path, follows=False, changes=False)

    def for_listing(self, path: str) -> str:
        """A walk would not go into a stand-in, so those for folders give way first."""
        found = self._find(path, follows=True, changes=False)
        if _is_within(found, self.root):
            with suppress(OSError):
                for name in os.listdir(found):
                    self._open_folder(os.path.join(found, name))
        return self._choose(path, found)

    def for_entry(self, path: str) -> str:
        """To make, remove or rename the name itself."""
        return self._choose(path, self._find(path, follows=False, changes=True))

    def for_folder(self, path: str) -> str:
        found = self._find(path, follows=True, changes=True)
        self._open_folder(found)
        return self._choose(path, found)

    def for_writing(self, path: str, keeps_content: bool = True) -> str:
        found = self._find(path, follows=True, changes=True)
        self._open_folder(found)
        real = self._stood_for(found)
        if real and os.path.isfile(real):
            draft = _draft_beside(found)
            os.close(os.open(draft, os.O_CREAT | os.O_WRONLY, os.stat(real).st_mode & 0o777 | 0o600))
            if keeps_content:
                shutil.copyfile(real, draft)
                os.utime(draft, (os.path.getatime(real), os.path.getmtime(real)))
            os.rename(draft, found)
        return self._choose(path, found)

    def for_target(self, path: str) -> str:
        """What a new link should point to."""
        return self.root + self._real(path) if path.startswith("/") and not self._passes(self._real(path)) else path

    def _choose(self, given: str, found: str) -> str:
        """From within the mirror the kernel finds the same file, and the script keeps its own names."""
        return given if _is_within(os.path.abspath(given), self.root) else found

    def _real(self, path: str) -> str:
        return path[len(self.root) :] or "/" if _is_within(path, self.root) else path

    def _passes(self, real: str) -> bool:
        if real == "/dev" or _is_within(real, "/dev/shm"):
            return False
        return any(_is_within(real, folder) for folder in ("/proc", "/sys", "/dev", *self.writable))

    def _stood_for(self, path: str) -> str | None:
        if not _is_within(path, self.root) or not os.path.islink(path):
            return None
        target = os.readlink(path)
        return target if target.startswith("/") and not _is_within(target, self.root) else None

    def _find(self, path: str, *, follows: bool, changes: bool) -> str:
        """Walks the path as the kernel would. For a change, each stand-in on the way gives way to a folder."""
        names = self._real(path if path.startswith("/") else os.path.join(os.getcwd(), path)).split("/")
        here, links = self.root, 0
        while names and links < _MOST_LINKS:
            name = names.pop(0)
            if name in ("", "."):
                continue
            if name == "..":
                here = here if here == self.root else os.path.dirname(here)
                continue
            step, is_last = os.path.join(here, name), not any(names)
            if self._passes(self._real(step)):
                return "/".join([self._real(step), *names])
            # The real folder can't be listed.
            if not os.path.lexists(step) and not os.access(self._real(here), os.R_OK):
                self._stand_in(self._real(step), step)
            if real := self._stood_for(step):
                if not changes:
                    return "/".join([real, *names])
                if not is_last:
                    self._open_folder(step)
            elif os.path.islink(step) and (follows or not is_last):
                target, links = os.readlink(step), links + 1
                here = self.root if target.startswith("/") else here
                names = self._real(target).split("/") + names
                continue
            here = step
        return "/".join([here, *names])

    def _open_folder(self, path: str) -> None:
        real = self._stood_for(path)
        if not real or not os.path.isdir(real) or self._passes(real):
            return
        draft = _draft_beside(path)
        os.mkdir(draft)
        self._fill(draft, real)
        with suppress(OSError):  # another process got there first
            os.unlink(path)
            os.rename(draft, path)

    def _fill(self, folder: str, real: str) -> None:
        with suppress(OSError):
            for name in os.listdir(real):
                self._stand_in(os.path.join(real, name), os.path.join(folder, name))

    def _stand_in(self, real: str, path: str) -> None:
        with suppress(OSError):
            if os.path.lexists(real):
                os.symlink(self.for_target(os.readlink(real)) if os.path.islink(real) else real, path)


def _run_tool(mirror: Mirror, stand_in: str, words: list[str]) -> None:
    """Runs one of `TOOLS`, with its paths turned to the mirror."""
    stand_in_folder, name = os.path.split(stand_in)
    if name == "vramplan-mirrored":  # for shell.bash
        print(mirror.for_writing(words[0]))
        return
    paths = [place for place, word in enumerate(words) if word and not word.startswith("-")]
    for place in paths:
        word, is_target = words[place], name in ("cp", "mv", "ln") and place == paths[-1]
        if name == "tee":
            turned = mirror.for_writing(word, keeps_content=bool({"-a", "--append"} & set(words)))
        elif name == "truncate" or (name == "cp" and is_target):
            turned = mirror.for_writing(word)
        elif name == "cp":
            turned = mirror.for_link(word) + ("/." if word.endswith("/.") else "")
            word = os.path.abspath(word)
        elif name == "ln" and not is_target:
            turned = mirror.for_target(word)
        elif name in ("mkdir", "rmdir") or word.endswith("/") or (is_target and name == "mv"):
            turned = mirror.for_folder(word)
        else:
            turned = mirror.for_entry(word)
        if word.startswith("/") or not _is_within(os.getcwd(), mirror.root):
            words[place] = turned
    search = os.pathsep.join(folder for folder in os.get_exec_path() if folder != stand_in_folder)
    os.execv(shutil.which(name, path=search) or f"/bin/{name}", [name, *words])


if __name__ == "__main__":
    this_mirror = Mirror.of_this_process()
    if this_mirror:
        _run_tool(this_mirror, sys.argv[1], sys.argv[2:])
