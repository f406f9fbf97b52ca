"""SGLang's pool, shared experts, LoRA slots and drafts."""

import pytest

from calc import InputError
from calc.units import GIB, MIB
from tests.serving.tiny import serve


@pytest.mark.parametrize(
    ("gpu", "fields", "chunk", "reserve_mib"),
    [
        ("rtx-4090", {}, 4096, 512 + 1.5 * 4096 + 128 + 2 * 128 + 8 * 50),
        ("rtx-4090", {"max_sequences": 512}, 4096, 512 + 1.5 * 4096 + 128 + 2 * 512 + 8 * 50),
        (
            "rtx-4090",
            {"max_sequences": 512, "engine_version": "0.5.23"},
            4096,
            512 + 1.5 * 4096 + 128 + 2 * 48 + 8 * 50,
        ),
        ("h100", {}, 8192, 512 + 1.5 * 8192 + 128 + 2 * 256 + 8 * 58),
    ],
)
def test_sglangs_default_fraction_leaves_its_reserve(gpu, fields, chunk, reserve_mib):
    result = serve("llama-3.2-3b", engine="sglang", gpu=gpu, **fields)
    card = result.job.gpu.memory_bytes
    assert (result.verdict, result.scenario.max_batched_tokens) == ("fits", chunk)
    assert result.scenario.gpu_memory_utilization == round(1 - reserve_mib * MIB / card, 3)


def test_sglangs_fraction_covers_weights_and_cache_and_nothing_else():
    def at(fraction):
        return serve("qwen3-8b", engine="sglang", gpu="rtx-5090", gpu_memory_utilization=fraction)

    assert at(0.45).verdict == "oom" and at(0.45).refusals[0].code == "no_room"
    assert (at(0.8).kv_pool_bytes + at(0.8).weights_bytes) / GIB == pytest.approx(0.8 * (31.36 - 0.55), abs=0.01)
    assert at(0.99).verdict == "oom" and at(0.99).warnings[0].code == "fraction_too_high"


def test_sglang_keeps_every_token_of_a_window():
    sizes = [serve("gemma-2-9b", engine=engine).kv_bytes_per_sequence for engine in ("vllm", "sglang")]
    assert sizes[0] < sizes[1] == 42 * 8 * 512 * 2 * 8192


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_replicas_that_share_experts_hold_deepseek_v3(engine):
    fields = {"gpu": "h200", "gpus": 8, "context": 4096, "engine": engine}
    apart, joined = serve("deepseek-v3", **fields), serve("deepseek-v3", **fields, expert_parallel=8)
    assert (apart.verdict, joined.verdict, joined.replicas) == ("oom", "fits", 8)
    experts = 58 * 256 * 3 * 7168 * 2048
    assert apart.weights_bytes - joined.weights_bytes == pytest.approx(experts * 7 / 8, rel=0.002)


def test_joined_replicas_read_long_prompts_side_by_side():
    fields = {"gpu": "h200", "expert_parallel": 8, "input_tokens": 4000, "output_tokens": 1}
    whole, chunked = (serve("deepseek-v3", **fields, max_batched_tokens=budget).traffic for budget in (4000, 1000))
    assert chunked.max_requests_per_second == pytest.approx(whole.max_requests_per_second, rel=0.2)


def test_whole_experts_are_not_cut_through_their_quantisation_groups():
    fields = {"gpu": "h100", "tensor_parallel": 8, "quantization": "awq"}
    with pytest.raises(InputError, match="quantisation group"):
        serve("qwen3-235b-a22b", **fields)
    assert serve("qwen3-235b-a22b", **fields, expert_parallel=8).verdict == "fits"


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_lora_slot_of_llama_8b_takes_80_mib(engine):
    """peft counts 41,943,040 parameters for rank 16 on all its linear layers."""
    plain, slots = (serve("llama-3.1-8b", engine=engine, max_loras=n, max_lora_rank=64) for n in (0, 8))
    assert (
        slots.weights_bytes - plain.weights_bytes == 8 * 4 * 2 * 41_943_040 == plain.kv_pool_bytes - slots.kv_pool_bytes
    )


@pytest.mark.parametrize("engine", ["vllm", "sglang", "llama.cpp"])
def test_a_draft_adds_its_weights_and_its_cache(engine):
    plain, drafted, headed = (
        serve("llama-3.1-8b", engine=engine, draft_model=d) for d in (None, "llama-3.2-1b", "eagle")
    )
    assert drafted.breakdown["weights"] - plain.breakdown["weights"] == pytest.approx(2 * 1.236e9, rel=0.01)
    assert drafted.breakdown["kv_cache"] >= 1.25 * plain.breakdown["kv_cache"]
    assert drafted.max_concurrency < headed.max_concurrency < plain.max_concurrency
    assert "draft_speed" in [note.code for note in drafted.warnings]


def test_each_drafted_token_keeps_a_recurrent_state():
    few, many = (serve("qwen3.5-27b", gpu="h200", context=1024, draft_model="mtp", draft_tokens=n) for n in (1, 7))
    assert many.breakdown["kv_cache"] > 2 * few.breakdown["kv_cache"]


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        ("llama-3.1-8b", {"expert_parallel": 2}, "no experts"),
        ("mixtral-8x7b", {"expert_parallel": 2, "tensor_parallel": 4}, "multiple of tensor_parallel"),
        ("mixtral-8x7b", {"expert_parallel": 4, "gpus": 6}, "multiple of 4"),
        ("mixtral-8x7b", {"cpu_expert_layers": 4}, "set engine to llama.cpp"),
        ("llama-3.1-8b", {"engine": "llama.cpp", "max_loras": 1}, "not modelled for llama.cpp"),
        ("llama-3.1-8b", {"draft_model": "bert-base"}, "draft_model: .* generates no text"),
    ],
)
def test_refusals_name_their_cause(model, fields, message):
    with pytest.raises(InputError, match=message):
        serve(model, **fields)
