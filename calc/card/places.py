"""Where in the user's own code something happens."""

import os
import sys
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

LIBRARIES = ("torch", "transformers", "accelerate", "peft", "trl", "datasets", "bitsandbytes", "deepspeed")
_TOOLS = ("llamafactory", "axolotl", "swift")  # These are installed packages, but they play the script's part.
_OURS = __name__.partition(".")[0]
_TYPED = ("<string>", "<stdin>")
_GENERATED_FOLDER = "unsloth_compiled_cache"  # Unsloth writes its own Trainer there, inside the project.
_STANDARD_LIBRARY = str(Path(os.__file__).parent)
_WORKING_FOLDER = Path.cwd()

_owners: dict[str, str] = {}  # by file


class Place(NamedTuple):
    file: str  # from the working folder, or else its name alone; empty where no code of the user's is running
    line: int


NOWHERE = Place("", 0)


def _owner(frame: FrameType) -> str:
    """Whose code the frame runs: the script's, a library's, or ours."""
    file = frame.f_code.co_filename
    if file in _TYPED:  # Generated code has these names too.
        return "script" if frame.f_globals.get("__name__") == "__main__" else "library"
    if file not in _owners:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_installed = "-packages" in file or file.startswith(_STANDARD_LIBRARY) or package in LIBRARIES
        is_generated = file.startswith("<") or _GENERATED_FOLDER in file
        if package == _OURS:
            _owners[file] = "ours"
        elif package in _TOOLS or not (is_installed or is_generated):
            _owners[file] = "script"
        else:
            _owners[file] = "library"
    return _owners[file]


def is_script(frame: FrameType) -> bool:
    return _owner(frame) == "script"


def is_ours(frame: FrameType) -> bool:
    return _owner(frame) == "ours"


@cache
def _short_path(file: str) -> str:
    """A recording may be shared, so it names no folder outside the project."""
    path = _WORKING_FOLDER / file
    return path.relative_to(_WORKING_FOLDER).as_posix() if path.is_relative_to(_WORKING_FOLDER) else path.name


def place_of(frame: FrameType, line: int) -> Place:
    return Place(_short_path(frame.f_code.co_filename), line)


def place_in_file(file: str, line: int) -> Place | None:
    """For a frame of which only a traceback's text is left. It is None unless the file is the script's own."""
    is_library = "-packages" in file or file.startswith((_STANDARD_LIBRARY, "<"))
    return None if is_library else Place(_short_path(file), line)


def innermost(frames: Any) -> Place:
    """The script's last line among frames, with their lines, that run from the outermost in."""
    places = [place_of(frame, line) for frame, line in frames if is_script(frame)]
    return places[-1] if places else NOWHERE


def here() -> Place:
    return here_and_within()[0]


def here_and_within() -> tuple[Place, str]:
    """The script's innermost line, and the name of the innermost function that is not ours."""
    frame: FrameType | None = sys._getframe(1)
    within = ""
    while frame:
        owner = _owner(frame)
        if owner != "ours" and not within:
            within = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        if owner == "script":
            return place_of(frame, frame.f_lineno), within
        frame = frame.f_back
    return NOWHERE, within
