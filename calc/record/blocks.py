"""The recorder of profiles: it notes every allocation, free and piece of work by the block that it happens in."""

import weakref
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from math import prod
from typing import Any

import torch

from .hollow import Geometry, tensors_in
from .recorder import Call, Recorder, only_views
from .values import MadeUp
from .vocabulary import (
    ACTIVATION,
    BACKWARD,
    CHECKPOINT,
    FORWARD,
    GRADIENT,
    RECOMPUTE,
    TEMPORARY,
    WEIGHT_CAST,
    WORKSPACE,
)

aten = torch.ops.aten
Block = tuple[int, int]  # a stack, and a position in it

# Positions and masks are computed for real, because transformers branches on their values.
_MAX_REAL_INTEGERS = 2**21
_MAX_REAL_FLOATS = 1


@dataclass(eq=False)
class Segment:
    """One block's forward or backward, or what runs between two of those."""

    phase: str
    block: Block | None
    events: list[tuple["Storage", int]] = field(default_factory=list)  # +1 allocates, -1 frees
    work: Counter[tuple[str, str, tuple[int, ...]]] = field(default_factory=Counter)  # phase, kind, factors


@dataclass(eq=False)
class Storage:
    shape: tuple[int, ...]
    dtype: Any
    made_in: Segment
    module: str  # its path within its block, or within the model
    operation: str
    kind: int = TEMPORARY
    freed_in: Segment | None = None

    @property
    def factors(self) -> tuple[int, ...]:
        """Their product is its bytes."""
        return *self.shape, self.dtype.itemsize


class BlockRecorder(Recorder):
    def __init__(self, checkpointing: bool = False) -> None:
        super().__init__()
        self.segments = [Segment(FORWARD, None)]
        self.trained: set[int] = set()  # ids of the parameters that got a gradient
        self.made_up: Counter[MadeUp] = Counter()
        self._checkpointing = checkpointing
        self._live: dict[int, tuple[Storage, Any]] = {}
        self._node_ranges: list[tuple[int, int, Block]] = []
        self._first_node = 0
        self._block_ended = False
        self._recomputed: list[Storage] = []
        self._closed = False
        self._modules = [""]  # those that are running, outermost first
        self._module_changes: list[tuple[int, str]] = [(0, "")]  # by autograd's sequence numbers
        self._blas_threads: set[str] = set()

    def begin(self, phase: str, block: Block | None = None) -> None:
        self._block_ended = False
        self.segments.append(Segment(phase, block))

    def enter_block(self, block: Block, hidden: Any) -> None:
        phase = self.segments[-1].phase
        self.begin(phase, block)
        self._first_node = torch.autograd._get_sequence_nr()
        if self._checkpointing and phase == FORWARD and (storage := self._storage_of(hidden)):
            storage.kind = CHECKPOINT

    def leave_block(self, block: Block) -> None:
        self._node_ranges.append((self._first_node, torch.autograd._get_sequence_nr(), block))
        # Its input is freed only once the caller has rebound the name, so the segment ends at the next operation.
        self._block_ended = True

    def enter_module(self, path: str) -> None:
        self._modules.append(path)
        self._module_changes.append((torch.autograd._get_sequence_nr(), path))

    def leave_module(self) -> None:
        self._modules.pop()
        self._module_changes.append((torch.autograd._get_sequence_nr(), self._modules[-1]))

    def begin_backward(self) -> None:
        for storage, _ in self._live.values():
            if storage.kind == TEMPORARY:
                storage.kind = ACTIVATION
        self.begin(BACKWARD)

    def take_gradient(self, path: str, parameter: Any) -> None:
        self.trained.add(id(parameter))
        if storage := self._storage_of(parameter.grad):
            storage.kind, storage.module = GRADIENT, path
        parameter.grad = None

    def add_work(self, kind: str, *factors: int) -> None:
        if not self.counts_work:
            return
        segment = self.segments[-1]
        phase = RECOMPUTE if segment.phase == BACKWARD and self._recomputing() else segment.phase
        segment.work[phase, kind, factors] += 1

    def close(self) -> None:
        self._closed = True
        self._live.clear()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._locate()
        if only_views(operation):
            return operation(*args, **kwargs)
        return self.play(Call(operation, args, kwargs, list(tensors_in((*args, *kwargs.values())))))

    def _is_computed(self, call: Call, layouts: Any) -> bool:
        if not isinstance(layouts, Geometry):
            return False
        return prod(layouts.shape) <= (_MAX_REAL_FLOATS if layouts.dtype.is_floating_point else _MAX_REAL_INTEGERS)

    def note_made_up(self, assumption: str) -> None:
        self.made_up[MadeUp(self._module_at_work(), assumption)] += 1

    def mark(self, tensor: Any, kind: int) -> None:
        if storage := self._storage_of(tensor):
            storage.kind = kind

    def _locate(self) -> None:
        current = self.segments[-1]
        if current.phase != BACKWARD:
            if self._block_ended:
                self.begin(current.phase)
            return
        if self._recomputed and not self._recomputing():
            for storage in self._recomputed:
                if storage.freed_in is None:
                    storage.kind = ACTIVATION
            self._recomputed = []
        node = torch._C._current_autograd_node()
        if node is not None and not isinstance(node, torch._C._functions.AccumulateGrad):
            number = node._sequence_nr()
            block = next((block for first, end, block in self._node_ranges if first <= number < end), None)
            if block != current.block:
                self.begin(BACKWARD, block)

    @staticmethod
    def _recomputing() -> bool:
        """In backward, only checkpointing's second forward saves tensors."""
        return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None

    def _is_watched(self, tensor: Any) -> bool:
        return self._storage_of(tensor) is not None

    def _casts_trained_weight(self, operation: Any, args: Any) -> bool:
        segment = self.segments[-1]
        if operation is not aten._to_copy.default or segment.phase == BACKWARD or segment.block is None:
            return False
        return isinstance(args[0], torch.nn.Parameter) and args[0].requires_grad

    def _storage_of(self, tensor: Any) -> Storage | None:
        found = self._live.get(tensor.untyped_storage()._cdata) if isinstance(tensor, torch.Tensor) else None
        return found[0] if found else None

    def _module_at_work(self) -> str:
        node = torch._C._current_autograd_node()
        if node is None or len(self._modules) > 1:
            return self._modules[-1]
        change = bisect_right(self._module_changes, node._sequence_nr(), key=lambda change: change[0])
        return self._module_changes[change - 1][1]

    def _make_workspace(self, call: Call) -> None:
        segment = self.segments[-1]
        thread = "autograd" if segment.phase == BACKWARD else "main"
        if thread not in self._blas_threads:
            self._blas_threads.add(thread)
            segment.events.append((Storage((), torch.uint8, segment, thread, "cuBLAS", WORKSPACE), 1))

    def _allocate(self, tensor: Any, call: Call) -> None:
        memory = tensor.untyped_storage()
        address, size = memory._cdata, memory.nbytes()
        if not size or address in self._live:
            return
        shape = tuple(tensor.shape) if tensor.nbytes == size else (size // tensor.element_size(),)
        segment = self.segments[-1]
        kind = WEIGHT_CAST if self._casts_trained_weight(call.operation, call.args) else TEMPORARY
        storage = Storage(shape, tensor.dtype, segment, self._module_at_work(), call.name, kind)
        self._live[address] = storage, weakref.ref(memory, lambda _: self._free(address))
        segment.events.append((storage, 1))
        if segment.phase == BACKWARD and self._recomputing():
            self._recomputed.append(storage)

    def _free(self, address: int) -> None:
        if not self._closed:
            storage, _ = self._live.pop(address)
            storage.freed_in = self.segments[-1]
            storage.freed_in.events.append((storage, -1))
