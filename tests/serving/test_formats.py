import pytest
from hypothesis import given
from hypothesis import strategies as st

from calc import InputError
from calc.serving.formats import Names, stated_format
from calc.units import MIB
from tests.serving.tiny import CONFIGS, serve

LLAMA = CONFIGS["grouped-query"] | {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64}
LINEAR = 4 * 256 * (2 * 256 + 2 * 128 + 3 * 512)
INT4 = {"num_bits": 4, "type": "int", "group_size": 32, "symmetric": True}
FP8 = {"num_bits": 8, "type": "float"}


def stored(stated, **fields):
    return serve(LLAMA | {"quantization_config": stated}, **fields)


@pytest.mark.parametrize(
    ("stated", "name", "bytes_per_weight"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 64}, "awq", 0.5 + 2.5 / 64),
        ({"quant_method": "gptq", "bits": 8, "group_size": 128}, "gptq", 1 + 3 / 128),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8", 1 + 4 / 128**2),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "nf4", 0.5625),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "nvfp4", 0.5625),
        ({"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": INT4}}}, "gptq", 0.5625),
    ],
)
def test_the_config_names_the_format(stated, name, bytes_per_weight):
    result = stored(stated)
    assert result.scenario.quantization == name
    assert result.checkpoint_bytes == 2 * (result.parameters - LINEAR) + LINEAR * bytes_per_weight
    assert serve(**result.scenario.to_dict()).weights_bytes == result.weights_bytes
    assert stored(stated, quantization="none").checkpoint_bytes == 2 * result.parameters


@pytest.mark.parametrize(
    "kept",
    [
        ["mlp"],
        ["model.layers.*.mlp"],
        [r"re:.*mlp\.(gate|up|down)_proj$"],
        [f"language_model.model.layers.{i}.mlp" for i in range(4)],
    ],
)
def test_ignored_modules_stay_in_16_bits(kept):
    whole, partial = (
        stored({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": names}) for names in ([], kept)
    )
    assert partial.checkpoint_bytes - whole.checkpoint_bytes == 4 * 3 * 256 * 512 * (2 - 0.5625)


def test_a_plain_name_matches_whole_parts_only():
    names = Names(["gate", "model.layers.1.mlp"])
    assert "model.layers.0.mlp.gate" in names and "model.layers.1.mlp.up_proj" in names
    assert "model.layers.0.mlp.gate_proj" not in names and "model.layers.11.mlp.up_proj" not in names


def test_a_pattern_that_would_backtrack_is_reported_and_not_run():
    result = stored({"quant_method": "fp8", "ignore": [r"re:(\w+\.?)+!", "re:" + ".*" * 60 + "!"]})
    assert any("was not read" in note for note in result.notes)


def test_a_checkpoint_can_ask_for_an_fp8_cache():
    stated = {"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": FP8}}}
    assert 2 * stored(stated | {"kv_cache_scheme": FP8}).kv_bytes_per_sequence == stored(stated).kv_bytes_per_sequence


def test_an_unknown_method_is_sized_unquantised_with_a_note():
    result = stored({"quant_method": "aqlm"})
    assert result.checkpoint_bytes == 2 * result.parameters and any("'aqlm'" in note for note in result.notes)


@pytest.mark.parametrize(("name", "double"), [("nf4", False), ("nf4-double", True)])
def test_nf4_is_what_bitsandbytes_stores(name, double):
    import torch
    from bitsandbytes.functional import quantize_4bit

    packed, state = quantize_4bit(torch.randn(512, 256), quant_type="nf4", compress_statistics=double)
    scales = state.absmax.nbytes + (state.state2.absmax.nbytes if double else 0)
    result = serve(LLAMA, quantization=name)
    assert result.checkpoint_bytes - 2 * (result.parameters - LINEAR) == LINEAR * (packed.nbytes + scales) / (512 * 256)


def test_engines_differ_in_what_they_leave_unquantised():
    vllm, transformers = (
        serve("mixtral-8x7b", quantization="nf4", engine=engine) for engine in ("vllm", "transformers")
    )
    assert transformers.weights_bytes > 3 * vllm.weights_bytes
    ampere, hopper = (serve("qwen3-8b", quantization="fp8", engine="transformers", gpu=gpu) for gpu in ("a100", "h100"))
    assert hopper.weights_bytes < 0.6 * ampere.weights_bytes
    assert ampere.weights_bytes == pytest.approx(2 * ampere.parameters, abs=MIB)


def test_gpt_oss_checkpoint_is_its_published_size():
    """12.8 GiB, from table 1 of OpenAI's model card."""
    assert serve("gpt-oss-20b").checkpoint_bytes / 2**30 == pytest.approx(12.8, abs=0.05)


KEYS = st.sampled_from(
    [
        "quant_method",
        "bits",
        "group_size",
        "weight_block_size",
        "config_groups",
        "weights",
        "num_bits",
        "targets",
        "ignore",
    ]
)
LEAVES = st.none() | st.integers(-2, 200) | st.floats() | st.sampled_from(["fp8", "awq", "Linear", "re:(a|b", "*"])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=12))
def test_any_quantization_config_is_read_or_refused(stated):
    try:
        scheme = stated_format({"quantization_config": stated}, has_experts=False).scheme("model.q_proj", "linear")
    except InputError as error:
        assert "quantization_config" in str(error)
    else:
        assert scheme is None or 1 <= scheme.bits <= 16
