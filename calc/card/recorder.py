"""Takes each of the script's operations: it gives the result its device and its shape, and books it on the card."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..record.hollow import CPU, Geometry, contiguous_layout, is_hollow, output_layouts, tensors_in
from ..record.recorder import Call, Recorder, only_views
from ..record.values import DEPENDS_ON_VALUES
from ..record.vocabulary import BACKWARD, GRADIENT, WEIGHT
from ..record.work import uses_blas
from . import guesses
from .card import Card
from .devices import REAL, is_card, real_device_of
from .mixing import MixedDevices, common_device
from .storages import assumption_in, booking_of, hollow_on, is_wrapper, on_host, placed, real_nbytes
from .temporaries import TEMPORARIES
from .wastes import Wastes

aten = torch.ops.aten
StandIn = Callable[..., Any]

# On the card, ids and masks are computed, and so are numbers as few as a noise schedule's. The rest is hollow.
_MOST_REAL_IDS, _MOST_REAL_NUMBERS = 2**21, 2**12
_ID_DTYPES = (torch.bool, torch.int16, torch.int32, torch.int64)
# On the host, data stays real. A new tensor of many floats is hollow, since that is how a weight begins.
MOST_NEW_FLOATS, _MOST_NEW_INTEGERS = 2**16, 2**26
_LAYERS = {"convolution", "embedding"}
_UNFILLED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_IGNORE_VALUES = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", *_UNFILLED}
_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class Unplayable(RuntimeError):
    """The script does what the virtual card can't, and a real one could."""


class CardRecorder(Recorder):
    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card, self.wastes = card, Wastes(card)
        self._is_in_convolution = False
        # Each runs in an operation's place, and what it does is recorded in turn. It may return NotImplemented.
        self.stand_ins: dict[Any, StandIn] = {aten.resize_.default: _resize}

    @property
    def device(self) -> Any:
        return REAL[self.card.devices.current]

    @contextmanager
    def watching(self) -> Iterator[None]:
        """torch takes a mode off the thread while it handles an operation."""
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(map(is_wrapper, types)):  # DTensor, for one, first turns it into calls on plain tensors.
            return NotImplemented
        if torch._C._get_dispatch_mode(_FAKE_MODE):
            return operation(*args, **kwargs or {})
        try:
            return self._dispatch(operation, args, kwargs or {})
        except MixedDevices as error:
            self.card.note("mixed_devices", str(error))
            raise error.with_traceback(None) from None
        except torch.OutOfMemoryError as error:
            raise error.with_traceback(None) from None  # Our frames would keep the call's tensors from a retry.

    def _dispatch(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if operation in self.stand_ins:
            with self.watching():
                result = self.stand_ins[operation](*args, **kwargs)
            if result is not NotImplemented:
                return result
        if _is_composite(operation):  # Under inference_mode it arrives whole.
            with self.watching():
                return operation._op_dk(_COMPOSITE, *args, **kwargs)
        if only_views(operation):
            self._see_view(operation, args[0])
            return operation(*args, **kwargs)
        inputs = list(tensors_in((*args, *kwargs.values())))
        source = common_device(operation, inputs)
        device = self.card.devices.real(kwargs["device"]) if kwargs.get("device") is not None else source
        if kwargs.get("pin_memory"):
            result = self._dispatch(operation, args, kwargs | {"pin_memory": False})
            result.untyped_storage().is_pinned_memory = True
            return result
        if device.type == "meta" or (source.type == "meta" and operation.overloadpacket.__name__ not in _IGNORE_VALUES):
            return operation(*args, **kwargs | ({"device": CPU} if is_card(device) else {}))
        if device.type != "cpu":
            raise RuntimeError(f"The machine that a dry run plays has no device {device}.")
        if kwargs.get("layout", torch.strided) not in (None, torch.strided) or not all(map(_is_strided, inputs)):
            return self._play_sparse(operation, args, kwargs, inputs, device)
        call = Call(operation, args, kwargs, inputs, device)
        call.is_known = call.is_known or call.name in _IGNORE_VALUES
        self._follow(call, source)
        return self.play(call)

    def _play_sparse(self, operation: Any, args: Any, kwargs: Any, inputs: list[Any], device: Any) -> Any:
        if is_card(device) or any(is_hollow(tensor) for tensor in inputs if _is_strided(tensor)):
            raise Unplayable("The virtual card has no sparse or nested tensors.")
        return operation(*args, **kwargs)

    # ---- What the operation tells of the run

    def _see_view(self, operation: Any, source: Any) -> None:
        if isinstance(source, torch.nn.Parameter):
            self.mark(source, WEIGHT)
        elif operation is aten.detach.default and _is_accumulating():
            self.mark(source, GRADIENT)

    def _follow(self, call: Call, source: Any) -> None:
        timeline = self.card.timeline
        if call.name in ("_to_copy", "copy_") and is_card(call.device) != is_card(real_device_of(call.inputs[-1])):
            self.card.add_work("transfer_bytes", call.inputs[-1].nbytes)
        if not (is_card(call.device) or is_card(source) or timeline.running_optimizers):
            return
        for tensor in call.inputs:
            if isinstance(tensor, torch.nn.Parameter):
                self.mark(tensor, WEIGHT)
        if torch._C._current_graph_task_id() != -1:
            if timeline.span.phase != BACKWARD:
                self.card.on_backward()
                self.wastes.see_backward()
                timeline.see_backward()
        elif _is_layer(call) and not _is_in_function():
            self.card.layers += 1
            timeline.see_layer(has_gradients=torch.is_grad_enabled())
            self.wastes.see_layer(call)
        elif timeline.running_optimizers and not torch.is_grad_enabled():
            timeline.see_update()
        elif call.name in ("add", "add_"):
            self.wastes.see_sum(call)

    # ---- Its result

    def _result(self, call: Call) -> Any:
        if call.operation is aten._local_scalar_dense.default:
            return self._scalar(call.args[0])
        if not is_card(call.device) and call.is_known and call.inputs and call.name not in _IGNORE_VALUES:
            return self._compute(call)
        try:
            return super()._result(call)
        except RuntimeError:
            if _has_shape_rule(call.operation) and not DEPENDS_ON_VALUES.intersection(call.operation.tags):
                raise
            return self._without_shape_rule(call)

    def _scalar(self, tensor: Any) -> Any:
        if tensor.get_device() >= 0:
            self.card.synchronize()
        if is_hollow(tensor):
            value, assumption = guesses.scalar(tensor.dtype)
            self.note_made_up(assumption)
            return value
        self.note_reading(tensor)
        return aten._local_scalar_dense(on_host(tensor))

    def _without_shape_rule(self, call: Call) -> Any:
        name = str(call.operation.overloadpacket)
        if call.is_known and _has_kernel(call.operation, "CPU"):
            return self._compute(call)
        self.card.note("unknown_kernel", name)
        if _has_kernel(call.operation, "CPU") or _has_kernel(call.operation, "CompositeExplicitAutograd"):
            return self._compute(call)  # The hollow inputs read as zeros.
        returns = call.operation._schema.returns
        if not call.inputs or any(str(item.type) != "Tensor" for item in returns):
            raise Unplayable(f"The kernel {name} needs a real GPU, and nothing tells what it returns.")
        like_first = contiguous_layout(*call.inputs[0].shape, dtype=call.inputs[0].dtype)
        outputs = [hollow_on(call.device, like_first) for _ in returns]
        return outputs[0] if len(outputs) == 1 else outputs or None

    def _is_computed(self, call: Call, layouts: Any) -> bool:
        outputs = [layout for layout in _flattened(layouts) if isinstance(layout, Geometry)]
        if is_card(call.device):
            return not _is_layer(call) and all(prod(item.shape) <= _most_on_card(item.dtype) for item in outputs)
        return all(prod(item.shape) <= _most_new_on_host(item.dtype) for item in outputs)

    def _compute(self, call: Call) -> Any:
        if call.name in _IGNORE_VALUES:
            assumption = ""
        elif call.is_known:
            assumption = next(filter(None, map(assumption_in, call.inputs)), "")
        else:
            assumption = guesses.ZEROS
        if assumption and DEPENDS_ON_VALUES.intersection(call.operation.tags) and call.name != "index":
            self.note_made_up(assumption)
        args, kwargs = call.args, call.kwargs
        if any(tensor.get_device() >= 0 for tensor in call.inputs):
            args, kwargs = tree_map_only(torch.Tensor, on_host, (args, kwargs))
        result = call.operation(*args, **kwargs | ({"device": CPU} if "device" in kwargs else {}))
        if call.operation._schema.is_mutable:
            outputs = list(_written(call))
            result = _returned(call) if is_card(call.device) else result
        elif is_card(call.device):
            if call.name in _UNFILLED:
                result.zero_()  # Otherwise a run could differ from the last.
            result = tree_map_only(torch.Tensor, lambda tensor: placed(tensor, call.device), result)
            outputs = list(tensors_in([result]))
        else:
            outputs = list(tensors_in([result]))
        if assumption:
            for tensor in outputs:
                tensor.untyped_storage().assumption = assumption
        return result

    def _output(self, call: Call, layout: Geometry) -> Any:
        is_guessed = call.inputs and call.name not in _IGNORE_VALUES and (not call.is_known or _is_layer(call))
        guess = guesses.guessed(call, layout) if is_guessed else None
        if not guess:
            return hollow_on(call.device, layout)
        tensor = placed(guess[0], call.device)
        tensor.untyped_storage().assumption = guess[1]
        return tensor

    def _mutate(self, call: Call) -> Any:
        out = call.kwargs.get("out")
        if isinstance(out, torch.Tensor) and not out.numel() and (is_card(call.device) or not call.is_known):
            with self.watching():
                out.resize_(_unwatched(output_layouts, call.operation, call.args, call.kwargs).shape)
            call.is_known = call.is_known and not is_hollow(out)
        has_cpu_kernel = call.operation.namespace == "aten" or _has_kernel(call.operation, "CPU")
        if call.is_known and has_cpu_kernel:
            return self._compute(call)
        if not has_cpu_kernel and not _has_shape_rule(call.operation):
            self.card.note("unknown_kernel", str(call.operation.overloadpacket))
        for tensor in _written(call):
            self.overwrite(tensor)
        if all(item.alias_info for item in call.operation._schema.returns):
            return _returned(call)
        result = self._filled(call, output_layouts(call.operation, call.args, call.kwargs))
        for tensor in tensors_in([result]):
            self._allocate(tensor, call)
        return result

    def overwrite(self, tensor: Any) -> None:
        """A kernel has written values that we don't know."""
        storage = tensor.untyped_storage()
        if real_nbytes(storage) == tensor.element_size():
            storage.assumption = assumption_in(tensor) or guesses.UNCHANGED
        else:
            storage.is_hollow = True

    # ---- The books

    def _allocate(self, tensor: Any, call: Call) -> None:
        storage, index = tensor.untyped_storage(), tensor.get_device()
        if index >= 0 and real_nbytes(storage) and not hasattr(storage, "booking"):
            storage.booking = self.card.book(real_nbytes(storage), index, call.name)
            if call.name == "_to_copy" and isinstance(call.args[0], torch.nn.Parameter) and not torch.is_grad_enabled():
                self.mark(tensor, WEIGHT)
            elif call.name == "clone" and _is_accumulating():
                self.mark(tensor, GRADIENT)

    def _run_kernel(self, call: Call, outputs: list[Any]) -> None:
        if not is_card(call.device):
            return
        sizes = TEMPORARIES[call.name](call) if call.name in TEMPORARIES else []
        held = [self.card.book(size, call.device.index, call.name) for size in sizes if size]
        self._is_in_convolution = call.name.startswith("convolution")
        super()._run_kernel(call, outputs or list(_written(call)))
        del held

    def _make_workspace(self, call: Call) -> None:
        self.card.make_workspace(call.device.index, in_backward=torch._C._current_graph_task_id() != -1)

    def _is_watched(self, tensor: Any) -> bool:
        return booking_of(tensor) is not None

    def add_work(self, kind: str, *factors: int) -> None:
        if kind == "fp32_flops" and (self._is_in_convolution or _allows_tf32()):  # cuDNN uses TF32 by default.
            kind = "tf32_flops"
        if self.counts_work:
            self.card.add_work(kind, *factors)

    def mark(self, tensor: Any, kind: int) -> None:
        booking = booking_of(tensor) if _is_strided(tensor) else None
        if booking:
            booking.ledger.kinds[booking.number] = kind

    def note_made_up(self, assumption: str) -> None:
        self.card.note("made_up", assumption)

    def note_reading(self, tensor: Any) -> None:
        """Python is about to read its values."""
        if is_hollow(tensor) and tensor.numel():
            self.note_made_up(guesses.ZEROS)
        elif assumption_in(tensor):
            self.note_made_up(assumption_in(tensor))


def _unwatched(function: Callable[..., Any], *arguments: Any) -> Any:
    with torch._C._DisableTorchDispatch():
        return function(*arguments)


def _resize(tensor: Any, size: Any, **_: Any) -> Any:
    """Our storages have no allocator, so one that must grow is replaced."""
    storage = tensor.untyped_storage()
    if storage.resizable() or (tensor.storage_offset() + prod(size)) * tensor.element_size() <= real_nbytes(storage):
        return NotImplemented
    larger = tensor.new_empty(size)
    return tensor.set_(larger.untyped_storage(), 0, larger.shape, larger.stride())


def _allows_tf32() -> bool:
    """Newer versions have a second way to say it, and raise an error if they are asked in the other."""
    products = torch.backends.cuda.matmul
    return products.fp32_precision == "tf32" if hasattr(torch.backends, "fp32_precision") else products.allow_tf32


def _most_on_card(dtype: Any) -> int:
    return _MOST_REAL_IDS if dtype in _ID_DTYPES else _MOST_REAL_NUMBERS


def _most_new_on_host(dtype: Any) -> int:
    return MOST_NEW_FLOATS if dtype.is_floating_point else _MOST_NEW_INTEGERS


def _flattened(layouts: Any) -> list[Any]:
    return [item for part in layouts for item in _flattened(part)] if isinstance(layouts, list) else [layouts]


def _is_strided(tensor: Any) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def _is_layer(call: Call) -> bool:
    return call.name in _LAYERS or uses_blas(call.operation)


def _is_in_function() -> bool:
    """A Function's forward runs without gradients whether or not it is part of a graph."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def _is_accumulating() -> bool:
    return isinstance(torch._C._current_autograd_node(), torch._C._functions.AccumulateGrad)


def _has_kernel(operation: Any, dispatch_key: str) -> bool:
    return torch._C._dispatch_has_kernel(operation.name()) and operation.has_kernel_for_dispatch_key(
        getattr(torch._C.DispatchKey, dispatch_key)
    )


@cache
def _is_composite(operation: Any) -> bool:
    name = operation.name()
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if not torch._C._dispatch_has_kernel(name) or has_kernel(name, "CPU") or has_kernel(name, "CUDA"):
        return False
    return has_kernel(name, "CompositeImplicitAutograd")


@cache
def _has_shape_rule(operation: Any) -> bool:
    if operation.namespace != "aten":
        return torch._library.simple_registry.singleton.find(operation.name()).fake_impl.kernel is not None
    keys = ("Meta", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    return any(_has_kernel(operation, key) for key in keys)


def _written(call: Call) -> Iterator[Any]:
    for position, argument in enumerate(call.operation._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            yield from tensors_in(
                [call.args[position] if position < len(call.args) else call.kwargs.get(argument.name)]
            )


def _returned(call: Call) -> Any:
    """An operation that works in place returns what it wrote to, or nothing."""
    count = len(call.operation._schema.returns)
    written = list(_written(call))
    return written[0] if count == 1 else tuple(written[:count]) or None
