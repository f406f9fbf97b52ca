"""Where an operation's result belongs, and CUDA's errors for tensors of different devices."""

from typing import Any

from ..record.hollow import CPU
from .devices import real_device_of, shown

# These copy between devices, or take lengths or factors from the host.
_CROSSING = {
    *("copy_", "copy", "_foreach_copy_", "_ctc_loss", "_ctc_loss_backward", "_pack_padded_sequence"),
    *("_foreach_addcdiv_", "_foreach_addcmul_", "_foreach_addcdiv", "_foreach_addcmul"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class MixedDevices(RuntimeError):
    pass


def common_device(operation: Any, inputs: list[Any]) -> Any:
    if not inputs:
        return CPU
    first = real_device_of(inputs[0])
    for tensor in inputs:
        if real_device_of(tensor) != first:
            return _leading_device(operation, inputs)
    return first


def _leading_device(operation: Any, inputs: list[Any]) -> Any:
    name, first = operation.overloadpacket.__name__, real_device_of(inputs[0])
    if name in _CROSSING or operation.namespace != "aten":
        return first
    if name in _INDEXING:
        if first == CPU:
            raise MixedDevices("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        has_values = name != "index"
        inputs = [inputs[0], inputs[-1]] if has_values else inputs[:1]
    # A scalar on the host goes with anything, unless it is what the operation writes to.
    kept = [tensor for tensor in inputs if tensor.dim() or real_device_of(tensor) != CPU]
    if operation._schema.is_mutable and name.endswith("_"):
        kept.insert(0, inputs[0])
    devices = list(dict.fromkeys(map(real_device_of, kept)))
    if any(device.type == "meta" for device in devices):
        return next(device for device in devices if device.type == "meta")
    if len(devices) > 1:
        found = f"{shown(devices[0])} and {shown(devices[1])}"
        raise MixedDevices(f"Expected all tensors to be on the same device, but found at least two devices, {found}!")
    return devices[0]
