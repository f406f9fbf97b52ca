"""accelerate's own device map, for GPUs that this machine need not have."""

from typing import Any
from unittest import mock

import torch
from accelerate.utils import compute_module_sizes, modeling

from calc.trace.building import build_model, find_stacks

_ROUNDS = 8


def device_map(
    config: dict[str, Any],
    dtype: str,
    quantised: dict[str, int],
    only_on_gpu: bool,
    limits: dict[str, int],
    caches: dict[str, int],
) -> list[list[Any]]:
    """Module, device and bytes. accelerate counts only weights, so limits are lowered until `caches` fit too.

    With `only_on_gpu`, what is offloaded stays unquantised.
    """
    model = build_model(config, dtype)
    originals = {name: _swap(model, name, _of_size(size)) for name, size in quantised.items()}
    whole = {name for module in model.modules() for name in getattr(module, "_no_split_modules", None) or ()}
    whole |= {type(block).__name__ for stack in find_stacks(model) for block in stack.blocks}
    gpus = [device for device in limits if device.isdigit()]
    reserved = dict.fromkeys(gpus, 0)
    for _ in range(_ROUNDS):
        lowered = {device: max(limit - reserved.get(device, 0), 0) for device, limit in limits.items()}
        homes = _by_layer(model, _infer(model, lowered, whole), whole)
        main = next((device for device in homes.values() if device in gpus), gpus[0])
        needed = dict.fromkeys(gpus, 0)
        for block, size in caches.items():
            needed[homes[block] if homes.get(block) in gpus else main] += size
        offloaded = tuple(f"{module}." for module, device in homes.items() if device not in gpus)
        restored = [name for name in originals if only_on_gpu and name.startswith(offloaded)]
        for name in restored:
            _swap(model, name, originals.pop(name))
        if not restored and all(needed[device] <= reserved[device] for device in gpus):
            break
        reserved = {device: max(reserved[device], needed[device]) for device in gpus}
    sizes = compute_module_sizes(model)
    return [[module, device, sizes.get(module, 0)] for module, device in homes.items()]


def _of_size(size: int) -> Any:
    return torch.nn.Parameter(torch.empty(size, dtype=torch.uint8, device="meta"), requires_grad=False)


def _swap(model: Any, name: str, parameter: Any) -> Any:
    owner, _, leaf = name.rpartition(".")
    parameters = model.get_submodule(owner)._parameters
    earlier, parameters[leaf] = parameters[leaf], parameter
    return earlier


def _infer(model: Any, limits: dict[str, int], whole: set[str]) -> dict[str, Any]:
    ordered = {int(device) if device.isdigit() else device: limit for device, limit in limits.items()}
    # accelerate would compare the limits with this machine's own GPUs.
    with mock.patch.object(modeling, "get_max_memory", lambda _: dict(ordered)):
        return modeling.infer_auto_device_map(model, ordered, no_split_module_classes=sorted(whole))


def _by_layer(model: Any, merged: dict[str, Any], whole: set[str]) -> dict[str, str]:
    """accelerate names a whole subtree where it can. This opens those up to single blocks, in the model's order."""
    homes: dict[str, str] = {}

    def visit(module: Any, path: str, device: Any) -> None:
        device = merged.get(path, device)
        has_blocks = type(module).__name__ not in whole and any(type(m).__name__ in whole for m in module.modules())
        if device is not None and not has_blocks:
            homes[path] = str(device)
            return
        prefix = f"{path}." if path else ""
        for name, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            if (home := merged.get(prefix + name, device)) is not None:
                homes[prefix + name] = str(home)
        for name, child in module.named_children():
            visit(child, prefix + name, device)

    visit(model, "", None)
    return homes
