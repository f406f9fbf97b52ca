"""Closes what Landlock leaves open: modes, owners, times and attributes, and before Linux 6.2 a file's length.

A filter can't see paths. So these calls succeed and do nothing, for the command's own files too, and `cp -p` goes on.
"""

import ctypes
import errno
import os
import platform
import struct
from typing import NamedTuple

from calc.dryrun.sandbox import kernel


class _Calls(NamedTuple):
    architecture: int  # AUDIT_ARCH_*, from linux/audit.h
    metadata: tuple[int, ...]  # each kind of chmod, chown, utime, setxattr and removexattr
    ioctl: int
    truncate: int
    opens: dict[int, int]  # open and openat, each with the place of its flags


# From asm/unistd_64.h and asm-generic/unistd.h.
_CALLS = {
    "x86_64": _Calls(
        0xC000003E,
        (90, 91, 268, 92, 93, 94, 260, 132, 235, 261, 280, 188, 189, 190, 197, 198, 199),
        16,
        76,
        {2: 1, 257: 2},
    ),
    "aarch64": _Calls(0xC00000B7, (52, 53, 54, 55, 88, 5, 6, 7, 14, 15, 16), 29, 45, {56: 2}),
}
_NEWER_METADATA = (452, 463, 466, 469)  # fchmodat2, setxattrat, removexattrat and file_setattr, on every architecture
_IO_URING_SETUP, _OPENAT2 = 425, 437  # Their requests are in memory, which a filter can't read.
_X32_BIT = 0x40000000
_CHATTR = (0x40086602, 0x401C5820)  # FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR

# Classic BPF, from linux/bpf_common.h and linux/seccomp.h.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_MODE_FILTER = 2


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _answer(number: int, error: int) -> list[bytes]:
    return [_step(_IF_EQUAL, number, 0, 1), _step(_RETURN, _ERRNO | error)]


def _deny_by_argument(number: int, place: int, mask: int, values: tuple[int, ...]) -> list[bytes]:
    body = [_step(_LOAD, _ARGUMENTS + 8 * place), _step(_AND, mask)]
    for value in values:
        body += _answer(value, errno.EACCES)
    body.append(_step(_RETURN, _ALLOW))
    return [_step(_IF_EQUAL, number, 0, len(body)), *body]


def keep_metadata(*, and_lengths: bool) -> None:
    calls = _CALLS.get(platform.machine())
    if calls is None or struct.calcsize("P") != 8:
        raise OSError(f"no filter for the system calls of {platform.machine()}")
    unknown = _step(_RETURN, _ERRNO | errno.ENOSYS)
    steps = [_step(_LOAD, _ARCHITECTURE), _step(_IF_EQUAL, calls.architecture, 1, 0), unknown]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32_BIT, 0, 1), unknown]
    for number in (*calls.metadata, *_NEWER_METADATA):
        steps += _answer(number, 0)
    steps += _answer(_IO_URING_SETUP, errno.ENOSYS)
    steps += _deny_by_argument(calls.ioctl, 1, 0xFFFFFFFF, _CHATTR)
    if and_lengths:
        steps += _answer(calls.truncate, errno.EACCES) + _answer(_OPENAT2, errno.ENOSYS)
        # O_TRUNC also empties a file that is not opened for writing, which is all that Landlock would look at.
        without_writing = (os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | os.O_ACCMODE)
        for number, place in calls.opens.items():
            steps += _deny_by_argument(number, place, os.O_TRUNC | os.O_ACCMODE, without_writing)
    steps.append(_step(_RETURN, _ALLOW))
    program = ctypes.create_string_buffer(b"".join(steps))
    kernel.prctl(kernel.PR_SET_SECCOMP, _MODE_FILTER, struct.pack("HP", len(steps), ctypes.addressof(program)))
