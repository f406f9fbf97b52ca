"""Runs a step on hollow tensors and notes every allocation, free and piece of work, by the block it happens in."""

import weakref
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .hollow import Geometry, hollow, hollow_like, is_hollow, output_layouts, tensors_in
from .values import DEPENDS_ON_VALUES, MadeUp, made_up_result
from .vocabulary import (
    ACTIVATION,
    BACKWARD,
    CHECKPOINT,
    CONVOLUTION,
    FORWARD,
    GRADIENT,
    MEDIA,
    RECOMPUTE,
    TEMPORARY,
    WEIGHT_CAST,
    WORKSPACE,
)
from .work import uses_blas, work_of

aten = torch.ops.aten
Block = tuple[int, int]  # a stack, and a position in it

# Positions and masks are computed for real, because transformers branches on their values.
_MAX_REAL_INTEGERS = 2**21
_MAX_REAL_FLOATS = 1
# The references to an unshared tensor and its storage while it passes through a dispatch mode.
_UNSHARED_USES, _UNSHARED_STORAGE_USES = 4, 2
_UNDECLARED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_same_size")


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


class Recorder(TorchDispatchMode):
    def __init__(self, checkpointing: bool = False) -> None:
        super().__init__()
        self.segments = [Segment(FORWARD, None)]
        self.trained: set[int] = set()  # ids of the parameters that got a gradient
        self.kernels: dict[str, int] = {}  # those that a result speaks of, each with a size
        self.made_up: Counter[MadeUp] = Counter()
        self.counts_work = True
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

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and the guard against it costs a quarter of a trace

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
        if _only_views(operation):
            return operation(*args, **kwargs)
        inputs = list(tensors_in((*args, *kwargs.values())))
        known = not any(map(is_hollow, inputs))
        if self._sums_gradients_in_place(operation, args):
            operation, known = aten.add_.Tensor, False
        if operation._schema.is_mutable:
            result = operation(*args, **kwargs) if known else kwargs.get("out", args[0])
            outputs = list(tensors_in([result]))
        else:
            result = self._result(operation, args, kwargs, known)
            outputs = list(tensors_in([result]))
            for tensor in outputs:
                self._allocate(tensor, operation, self._casts_trained_weight(operation, args))
        if operation in (aten.convolution.default, aten.convolution_backward.default):
            self._convert_layouts(operation, inputs, outputs)
        if uses_blas(operation):
            self._make_workspace()
        for kind, factors in work_of(operation, inputs, outputs):
            self.add_work(kind, *factors)
        return result

    def _result(self, operation: Any, args: Any, kwargs: Any, known: bool) -> Any:
        if DEPENDS_ON_VALUES.intersection(operation.tags):
            if known:
                return operation(*args, **kwargs)
            args, answer, assumption = made_up_result(operation, args)
            if assumption:
                self.note_made_up(assumption)
            if answer is not None:
                return answer
        layouts = output_layouts(operation, args, kwargs)
        if isinstance(layouts, Geometry):
            limit = _MAX_REAL_FLOATS if layouts.dtype.is_floating_point else _MAX_REAL_INTEGERS
            if known and prod(layouts.shape) <= limit:
                return operation(*args, **kwargs)
            return hollow(layouts)
        if not isinstance(layouts, list):
            return layouts
        return [hollow(layout) if isinstance(layout, Geometry) else layout for layout in layouts]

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

    def _sums_gradients_in_place(self, operation: Any, args: Any) -> bool:
        """Autograd adds into a gradient that nothing else holds, except under a dispatch mode (input_buffer.cpp)."""
        if operation is not aten.add.Tensor or self.segments[-1].phase != BACKWARD or self._recomputing():
            return False
        held, new = args[:2]
        if not isinstance(new, torch.Tensor) or (held.shape, held.dtype) != (new.shape, new.dtype):
            return False
        storage = held.untyped_storage()
        alone = (
            torch._C._storage_Use_Count(storage._cdata) <= _UNSHARED_STORAGE_USES
            and held._use_count() <= _UNSHARED_USES
        )
        return alone and storage.nbytes() == held.nbytes and self._storage_of(held) is not None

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

    def _convert_layouts(self, operation: Any, inputs: list[Any], outputs: list[Any]) -> None:
        """cuDNN and oneDNN work on copies of a convolution's input, output and weight, with the channels innermost."""
        self.kernels[CONVOLUTION] = 1
        is_forward = operation is aten.convolution.default
        sides, weight = ((inputs[0], outputs[0]), inputs[1]) if is_forward else (inputs[:2], inputs[2])
        if weight.shape[1] > 1 or min(side.shape[1] for side in sides) == 1:  # a depthwise one has its own kernel
            copies = [hollow_like(*side.shape, dtype=side.dtype) for side in (*sides, weight) if side.is_contiguous()]
            for copy in copies:
                self._allocate(copy, operation, False)

    def _make_workspace(self) -> None:
        segment = self.segments[-1]
        thread = "autograd" if segment.phase == BACKWARD else "main"
        if thread not in self._blas_threads:
            self._blas_threads.add(thread)
            segment.events.append((Storage((), torch.uint8, segment, thread, "cuBLAS", WORKSPACE), 1))

    def _allocate(self, tensor: Any, operation: Any, weight_cast: bool) -> None:
        memory = tensor.untyped_storage()
        address, size = memory._cdata, memory.nbytes()
        if not size or address in self._live:
            return
        shape = tuple(tensor.shape) if tensor.nbytes == size else (size // tensor.element_size(),)
        segment = self.segments[-1]
        name, kind = operation.overloadpacket.__name__, WEIGHT_CAST if weight_cast else TEMPORARY
        storage = Storage(shape, tensor.dtype, segment, self._module_at_work(), name, kind)
        self._live[address] = storage, weakref.ref(memory, lambda _: self._free(address))
        segment.events.append((storage, 1))
        if segment.phase == BACKWARD and self._recomputing():
            self._recomputed.append(storage)

    def _free(self, address: int) -> None:
        if not self._closed:
            storage, _ = self._live.pop(address)
            storage.freed_in = self.segments[-1]
            storage.freed_in.events.append((storage, -1))


@cache
def _only_views(operation: Any) -> bool:
    name = operation.overloadpacket.__name__
    return operation.is_view or torch.Tag.inplace_view in operation.tags or name in _UNDECLARED_VIEWS


def record_work(kind: str, *factors: int) -> None:
    """For a stand-in, whose kernel the recorder never sees."""
    for recorder in _recorders():
        recorder.add_work(kind, *factors)


@contextmanager
def without_work() -> Iterator[None]:
    """For an operation that is run for its allocations only."""
    recorders = _recorders()
    for recorder in recorders:
        recorder.counts_work = False
    try:
        yield
    finally:
        for recorder in recorders:
            recorder.counts_work = True


def record_kernel(name: str, size: int) -> None:
    for recorder in _recorders():
        recorder.kernels[name] = max(size, recorder.kernels.get(name, 0))


def _recorders() -> list[Recorder]:
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    return [mode for mode in modes if isinstance(mode, Recorder)]


def media(*shape: int, like: Any, dtype: Any = torch.float32) -> Any:
    """A batch's pixels or sound, on the device of `like`."""
    values = torch.zeros(shape, dtype=dtype, device=like.device)
    for recorder in _recorders():
        recorder.mark(values, MEDIA)
    return values


def scratch(*shape: int, dtype: Any) -> Any:
    """A buffer that a stand-in's kernel would allocate."""
    return torch.empty(shape, dtype=dtype)
