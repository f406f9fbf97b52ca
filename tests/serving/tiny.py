"""Small models of each cache layout, and what they really hold after `generate`."""

SMALL = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4, "pad_token_id": 0}
HEADS = SMALL | {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 4096}
LATENT = HEADS | {
    "num_key_value_heads": 4,
    "kv_lora_rank": 24,
    "q_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 12,
    "first_k_dense_replace": 4,
}
EXPERTS = {"moe_intermediate_size": 32, "num_experts_per_tok": 2}
MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_n_groups": 2, "mamba_chunk_size": 8}
DELTA = {"linear_key_head_dim": 8, "linear_value_head_dim": 12, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
SLIDING, FULL = "sliding_attention", "full_attention"

CONFIGS = {
    "grouped-query": HEADS | {"model_type": "llama", "head_dim": 24},
    "multi-head": {"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 4, "vocab_size": 96},
    "multi-query": {"model_type": "gpt_bigcode", "n_layer": 2, "n_embd": 64, "n_head": 4, "vocab_size": 96},
    "fused multi-query": {"model_type": "falcon", "num_attention_heads": 4} | SMALL,
    "fused grouped": {"model_type": "falcon", "num_attention_heads": 4, "num_kv_heads": 2}
    | SMALL
    | {"new_decoder_architecture": True},
    "fused qkv": HEADS | {"model_type": "phi3"},
    "all sliding": HEADS | {"model_type": "mistral", "sliding_window": 8},
    "some sliding": HEADS | {"model_type": "gemma2", "sliding_window": 8, "head_dim": 16},
    "unused window": HEADS | {"model_type": "qwen2", "sliding_window": 8, "use_sliding_window": False},
    "chunked": HEADS
    | {"model_type": "llama4_text", "attention_chunk_size": 8, "head_dim": 16, "intermediate_size_mlp": 96}
    | {"moe_layers": []},
    "shared": HEADS
    | {"model_type": "gemma4_text", "sliding_window": 8, "head_dim": 16, "global_head_dim": 32}
    | {"layer_types": [SLIDING, FULL] * 2, "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 0},
    "shared with unused projections": HEADS
    | {"model_type": "gemma3n_text", "sliding_window": 8, "head_dim": 16, "vocab_size_per_layer_input": 96}
    | {"layer_types": [SLIDING, FULL] * 2, "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 8}
    | {"activation_sparsity_pattern": [0.0] * 4},
    "keys as values": HEADS
    | {"model_type": "gemma4_text", "sliding_window": 8, "head_dim": 16, "global_head_dim": 32}
    | {"layer_types": [SLIDING, FULL] * 2, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
    | {"hidden_size_per_layer_input": 0},
    "latent": LATENT | {"model_type": "deepseek_v3"},
    "latent v2": LATENT | {"model_type": "deepseek_v2"},
    "latent with an index": LATENT
    | {"model_type": "deepseek_v32", "index_head_dim": 16, "index_n_heads": 2, "index_topk": 8},
    "cross": {"model_type": "t5", "num_layers": 2, "num_decoder_layers": 2, "d_model": 64, "d_kv": 24, "num_heads": 4}
    | {"d_ff": 96, "vocab_size": 96, "decoder_start_token_id": 0},
    "cross, uneven": {"model_type": "bart", "encoder_layers": 1, "decoder_layers": 2, "d_model": 64, "vocab_size": 96}
    | {"encoder_attention_heads": 2, "decoder_attention_heads": 4, "encoder_ffn_dim": 96, "decoder_ffn_dim": 96},
    "mamba": SMALL | {"model_type": "mamba", "state_size": 8, "intermediate_size": 128},
    "mamba-2": SMALL
    | {"model_type": "mamba2", "state_size": 8, "num_heads": 8, "head_dim": 16, "n_groups": 2, "chunk_size": 8},
    "mamba and attention": HEADS
    | {"model_type": "jamba", "attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "mamba_d_state": 8}
    | {"use_mamba_kernels": False},
    "mamba-2 and attention": HEADS | MAMBA2 | {"model_type": "bamba", "attn_layer_indices": [1]},
    "both in one layer": HEADS | MAMBA2 | {"model_type": "falcon_h1", "mamba_d_ssm": 128},
    "layers without a mixer": HEADS
    | {"model_type": "nemotron_h", "hybrid_override_pattern": "M-*M", "head_dim": 16, "mamba_num_heads": 8}
    | {"mamba_head_dim": 16, "ssm_state_size": 8, "n_groups": 2, "chunk_size": 8, "use_mamba_kernels": False},
    "delta net": HEADS | DELTA | {"model_type": "qwen3_5_text", "head_dim": 16},
    "short convolution": HEADS | {"model_type": "lfm2", "full_attn_idxs": [1]},
    "lightning": HEADS | {"model_type": "minimax", "num_local_experts": 2, "head_dim": 16},
    "compressed": HEADS
    | EXPERTS
    | {"model_type": "deepseek_v4", "num_key_value_heads": 1, "head_dim": 32, "sliding_window": 8, "q_lora_rank": 16}
    | {"n_routed_experts": 4, "o_groups": 2, "o_lora_rank": 16, "index_head_dim": 16, "index_n_heads": 2}
    | {"compress_ratios": [0, 4, 128, 4], "index_topk": 4, "qk_rope_head_dim": 8},
}


def real_model(config, dtype="bf16"):
    """Built by transformers alone, with random weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    built = transformers.AutoConfig.for_model(**config)
    auto = transformers.AutoModelForSeq2SeqLM if built.is_encoder_decoder else transformers.AutoModelForCausalLM
    return auto.from_config(built, dtype={"bf16": torch.bfloat16, "fp32": torch.float32}[dtype]).eval()


def generate(model, batch, prompt, new):
    import torch

    tokens = torch.randint(3, 90, (batch, prompt))
    lengths = {"max_new_tokens": new, "min_new_tokens": new}
    mask = torch.ones_like(tokens)
    return model.generate(tokens, attention_mask=mask, do_sample=False, return_dict_in_generate=True, **lengths)


def held_bytes(value, seen=None):
    """The storage behind every tensor in a cache object, less its counters."""
    import torch

    seen = set() if seen is None else seen
    if isinstance(value, torch.Tensor):
        storage = value.untyped_storage()
        fresh = value.dim() > 1 and storage.data_ptr() not in seen
        seen.add(storage.data_ptr())
        return storage.nbytes() * fresh
    items = value if isinstance(value, dict | list | tuple) else getattr(value, "__dict__", ())
    return sum(held_bytes(item, seen) for item in (items.values() if isinstance(items, dict) else items))


def slow_but_for(names, *quick):
    """Test parameters, of which only the `quick` ones run without --slow."""
    import pytest

    assert set(quick) <= set(names)
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def without_promises(result):
    """A completed scenario states the engine's defaults, so they no longer follow another card, split or batch."""
    promises = ("needed_bytes", "max_concurrency", "longest_context", "fewest_gpus", "fewest_cpu_expert_layers")
    worded = ("headline", "refusals", "warnings", "notes")  # These quote the promises.
    figures = {key: value for key, value in result.to_dict().items() if key not in (*promises, *worded)}
    return figures | {"memory": result.memory, "warnings": [note.code for note in result.warnings]}


def serve(model, **fields):
    import calc

    return calc.estimate({"kind": "inference", "model": model, **fields})


def accelerate_table(model, library):
    """What `accelerate estimate-memory` gathers, in the form of our result."""
    from argparse import Namespace

    from accelerate.commands.estimate import gather_data

    dtypes = {"float32": "fp32", "float16": "fp16", "int8": "int8", "int4": "int4"}
    table = {}
    for dtype, largest, total, training in gather_data(
        Namespace(model_name=model, library_name=library, trust_remote_code=False, dtypes=dtypes)
    ):
        names = {"model": "model", "gradients": "gradients", "backward": "optimizer", "optimizer_step": "step"}
        trains = training["model"] != -1
        table[dtypes[dtype]] = {
            "total_bytes": int(total),
            "largest_layer_bytes": int(largest),
            "training_bytes": max(training.values()) if trains else None,
            "stages": {f"{ours}_bytes": training[theirs] for ours, theirs in names.items()} if trains else None,
        }
    return table
