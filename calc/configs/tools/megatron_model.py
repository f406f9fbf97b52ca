"""Megatron's dimension flags: as a transformers config of the same decoder, and from one."""

import re
from dataclasses import replace
from itertools import groupby
from typing import Any

from calc.configs.config import Config, field_value, is_on, word
from calc.configs.tools.tool import Keys, only_if
from calc.errors import InputError, quoted
from calc.models.decoder import Decoder

SIZES = ("num_layers", "hidden_size", "num_attention_heads")
_GPT2_VOCABULARY = 50_257
_SMALL_VOCABULARY, _LARGE_VOCABULARY = 32_000, 262_144  # Llama 2's and Gemma 3's
_MAX_LAYERS = 4096


def repeated(text: str, item: str) -> str:
    """Megatron's patterns with their `(ab)*3` and `a*3` written out. It evaluates them; we never do."""
    for pattern in (rf"({item})\*(\d{{1,4}})", r"\(([^()]*)\)(?:\*(\d{1,4}))?"):
        while found := re.search(pattern, text):
            if len(text) + len(found[1]) * int(found[2] or 1) > 8 * _MAX_LAYERS:
                raise InputError("this pattern is too long")
            text = text[: found.start()] + found[1] * int(found[2] or 1) + text[found.end() :]
    return text


def _expert_layers(frequency: object, layers: int) -> tuple[int, ...]:
    text = str(frequency).replace(" ", "")
    if re.fullmatch(r"[1-9]\d{0,3}", text):
        return tuple(range(0, layers, int(text)))
    plain = re.sub(r"\*\d+|(?<!\d)[01](?!\d)", lambda found: {"0": "d", "1": "e"}.get(found[0], found[0]), text)
    kinds = re.sub("[+,]", "", repeated(plain.replace("[", "(").replace("]", ")"), "[de]"))
    if not re.fullmatch(f"[de]{{{layers}}}", kinds):
        raise InputError(f"{quoted(frequency)} is neither a number nor a list of 0 or 1 for each of {layers} layers")
    return tuple(layer for layer, kind in enumerate(kinds) if kind == "e")


def _read_decoder(config: Config) -> Decoder:
    """megatron/training/arguments.py has the defaults. The vocabulary is 0 where only the tokenizer knows it."""

    def size(name: str, default: int) -> int:
        entry = config.first(name)
        return entry.read(lambda value: field_value("seq_len", value)) if entry else default

    layers, width, heads = (size(name, 1) for name in SIZES)
    if layers > _MAX_LAYERS:
        raise InputError(f"{config.file}: num-layers is at most {_MAX_LAYERS:,}.")
    gated, head_size = bool(config.switch("swiglu")), size("kv_channels", width // heads)
    ffn_width = size("ffn_hidden_size", 8 * width // 3 // 64 * 64 if gated else 4 * width)
    longest = size("max_position_embeddings", size("seq_length", 2048))
    kind, dropout = config.first("position_embedding_type"), config.first("hidden_dropout")
    is_learned = word(kind.value) == "learned_absolute" if kind else not config.switch("use_rotary_position_embeddings")
    decoder = Decoder(
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=size("num_query_groups", 1) if config.switch("group_query_attention") else heads,
        head_size=head_size,
        value_size=head_size,
        ffn_width=ffn_width,
        gated=gated,
        vocabulary=size("padded_vocab_size", size("vocab_size", 0)),
        tied=not config.switch("untie_embeddings_and_output_weights"),
        positions=longest if is_learned else 0,
        dropout=is_on(dropout.value) if dropout else True,
    )
    if experts := size("num_experts", 0):
        frequency = config.first("moe_layer_freq")
        sparse = frequency.read(lambda value: _expert_layers(value, layers)) if frequency else tuple(range(layers))
        decoder = replace(
            decoder,
            experts=experts,
            active_experts=size("moe_router_topk", 2),
            expert_width=size("moe_ffn_hidden_size", ffn_width),
            shared_expert_width=size("moe_shared_expert_intermediate_size", 0),
            expert_layers=sparse,
        )
    if not config.switch("multi_latent_attention"):
        return decoder
    rotary = size("qk_pos_emb_head_dim", 64)
    ranks = {"query_rank": size("q_lora_rank", 0), "kv_rank": size("kv_lora_rank", 32)}
    sizes = {"head_size": size("qk_head_dim", 128) + rotary, "value_size": size("v_head_dim", 128)}
    return replace(decoder, **ranks | sizes | {"kv_heads": heads, "rotary_size": rotary})  # type: ignore[arg-type]


def read_model(config: Config) -> None:
    """As defaults, since a model that is named wins."""
    if not all(config.all(name) for name in SIZES):
        return
    decoder, reason = _read_decoder(config), "built from Megatron's dimensions"
    if not decoder.vocabulary:
        tokenizer = config.entries.get(("tokenizer_type",))
        is_gpt2 = "gpt2" in word(tokenizer.value) if tokenizer else config.has("merge_file")
        decoder = replace(decoder, vocabulary=_GPT2_VOCABULARY if is_gpt2 else _SMALL_VOCABULARY)
        reason += f", with a vocabulary of {decoder.vocabulary:,}, which --vocab-size would give"
        if not is_gpt2:
            config.assume("larger_model", _config(replace(decoder, vocabulary=_LARGE_VOCABULARY)), reason)
    config.assume("model", _config(decoder), reason)
    config.assume("dimensions", flags_of(decoder), reason)
    if not _has_a_config(decoder):
        config.mark_unmodelled(config.all("num_layers")[0], "other_architecture")


def _has_a_config(decoder: Decoder) -> bool:
    """Of transformers' models, those with experts or latent attention are gated, and the latter end in experts."""
    last = tuple(range(decoder.layers - len(decoder.expert_layers), decoder.layers))
    suits_deepseek = decoder.expert_layers == last and not decoder.shared_expert_width % (decoder.expert_width or 1)
    return (decoder.gated or not (decoder.experts or decoder.kv_rank)) and (suits_deepseek or not decoder.kv_rank)


def _config(decoder: Decoder) -> dict[str, Any]:
    dropout = 0.1 if decoder.dropout else 0.0
    shared = {"vocab_size": decoder.vocabulary, "tie_word_embeddings": decoder.tied}
    is_plain = (
        not (decoder.gated or decoder.experts or decoder.kv_rank)
        and decoder.kv_heads * decoder.head_size == decoder.width
    )
    if is_plain and decoder.positions and decoder.kv_heads == decoder.heads:
        sizes = {
            "n_layer": decoder.layers,
            "n_embd": decoder.width,
            "n_head": decoder.heads,
            "n_inner": decoder.ffn_width,
        }
        return {"model_type": "gpt2", **sizes, **shared, "n_positions": decoder.positions, "resid_pdrop": dropout}
    config: dict[str, Any] = {
        "model_type": "llama" if decoder.gated else "nemotron",
        "num_hidden_layers": decoder.layers,
        "hidden_size": decoder.width,
        "num_attention_heads": decoder.heads,
        "num_key_value_heads": decoder.kv_heads,
        "intermediate_size": decoder.ffn_width,
        "max_position_embeddings": decoder.positions or 2**20,
        "hidden_dropout": dropout,
        **shared,
    }
    experts = {"num_experts_per_tok": decoder.active_experts, "moe_intermediate_size": decoder.expert_width}
    if decoder.kv_rank:
        routed = {"n_routed_experts": decoder.experts, "n_group": 1, "topk_group": 1} | experts
        return (config | (routed if decoder.experts else {})) | {
            "model_type": "deepseek_v3",
            "q_lora_rank": decoder.query_rank or None,
            "kv_lora_rank": decoder.kv_rank,
            "qk_rope_head_dim": decoder.rotary_size,
            "qk_nope_head_dim": decoder.head_size - decoder.rotary_size,
            "v_head_dim": decoder.value_size,
            "first_k_dense_replace": decoder.layers - len(decoder.expert_layers),
            "n_shared_experts": decoder.shared_expert_width // (decoder.expert_width or 1),
        }
    config["head_dim"] = decoder.head_size
    if not decoder.experts:
        return config
    dense = sorted(set(range(decoder.layers)) - set(decoder.expert_layers))
    config |= experts | {"model_type": "qwen3_moe", "num_experts": decoder.experts, "mlp_only_layers": dense}
    beside = {"model_type": "qwen2_moe", "shared_expert_intermediate_size": decoder.shared_expert_width}
    return config | (beside if decoder.shared_expert_width else {})


def flags_of(decoder: Decoder) -> Keys:
    runs = groupby(int(layer in decoder.expert_layers) for layer in range(decoder.layers))
    pattern = "+".join(f"[{kind}]*{len(list(layers))}" for kind, layers in runs)
    experts = {
        "num_experts": decoder.experts,
        "moe_router_topk": decoder.active_experts,
        "moe_ffn_hidden_size": decoder.expert_width,
        "moe_shared_expert_intermediate_size": decoder.shared_expert_width or None,
        "moe_layer_freq": f"({pattern})" if len(decoder.expert_layers) < decoder.layers else None,
        "moe_grouped_gemm": True,
    }
    latent = {
        "multi_latent_attention": True,
        "q_lora_rank": decoder.query_rank or None,
        "kv_lora_rank": decoder.kv_rank,
        "qk_head_dim": decoder.head_size - decoder.rotary_size,
        "qk_pos_emb_head_dim": decoder.rotary_size,
        "v_head_dim": decoder.value_size,
    }
    llama_like = {"swiglu": True, "normalization": "RMSNorm", "disable_bias_linear": True}
    flags = {
        **dict(zip(SIZES, (decoder.layers, decoder.width, decoder.heads), strict=True)),
        "ffn_hidden_size": decoder.ffn_width,
        "kv_channels": None if decoder.kv_rank else decoder.head_size,
        **only_if(
            decoder.kv_heads < decoder.heads, {"group_query_attention": True, "num_query_groups": decoder.kv_heads}
        ),
        **only_if(decoder.gated, llama_like),
        "disable_bias_linear": bool(decoder.gated or decoder.experts) or None,
        "vocab_size": decoder.vocabulary,
        "untie_embeddings_and_output_weights": not decoder.tied or None,
        "position_embedding_type": "learned_absolute" if decoder.positions else "rope",
        "max_position_embeddings": decoder.positions or None,
        **only_if(not decoder.dropout, {"hidden_dropout": 0, "attention_dropout": 0}),
        **only_if(decoder.experts, experts),
        **only_if(decoder.kv_rank, latent),
    }
    return {name: value for name, value in flags.items() if value is not None}
