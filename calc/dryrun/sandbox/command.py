"""A command in the sandbox, as vramplan sees it. `keeper.py` is the other end."""

import json
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from calc.errors import InputError, quoted

PROTECTIONS = ("overlay", "landlock")  # They are tried in this order.
NEWEST_LANDLOCK = 6  # No later ABI has anything that we use.
# In isolation, so that no module of the user's project is taken for one of ours.
_KEEPER = "import json, sys; sys.path[:] = json.loads(input()); from calc.dryrun.sandbox.keeper import main; main()"


class Sandboxed:
    """When the block ends, so does every process of the command's, and its changes are dropped."""

    folder: Path  # the command's writes here are real, so it can answer through it
    protection: str | None = None
    status: int | None = None  # of the command's first process, once that has ended

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        self._living: list[psutil.Process] = []
        self._mirror = None
        self._cleanup.enter_context(_signals_as_exits())
        folder = tempfile.TemporaryDirectory(prefix=".vramplan-", ignore_cleanup_errors=True)
        self.folder = Path(self._cleanup.enter_context(folder)).resolve()
        self._printed = self._cleanup.enter_context((self.folder / "printed").open("w+b"))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, command: Sequence[str], environment: Mapping[str, str], *, allow_writes: bool) -> None:
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-c", _KEEPER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self._cleanup.callback(self._stop)
        request = {"command": list(command), "environment": dict(environment), "shared": str(self.folder)}
        request |= {"output": self._printed.name}
        protections = {"protections": None if allow_writes else PROTECTIONS, "newest_landlock": NEWEST_LANDLOCK}
        modules = [str(Path(__file__).parents[3]), *filter(None, sys.path)]
        answer = self._ask(f"{json.dumps(modules)}\n{json.dumps(request | protections)}")
        if "unprotected" in answer:
            raise InputError(
                f"This system can't keep the command's changes from your files ({answer['unprotected']}), so it was "
                "not run. With --allow-writes it runs, and whatever it writes or deletes is real."
            )
        if "error" in answer:
            hint = "Give the command as you would type it, as in: vramplan dry-run -- python train.py"
            raise InputError(f"{quoted(command[0])} can't be run: {answer['error']}. {hint}")
        self.protection, self._mirror = answer["protection"], answer["mirror"]

    def living(self) -> list[psutil.Process]:
        answer = self._ask("")
        self._living, self.status = [], answer["status"]
        for pid in answer["living"]:
            with suppress(psutil.Error):
                self._living.append(psutil.Process(pid))
        if answer["living"] and not self._living:  # A process may have started another as it ended.
            return self.living()
        return self._living

    def printed(self) -> bytes:
        """What the command has printed since the last call."""
        return self._printed.read()

    def with_real_paths(self, text: str) -> str:
        """Under Landlock the command knows its files by their paths in the mirror."""
        return text.replace(self._mirror, "") if self._mirror else text

    def _ask(self, line: str) -> dict[str, Any]:
        assert self._keeper.stdin and self._keeper.stdout
        with suppress(OSError):
            self._keeper.stdin.write(line.encode() + b"\n")
            self._keeper.stdin.flush()
        answer = self._keeper.stdout.readline()
        if not answer:
            raise InputError("The process that watches the command was ended, so the command was stopped too.")
        return json.loads(answer)

    def _stop(self) -> None:
        self._keeper.communicate()
        for process in self._living:  # A process is left here only if the keeper itself was killed.
            with suppress(psutil.Error):
                for member in (process, *process.children(recursive=True)):
                    member.kill()


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """So that the command has gone by the time that we have. A signal that is ignored, as under nohup, stays so."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if is_main_thread and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
