"""A command's process and all that it has started, also those that it left in the background."""

import os
import subprocess
import sys
from contextlib import suppress

import psutil


class Family:
    """On Linux the keeper adopts every orphan, so none is missed. Elsewhere the command's session tells."""

    def __init__(self, first: subprocess.Popen[bytes]) -> None:
        self.first = first
        self._members = {psutil.Process(first.pid): None}  # the oldest first

    def living(self) -> list[psutil.Process]:
        """Asked until two looks agree that none is left, since one may start another as it ends."""
        return self._look() or self._look()

    def _look(self) -> list[psutil.Process]:
        self.first.poll()
        self._members |= dict.fromkeys(psutil.Process().children(recursive=True))
        if sys.platform != "linux":
            for process in psutil.process_iter():
                with suppress(psutil.Error, OSError):
                    in_session = sys.platform != "win32" and os.getsid(process.pid) == self.first.pid
                    if in_session or process.ppid() in {member.pid for member in self._members}:
                        self._members[process] = None
        self._members = {member: None for member in self._members if self._is_alive(member)}
        return list(self._members)

    def _is_alive(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return True
            if process.pid != self.first.pid:  # An adopted process stays a zombie until it is waited for.
                process.wait(0)
        return False

    def kill(self) -> None:
        """A shell goes before its children, so that it can't start the next command."""
        killed: set[psutil.Process] = set()
        while members := [member for member in self.living() if member not in killed]:
            for member in members:
                with suppress(psutil.Error):
                    member.kill()
            killed.update(members)
        self.first.wait()
        psutil.wait_procs(list(killed), timeout=5)
