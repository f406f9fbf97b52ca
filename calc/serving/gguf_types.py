"""The type that llama-quantize gives each tensor, after llama.cpp's src/llama-quant.cpp."""

from calc.serving.formats import Scheme

# Bits, and the bytes beside them in a block: 32 weights, or 256 for the k types.
_TYPES = {
    "q8_0": Scheme(8, 2 / 32),
    "q5_1": Scheme(5, 4 / 32),
    "q5_0": Scheme(5, 2 / 32),
    "q4_0": Scheme(4, 2 / 32),
    "q6_k": Scheme(6, 18 / 256),
    "q5_k": Scheme(5, 16 / 256),
    "q4_k": Scheme(4, 16 / 256),
    "q3_k": Scheme(3, 14 / 256),
    "q2_k": Scheme(2, 20 / 256),
    "mxfp4": Scheme(4, 1 / 32),
}
_WHEN_ROWS_DONT_DIVIDE = {"q6_k": "q8_0", "q5_k": "q5_1", "q4_k": "q5_0", "q3_k": "q4_0", "q2_k": "q4_0"}
GGUF_TYPES = ("q8_0", "q6_k", "q5_k_m", "q5_k_s", "q5_0", "q4_k_m", "q4_k_s", "q4_0", "q3_k_m", "q2_k")
_PARTS = {
    "value": ("v_proj", "v"),
    "key": ("k_proj", "k"),
    "qkv": ("qkv_proj", "query_key_value", "c_attn", "in_proj_qkv"),
    "output": ("o_proj", "out_proj", "o"),
    "down": ("down_proj", "dense_4h_to_h", "fc2", "fc_out", "w2", "wo"),
}
_PART_OF = {name: part for part, names in _PARTS.items() for name in names}


def gguf_scheme(
    mix: str, module: str, role: str, *, columns: int, layer: int, depth: int, experts: int
) -> Scheme | None:
    """None for a tensor that stays in 16 bits."""
    if mix == "mxfp4":
        name = "mxfp4" if role == "experts" else "q8_0"
    elif role == "head":
        name = "q8_0" if mix == "q8_0" else "q6_k"
    else:
        part = "down" if module.endswith("mlp.c_proj") else _PART_OF.get(module.rpartition(".")[2], "")
        name = _raised(mix, part, layer, depth, experts) or mix[:4]
    if columns % 256:
        name = _WHEN_ROWS_DONT_DIVIDE.get(name, name)
    return None if columns % 32 else _TYPES[name]


def _raised(mix: str, part: str, layer: int, depth: int, experts: int) -> str | None:
    """A mix spends more bits on the tensors that matter most."""
    if experts == 8 and part in ("key", "value"):
        return "q8_0"
    if experts == 8 and part == "output" and mix in ("q2_k", "q3_k_m", "q4_k_s", "q4_k_m"):
        return "q5_k"
    eighth = depth // 8
    favoured = layer < eighth or layer >= 7 * depth // 8 or (layer - eighth) % 3 == 2
    if mix in ("q4_k_m", "q5_k_m"):
        if part == "qkv":
            return "q5_k" if mix == "q4_k_m" else "q6_k"
        return "q6_k" if part in ("value", "down") and favoured else None
    first_layers = {
        ("q4_k_s", "value"): 4,
        ("q4_k_s", "down"): eighth,
        ("q3_k_m", "value"): 2,
        ("q3_k_m", "down"): depth // 16,
    }
    if layer < first_layers.get((mix, part), 0):
        return "q5_k"
    if mix == "q3_k_m" and part in ("value", "down", "output", "qkv"):
        return "q4_k"
    return {"value": "q4_k", "down": "q3_k", "output": "q3_k"}.get(part) if mix == "q2_k" else None
