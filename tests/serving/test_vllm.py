import statistics

import pytest

from calc import InputError
from calc.accuracy.serving import serving_comparisons
from calc.units import GIB
from tests.serving.tiny import CONFIGS, serve

H100 = {"gpu": "h100-sxm"}


@pytest.mark.parametrize(
    ("group", "figure", "median", "worst"),
    [
        ("vllm-h100", "weights (GiB)", 0.5, 4),
        ("vllm-h100", "concurrency", 1.5, 8),
        ("vllm-other", "concurrency", 8, 12),
        ("llama.cpp", "GGUF file (GiB)", 0.5, 3),
        ("llama.cpp", "cache (MiB)", 0.01, 0.01),
        ("llama.cpp", "decode (tokens/s)", 20, 65),
    ],
)
def test_published_measurements(group, figure, median, worst):
    errors = [abs(row.error_percent) for row in serving_comparisons() if (row.group, row.figure) == (group, figure)]
    assert len(errors) >= 5
    assert statistics.median(errors) <= median and max(errors) <= worst


@pytest.mark.parametrize(
    ("version", "gpu", "expected"),
    [
        ("latest", "h100-sxm", ("0.36.0", 1.0, 8192)),
        ("0.19.0", "a100", ("0.19.0", 0.9, 2048)),
        ("v0.24", "b200", ("0.24", 0.92, 16384)),
    ],
)
def test_defaults_are_the_versions(version, gpu, expected):
    scenario = serve("llama-3.1-8b", gpu=gpu, **{} if version == "latest" else {"engine_version": version}).scenario
    assert (scenario.engine_version, scenario.gpu_memory_utilization, scenario.max_batched_tokens) == expected


def test_measured_sizing_leaves_a_margin_and_older_versions_refuse_the_whole_card():
    newest = serve("llama-3.1-8b", **H100)
    assert GIB <= 79.18 * GIB - newest.device_bytes.expected < 2 * GIB
    older = serve("llama-3.1-8b", engine_version="0.19.0", gpu_memory_utilization=1, **H100)
    assert older.verdict == "oom" and any("won't start" in note for note in older.notes)


def test_fits_exactly_while_concurrency_covers_the_batch():
    held = int(serve("llama-3.1-8b", **H100).max_concurrency)
    assert [serve("llama-3.1-8b", batch=batch, **H100).verdict for batch in (held, held + 1)] == ["fits", "oom"]


def test_windows_save_memory_only_past_the_tokens_in_flight():
    """Gemma 3 27B: a group of 10 full layers, and 6 of sliding ones, each with its window and a spare block."""
    for version, in_flight in (("0.25.0", 2048), ("0.26.0", 2 * 2048)):
        result = serve("gemma-3-27b", context=32768, engine_version=version, max_batched_tokens=2048, **H100)
        assert result.breakdown["kv_cache"] == 10 * 8192 * (32768 + 6 * (1024 + in_flight + 16))


def test_a_page_is_raised_to_hold_one_recurrent_state():
    """Qwen3-Next on two GPUs, whose blocks vLLM logs as 544 tokens."""
    config = CONFIGS["delta net"] | {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    config |= {"linear_num_key_heads": 16, "linear_num_value_heads": 32}
    result = serve(config, tensor_parallel=2, context=1000, engine_version="0.19.0")
    assert result.breakdown["kv_cache"] == (2 + 3) * 544 * 1024


def test_a_request_that_cannot_fit_gets_its_remedies():
    fields = {"gpu": "rtx-4090", "context": 131072}
    result = serve("llama-3.1-8b", **fields)
    assert "One request of 131,072 tokens" in result.headline and "2 GPUs" in result.headline
    longest = result.longest_context
    assert [serve("llama-3.1-8b", gpu="rtx-4090", context=n).verdict for n in (longest, longest + 1)] == ["fits", "oom"]
    assert serve("llama-3.1-8b", **fields, **result.fewest_gpus.to_dict()).verdict == "fits"


def test_fewest_gpus_may_need_a_pipeline():
    result = serve("llama-3.1-405b", **H100)
    assert "weights alone" in result.headline and result.longest_context is None
    split = result.fewest_gpus
    assert split.pipeline_parallel > 1 and 10 <= split.gpus <= 12
    assert serve("llama-3.1-405b", **H100, **split.to_dict()).verdict == "fits"


def test_spare_gpus_are_replicas():
    one, four = (serve("llama-3.1-8b", tensor_parallel=2, gpus=gpus) for gpus in (2, 8))
    assert (four.replicas, four.max_concurrency) == (4, one.max_concurrency)
    assert four.usd_per_million_tokens == one.usd_per_million_tokens


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        ("llama-3.1-8b", {"tensor_parallel": 3}, "32 attention heads don't divide among 3 GPUs.*can be 1, 2, 4, 8, 16"),
        ("qwen2.5-7b", {"tensor_parallel": 7}, "4 KV heads neither divide"),
        ("qwen2.5-72b", {"tensor_parallel": 2, "quantization": "awq"}, "cut a quantisation group of 128"),
        ("gpt2", {"pipeline_parallel": 13, "nodes": 1}, "12 layers can't fill 13"),
        ("gpt2", {"tensor_parallel": 2, "gpus": 3}, "multiple of 2"),
        ("gpt2", {"quantization": "q4_k_m"}, "Set engine to llama.cpp"),
        ("gpt2", {"kv_dtype": "q8_0"}, "vLLM has no q8_0 cache"),
        ("gpt2", {"engine_version": "b2824"}, "not a vLLM version"),
    ],
)
def test_refusals_name_their_cause(model, fields, message):
    with pytest.raises(InputError, match=message):
        serve(model, **fields)
