"""Landlock forbids every write outside a few folders, and needs no namespace.

It can only forbid. So that an ordinary script still runs, the command starts in a mirror of the file system, which is
in one of those folders (`inside/mirror.py`).
"""

import os
import shlex
import struct
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from calc.dryrun.sandbox import kernel, seccomp
from calc.dryrun.sandbox.inside import mirror as mirror_module
from calc.dryrun.sandbox.inside.mirror import Mirror
from calc.dryrun.sandbox.places import CopyBudget, nearest_entries

# From linux/landlock.h. The calls have the same numbers on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_RULE_PATH_BENEATH = 1
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_SCOPE_SIGNAL = 1 << 1
_REFER_ABI, _TRUNCATE_ABI, _SCOPE_ABI = 2, 3, 6

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts")
_FOLDER_VARIABLES = ("PWD", "TMPDIR", "HOME", "HF_HOME", "TORCH_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")
_LONGEST_TEMPORARY_FOLDER = 75  # A socket's path holds 107 bytes, and multiprocessing adds 32 to the folder's.


def abi() -> int:
    return kernel.call("syscall", _CREATE_RULESET, None, 0, 1)


def variables_in(mirror: Mirror, scratch: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """The command's variables, with its folders turned to the mirror."""
    variables = {**environment, "TMPDIR": environment.get("TMPDIR") or "/tmp", "PWD": str(Path.cwd())}
    for name, value in variables.items():
        if name in _FOLDER_VARIABLES or name.endswith(("_CACHE", "_CACHE_DIR")):
            variables[name] = mirror.for_target(value)
    if len(variables["TMPDIR"]) > _LONGEST_TEMPORARY_FOLDER:
        variables["TMPDIR"] = tempfile.mkdtemp(prefix="", dir=scratch)
    variables["PATH"] = f"{_file_tools(scratch)}{os.pathsep}{environment.get('PATH', os.defpath)}"
    variables["HF_HUB_DISABLE_XET"] = "1"  # Xet writes from Rust, which the mirror can't redirect.
    variables["UV_NO_CACHE"] = "1"  # uv does too, and won't start if it can't lock its cache.
    return variables | mirror.variables()


def _file_tools(scratch: Path) -> Path:
    """Stand-ins for mkdir and its like, which turn their arguments to the mirror and then run the real program."""
    folder = scratch / "bin"
    folder.mkdir()
    for name in mirror_module.TOOLS:
        words = shlex.join([sys.executable, "-IS", mirror_module.__file__, str(folder / name)])
        (folder / name).write_text(f'#!/bin/sh\nexec {words} "$@"\n', encoding="utf-8")
        (folder / name).chmod(0o700)
    return folder


def enter(mirror: Mirror, variables: Mapping[str, str], version: int) -> None:
    """For the process that is about to become the command. `version` is the ABI to use."""
    file_rights = _WRITE_FILE | (_TRUNCATE if version >= _TRUNCATE_ABI else 0)
    rights = file_rights | _REMOVE_AND_MAKE | (_REFER if version >= _REFER_ABI else 0)
    ruleset = _ruleset(rights, _SCOPE_SIGNAL if version >= _SCOPE_ABI else 0)
    for folder in mirror.writable:
        _allow(ruleset, Path(folder), rights)
    for device in filter(Path.exists, map(Path, _DEVICES)):
        _allow(ruleset, device, file_rights)
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    kernel.call("syscall", _RESTRICT_SELF, ruleset, 0)
    _fill(mirror, variables)
    os.chdir(variables["PWD"])
    seccomp.keep_metadata(and_lengths=version < _TRUNCATE_ABI)


def _fill(mirror: Mirror, variables: Mapping[str, str]) -> None:
    """For programs that don't know of the mirror, such as a shell that opens a log."""
    mirror.fill_root()
    for value in variables.values():
        if value.startswith(mirror.root):
            mirror.for_folder(value)
    budget = CopyBudget()
    for path in nearest_entries([Path.cwd()]):
        with suppress(OSError):
            if budget.takes(path.lstat()):
                copy = Path(mirror.for_writing(str(path)))
                # The script's `chmod +x` will do nothing, so it is done here.
                if path.suffix == ".sh" and not copy.is_symlink():
                    copy.chmod(0o700)
            elif path.is_dir() and not path.is_symlink() and not (path / "pyvenv.cfg").exists():
                mirror.for_folder(str(path))


def shield_other_processes() -> None:
    """Where the kernel can, the command neither signals the user's processes nor reaches files through their /proc."""
    with suppress(OSError):
        kernel.call("syscall", _RESTRICT_SELF, _ruleset(0, _SCOPE_SIGNAL), 0)


def _ruleset(rights: int, scopes: int) -> int:
    attributes = struct.pack("QQQ", rights, 0, scopes)  # An older kernel accepts a longer struct whose end is zeros.
    return kernel.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)


def _allow(ruleset: int, path: Path, rights: int) -> None:
    opened = os.open(path, os.O_PATH)
    kernel.call("syscall", _ADD_RULE, ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", rights, opened), 0)
    os.close(opened)
