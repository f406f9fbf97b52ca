"""Sets a model up for one kind of training."""

from dataclasses import dataclass
from typing import Any

import torch

from calc.errors import InputError
from calc.profiles.graph import Graph
from calc.record.hollow import hollow_out
from calc.trace.adapters import add_adapters
from calc.trace.building import build_model, model_class
from calc.trace.splitting import split
from calc.trace.thinning import Thinned, thin
from calc.trace.towers import describe_tower, tower_of


@dataclass
class Trainee:
    model: Any
    graph: Graph
    stacks: list[Thinned]
    notes: list[tuple[str, str]]  # code and text
    checkpointed: bool
    tower: dict[str, int] | None = None  # where it takes images


def prepare(config: dict[str, Any], graph: Graph, *, full_depth: bool = False, device: str = "meta") -> Trainee:
    """On the meta device the model ends up hollow; on any other it is real."""
    notes: list[tuple[str, str]] = []
    attention = "eager" if graph.attention == "eager" else None
    model = build_model(config, graph.weight_dtype, attention, device=device, task=graph.task)
    if graph.task == "language" and model_class(model.config)[0] == "other":
        raise NotImplementedError(f"{type(model).__name__} is not trained on text")
    _choose_attention(model, graph.attention, notes)
    if graph.tensor * graph.expert > 1:
        split(model, graph)
    tower = describe_tower(model) if graph.images else None
    if graph.images and tower is None:
        raise NotImplementedError("its tower takes more than pixels")
    stacks = thin(model, full_depth, with_images=graph.images)
    if tower and not graph.train_tower:
        tower_of(model).requires_grad_(False)
    checkpointed = graph.checkpointing and model.supports_gradient_checkpointing
    if checkpointed:
        model.activation_checkpointing_enable()
    elif graph.checkpointing:
        text = f"transformers can't checkpoint {type(model).__name__}, so every activation is kept."
        notes.append(("no_checkpointing", text))
    if graph.lora_rank:
        add_adapters(model, graph)
    if device == "meta":
        hollow_out(model)
    _settle_chances(model, graph)
    return Trainee(model.train(graph.evaluation == "none"), graph, stacks, notes, checkpointed, tower)


def _settle_chances(model: Any, graph: Graph) -> None:
    """The peak is in a step that drops no block. Masking sound takes a few rows, whose number is random."""
    for module in model.modules():
        if hasattr(module, "layerdrop"):
            module.layerdrop = 0.0
        if isinstance(module, torch.nn.Dropout) and not graph.dropout:
            module.p = 0.0
    for name, value in (("layerdrop", 0.0), ("apply_spec_augment", False)):
        if hasattr(model.config, name):
            setattr(model.config, name, value)
    text_config = model.config.get_text_config()
    if graph.task == "classification" and getattr(text_config, "pad_token_id", None) is None:
        text_config.pad_token_id = 0  # a decoder finds each row's end by it, and every script sets one


def _choose_attention(model: Any, attention: str, notes: list[tuple[str, str]]) -> None:
    text_config = model.config.get_text_config()
    if attention == "flash":
        if not model._supports_flash_attn:
            raise InputError(f"transformers refuses FlashAttention for {type(model).__name__}. Use sdpa or eager.")
        # Set past the check for the package, which is absent here. A config hands it on to its parts.
        model.config._attn_implementation = "flash_attention_2"
    elif attention == "sdpa" and text_config._attn_implementation != "sdpa" and _has_attention(text_config):
        text = f"transformers has no SDPA for {type(model).__name__} and uses eager attention, as we do here."
        notes.append(("no_sdpa", text))


def _has_attention(config: Any) -> bool:
    return getattr(config, "num_attention_heads", None) is not None
