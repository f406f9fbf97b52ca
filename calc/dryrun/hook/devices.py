"""The script's machine has the GPUs that are planned for. Importing torch puts the virtual card in."""

import os
import sys
import traceback
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

from ...card.places import is_ours, is_script
from .channel import SETTINGS, mark
from .patching import Patch


def visible_gpus() -> int:
    return len([name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()])


def stated_count() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 0)) or SETTINGS["gpus_per_node"] or visible_gpus()


def gpu_count() -> int:
    """On this machine, for one who decides by it how many to use."""
    if not stated_count():
        mark("gpus_guessed")
    return stated_count() or 1


def _device_count() -> int:
    """Libraries also ask in passing."""
    caller = next(frame for frame, _ in traceback.walk_stack(sys._getframe()) if not is_ours(frame))
    counts_ranks = caller.f_code.co_name == "determine_local_world_size"  # torchrun's --nproc-per-node gpu
    return gpu_count() if is_script(caller) or counts_ranks else stated_count() or 1


def _put_card_in(_: Any) -> None:
    # The allocator needs wasmtime, which is plain Python and a library. The user's Python borrows vramplan's copy.
    spec: Any = PathFinder.find_spec("wasmtime", [SETTINGS["wasmtime_folder"]])
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    import_module(".playing", __package__).PLAY.start(_device_count)
    import_module(".batches", __package__).install()


PATCHES: list[Patch] = [("torch", _put_card_in)]
