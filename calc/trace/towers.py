"""A vision-language model's tower: what it takes, and inputs for it as the model's processor would give them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from inspect import signature
from math import isqrt, prod
from os import environ
from typing import Any
from unittest.mock import patch

import torch

from calc.record.attention import attention_span
from calc.record.recorder import media
from calc.trace.shape import Shape


def tower_of(model: Any) -> Any:
    """None for a model that has none."""
    vision = getattr(model.config, "vision_config", None)
    return next((module for module in model.modules() if vision and getattr(module, "config", None) is vision), None)


@torch.no_grad()
def describe_tower(model: Any) -> dict[str, int] | None:
    """As `calc.models.inventory.Tower`. None where images need inputs that we don't know how to make."""
    if tower_of(model) is None or _placeholder(model) is None:
        return None
    vision = model.config.vision_config
    if _packs_patches(model):
        if not hasattr(vision, "spatial_merge_size"):
            return None
        side = (
            getattr(vision, "image_size", 0) or isqrt(getattr(vision, "num_position_embeddings", 0)) * vision.patch_size
        )
        return {"side": side, "tokens": 0, "token_side": vision.patch_size * vision.spatial_merge_size}
    try:
        like = next(tower_of(model).parameters())
        found = model.get_image_features(like.new_zeros(1, 3, vision.image_size, vision.image_size), return_dict=True)
        tokens = sum(part.numel() for part in found.pooler_output) // model.get_input_embeddings().embedding_dim
    except Exception:  # it wants crops, sizes or masks beside the pixels, and each model says so in its own way
        return None
    return {"side": vision.image_size, "tokens": tokens, "token_side": 0}


def _packs_patches(model: Any) -> bool:
    return "image_grid_thw" in signature(model.forward).parameters


def _placeholder(model: Any) -> int | None:
    return getattr(model.config, "image_token_id", None)


def image_inputs(model: Any, tower: dict[str, int], tokens: Any, shape: Shape) -> dict[str, Any]:
    """Also puts the images' placeholders among `tokens`."""
    vision, each = model.config.vision_config, tower["tokens"] or prod(shape.image_grid)
    for row in range(min(shape.images, shape.batch)):
        tokens[row, 1 : 1 + each * len(range(row, shape.images, shape.batch))] = _placeholder(model)
    if not _packs_patches(model):
        inputs = {"pixel_values": media(shape.images, 3, vision.image_size, vision.image_size, like=tokens)}
        if "token_type_ids" in signature(model.forward).parameters:
            inputs["token_type_ids"] = (tokens == _placeholder(model)).long()
        return inputs
    grid = [1, *(side * vision.spatial_merge_size for side in shape.image_grid)]
    patch_values = 3 * vision.temporal_patch_size * vision.patch_size**2
    return {
        "pixel_values": media(shape.images * prod(grid), patch_values, like=tokens),
        "image_grid_thw": tokens.new_tensor([grid] * shape.images),
        # The model would work these out in a loop over the rows, whose length no profile can follow.
        "position_ids": torch.arange(shape.length, device=tokens.device).repeat(3, shape.batch, 1),
    }


@contextmanager
def at_telling_shapes(model: Any) -> Iterator[None]:
    """A short row can't hold a prime number of images, and a loop over windows would not follow one."""

    def as_one_window(_block: Any, args: Any, kwargs: Any) -> Any:
        edges = kwargs["cu_seqlens"]
        attention_span.set(int(edges.diff().max()))
        return args, kwargs | {"cu_seqlens": edges[[0, -1]]}

    with ExitStack() as scope:
        scope.enter_context(patch.dict(environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1"))
        for module in tower_of(model).modules():
            if hasattr(module, "num_heads") and "cu_seqlens" in signature(module.forward).parameters:
                scope.enter_context(module.register_forward_pre_hook(as_one_window, with_kwargs=True))
                scope.enter_context(module.register_forward_hook(lambda *_: _end_window(), always_call=True))
        yield


def _end_window() -> None:
    attention_span.set(None)
