"""nvidia-smi and NVML tell of the virtual cards, and never of a real one that the machine may have."""

import os
import subprocess
import sys
from types import SimpleNamespace
from typing import Any

from ...card.replacing import always, nothing, replace, wrap
from .channel import FOLDER, SETTINGS
from .devices import gpu_count, stated_count
from .patching import Patch

GPU = SETTINGS["gpu"]
_USED = FOLDER / "used_bytes"  # by each card, as the script last started nvidia-smi


def _used_bytes() -> list[int]:
    used = [0] * (stated_count() or 1)
    play = getattr(sys.modules.get(f"{__package__}.playing"), "PLAY", None)
    if play:
        for index in play.card.ledgers:
            used[index] = play.card.used_bytes(index)
    return used


def install() -> None:
    def tell_use(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        words = [word for word in (*arguments, keywords.get("args")) if isinstance(word, str | list | tuple)]
        if "nvidia-smi" in str(words):
            _USED.write_text(" ".join(map(str, _used_bytes())))
        return usual(*arguments, **keywords)

    wrap(subprocess.Popen, "__init__")(tell_use)
    wrap(os, "system")(tell_use)


def nvidia_smi() -> None:
    """The command's own nvidia-smi runs this."""
    options = dict(word.partition("=")[::2] for word in sys.argv[1:])
    asked = options.get("--query-gpu", "").replace(" ", "").split(",")
    lists = bool(options.keys() & {"-L", "--list-gpus"})
    count = gpu_count() if lists or asked in (["count"], ["index"], ["name"]) else stated_count() or 1
    used = dict(enumerate(map(int, _USED.read_text().split()))) if _USED.exists() else {}
    cards = [_fields(index, count, used.get(index, 0)) for index in range(count)]
    if lists:
        print("\n".join("GPU {index}: {name} (UUID: {uuid})".format_map(card) for card in cards))
    elif "--query-gpu" in options:
        style = options.get("--format", "")
        if "noheader" not in style:
            print(", ".join(asked))
        for card in cards:
            line = ", ".join(str(card.get(name.removeprefix("gpu_"), "[N/A]")) for name in asked)
            print(line.replace(" MiB", "").replace(" %", "") if "nounits" in style else line)
    else:
        for card in cards:
            print(f"{card['index']}  {card['name']} (virtual)  {card['memory.used']} / {card['memory.total']}")


def _fields(index: int, count: int, used: int) -> dict[str, Any]:
    sizes = {"total": GPU["memory_bytes"], "used": used, "free": GPU["memory_bytes"] - used}
    fields = {"index": index, "count": count, "name": GPU["name"], "uuid": f"GPU-{index}", "utilization.gpu": "0 %"}
    fields["compute_cap"] = "{}.{}".format(*GPU["capability"])
    return fields | {f"memory.{name}": f"{size >> 20} MiB" for name, size in sizes.items()}


def _nvml(nvml: Any) -> None:
    """A card's handle is its index."""

    def memory(index: int, *_: Any, **__: Any) -> Any:
        used = _used_bytes()[index]
        return SimpleNamespace(total=GPU["memory_bytes"], used=used, free=GPU["memory_bytes"] - used, reserved=0)

    def unsupported(*_: Any) -> None:
        raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)

    replace(
        nvml,
        _nvmlGetFunctionPointer=unsupported,  # Every other call goes through this.
        nvmlInit=nothing,
        nvmlInitWithFlags=nothing,
        nvmlShutdown=nothing,
        nvmlDeviceGetCount=lambda: stated_count() or 1,
        nvmlDeviceGetHandleByIndex=int,
        nvmlDeviceGetName=always(GPU["name"]),
        nvmlDeviceGetMemoryInfo=memory,
        nvmlDeviceGetCudaComputeCapability=always(tuple(GPU["capability"])),
        nvmlDeviceGetUtilizationRates=always(SimpleNamespace(gpu=0, memory=0)),
        nvmlDeviceGetComputeRunningProcesses=lambda index: [
            SimpleNamespace(pid=os.getpid(), usedGpuMemory=memory(index).used)
        ],
    )


def _host_ram(psutil: Any) -> None:
    """A device map is laid out for the planned machine. All else that asks will really use this one's RAM."""
    usual = psutil.virtual_memory

    def virtual_memory() -> Any:
        is_planned = SETTINGS["host_ram_bytes"] and sys._getframe(1).f_code.co_name == "get_max_memory"
        return usual()._replace(available=SETTINGS["host_ram_bytes"]) if is_planned else usual()

    psutil.virtual_memory = virtual_memory


PATCHES: list[Patch] = [("pynvml", _nvml), ("py3nvml.py3nvml", _nvml), ("psutil", _host_ram)]
