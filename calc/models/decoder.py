"""A decoder's dimensions, for the frameworks that build their own model from those and run none of transformers'."""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any

from calc.errors import InputError
from calc.models.source import Model
from calc.store import digest

_SAME_COUNT = 0.01  # biases and extra norms


@dataclass(frozen=True)
class Decoder:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int  # of Q and K
    value_size: int
    ffn_width: int
    gated: bool
    vocabulary: int
    tied: bool
    positions: int  # learned ones; 0 for rotary
    dropout: bool
    experts: int = 0
    active_experts: int = 0
    expert_width: int = 0
    shared_expert_width: int = 0
    expert_layers: tuple[int, ...] = ()
    query_rank: int = 0  # these three are for latent attention
    kv_rank: int = 0
    rotary_size: int = 0

    @property
    def parameters(self) -> int:
        width, heads = self.width, self.heads
        matrices = 3 if self.gated else 2
        vocabulary_tables = 1 if self.tied else 2
        attention = width * (heads * (self.head_size + self.value_size) + 2 * self.kv_heads * self.head_size)
        if self.kv_rank:
            query = self.query_rank * (width + heads * self.head_size) or width * heads * self.head_size
            keys = self.kv_rank * (width + heads * (self.head_size - self.rotary_size + self.value_size))
            attention = query + keys + width * (self.rotary_size + heads * self.value_size)
        sparse = self.experts * (1 + matrices * self.expert_width) + matrices * self.shared_expert_width
        mixing = len(self.expert_layers) * sparse + (self.layers - len(self.expert_layers)) * matrices * self.ffn_width
        return self.layers * attention + width * (mixing + self.positions + self.vocabulary * vocabulary_tables)


@lru_cache(maxsize=64)
def decoder_of(model: Model) -> Decoder:
    """The model's own count of parameters shows whether the reading is right."""
    inventory = model.inventory
    if inventory.task == "causal" and _count(inventory.config, "num_attention_heads"):
        read = _read(model)
        for decoder in (read, replace(read, gated=False)):
            if abs(decoder.parameters - inventory.parameters) <= _SAME_COUNT * inventory.parameters:
                return decoder
    raise InputError(
        f"{model.name} is not a plain decoder of attention and FFN or expert layers, which is all that we model for "
        "megatron and torchtitan. Use framework transformers."
    )


@lru_cache(maxsize=64)
def as_traced(model: Model) -> Model:
    """The same model, with its dimensions in the place of its config."""
    config = asdict(decoder_of(model))
    return replace(
        model, config=config, key=digest(config), inventory=replace(model.inventory, windows=()), preset_id=None
    )


def _count(config: dict[str, Any], *keys: str) -> int:
    return next((config[key] for key in keys if type(config.get(key)) is int and config[key] > 0), 0)


def _read(model: Model) -> Decoder:
    inventory, config = model.inventory, model.inventory.config
    heads, rotary = _count(config, "num_attention_heads"), _count(config, "qk_rope_head_dim")
    kv_rank = _count(config, "kv_lora_rank")
    size = _count(config, "head_dim") or inventory.width // heads
    size = rotary + _count(config, "qk_nope_head_dim") if kv_rank else size
    ffn_width = _count(config, "intermediate_size", "n_inner", "ffn_dim") or 4 * inventory.width
    expert_width = _count(config, "moe_intermediate_size") or ffn_width
    stack = max(inventory.stacks, key=lambda stack: len(stack.order))
    sparse = [any(tensor.role == "experts" for tensor in kind) for kind in stack.kinds]
    tables = [tensor.shape[0] for tensor in inventory.outside if tensor.role == "embedding"]
    return Decoder(
        layers=len(stack.order),
        width=inventory.width,
        heads=heads,
        kv_heads=heads if kv_rank else _count(config, "num_key_value_heads") or heads,
        head_size=size,
        value_size=_count(config, "v_head_dim") or size,
        ffn_width=ffn_width,
        gated=True,
        vocabulary=inventory.vocabulary,
        tied=inventory.tied_head,
        positions=sum(tables[1:]),
        dropout=bool(config.get("resid_pdrop") or config.get("hidden_dropout")),
        experts=_count(config, "n_routed_experts", "num_local_experts", "num_experts") if any(sparse) else 0,
        active_experts=_count(config, "num_experts_per_tok"),
        expert_width=expert_width,
        shared_expert_width=_count(config, "shared_expert_intermediate_size")
        or _count(config, "n_shared_experts") * expert_width,
        expert_layers=tuple(layer for layer, kind in enumerate(stack.order) if sparse[kind]),
        query_rank=_count(config, "q_lora_rank"),
        kv_rank=kv_rank,
        rotary_size=rotary,
    )
