"""Dynamo's part: it compiles none of our frames, and a frame that it fails on is played eagerly."""

import inspect
import logging
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch._dynamo import convert_frame, exc, trace_rules
from torch._dynamo.utils import common_constant_types, counters
from torch._dynamo.variables.builder import SourcelessBuilder, VariableBuilder
from torch.utils._device import _device_constructors

from ..card import Card
from ..factories import CardGenerator
from ..recorder import CardRecorder, Unplayable
from ..replacing import wrap
from ..runtime import DeviceProperties

_FAILURES = (exc.InternalTorchDynamoError, exc.BackendCompilerFailed, exc.TorchRuntimeError, AssertionError)
_OUR_FOLDER = f"{Path(__file__).parents[2].as_posix()}/"
_STREAM_BREAK = "A compiled graph ends where a CUDA stream or event is made. On a real card it may go on."
_OUR_BREAK = "the whole graph that torch.compile would make, since a stand-in of the dry run breaks it"


def install(recorder: CardRecorder) -> None:
    trace_rules.SKIP_DIRS.append(_OUR_FOLDER)
    trace_rules.add("wasmtime")
    _inherit_rules()
    _introduce_stand_ins()

    @wrap(convert_frame, "_compile")
    def compile_frame(usual: Any, code: Any, *arguments: Any, **keywords: Any) -> Any:
        _hide_operations(recorder)
        given = inspect.signature(usual).bind(code, *arguments, **keywords).arguments
        breaks = Counter(counters["graph_break"])
        try:
            return usual(code, *arguments, **keywords)
        except (exc.Unsupported, *_FAILURES) as error:
            # Without `fullgraph`, dynamo goes on after what it does not support, as it would on a real card.
            if given["export"] or not (given["one_graph"] or isinstance(error, _FAILURES)):
                raise
            note_failure(recorder.card, code.co_name, getattr(error, "inner_exception", error))
        finally:
            _note_our_breaks(recorder.card, Counter(counters["graph_break"]) - breaks)
        return _skipped_with_all_it_calls()


def _inherit_rules() -> None:
    """Dynamo knows some of the functions that we replace, such as autocast's, only by their names in `torch._C`."""
    rules = trace_rules.torch_c_binding_in_graph_functions
    for name, value in list(vars(torch).items()):
        if _is_ours(value) and f"torch._C.{name}" in rules:
            rules[f"torch.{name}"] = rules[f"torch._C.{name}"]
    trace_rules.get_torch_obj_rule_map.cache_clear()


def _introduce_stand_ins() -> None:
    """Dynamo knows torch's own classes and methods by their identity."""
    common_constant_types.add(DeviceProperties)
    constructors = _device_constructors()  # those to which a default device applies
    constructors |= {
        value for value in vars(torch).values() if _is_ours(value) and inspect.unwrap(value) in constructors
    }
    usual_methods = trace_rules.get_tensor_method
    replaced = [_torchs_method(value) for value in vars(torch.Tensor).values() if _is_ours(value)]
    trace_rules.get_tensor_method = cache(lambda: usual_methods() | set(filter(inspect.ismethoddescriptor, replaced)))

    @wrap(VariableBuilder, "_wrap")
    def variable(usual: Any, builder: Any, value: Any) -> Any:
        if type(value) is CardGenerator:
            return builder.wrap_user_defined(value)
        return usual(builder, _torchs_method(value))

    @wrap(SourcelessBuilder, "create")
    def constant(usual: Any, tracer: Any, value: Any) -> Any:
        return usual(tracer, _torchs_method(value))


def _torchs_method(value: Any) -> Any:
    """Under a function mode, dynamo looks a tensor's method up. It calls torch's own by name, which reaches ours."""
    method = inspect.unwrap(value) if _is_ours(value) else None
    is_of_tensors = inspect.ismethoddescriptor(method) and getattr(method, "__objclass__", None) is torch._C.TensorBase
    return method if is_of_tensors else value


def _is_ours(value: Any) -> bool:
    return type(value) is FunctionType and value.__code__.co_filename.startswith(_OUR_FOLDER)


def _note_our_breaks(card: Card, reasons: Iterable[str]) -> None:
    for reason in reasons:
        if f"{_OUR_FOLDER}card/streams.py" in reason:  # FSDP makes its streams where a real graph breaks too.
            card.note("remark", _STREAM_BREAK)
        elif _OUR_FOLDER in reason and f"{_OUR_FOLDER}card/steps.py" not in reason:  # A real step breaks it too.
            card.note("not_played", _OUR_BREAK)


def note_failure(card: Card, name: str, error: BaseException) -> None:
    """If the fault is the script's own, playing eagerly raises it again."""
    if isinstance(error, torch.OutOfMemoryError | Unplayable):
        raise error
    reason = str(error).strip().partition("\n")[0]
    log = convert_frame.log
    log.warning("vramplan plays %s eagerly: %s", name, reason, exc_info=log.isEnabledFor(logging.INFO) and error)
    card.note("not_played", f"torch.compile of {name}, which raised {type(error).__name__} and was played eagerly")


def _skipped_with_all_it_calls() -> Any:
    if hasattr(eval_frame, "skip_code_recursive_flag"):  # torch 2.6
        return eval_frame.skip_code_recursive_flag
    if hasattr(eval_frame, "set_fullgraph_compiled_frame_count"):  # `fullgraph` raises an error if the count is 0.
        torch._dynamo.eval_frame.set_fullgraph_compiled_frame_count = _count_of_at_least_one
    skip = eval_frame._FrameAction.SKIP
    return convert_frame.ConvertFrameReturn(frame_exec_strategy=eval_frame._FrameExecStrategy(skip, skip))


def _count_of_at_least_one(count: int) -> int:
    return eval_frame.set_fullgraph_compiled_frame_count(count) or 1


def _hide_operations(recorder: CardRecorder) -> None:
    """After a graph break, dynamo would compile the shape rules that the recorder calls. Eager runs need no guard."""
    if "_dispatch" in vars(recorder):
        return

    @wrap(recorder, "_dispatch")
    def dispatch(usual: Any, *arguments: Any) -> Any:
        callback = eval_frame.set_eval_frame(None)
        try:
            return usual(*arguments)
        finally:
            eval_frame.set_eval_frame(callback)
