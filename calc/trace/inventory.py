"""Lists a meta model's tensors, in the form that `calc.models.inventory` reads."""

import json
from collections.abc import Iterator
from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from calc.trace.building import find_stacks, input_embedding, is_tied, model_class

_WINDOW_KEYS = ("sliding_window", "attention_chunk_size", "index_topk")
_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "max_target_positions", "seq_length")


def take_inventory(model: Any) -> dict[str, Any]:
    stacks = find_stacks(model)
    head = model.get_output_embeddings()
    fields = _text_fields(model)
    seen: set[int] = set()

    def rows(module: Any, skipped: tuple[str, ...] = ()) -> list[list[Any]]:
        found = own_tensors(module, seen, skipped)
        return [[name, list(tensor.shape), role_of(owner, name, tensor, head)] for name, owner, tensor in found]

    outside = rows(model, tuple(stack.path + "." for stack in stacks))
    listed = []
    for stack in stacks:
        # A block that only reuses another's weights has no tensors of its own, and so is its own kind.
        blocks = [json.dumps([kind, rows(block)]) for kind, block in zip(stack.order, stack.blocks, strict=True)]
        kinds = list(dict.fromkeys(blocks))
        order = [kinds.index(block) for block in blocks]
        listed.append(
            {"path": stack.path, "kinds": [json.loads(k)[1] for k in kinds], "order": order, "text": stack.text}
        )
    return {
        "architecture": type(model).__name__,
        "task": model_class(model.config)[0],
        "config": {key: value for key, value in fields.items() if key not in ("id2label", "label2id")},
        "width": _first_count(fields, ("hidden_size", "d_model")) or 0,
        "vocabulary": _first_count(fields, ("vocab_size",)) or 0,
        "max_length": max_length_of(model),
        "tied_head": head is not None and is_tied(head, input_embedding(model)),
        "outside": outside,
        "stacks": listed,
        "windows": sorted({size for key in _WINDOW_KEYS if (size := _first_count(fields, (key,)))}),
    }


def _text_fields(model: Any) -> dict[str, Any]:
    config = model.config.get_text_config() if not model.config.is_encoder_decoder else model.config
    fields = json.loads(json.dumps(config.to_dict(), default=str))
    for usual, spelling in config.attribute_map.items():
        fields.setdefault(usual, fields.get(spelling))
    return fields


def max_length_of(model: Any) -> int | None:
    length = _first_count(_text_fields(model), _LENGTH_KEYS)
    for name, module in model.named_modules():
        is_table = isinstance(module, nn.Embedding) and "position" in name and module.num_embeddings == length
        if is_table and module.padding_idx is not None:  # RoBERTa numbers its positions from after the padding's
            return module.num_embeddings - module.padding_idx - 1
    return length


def unsupported_by(model: Any) -> list[str]:
    supported = {"checkpointing": model.supports_gradient_checkpointing, "sdpa": model._supports_sdpa}
    return [name for name, is_supported in supported.items() if not is_supported]


def own_tensors(module: Any, seen: set[int], skipped: tuple[str, ...] = ()) -> Iterator[tuple[str, Any, Any]]:
    """Name, owning module and tensor for each parameter and buffer not yet in `seen`."""
    for path, owner in module.named_modules():
        prefix = f"{path}." if path else ""
        if prefix.startswith(skipped):
            continue
        for name, tensor in (*owner._parameters.items(), *owner._buffers.items()):
            if tensor is not None and id(tensor) not in seen:
                seen.add(id(tensor))
                yield prefix + name, owner, tensor


def plain_path(path: str) -> str:
    """Without the wrappers that peft puts around a layer."""
    return ".".join(part for part in path.split(".") if part not in ("base_layer", "default"))


def role_of(owner: Any, name: str, tensor: Any, head: Any) -> str:
    if not isinstance(tensor, nn.Parameter):
        return "buffer"
    if tensor is owner._parameters.get("weight"):
        if hasattr(owner, "in_fp8"):  # a layer of our own decoder
            return "experts" if tensor.dim() == 3 else "head" if owner is head else "linear"
        if isinstance(owner, nn.Embedding):
            return "embedding"
        if isinstance(owner, nn.Linear | Conv1D):
            return "head" if owner is head else "linear"
    return "experts" if tensor.dim() == 3 and "expert" in (name + type(owner).__name__).lower() else "other"


def _first_count(fields: dict[str, Any], keys: tuple[str, ...]) -> int | None:
    return next((fields[key] for key in keys if type(fields.get(key)) is int and fields[key] > 0), None)
