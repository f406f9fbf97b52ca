"""A mount namespace in which every folder is an overlay, so that the command changes only a private copy.

In a user namespace the kernel won't lay an overlay on a folder that has mounts below it. So the tree is rebuilt: such
a folder is made anew, and each thing in it is placed in turn. What can't have an overlay is mounted read-only.
"""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from calc.dryrun.sandbox import kernel, landlock
from calc.dryrun.sandbox.places import CopyBudget, nearest_entries

CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 1, 32, 0x1000, 0x4000, 0x40000
CAP_SYS_ADMIN = 21
_LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a remount must repeat. statvfs has the same bits.
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))
# Only real root may have the first, which lets a folder be renamed without a copy. Volatile spares a sync of the disk.
_OPTIONS = ("redirect_dir=on,volatile", "userxattr,volatile", "")


def enter(scratch: Path, changes: Path, shared: Path, places: Sequence[Path]) -> None:
    """For the process that is about to become the command. `shared` stays real."""
    start, view = Path.cwd(), scratch / "view"
    if not _has_mount_namespace():
        _copy_foreign(changes, places)
        _enter_user_namespace()
    _mount(None, Path("/"), MS_REC | MS_PRIVATE)
    tree = _Tree(scratch, changes, view, places)
    view.mkdir()
    _mount(changes, view, MS_BIND)
    tree.place(Path("/"))
    if any(start.is_relative_to(folder) for folder in tree.without_overlay):
        raise OSError("the working folder's file system takes no overlay")
    _under(view, shared).mkdir(parents=True, exist_ok=True)
    _mount(shared, _under(view, shared), MS_BIND)
    os.chroot(view)
    os.chdir(start)
    kernel.prctl(kernel.PR_CAPBSET_DROP, CAP_SYS_ADMIN)  # or root's script could take the mounts away
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    landlock.shield_other_processes()


def _has_mount_namespace() -> bool:
    """Root needs no user namespace, in which it would lose sight of other users' files."""
    try:
        kernel.call("unshare", CLONE_NEWNS)
    except OSError:
        return False
    return True


def _enter_user_namespace() -> None:
    user, group = os.geteuid(), os.getegid()
    kernel.call("unshare", CLONE_NEWUSER | CLONE_NEWNS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)


def _copy_foreign(changes: Path, places: Sequence[Path]) -> None:
    """A user namespace knows one user and one group, and its overlays can't copy what belongs to another.

    That would forbid any write below /data/users, or in a group's project. So those are copied beforehand.
    """
    budget = CopyBudget()
    writable = [place for place in places[1:] if os.access(place, os.W_OK) and not _is_kernels(place)]
    for path in (*places, *nearest_entries(places[:1]), *nearest_entries(writable)):
        with suppress(OSError):
            status = path.lstat()
            is_foreign = (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
            if _is_kernels(path) or not (path in places or (is_foreign and os.access(path, os.W_OK))):
                continue
            copy = _under(changes, path)
            if stat.S_ISDIR(status.st_mode):
                copy.mkdir(parents=True, exist_ok=True)
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            if is_foreign and budget.takes(status):
                _copy(path, copy)


def _is_kernels(path: Path) -> bool:
    return any(map(path.is_relative_to, _KERNEL_FOLDERS)) and not path.is_relative_to("/dev/shm")


def _copy(source: Path, target: Path) -> None:
    try:
        shutil.copy2(source, target)
    except OSError:
        target.unlink(missing_ok=True)  # Otherwise the command would take a partial copy for the whole file.
        raise


def _under(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def _mount(source: Path | None, target: Path, flags: int, kind: bytes | None = None, options: str = "") -> None:
    kernel.call("mount", source and bytes(source), bytes(target), kind, flags, options.encode() or None)


def _make_read_only(target: Path) -> None:
    _mount(None, target, MS_REMOUNT | MS_BIND | MS_RDONLY | (os.statvfs(target).f_flag & _LOCKED_FLAGS))


def _mount_points() -> dict[Path, str]:
    """Each with the type of its file system."""
    points = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        path = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), line.split(b" ")[4])
        points[Path(os.fsdecode(path))] = line.partition(b" - ")[2].split()[0].decode()
    return points


class _Tree:
    def __init__(self, scratch: Path, changes: Path, view: Path, places: Sequence[Path]) -> None:
        self._scratch, self._changes, self._view = scratch, changes, view
        self._mounts = _mount_points()
        self._above_mounts = {parent for point in self._mounts for parent in point.parents}
        self._known = {part for path in (*self._mounts, *places) for part in (path, *path.parents)} - {Path("/")}
        self._budget = CopyBudget()
        self._options = self._working_options()
        self.without_overlay: list[Path] = []

    def _working_options(self) -> str:
        """Some file systems take the mount, and then can't record that a folder was deleted and made again."""
        failure = OSError()
        for options in _OPTIONS:
            trial = Path(tempfile.mkdtemp(dir=self._scratch))
            for name in ("lower/folder/old", "upper", "merged"):
                (trial / name).mkdir(parents=True)
            try:
                self._overlay(trial / "lower", trial / "upper", trial / "merged", options)
                shutil.rmtree(trial / "merged/folder")
                (trial / "merged/folder/old").mkdir(parents=True)
            except OSError as error:
                failure = error
            else:
                return options
        raise failure

    def _overlay(self, lower: Path, upper: Path, target: Path, options: str) -> None:
        """The layers go by descriptor, since a comma or a colon in a name would split the options."""
        folders = {"lowerdir": lower, "upperdir": upper, "workdir": Path(tempfile.mkdtemp(dir=self._scratch))}
        opened = {}
        try:
            for name, folder in folders.items():
                opened[name] = os.open(folder, os.O_PATH)
            layers = [f"{name}=/proc/self/fd/{number}" for name, number in opened.items()]
            _mount(Path("overlay"), target, 0, b"overlay", ",".join(filter(None, (*layers, options))))
        finally:
            for number in opened.values():
                os.close(number)

    def place(self, path: Path) -> None:
        copy, target = _under(self._changes, path), _under(self._view, path)
        try:
            status = path.lstat()
        except OSError:  # The path has gone, or this user may not see it.
            return
        if stat.S_ISLNK(status.st_mode):
            copy.symlink_to(path.readlink())
        elif stat.S_ISREG(status.st_mode):
            self._place_file(path, status)
        elif stat.S_ISDIR(status.st_mode):
            copy.mkdir(parents=True, exist_ok=True)
            copy.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
            if path in _KERNEL_FOLDERS:
                self._place_kernels(path)
            elif path in self._above_mounts or self._mounts.get(path) == "autofs":
                for child in self._children(path):
                    self.place(child)
            else:
                try:
                    self._overlay(path, copy, target, self._options)
                except OSError:
                    self.without_overlay.append(path)
                    self._bind_read_only(path)

    def _children(self, folder: Path) -> set[Path]:
        """A folder that can't be listed may still be passed through. Each name in an automounter's would be mounted."""
        children = {path for path in self._known if path.parent == folder}
        if self._mounts.get(folder) != "autofs":
            with suppress(OSError):
                children.update(folder.iterdir())
        return children

    def _place_file(self, path: Path, status: os.stat_result) -> None:
        copy = _under(self._changes, path)
        if not copy.exists() and self._budget.takes(status):
            with suppress(OSError):
                _copy(path, copy)
        if not copy.exists():
            copy.touch()
            self._bind_read_only(path)

    def _bind_read_only(self, path: Path) -> None:
        target = _under(self._view, path)
        try:
            _mount(path, target, MS_BIND)
        except OSError:  # The command then does not see this path at all.
            return
        _make_read_only(target)

    def _place_kernels(self, folder: Path) -> None:
        _mount(folder, _under(self._view, folder), MS_BIND | MS_REC)
        if folder == Path("/dev"):  # Devices can still be written, but /dev also holds files, as in /dev/shm.
            _make_read_only(_under(self._view, folder))
            for point in {Path("/dev/shm"), *self._mounts} - {folder}:
                is_special = self._mounts.get(point) in ("devpts", "mqueue") or point.is_symlink()
                is_outermost = point.is_relative_to(folder) and not any(
                    parent in self._mounts for parent in point.parents if parent not in (folder, folder.parent)
                )
                if is_outermost and not is_special and point.is_dir():
                    _under(self._changes, point).mkdir(parents=True, exist_ok=True)
                    _mount(_under(self._changes, point), _under(self._view, point), MS_BIND)
                    self.place(point)
