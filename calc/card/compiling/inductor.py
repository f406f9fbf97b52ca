"""Lets Inductor plan for CUDA without Triton or a GPU. It fuses, orders and reuses buffers by its own rules."""

from functools import partial
from math import prod
from typing import Any

import torch
from torch._functorch import config as autograd_config
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import compile_fx, config, ir, scheduler
from torch._inductor.codegen.triton import TritonKernel, TritonScheduling
from torch._inductor.codegen.triton_combo_kernel import ComboKernel
from torch._inductor.fx_passes import pad_mm
from torch._inductor.runtime.hints import ReductionHint
from torch._inductor.virtualized import V
from torch.utils import _triton
from torch.utils._pytree import tree_leaves

from ..card import Card
from ..recorder import CardRecorder, Unplayable, allows_tf32
from ..replacing import always, nothing, wrap
from . import flex, launches, lines
from .frames import note_failure

# These choose among kernels by timing them, and leave the buffers much as they are.
_TUNING = (
    *("max_autotune", "max_autotune_gemm", "max_autotune_pointwise", "coordinate_descent_tuning"),
    *("benchmark_fusion", "benchmark_kernel", "benchmark_combo_kernel", "triton.multi_kernel"),
    *("triton.autotune_at_compile_time", "triton.mix_order_reduction_autotune_split_size"),
)
# These build or check what is never built here.
_BUILDING = ("cpp_wrapper", "size_asserts", "alignment_asserts", "nan_asserts", "benchmark_harness", "comment_origin")
_CACHES = ("fx_graph_cache", "fx_graph_remote_cache", "autotune_local_cache", "autotune_remote_cache")
_SETTINGS = dict.fromkeys((*_TUNING, *_BUILDING, *_CACHES), False) | {"cpu_backend": "triton", "compile_threads": 1}
# The last would replay a checkpoint's dropout with one of CUDA's own generators.
_AUTOGRAD_SETTINGS = dict.fromkeys(
    ("enable_autograd_cache", "enable_remote_autograd_cache", "graphsafe_rng_functionalization"), False
)
_TUNING_REMARK = (
    "max-autotune is played with cuBLAS's products. The buffers on which it times its kernels are left out."
)
# Half of an A100's 312 TFLOPS over its 2 TB/s, which is how pad_mm.py tells that a product is bound by its FLOPs.
_LEAST_INTENSITY = 77


def install(recorder: CardRecorder) -> None:
    config.compile_threads = 1  # Otherwise it starts a pool of processes.
    scheduler.has_triton = pad_mm.has_triton = always(True)
    _triton.triton_hash_with_backend = always("")  # It would start Triton's driver.
    _compile(recorder.card)
    _write_launches()
    _pad_without_timing()
    launches.install(recorder)
    lines.install(recorder.card)
    flex.install(recorder)


def _compile(card: Card) -> None:
    @wrap(compile_fx, "compile_fx")
    def compile_graph(usual: Any, graph: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        if V.aot_compilation is True:
            raise Unplayable("AOTInductor builds a library for a real GPU.")
        if arguments or "inner_compile" in keywords:  # It calls itself again once the settings apply.
            return usual(graph, inputs, *arguments, **keywords)
        if not _uses_card(graph, inputs):
            return graph  # The host's data stays real.
        asked = keywords.pop("config_patches", None) or {}
        if asked.get("max_autotune", config.max_autotune):
            card.note("remark", _TUNING_REMARK)
        inner = partial(_compile_pass, card)
        with autograd_config.patch(_known(autograd_config, _AUTOGRAD_SETTINGS)):
            return usual(
                graph, inputs, inner_compile=inner, config_patches=asked | _known(config, _SETTINGS), **keywords
            )


def _known(owner: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Those that this version of torch has."""
    return {name: value for name, value in settings.items() if name in owner._config}


def _uses_card(graph: Any, inputs: Any) -> bool:
    values = tree_leaves([inputs, [node.meta.get("example_value", node.meta.get("val")) for node in graph.graph.nodes]])
    return any(isinstance(value, torch.Tensor) and value.is_cuda for value in values)


def _compile_pass(card: Card, graph: Any, *arguments: Any, **keywords: Any) -> Any:
    """A backward pass is compiled when it first runs, where dynamo can no longer step in."""
    try:
        return compile_fx.compile_fx_inner(graph, *arguments, **keywords)
    except Exception as error:
        if not keywords.get("is_backward"):
            raise
        note_failure(card, "a backward pass", getattr(error, "inner_exception", error))
    graph.recompile()
    return make_boxed_func(graph.forward)


def _write_launches() -> None:
    """A kernel's body is still generated, since that decides which buffers it needs. Its source is never written."""
    TritonScheduling.define_kernel = always("fused")
    TritonScheduling.codegen_comment = nothing
    for kind in (TritonKernel, ComboKernel):
        kind.codegen_kernel, kind.call_kernel = always(""), _write_launch
    ir.Scan.num_splits = always((ReductionHint.DEFAULT, 1))  # A split one imports Triton, and adds only a few flags.
    ir.UserDefinedTritonKernel.codegen = _write_users_launch


def _write_launch(kernel: Any, name: str, node: Any = None, deallocate_ws: bool = True) -> None:
    wrapper, arguments = V.graph.wrapper_code, kernel.args
    _, names, kinds, _ = arguments.python_argdefs()
    buffers = [name for name, kind in zip(names, kinds, strict=True) if hasattr(kind, "dtype")]
    written = [name for name in buffers if name in arguments.output_buffers or name in arguments.inplace_buffers]
    read = [name for name in buffers if name in arguments.inplace_buffers or name not in written]
    points = wrapper.codegen_python_sizevar(prod(kernel.numels.values())) if hasattr(kernel, "numels") else None
    for workspace in arguments.workspace_args:
        wrapper.generate_workspace_allocation(workspace)
    wrapper.writeline(launches.line(read, written, points))
    if deallocate_ws:
        for workspace in reversed(arguments.workspace_args):
            wrapper.generate_workspace_deallocation(workspace)


def _write_users_launch(kernel: Any, wrapper: Any, *_: Any, **__: Any) -> None:
    read, written = ([buffer.codegen_reference() for buffer in group] for group in (kernel.inputs, kernel.mutable_args))
    wrapper.writeline(launches.line(read, written, None))


def _pad_without_timing() -> None:
    """Inductor times a product with and without padding, and first looks the answer up. We answer in its place."""
    pad_mm.is_mm_compute_bound = lambda m, k, n, dtype: m * k * n > _LEAST_INTENSITY * (m * k + k * n + m * n)
    pad_mm.should_pad_bench_key = lambda match, left, right, *_: _gains_by_padding(left, right)
    pad_mm.get_cached_should_pad = bool


def _gains_by_padding(left: Any, right: Any) -> bool:
    """Tensor cores are slow where a matrix's rows or columns don't begin at multiples of 16 bytes."""
    if left.dtype == torch.float32 and not allows_tf32():
        return False
    steps = (*left.stride()[-2:], *right.stride()[-2:], right.shape[-1])
    return any(isinstance(step, int) and step > 1 and step * left.element_size() % 16 for step in steps)
