"""Runs a microbatch under the recorder, with the stand-ins that its graph asks for."""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

from transformers.integrations import sdpa_attention

from calc.profiles.graph import Graph
from calc.record.attention import context_split
from calc.record.blocks import BlockRecorder
from calc.record.cuda import cuda_rules
from calc.record.vocabulary import DECODE, REFERENCE, RELEASE
from calc.trace.fused import fused_layers
from calc.trace.inventory import plain_path
from calc.trace.kernels import expert_sum, gpu_only_kernels, linear_saving_input
from calc.trace.shape import Shape
from calc.trace.step import evaluate, forward_backward, generate
from calc.trace.thinning import first_tensor
from calc.trace.towers import at_telling_shapes
from calc.trace.trainee import Trainee


@dataclass
class Recording:
    recorder: BlockRecorder
    scans: set[str] = field(default_factory=set)
    expert_row_bytes: list[int] = field(default_factory=list)

    def release(self) -> None:
        """What is freed from here on is the loop letting go of the output."""
        self.recorder.begin(RELEASE)


def grouping(graph: Graph) -> AbstractContextManager[Any]:
    """Around a pass and its recomputation: with `expand_kv`, transformers never hands SDPA grouped K and V."""
    return patch.object(sdpa_attention, "use_gqa_in_sdpa", lambda *_: False) if graph.expand_kv else nullcontext()


def record(trainee: Trainee, shape: Shape) -> Recording:
    with ExitStack() as scope:
        if shape.tower_rows:
            scope.enter_context(at_telling_shapes(trainee.model))
        recording = scope.enter_context(recording_of(trainee, shape.chunked_experts))
        recorder = recording.recorder
        if trainee.graph.evaluation == "none":
            kept = forward_backward(trainee, shape, partial(recorder.begin, REFERENCE), recorder.begin_backward)
        elif trainee.graph.evaluation == "token":
            kept = generate(trainee, shape, partial(recorder.begin, DECODE))
        else:
            kept = evaluate(trainee, shape)
        recording.release()
        del kept
    return recording


@contextmanager
def recording_of(trainee: Trainee, chunked_experts: bool | None = None) -> Iterator[Recording]:
    graph, recorder = trainee.graph, BlockRecorder(trainee.checkpointed)
    recording = Recording(recorder)
    with ExitStack() as scope:
        _watch(trainee, recorder, scope)
        if graph.kernels != "cpu":
            scope.enter_context(cuda_rules(has_flash=graph.kernels == "flash"))
            scope.enter_context(gpu_only_kernels(trainee.model, recording.scans))
        scope.enter_context(grouping(graph))
        if graph.context > 1:
            scope.callback(context_split.reset, context_split.set((graph.context, graph.context_kind)))
        if graph.saves_linear_inputs:
            scope.enter_context(linear_saving_input())
        if graph.fused_kernels:
            scope.enter_context(fused_layers(trainee.model))
        if chunked_experts is not None:
            scope.enter_context(expert_sum(chunked_experts, recording.expert_row_bytes))
        if gc.isenabled():  # a collection would free cycles at a moment that differs from run to run
            gc.disable()
            scope.callback(gc.enable)
        scope.enter_context(recorder)
        scope.callback(recorder.close)
        yield recording


def _watch(trainee: Trainee, recorder: BlockRecorder, scope: ExitStack) -> None:
    def entering(block: tuple[int, int], _module: Any, args: Any, kwargs: Any) -> None:
        recorder.enter_block(block, first_tensor(args, kwargs))

    def leaving(block: tuple[int, int], *_: Any) -> None:
        recorder.leave_block(block)

    for number, stack in enumerate(trainee.stacks):
        for index in stack.copies:
            module, block = stack.blocks[index], (number, index)
            scope.enter_context(module.register_forward_pre_hook(partial(entering, block), with_kwargs=True))
            scope.enter_context(module.register_forward_hook(partial(leaving, block)))
    watched: set[int] = set()  # a tied weight has two owners
    for module, path in _short_paths(trainee).items():
        scope.enter_context(module.register_forward_pre_hook(lambda *_, path=path: recorder.enter_module(path)))
        scope.enter_context(module.register_forward_hook(lambda *_: recorder.leave_module(), always_call=True))
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.requires_grad and id(parameter) not in watched:
                watched.add(id(parameter))
                take = partial(recorder.take_gradient, f"{path}.{name}".lstrip("."))
                scope.enter_context(parameter.register_post_accumulate_grad_hook(take))


def _short_paths(trainee: Trainee) -> dict[Any, str]:
    """Each module's path from its block, which makes the blocks read alike, or else from the model."""
    paths = {module: plain_path(path) for path, module in trainee.model.named_modules()}
    for stack in trainee.stacks:
        for index, block in enumerate(stack.blocks):
            if index in stack.copies:
                paths |= {module: plain_path(path) or "block" for path, module in block.named_modules()}
            else:
                del paths[block]
    return paths
