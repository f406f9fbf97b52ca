"""Collectives on torch's fake process group. Every other rank is taken to hold what rank 0 does."""

import os
from functools import partial
from typing import Any

import torch

from ..record.hollow import is_hollow, tensors_in
from ..record.recorder import without_work
from .card import Card
from .recorder import CardRecorder, StandIn
from .schemas import has_kernel, run_kernel

_ALIKE = "every other rank has the same values as rank 0"
# These only allocate and call c10d's operations, or copy to and from their buffers.
_WRAPPERS = ("_c10d_functional", "_dtensor", "fsdp")


def install(recorder: CardRecorder) -> None:
    recorder.finders.append(_Collectives(recorder.card).stand_in_for)


class _Collectives:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._connected: set[str] = set()

    def stand_in_for(self, operation: Any) -> StandIn | None:
        if operation.namespace == "c10d" and operation._schema.name != "c10d::check_for_nan":
            return partial(self._play, operation)
        if operation.namespace in _WRAPPERS:
            keys = [key for key in ("CPU", "CompositeExplicitAutograd") if has_kernel(operation, key)]
            return partial(run_kernel, operation, keys[0]) if keys else None
        return None

    def _play(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        name = operation.overloadpacket.__name__.strip("_")
        given = dict(zip((argument.name for argument in operation._schema.arguments), args, strict=False))
        group = torch.distributed.ProcessGroup.unbox(given["process_group"])
        outputs, inputs = list(tensors_in(args[:1])), list(tensors_in(args[1:2]))
        if group.size() > 1 and outputs and outputs[0].is_cuda:
            self._count(name, group, max(sum(tensor.nbytes for tensor in side) for side in (outputs, inputs)))
        with without_work(), torch.no_grad():
            result = run_kernel(operation, "CPU", *args, **kwargs)
            if group.size() > 1:
                _fill_in(name, outputs, inputs, group.size(), given.get("reduce_op"))
        if name == "allreduce":  # DDP takes its gradients from the work's future, which the fake backend leaves empty.
            future = torch.futures.Future()
            future.set_result(outputs)
            return outputs, torch._C._distributed_c10d._create_work_from_future(future).boxed()
        return result

    def _count(self, name: str, group: Any, size: int) -> None:
        card, ranks = self._card, group.size()
        if group.group_name not in self._connected:  # NCCL connects a group at its first collective.
            self._connected.add(group.group_name)
            card.add_ring()
        if name in ("send", "recv", "recv_any_source"):
            card.note("not_played", "the other ranks, which take another part than rank 0")
        if name in ("allgather", "reduce_scatter"):  # NCCL takes a list as one flat copy (ProcessGroupNCCL.cpp).
            card.book(max(size, 1), card.devices.current, name)
        # The time is worked out for a ring of the whole world, in which each GPU passes on more than in a group's.
        world = max(int(os.environ.get("WORLD_SIZE") or 1), ranks)
        passes = 2 if name.startswith("allreduce") else 1
        card.add_work("collective_bytes", passes, round(size * (1 - 1 / ranks) / (1 - 1 / world)))
        card.add_work("collective_calls", passes)


def _fill_in(name: str, outputs: list[Any], inputs: list[Any], ranks: int, reduction: Any) -> None:
    """The fake backend leaves a sum as it was, and in older versions it gathers nothing."""
    if name in ("allgather", "gather"):
        for output in outputs:
            if output.shape == inputs[0].shape:
                output.copy_(inputs[0])
    elif name in ("allgather_base", "allgather_into_tensor_coalesced"):
        for output, source in zip(outputs, inputs, strict=True):
            if not is_hollow(output):
                output.view(ranks, -1).copy_(source.reshape(1, -1))
    elif name in ("allreduce", "allreduce_coalesced", "reduce") and _is_sum(reduction):
        for output in outputs:
            if not is_hollow(output) and output.dtype != torch.bool:
                output.mul_(ranks)
    elif name != "allreduce":
        return
    for output in outputs:
        storage = output.untyped_storage()
        storage.assumption = getattr(storage, "assumption", "") or _ALIKE


def _is_sum(reduction: Any) -> bool:
    """An older torch can't tell Python which reduction it is."""
    return reduction._has_method("op") and reduction.op() == torch.distributed.ReduceOp.SUM.value
