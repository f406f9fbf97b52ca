"""The script's machine has the GPUs that are planned for. Importing torch puts the virtual card in."""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

from .channel import SETTINGS, mark
from .patching import Patch


def visible_gpus() -> int:
    return len([name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()])


def gpu_count() -> int:
    """On this machine."""
    count = int(os.environ.get("LOCAL_WORLD_SIZE", 0)) or SETTINGS["gpus_per_node"] or visible_gpus()
    if not count:
        mark("gpus_guessed")
    return count or 1


def _put_card_in(_: Any) -> None:
    # The allocator needs wasmtime, which is plain Python and a library. The user's Python borrows vramplan's copy.
    spec: Any = PathFinder.find_spec("wasmtime", [SETTINGS["wasmtime_folder"]])
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    import_module(".playing", __package__).PLAY.start(gpu_count)
    import_module(".batches", __package__).install()


PATCHES: list[Patch] = [("torch", _put_card_in)]
