"""For each task, a microbatch as its collator makes it, and the loss where the model has none of its own."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
from torch.nn import functional

from calc.profiles.graph import Graph
from calc.record.recorder import media, scratch
from calc.trace.building import DTYPES
from calc.trace.shape import Shape

Inputs = dict[str, Any]
NEW_HEADS = ("score", "classifier", "lm_head")  # what a checkpoint lacks, and so is trained whole beside adapters
_TRANSCRIPT_TOKENS = 32  # CTC's table grows with them, and stays under 1% of the encoder's activations
_SIMILARITY_SCALE = 20


def _ones(model: Any, *shape: int) -> Any:
    return torch.ones(shape, dtype=torch.long, device=next(model.parameters()).device)


def _text(model: Any, graph: Graph, shape: Shape) -> Inputs:
    inputs = {"input_ids": _ones(model, shape.batch, shape.length)}
    if graph.padding:
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        inputs["attention_mask"][-1, -1] = 0
    return inputs | {"use_cache": graph.use_cache}


def _language(model: Any, graph: Graph, shape: Shape) -> Inputs:
    inputs = _text(model, graph, shape)
    tokens = inputs["input_ids"]
    return inputs | {"labels": tokens} | ({"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {})


def _classes(model: Any, shape: Shape) -> Any:
    """A single output is a score, as a reranker's or a reward model's."""
    labels = _ones(model, shape.batch) - 1
    return labels.to(model.dtype) if model.config.num_labels == 1 else labels


def _classification(model: Any, graph: Graph, shape: Shape) -> Inputs:
    inputs = _text(model, graph, shape)
    if model.config.is_encoder_decoder:  # it classifies from the end token
        inputs["input_ids"].fill_(model.config.eos_token_id + 1)[:, -1] = model.config.eos_token_id
    return inputs | {"labels": _classes(model, shape)}


def _token_classification(model: Any, graph: Graph, shape: Shape) -> Inputs:
    inputs = _text(model, graph, shape)
    return inputs | {"labels": torch.zeros_like(inputs["input_ids"])}


def _media_dtype(graph: Graph) -> Any:
    """A processor gives fp32, which only autocast or a cast makes fit for 16-bit weights."""
    return DTYPES[graph.weight_dtype] if graph.autocast == "none" else torch.float32


def _image_classification(model: Any, graph: Graph, shape: Shape) -> Inputs:
    labels, channels = _classes(model, shape), model.config.num_channels
    inputs = {"pixel_values": media(shape.batch, channels, *graph.image_size, like=labels, dtype=_media_dtype(graph))}
    side = getattr(model.config, "image_size", None)
    if graph.image_size != (side, side) and "interpolate_pos_encoding" in signature(model.forward).parameters:
        inputs["interpolate_pos_encoding"] = True
    return inputs | {"labels": labels}


def wave_lengths(config: Any, frames: int) -> list[int]:
    """Before each convolution of a wav2vec2-like encoder that gives so many frames, from the last one back."""
    lengths = [frames]
    for kernel, stride in zip(config.conv_kernel[::-1], config.conv_stride[::-1], strict=True):
        lengths.append((lengths[-1] - 1) * stride + kernel)
    return lengths[1:]


def takes_waves(config: Any) -> bool:
    return hasattr(config, "conv_stride")


def _sound(model: Any, graph: Graph, shape: Shape, labels: Any) -> Inputs:
    config, dtype = model.config, _media_dtype(graph)
    if not takes_waves(config):  # Whisper's encoder halves its frames, and refuses any other number
        frames = 2 * config.max_source_positions
        return {"input_features": media(shape.batch, config.num_mel_bins, frames, like=labels, dtype=dtype)}
    return {"input_values": media(shape.batch, wave_lengths(config, shape.length)[-1], like=labels, dtype=dtype)}


def _audio_classification(model: Any, graph: Graph, shape: Shape) -> Inputs:
    labels = _classes(model, shape)
    return _sound(model, graph, shape, labels) | {"labels": labels}


def _speech_to_text(model: Any, graph: Graph, shape: Shape) -> Inputs:
    if not model.config.is_encoder_decoder:
        labels = _ones(model, shape.batch, min(_TRANSCRIPT_TOKENS, shape.length // 2))
        return _sound(model, graph, shape, labels) | {"labels": labels}
    labels = _ones(model, shape.batch, shape.length)
    decoding = {"labels": labels, "decoder_input_ids": labels, "use_cache": graph.use_cache}
    return _sound(model, graph, shape, labels) | decoding


INPUTS: dict[str, Callable[[Any, Graph, Shape], Inputs]] = {
    **dict.fromkeys(("language", "causal_lm", "masked_lm", "seq2seq"), _language),
    "classification": _classification,
    "token_classification": _token_classification,
    "embedding": _text,
    "image_classification": _image_classification,
    "audio_classification": _audio_classification,
    "speech_to_text": _speech_to_text,
}


def loss_of(output: Any, task: str) -> Any:
    return _in_batch_negatives(output.last_hidden_state) if task == "embedding" else output.loss


def _in_batch_negatives(hidden: Any) -> Any:
    """One side of sentence-transformers' MultipleNegativesRankingLoss, with mean pooling. A run plays it for both."""
    mask = scratch(*hidden.shape[:2], 1, dtype=hidden.dtype).to(hidden.device).fill_(1)
    pooled = functional.normalize((hidden * mask).sum(1))
    return functional.cross_entropy(_SIMILARITY_SCALE * pooled @ pooled.T, torch.arange(len(pooled)).to(hidden.device))
