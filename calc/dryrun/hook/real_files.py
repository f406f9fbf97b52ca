"""With --allow-writes, no weights or made-up values may reach a file, where they would take the place of real ones.

To skip the save would let the script go on to delete what it believes it has saved. So the run stops before it.
"""

import io
import os
import pickle
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import torch

from ...card.places import is_script
from ...card.replacing import wrap
from ...card.storages import assumption_in, is_plain
from ...record.hollow import is_hollow
from ..sandbox.inside import redirects
from .channel import FOLDER, SETTINGS, refuse
from .guards import WEIGHTS
from .playing import PLAY

_ARRAYS = (*WEIGHTS, ".pkl", ".pickle", ".joblib", ".tar", ".npy")


class _Seen:
    has_model = False  # Its weights may be real numbers, but they are not the trained ones.
    has_made_up_list = False


def stop(act: str = "save weights") -> NoReturn:
    if PLAY.card.timeline.steps or PLAY.trainer:
        PLAY.cut_short(f"it was about to {act}, and --allow-writes would have made that real")
    refuse(
        f"The script is about to {act}, and a dry run has none of the real ones. With --allow-writes a save would be "
        "real, so the run was stopped before it. Drop --allow-writes, or have the script skip that."
    )


def stop_before_weights(saved: Any) -> None:
    """Scripts also save their tokenised rows as tensors, and those are real."""
    if not SETTINGS["allow_writes"]:
        return
    for tensor in _tensors_within(saved):
        if _is_made_up(tensor) or tensor.is_cuda or (_Seen.has_model and tensor.is_floating_point()):
            stop()


def _is_made_up(tensor: Any) -> bool:
    return not is_plain(tensor) or is_hollow(tensor) or bool(assumption_in(tensor))


def _tensors_within(saved: Any) -> list[Any]:
    found = []

    class Finder(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                found.append(value)
            # A save by another pickler, such as dill's, may take what this one can't.
            return 0 if isinstance(value, torch.Tensor | type) or type(value).__name__ == "function" else None

    with suppress(Exception):  # The save itself will fail likewise.
        Finder(io.BytesIO()).dump(saved)
    return found


def guard_torch(_: Any) -> None:
    @wrap(torch, "save")
    def save(usual: Any, obj: Any, f: Any, *arguments: Any, **keywords: Any) -> None:
        stop_before_weights(obj)
        usual(obj, redirects.turned(f, "writing", keeps_content=False), *arguments, **keywords)

    if SETTINGS["allow_writes"]:
        torch.nn.modules.module.register_module_parameter_registration_hook(_see_model)
        sys.addaudithook(_stop_before_opening)
        _guard_values()


def _see_model(*_: Any) -> None:
    _Seen.has_model = True


def _stop_before_opening(event: str, details: tuple[Any, ...]) -> None:
    """A file that is opened for a save is emptied before the save is called."""
    if event != "open" or isinstance(details[0], int) or not details[2] & (os.O_WRONLY | os.O_RDWR):
        return
    file = Path(os.fsdecode(details[0]))
    if file.is_relative_to(FOLDER) or file.is_char_device() or "__pycache__" in file.parts:
        return
    if _Seen.has_model and file.name.endswith(_ARRAYS):
        stop()
    if _Seen.has_made_up_list and not _is_importing_library():
        stop("write a file after reading the model's values")


def _is_importing_library() -> bool:
    """What a library writes as it is loaded holds none of the script's values."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_script(frame):
            return False
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
    return False


def _guard_values() -> None:
    @wrap(pickle, "dump")
    def dump(usual: Any, obj: Any, *arguments: Any, **keywords: Any) -> None:
        stop_before_weights(obj)
        usual(obj, *arguments, **keywords)

    @wrap(torch.Tensor, "numpy")
    def numpy(usual: Any, self: Any, **keywords: Any) -> Any:
        if self.dim() and _is_made_up(self):  # Native code can write an array to a file, and we would not see it.
            stop("make an array of the model's values")
        return usual(self, **keywords)

    @wrap(torch.Tensor, "tolist")
    def tolist(usual: Any, self: Any) -> Any:
        if self.dim() and _is_made_up(self):
            _Seen.has_made_up_list = True
        return usual(self)

    for owner, name in (
        (torch.jit, "save"),
        (torch.jit.ScriptModule, "save"),
        (torch.jit.RecursiveScriptModule, "save"),
    ):
        setattr(owner, name, lambda *_, **__: stop())
