"""The rows as the model would get them: through the trainer's own dataloader and collator."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import torch

from .model_facts import base_of
from .rows import MOST_ROWS, MOST_SECONDS, is_plain_table, longest_rows


class Shape(NamedTuple):
    sequences: int
    width: int
    tokens: int  # without padding
    padded: bool
    packed: bool  # several examples in one sequence, kept apart by their positions


class Media(NamedTuple):
    """What one row holds beside its text. The greatest is the one that takes most."""

    size: int = 0  # pixels, or samples of sound
    name: str = ""  # the model's argument
    images: int = 0
    sides: tuple[int, ...] = ()  # of its largest image


def row_facts(trainer: Any, loader: Any) -> dict[str, Any]:
    dataset = loader.dataset
    count = len(dataset) if hasattr(dataset, "__len__") else None

    def collated(*rows: Any) -> Any:
        return loader.collate_fn(list(rows))

    widths: Counter[int] = Counter()
    seen: dict[int, Any] = {}  # a row of each width
    shapes, media = [], Media()
    deadline = time.monotonic() + MOST_SECONDS
    for row in _sample(dataset, count):
        batch = collated(row)
        shape = _shape(batch, trainer)
        shapes.append(shape)
        widths[shape.width] += 1
        seen.setdefault(shape.width, row)
        media = max(media, _media(batch, trainer))
        if time.monotonic() > deadline:
            break
    read = len(shapes)
    is_table = count is not None and read < count and is_plain_table(dataset)
    if is_table:
        for row in (dataset[index] for index in longest_rows(dataset)):
            seen.setdefault(_shape(collated(row), trainer).width, row)
    longest = max(seen, default=0)
    together = _shape(collated(seen[longest], seen[min(seen)]), trainer) if seen and loader.batch_size != 1 else None
    is_flat = bool(together and together.sequences == shapes[0].sequences and together.width > longest)
    return {
        "count": count,
        "read": read,
        "batch": loader.batch_size,
        "widths": sorted(widths.items()),
        "longest": max(longest, together.width) if together and not is_flat else longest,
        # Rows that share the greatest width were cut to it.
        "longest_is_sure": read == count or is_table or widths[longest] > 1,
        "sequences": shapes[0].sequences if shapes else 1,
        "mean_tokens": sum(shape.tokens for shape in shapes) / max(read, 1),
        "padded": any(shape.padded for shape in shapes) or bool(together and together.padded),
        "packed": any(shape.packed for shape in shapes) or is_flat,
        "flattened": is_flat,
        "media": media.name,
        "samples": media.size,
        "images": media.images,
        "image_size": media.sides,
    }


def _sample(dataset: Any, count: int | None) -> Iterator[Any]:
    if count is None or isinstance(dataset, torch.utils.data.IterableDataset):
        return islice(dataset, MOST_ROWS)
    return (dataset[index] for index in random.Random(0).sample(range(count), min(count, MOST_ROWS)))


def _media(batch: Any, trainer: Any) -> Media:
    if not isinstance(batch, Mapping):  # A trainer that generates takes its rows as they are.
        has_images = any(isinstance(row, Mapping) and (row.get("image") or row.get("images")) for row in batch)
        return Media(1, "prompt_images") if has_images else Media()
    names = ("pixel_values_videos", "pixel_values", "input_features", "input_values")
    name = next((name for name in names if isinstance(batch.get(name), torch.Tensor)), "")
    if name != "pixel_values":
        return Media(batch[name].numel(), name) if name else Media()
    grids = batch.get("image_grid_thw")
    if grids is not None:  # the patches of all images, in one list
        patch = base_of(trainer.model).config.vision_config.patch_size
        sizes = [(height * patch, width * patch) for _, height, width in grids.tolist()]
    else:
        sizes = [tuple(batch[name].shape[-2:])] * batch[name].shape[:-3].numel()
    sides = max(sizes, key=lambda size: size[0] * size[1])
    images = -(-len(sizes) // _shape(batch, trainer).sequences)
    return Media(sum(height * width for height, width in sizes), name, images, sides)


def _shape(batch: Any, trainer: Any) -> Shape:
    if not isinstance(batch, Mapping):
        return _prompt_shape(batch, trainer)
    ids = {name: value for name, value in batch.items() if "input_ids" in name and isinstance(value, torch.Tensor)}
    masks = [value for name, value in batch.items() if "attention_mask" in name and getattr(value, "ndim", 0) == 2]
    if not ids:  # A speech recogniser's text is in its labels.
        labels = batch.get("labels")
        width = labels.shape[-1] if isinstance(labels, torch.Tensor) and labels.ndim == 2 else 0
        return Shape(1, width, width, False, False)
    tokens = sum(int((mask != 0).sum()) for mask in masks) or sum(value.numel() for value in ids.values())
    padded = any(bool((mask == 0).any()) for mask in masks)
    if "input_ids" not in ids and "chosen_input_ids" in ids:  # before 1.0, TRL joins the parts of a pair in the step
        prompt = ids["prompt_input_ids"].shape[-1] if "prompt_input_ids" in ids else 0
        width = prompt + max(ids[f"{side}_input_ids"].shape[-1] for side in ("chosen", "rejected"))
        width = min(width, getattr(trainer.args, "max_length", None) or width)
        return Shape(2 * len(ids["chosen_input_ids"]), width, min(tokens + prompt, 2 * width), True, False)
    main = ids.get("input_ids", next(iter(ids.values())))
    sides: list[Any] = [*ids.values(), batch.get("labels")]  # an encoder-decoder's labels may be the longer side
    width = max(side.shape[-1] for side in sides if getattr(side, "ndim", 0) == main.ndim)
    positions = batch.get("position_ids")
    packed = isinstance(positions, torch.Tensor) and not masks and bool((positions[..., 1:] == 0).any())
    return Shape(main.numel() // max(main.shape[-1], 1), width, tokens, padded, packed)


def _prompt_shape(rows: Any, trainer: Any) -> Shape:
    """Trainers that generate keep their rows as text."""
    tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    widths = [0]
    for row in rows:
        prompt = row.get("prompt") if isinstance(row, Mapping) else None
        if isinstance(prompt, list):
            prompt = tokenizer.apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)
        if prompt:
            width = len(tokenizer(prompt)["input_ids"])
            widths.append(min(width, getattr(trainer.args, "max_prompt_length", None) or width))
    return Shape(len(rows), max(widths), sum(widths), True, False)
