"""Small GGUF files that llama.cpp can load. Their weights are zeros, left as holes in the file."""

import struct
from math import prod

WIDTH, INNER, HEADS, HEAD, VOCABULARY = 512, 1024, 8, 64, 8192
_F32, _F16 = 0, 1


def _text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def _value(value):
    if isinstance(value, str):
        return struct.pack("<I", 8) + _text(value)
    if isinstance(value, list):
        kind, letter = (7, "?") if isinstance(value[0], bool) else (4, "I")
        return struct.pack(f"<IIQ{len(value)}{letter}", 9, kind, len(value), *value)
    return struct.pack("<If", 6, value) if isinstance(value, float) else struct.pack("<II", 4, value)


def _block(architecture, kv_heads, experts):
    keys = kv_heads * HEAD
    shapes = {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "attn_output": (WIDTH, WIDTH)}
    if architecture == "phi3":
        fused = {"attn_qkv": (WIDTH, WIDTH + 2 * keys), "ffn_up": (WIDTH, 2 * INNER), "ffn_down": (INNER, WIDTH)}
        return shapes | fused
    shapes |= {"attn_q": (WIDTH, WIDTH), "attn_k": (WIDTH, keys), "attn_v": (WIDTH, keys)}
    if architecture in ("gemma3", "qwen3moe"):
        shapes |= {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}
    if architecture.startswith("gemma"):
        shapes |= {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}
    matrices = {"ffn_gate": (WIDTH, INNER), "ffn_up": (WIDTH, INNER), "ffn_down": (INNER, WIDTH)}
    if experts:
        matrices = {f"{name}_exps": (*shape, experts) for name, shape in matrices.items()}
        matrices["ffn_gate_inp"] = (WIDTH, experts)
    return shapes | matrices


def write_gguf(path, architecture="llama", *, layers=6, kv_heads=2, experts=0, matrix_type=_F16, **stated):
    """`kv_heads` may have a count for each layer. `stated` are further keys under `attention`."""
    each = kv_heads if isinstance(kv_heads, list) else [kv_heads] * layers
    shapes = {"token_embd": (WIDTH, VOCABULARY), "output_norm": (WIDTH,)}
    if not architecture.startswith("gemma"):
        shapes["output"] = (WIDTH, VOCABULARY)
    for layer, heads in enumerate(each):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in _block(architecture, heads, experts).items()}
    attention = {"head_count": HEADS, "head_count_kv": kv_heads, "key_length": HEAD, "value_length": HEAD}
    own = {f"attention.{key}": value for key, value in (attention | stated | {"layer_norm_rms_epsilon": 1e-5}).items()}
    own |= {"block_count": layers, "embedding_length": WIDTH, "feed_forward_length": INNER}
    own |= {"context_length": 32_768, "vocab_size": VOCABULARY}
    if experts:
        own |= {"expert_count": experts, "expert_used_count": 2, "expert_feed_forward_length": INNER}
    metadata = {"general.architecture": architecture, "general.file_type": 1, "tokenizer.ggml.model": "none"}
    metadata |= {f"{architecture}.{key}": value for key, value in own.items()}

    header = struct.pack("<4sIQQ", b"GGUF", 3, len(shapes), len(metadata))
    header += b"".join(_text(key) + _value(value) for key, value in metadata.items())
    offset = 0
    for name, shape in shapes.items():
        kind = _F32 if len(shape) == 1 or name.endswith("_inp") else matrix_type
        header += _text(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
        offset += prod(shape) * (4 if kind == _F32 else 2)
    with path.open("wb") as file:
        file.write(header)
        file.truncate(-(-len(header) // 32) * 32 + offset)
    return str(path)
