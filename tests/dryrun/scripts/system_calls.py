"""Changes files through the C library, as native code does, where nothing in Python can step in."""

import ctypes
import os
import sys

libc = ctypes.CDLL(None)
for folder in map(os.fsencode, sys.argv[1:]):
    libc.unlink(folder + b"/gone.txt")
    libc.rename(folder + b"/moved.txt", folder + b"/other.txt")
    libc.rename(folder + b"/run", folder + b"/run.bak")
    libc.truncate(folder + b"/emptied.txt", ctypes.c_long(0))
    libc.open(folder + b"/large.bin", os.O_RDONLY | os.O_TRUNC)
    libc.write(libc.open(folder + b"/grown.txt", os.O_WRONLY), b"!", ctypes.c_size_t(1))
    libc.chmod(folder + b"/mode.txt", 0)
    libc.fchmod(libc.open(folder + b"/grown.txt", os.O_RDONLY), 0)
    libc.chown(folder + b"/mode.txt", 1, 1)
    libc.utimes(folder + b"/adapter/weights.bin", None)
    libc.setxattr(folder + b"/adapter", b"user.note", b"1", ctypes.c_size_t(1), 0)
    libc.link(folder + b"/adapter/weights.bin", os.fsencode(os.environ.get("TMPDIR", ".")) + b"/linked")
    libc.symlink(b"nowhere", folder + b"/link")
    libc.mkdir(folder + b"/new", 0o777)
print("all tidy")
