"""The folder through which a dry run and its hook speak. calc/dryrun/running.py is the other end."""

from __future__ import annotations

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

FOLDER = Path(os.environ["VRAMPLAN_DRY_RUN"])
SETTINGS = json.loads((FOLDER / "settings.json").read_text(encoding="utf-8"))
LIBRARIES = ("torch", "transformers", "accelerate", "peft", "trl", "datasets", "bitsandbytes", "deepspeed")
_ABANDONED_SECONDS = 10
_KEPT: list[mmap.mmap] = []
_TOOLS = ("llamafactory", "axolotl", "swift")  # These are installed packages, but they play the script's part.


def is_script(frame: Any) -> bool:
    """Whether the frame runs the user's code, and not a library's."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    file = frame.f_code.co_filename
    is_installed = "-packages" in file or file.startswith((os.path.dirname(os.__file__), "<frozen"))  # noqa: PTH120
    return package in _TOOLS or not (is_installed or package in (*LIBRARIES, __package__))


def _place(frames: Any) -> str:
    """The last line of the script among frames that run from the outermost in."""
    places = [f"{Path(frame.f_code.co_filename).name}, line {line}" for frame, line in frames if is_script(frame)]
    return places[-1] if places else ""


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
        _KEPT.append(mmap.mmap(settings.fileno(), 0, access=mmap.ACCESS_READ))


def mark(name: str) -> None:
    """A fact that any of the command's processes may find."""
    (FOLDER / f"{name}.mark").touch()


def is_marked(name: str) -> bool:
    return (FOLDER / f"{name}.mark").exists()


def refuse(reason: str) -> NoReturn:
    _end({"refusal": reason, "place": _place(reversed(list(traceback.walk_stack(sys._getframe()))))})


def report(facts: dict[str, Any]) -> NoReturn:
    _end({"report": facts})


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
    draft.write_text(json.dumps(content, default=_plain), encoding="utf-8")
    draft.replace(FOLDER / name)


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return value.tolist() if hasattr(value, "tolist") else str(value).removeprefix("torch.")
