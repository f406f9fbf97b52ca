"""Sets a model up for one kind of training, and runs its forward and backward pass."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from calc.errors import InputError
from calc.profiles.format import REFERENCE
from calc.profiles.graph import Graph
from calc.trace.adapters import add_adapters
from calc.trace.building import DTYPES, build_model, model_class
from calc.trace.cuda import cuda_rules
from calc.trace.hollow import hollow_out
from calc.trace.kernels import expert_sum, fused_kernels
from calc.trace.losses import loss_without_logits
from calc.trace.recorder import Recorder
from calc.trace.thinning import Thinned, first_tensor, thin


@dataclass
class Trainee:
    model: Any
    graph: Graph
    stacks: list[Thinned]
    notes: list[str]
    checkpointed: bool


@dataclass(frozen=True)
class Shape:
    batch: int
    length: int
    loss_rows: int
    chunked_experts: bool | None = None  # None leaves it to transformers


@dataclass
class Recording:
    recorder: Recorder
    scans: set[str] = field(default_factory=set)
    expert_row_bytes: list[int] = field(default_factory=list)


def prepare(config: dict[str, Any], graph: Graph, *, full_depth: bool = False, device: str = "meta") -> Trainee:
    """On the meta device the model ends up hollow; on any other it is real."""
    notes: list[str] = []
    model = build_model(config, graph.weight_dtype, "eager" if graph.attention == "eager" else None, device=device)
    if model_class(model.config)[0] == "other":
        raise NotImplementedError(f"{type(model).__name__} is not trained on text")
    _choose_attention(model, graph.attention, notes)
    stacks = thin(model, full_depth)
    checkpointed = graph.checkpointing and model.supports_gradient_checkpointing
    if checkpointed:
        model.activation_checkpointing_enable()
    elif graph.checkpointing:
        notes.append(f"transformers can't checkpoint {type(model).__name__}, so every activation is kept.")
    if graph.lora_rank:
        add_adapters(model, graph)
    if device == "meta":
        hollow_out(model)
    for module in model.modules():
        if hasattr(module, "layerdrop"):
            module.layerdrop = 0.0  # the peak is in a step that drops no block
    return Trainee(model.train(), graph, stacks, notes, checkpointed)


def _choose_attention(model: Any, attention: str, notes: list[str]) -> None:
    text_config = model.config.get_text_config()
    if attention == "flash":
        if not model._supports_flash_attn:
            raise InputError(f"transformers refuses FlashAttention for {type(model).__name__}. Use sdpa or eager.")
        # Set past the check for the package, which is absent here. A config hands it on to its parts.
        model.config._attn_implementation = "flash_attention_2"
    elif attention == "sdpa" and text_config._attn_implementation != "sdpa" and _has_attention(text_config):
        notes.append(f"transformers has no SDPA for {type(model).__name__} and uses eager attention, as we do here.")


def _has_attention(config: Any) -> bool:
    return getattr(config, "num_attention_heads", None) is not None


def forward_backward(
    trainee: Trainee,
    shape: Shape,
    before_reference: Callable[[], None] = lambda: None,
    before_backward: Callable[[], None] = lambda: None,
    call: Any = None,
) -> Any:
    """One microbatch, as the Trainer runs it. Gives what the loop still holds. `call` is a wrapper such as DDP."""
    model, graph = trainee.model, trainee.graph
    device = next(model.parameters()).device
    tokens = torch.ones(shape.batch, shape.length, dtype=torch.long, device=device)
    inputs = {"input_ids": tokens, "use_cache": False}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens

    def forward() -> tuple[Any, Any]:
        with torch.autocast(device.type, DTYPES.get(graph.autocast), enabled=graph.autocast != "none"):
            if graph.loss != "standard":
                return loss_without_logits(model, inputs, graph.loss, shape.loss_rows), None
            output = (call or model)(**inputs, labels=tokens)
        return output.loss, output if graph.keep_outputs else None

    loss, kept = forward()
    if graph.reference_pass:
        before_reference()
        with torch.no_grad():
            forward()
    before_backward()
    getattr(call, "backward", torch.autograd.backward)(loss)
    return kept


def record(trainee: Trainee, shape: Shape) -> Recording:
    recorder = Recorder(trainee.checkpointed)
    recording = Recording(recorder)
    with ExitStack() as scope:
        _watch(trainee, recorder, scope)
        if trainee.graph.kernels != "cpu":
            scope.enter_context(cuda_rules(has_flash=trainee.graph.kernels == "flash"))
            scope.enter_context(fused_kernels(trainee.model, recording.scans))
        if shape.chunked_experts is not None:
            scope.enter_context(expert_sum(shape.chunked_experts, recording.expert_row_bytes))
        # A collection would free cycles at a moment that differs from run to run.
        gc.disable()
        scope.callback(gc.enable)
        scope.enter_context(recorder)
        scope.callback(recorder.close)
        kept = forward_backward(trainee, shape, partial(recorder.begin, REFERENCE), recorder.begin_backward)
    del kept
    return recording


def _watch(trainee: Trainee, recorder: Recorder, scope: ExitStack) -> None:
    def entering(block: tuple[int, int], _module: Any, args: Any, kwargs: Any) -> None:
        recorder.enter_block(block, first_tensor(args, kwargs))

    def leaving(block: tuple[int, int], *_: Any) -> None:
        recorder.leave_block(block)

    for number, stack in enumerate(trainee.stacks):
        for index in stack.copies:
            module, block = stack.blocks[index], (number, index)
            scope.enter_context(module.register_forward_pre_hook(partial(entering, block), with_kwargs=True))
            scope.enter_context(module.register_forward_hook(partial(leaving, block)))
    for parameter in trainee.model.parameters():
        if parameter.requires_grad:
            scope.enter_context(parameter.register_post_accumulate_grad_hook(recorder.take_gradient))
