"""Our cache sizes against the tensors that real models hold."""

import pytest

from calc import InputError
from tests.serving.tiny import CONFIGS, generate, held_bytes, real_model, serve, slow_but_for


def cache_of(output):
    return next(value for value in output.values() if "Cache" in type(value).__name__)


@pytest.mark.parametrize("kind", slow_but_for(CONFIGS, "grouped-query", "some sliding", "mamba-2 and attention"))
@pytest.mark.parametrize(("dtype", "batch", "context"), [("bf16", 2, 24), ("fp32", 1, 6)])
def test_cache_equals_what_generate_holds(kind, dtype, batch, context):
    model = real_model(CONFIGS[kind], dtype)
    # The last token is never fed back, so `context` tokens have been cached.
    prompt, new = (context, context) if model.config.is_encoder_decoder else (context - 2, 3)
    held = held_bytes(cache_of(generate(model, batch, prompt, new)))
    result = serve(CONFIGS[kind], engine="transformers", weight_dtype=dtype, context=context)
    assert batch * result.kv_bytes_per_sequence == held
    assert not result.rough


def per_token(model, **fields):
    return serve(model, context=4096, **fields).kv_bytes_per_sequence / 4096


def test_published_costs_of_a_token():
    assert per_token("llama-3.1-8b") == per_token("llama-3.1-8b", engine="transformers") == 131_072
    assert per_token("deepseek-v3") == 70_272
    assert per_token("llama-3.1-8b", kv_dtype="fp8") == 65_536
    assert per_token("llama-3.1-8b", engine="llama.cpp", kv_dtype="q4_0") == 65_536 * 18 / 32


def test_heads_are_replicated_past_one_to_a_gpu():
    costs = [per_token("llama-3.1-70b", tensor_parallel=ranks) for ranks in (1, 8, 16)]
    assert costs == [327_680, 40_960, 40_960]
    assert per_token("deepseek-v3", tensor_parallel=8) == 70_272


def test_each_engine_has_its_own_recurrent_state():
    channels, kernel, state, layers = 160, 4, 8 * 16 * 8, 4
    sizes = {
        engine: serve(CONFIGS["mamba-2"], engine=engine).kv_bytes_per_sequence / layers
        for engine in ("vllm", "transformers", "llama.cpp")
    }
    assert sizes == {
        "vllm": 2 * (channels * (kernel - 1) + state),
        "transformers": 2 * channels * kernel + 4 * state,
        "llama.cpp": 4 * (channels * (kernel - 1) + state),
    }


def test_vllm_packs_sparse_latent_attention_in_fp8():
    config = CONFIGS["latent with an index"] | {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128}
    assert per_token(config, kv_dtype="fp8") == 4 * (656 + 132)


def test_a_model_that_needs_more_than_tokens_is_rough():
    whisper = {"model_type": "whisper", "d_model": 48, "encoder_layers": 1, "decoder_layers": 2}
    result = serve(whisper, engine="transformers")
    assert result.rough and result.kv_bytes_per_sequence > 0
    assert any(note.startswith("Rough") for note in result.notes)


def test_a_model_with_no_width_is_refused():
    with pytest.raises(InputError, match="can't be worked out"):
        serve(CONFIGS["grouped-query"] | {"hidden_size": 0}, engine="llama.cpp")


def test_an_encoder_has_no_cache_to_plan():
    result = serve("bert-base")
    assert (result.kv_bytes_per_sequence, result.kv_pool_bytes, result.scenario.output_tokens) == (0, 0, 0)
