"""One rank's part of the decoder that Megatron or torchtitan builds from a model's dimensions, and its profile."""

from dataclasses import astuple
from functools import partial
from math import ceil
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from calc.models.decoder import Decoder
from calc.profiles.graph import Graph, Regime
from calc.record.attention import fused_attention
from calc.record.collectives import exchanged
from calc.record.hollow import hollow_out
from calc.record.losses import loss_in_pieces, parallel_cross_entropy
from calc.record.vocabulary import EXPERT
from calc.trace.building import DTYPES
from calc.trace.decoder_layers import (
    COLUMNS,
    ROWS,
    WHOLE,
    Chunks,
    KeptOutputs,
    Linear,
    Norm,
    OneKernel,
    VocabularyLoss,
    entering,
    is_megatron,
    leaving,
)
from calc.trace.profiling import agreed
from calc.trace.recording import Recording, recording_of
from calc.trace.shape import Shape
from calc.trace.symbols import telling_shapes
from calc.trace.thinning import Thinned, standing_for
from calc.trace.trainee import Trainee

_ANY_DROPOUT = 0.1
_VOCABULARY_PADDING = 128  # Megatron's make_vocab_size_divisible_by, for each tensor-parallel rank


def _dropout_of(sizes: Decoder) -> float:
    return _ANY_DROPOUT if sizes.dropout else 0.0


class Attention(nn.Module):
    def __init__(self, sizes: Decoder, graph: Graph) -> None:
        super().__init__()
        self.sizes, self.graph = sizes, graph
        self.heads, self.kv_heads = sizes.heads // graph.tensor, max(sizes.kv_heads // graph.tensor, 1)
        self.projections = self._projections()
        self.output = Linear(sizes.heads * sizes.value_size, sizes.width, ROWS, graph)

    def _projections(self) -> Any:
        sizes, graph = self.sizes, self.graph
        widths = [heads * sizes.head_size * graph.tensor for heads in (self.heads, self.kv_heads, self.kv_heads)]
        outputs = {"qkv": sum(widths)} if is_megatron(graph) else dict(zip("qkv", widths, strict=True))
        return nn.ModuleDict({name: Linear(sizes.width, size, COLUMNS, graph) for name, size in outputs.items()})

    def _states(self, hidden: Any, kept: KeptOutputs) -> list[Any]:
        size = self.sizes.head_size
        if is_megatron(self.graph):
            widths = (heads * size for heads in (self.heads, self.kv_heads, self.kv_heads))
            states = Chunks.apply(self.projections["qkv"](hidden), *widths)
        else:
            hidden = entering(hidden, self.graph)
            states = [kept.product(layer, hidden) for layer in self.projections.values()]
        query, key, value = (state.unflatten(-1, (-1, size)) for state in states)
        if not self.sizes.positions:
            query, key = self._rotated(query), self._rotated(key)
        if not is_megatron(self.graph) and self.kv_heads < self.heads:
            key, value = (state.repeat_interleave(self.heads // self.kv_heads, 2) for state in (key, value))
        return [query, key, value]

    def _rotated(self, states: Any) -> Any:
        if self.graph.fused_kernels:
            return OneKernel.apply(states.shape[-1], False, states)
        return (states.float() * 1.0).to(states.dtype)

    def _by_scores(self, query: Any, key: Any, value: Any) -> Any:
        key, value = (
            state.repeat_interleave(self.heads // state.shape[1], 1) if state.shape[1] < self.heads else state
            for state in (key, value)
        )
        scores = (query @ key.mT).softmax(-1)
        return functional.dropout(scores, _dropout_of(self.sizes)) @ value

    def forward(self, hidden: Any, kept: KeptOutputs) -> Any:
        graph, states = self.graph, [state.transpose(1, 2) for state in self._states(hidden, kept)]
        if graph.attention != "eager":  # Megatron's selective recomputation would save nothing here
            mixed = kept(fused_attention, *states, None, True, None, False)
        elif graph.selective and is_megatron(graph):
            mixed = checkpoint(self._by_scores, *states, use_reentrant=False)
        else:
            mixed = self._by_scores(*states)
        del states
        return _back(kept.product(self.output, mixed.transpose(1, 2).flatten(2)), graph, kept)


class LatentAttention(Attention):
    """DeepSeek's: Q, and K with V, each pass through a narrow layer and a norm."""

    def _projections(self) -> Any:
        sizes, graph, rank = self.sizes, self.graph, self.sizes.query_rank
        expanded = sizes.heads * (sizes.head_size - sizes.rotary_size + sizes.value_size)
        narrowing = {"q_down": Linear(sizes.width, rank, WHOLE, graph), "q_norm": Norm(rank)} if rank else {}
        return nn.ModuleDict(
            narrowing
            | {
                "q_up": Linear(rank or sizes.width, sizes.heads * sizes.head_size, COLUMNS, graph),
                "kv_down": Linear(sizes.width, sizes.kv_rank + sizes.rotary_size, WHOLE, graph),
                "kv_norm": Norm(sizes.kv_rank),
                "kv_up": Linear(sizes.kv_rank, expanded, COLUMNS, graph),
            }
        )

    def _states(self, hidden: Any, kept: KeptOutputs) -> list[Any]:
        sizes, layers = self.sizes, self.projections

        def widened(name: str, rows: Any) -> Any:
            rows = rows if is_megatron(self.graph) else entering(rows, self.graph)
            return kept.product(layers[name], rows).unflatten(-1, (self.heads, -1))

        query = widened(
            "q_up", layers["q_norm"](kept.product(layers["q_down"], hidden)) if sizes.query_rank else hidden
        )
        latent = kept.product(layers["kv_down"], hidden)[..., : sizes.kv_rank]
        key, value = Chunks.apply(
            widened("kv_up", layers["kv_norm"](latent)), sizes.head_size - sizes.rotary_size, sizes.value_size
        )
        return [*(OneKernel.apply(sizes.head_size, False, state) for state in (query, key)), value]


def _back(partial_sum: Any, graph: Graph, kept: KeptOutputs) -> Any:
    return kept(leaving, partial_sum, graph) if graph.sequence_parallel else leaving(partial_sum, graph)


class FeedForward(nn.Module):
    """Megatron has the gate and the expansion in one matrix."""

    def __init__(self, sizes: Decoder, width: int, graph: Graph, experts: int = 0, split: bool = True) -> None:
        super().__init__()
        self.graph, self.gated, self.is_dense = graph, sizes.gated, not experts
        first, last = (COLUMNS, ROWS) if split else (WHOLE, WHOLE)
        matrices = 2 if sizes.gated else 1
        widths = [width * matrices] if is_megatron(graph) else [width] * matrices
        self.up = nn.ModuleList(Linear(sizes.width, outputs, first, graph, experts) for outputs in widths)
        self.down = Linear(width, sizes.width, last, graph, experts)

    def forward(self, hidden: Any, kept: KeptOutputs) -> Any:
        graph = self.graph
        hidden = entering(hidden, graph) if self.is_dense and not is_megatron(graph) else hidden
        parts = [kept.product(layer, hidden) for layer in self.up]
        if graph.fused_kernels:
            active = OneKernel.apply(self.down.weight.shape[-1], True, *parts)
        elif self.gated:
            gate, up = parts if len(parts) == 2 else parts[0].chunk(2, -1)
            active = functional.silu(gate) * up
        else:
            active = functional.gelu(parts[0])
        output = kept.product(self.down, active)
        return _back(output, graph, kept) if self.is_dense else output


class Experts(nn.Module):
    """Each pair of a token and an expert travels as a row: sorted, sent, sorted again, and back the same way."""

    def __init__(self, sizes: Decoder, graph: Graph) -> None:
        super().__init__()
        self.graph, self.copies = graph, ceil(sizes.active_experts * graph.expert_load)
        self.is_split = is_megatron(graph) or graph.expert == 1
        self.router = Linear(sizes.width, sizes.experts, WHOLE, graph, fp8=False)
        self.experts = FeedForward(sizes, sizes.expert_width, graph, sizes.experts // graph.expert, self.is_split)
        self.shared = FeedForward(sizes, sizes.shared_expert_width, graph) if sizes.shared_expert_width else None

    def _sent(self, rows: Any) -> Any:
        if self.graph.expert == 1:
            return rows
        return OneKernel.apply(rows.shape[-1], False, exchanged(rows, EXPERT))

    def forward(self, hidden: Any, kept: KeptOutputs) -> Any:
        width = hidden.shape[-1]
        chances = kept.product(self.router, hidden).float().softmax(-1)
        rows = self._sent(OneKernel.apply(self.copies * width, False, hidden).unflatten(-1, (self.copies, width)))
        rows = self.experts(entering(rows, self.graph) if self.is_split else rows, KeptOutputs(False))
        rows = self._sent(leaving(rows, self.graph) if self.is_split else rows)
        output = OneKernel.apply(width, False, rows.flatten(-2), chances.to(rows.dtype))
        del rows
        return output + self.shared(hidden, kept) if self.shared else output


class Block(nn.Module):
    def __init__(self, sizes: Decoder, graph: Graph, has_experts: bool) -> None:
        super().__init__()
        self.graph, self.dropout = graph, _dropout_of(sizes)
        self.attention_norm, self.mlp_norm = Norm(sizes.width), Norm(sizes.width)
        self.attention = (LatentAttention if sizes.kv_rank else Attention)(sizes, graph)
        self.mlp = Experts(sizes, graph) if has_experts else FeedForward(sizes, sizes.ffn_width, graph)

    def _run(self, hidden: Any, kept: KeptOutputs) -> Any:
        hidden = hidden + functional.dropout(self.attention(self.attention_norm(hidden), kept), self.dropout)
        return hidden + functional.dropout(self.mlp(self.mlp_norm(hidden), kept), self.dropout)

    def forward(self, hidden: Any) -> Any:
        graph = self.graph
        if not graph.checkpointing or (graph.selective and is_megatron(graph)):
            return self._run(hidden, KeptOutputs(False))
        kept = KeptOutputs(graph.selective)
        output = checkpoint(
            partial(self._run, kept=kept), hidden, use_reentrant=False, early_stop=not is_megatron(graph)
        )
        kept.rewind()
        return output


class Model(nn.Module):
    def __init__(self, sizes: Decoder, graph: Graph, stands_for: list[int]) -> None:
        super().__init__()
        self.config, self.graph = sizes, graph
        step = graph.tensor * (_VOCABULARY_PADDING if is_megatron(graph) else 1)
        words = -(-sizes.vocabulary // step) * step
        self.words = nn.Embedding(words // graph.tensor, sizes.width)
        self.places = nn.Embedding(sizes.positions, sizes.width) if sizes.positions else None
        self.blocks = nn.ModuleList(
            Block(sizes, graph, layer in sizes.expert_layers) if kept == layer else nn.Identity()
            for layer, kept in enumerate(stands_for)
        )
        self.norm, self.head = Norm(sizes.width), Linear(sizes.width, words, COLUMNS, graph, fp8=False)
        if sizes.tied:
            self.head.weight = self.words.weight

    def get_output_embeddings(self) -> Any:
        return self.head

    def forward(self, tokens: Any) -> Any:
        graph, hidden = self.graph, self.words(tokens)
        hidden = leaving(hidden + self.places(tokens) if self.places else hidden, graph)
        for block in self.blocks:
            hidden = block(hidden)
        hidden = self.norm(hidden)
        if is_megatron(graph):
            return VocabularyLoss.apply(self.head(hidden), graph.fused_kernels)
        hidden = entering(hidden, graph)
        if graph.loss != "standard":
            return loss_in_pieces(hidden, self.head.weight, graph.tensor > 1)
        if graph.tensor > 1:
            return parallel_cross_entropy(self.head(hidden).float())
        return functional.cross_entropy(self.head(hidden).flatten(0, 1).float(), tokens.flatten())


def decoder_profile(sizes: Decoder, graph: Graph) -> dict[str, Any]:
    stands_for = standing_for([layer in sizes.expert_layers for layer in range(sizes.layers)])
    with torch.device("meta"):
        model = Model(sizes, graph, stands_for).to(DTYPES[graph.weight_dtype])
    if sizes.tied:
        model.head.weight = model.words.weight
    hollow_out(model)
    trainee = Trainee(model, graph, [Thinned(model.blocks, stands_for, True)], [], graph.checkpointing)
    dimensions = {size for tensor in model.parameters() for size in tensor.shape} | {graph.tensor, graph.context}
    dimensions |= {size for size in astuple(sizes) if type(size) is int} | {
        ceil(sizes.active_experts * graph.expert_load)
    }
    return agreed(trainee, telling_shapes({size for size in dimensions if size > 1}, Regime(), None), _record)


def _record(trainee: Trainee, shape: Shape) -> Recording:
    length = shape.length * (trainee.graph.tensor if trainee.graph.sequence_parallel else 1)
    with recording_of(trainee) as recording:
        loss = trainee.model(torch.ones(shape.batch, length, dtype=torch.long))
        recording.recorder.begin_backward()
        loss.backward()
        recording.release()
        del loss
    return recording
