"""The folder through which a dry run and its hook speak. calc/dryrun/running.py is the other end."""

import ctypes
import faulthandler
import json
import mmap
import os
import signal
import sys
import time
import traceback
from enum import Enum
from pathlib import Path
from typing import Any, NoReturn

from ...card.places import LIBRARIES, innermost

FOLDER = Path(os.environ["VRAMPLAN_DRY_RUN"])
SETTINGS = json.loads((FOLDER / "settings.json").read_text(encoding="utf-8"))
_ABANDONED_SECONDS = 10


def _place(frames: Any) -> str:
    file, line = innermost(frames)
    return f"{file}, line {line}" if file else ""


def versions() -> dict[str, str]:
    return {name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules}


def uncaught_error() -> BaseException | None:
    """A script's own excepthook hides ours, and Python keeps the error either way."""
    return getattr(sys, "last_value", None)


def record_faults() -> None:
    """A script may send its output anywhere, so its error and the place where it hangs go to the folder too."""
    usual = sys.excepthook

    def record(kind: Any, error: Any, trace: Any) -> None:
        text = traceback.format_exception_only(kind, error)[-1].strip()
        _write("error.json", {"text": text, "place": _place(traceback.walk_tb(trace))})
        usual(kind, error, trace)

    sys.excepthook = record
    stack = os.open(FOLDER / f"{time.time():.6f}.stack", os.O_WRONLY | os.O_CREAT)
    faulthandler.dump_traceback_later(max(SETTINGS["deadline"] - time.time(), 0.01), file=stack)


def show_presence() -> None:
    """The dry run looks for this mapping. A fork keeps it and an exec drops it, just as they do the hook."""
    with (FOLDER / "settings.json").open("rb") as settings:
        mapping = mmap.mmap(settings.fileno(), 0, access=mmap.ACCESS_READ)
    # It must outlast the interpreter's teardown, which takes a while once torch is loaded.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(mapping))


def mark(name: str) -> None:
    """A fact that any of the command's processes may find."""
    (FOLDER / f"{name}.mark").touch()


def is_marked(name: str) -> bool:
    return (FOLDER / f"{name}.mark").exists()


def refuse(reason: str) -> NoReturn:
    _end({"refusal": reason, "place": _place(reversed(list(traceback.walk_stack(sys._getframe()))))})


def report(outcome: dict[str, Any]) -> NoReturn:
    """It holds the `recording` and the facts of the `trainer`. Either may be None."""
    _end(outcome)


def report_for_now(outcome: dict[str, Any]) -> None:
    """The answer, should this process crash or hang from here on."""
    _write("for_now.json", outcome)


def report_and_go_on(outcome: dict[str, Any]) -> None:
    """The answer, unless another program of the command needs more."""
    _write(f"{time.time():.6f}.ended.json", outcome)


def _end(outcome: dict[str, Any]) -> NoReturn:
    """Waits to be killed: if it left, a shell script would go on to what follows training."""
    sys.stdout.flush()
    _write("outcome.json", outcome)
    while FOLDER.exists() and time.time() < SETTINGS["deadline"] + _ABANDONED_SECONDS:
        time.sleep(0.1)
    if sys.platform != "win32":  # the dry run itself was killed. The command has a process group of its own.
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _write(name: str, content: dict[str, Any]) -> None:
    draft = FOLDER / f"{os.getpid()}.draft"
    draft.write_text(as_json(content), encoding="utf-8")
    draft.replace(FOLDER / name)


def as_json(content: dict[str, Any]) -> str:
    return json.dumps(content, default=_plain)


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return value.tolist() if hasattr(value, "tolist") else str(value).removeprefix("torch.")
