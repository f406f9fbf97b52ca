"""An engine is known by what it can do, and never by its name."""

import pytest

from calc.serving.engines import ENGINES
from calc.serving.splits import Split, valid_splits
from tests.serving.tiny import serve
from tests.support.choices import allow_choice

TRAFFIC = {"input_tokens": 2000, "output_tokens": 300, "batch": 8}
SERVED = (
    {"model": "llama-3.1-8b", "gpu": "t4", "weight_dtype": "bf16"},
    {"model": "llama-3.3-70b", "gpu": "rtx-4090", "batch": 4},
    {"model": "qwen3.5-27b", "gpu": "h100", "pipeline_parallel": 2},
    {"model": "deepseek-v3", "gpu": "a100"},
    {"model": "gpt-oss-20b", "gpu": "m2-max-32gb"},
    {"model": "gemma-3-4b", "gpu": "l4", "context": 65_536, "kv_dtype": "fp32"},
)
POOLED = (
    {"model": "llama-3.1-8b", "quantization": "fp8", "max_sequences": 4, "draft_model": "llama-3.2-1b"} | TRAFFIC,
    {"model": "qwen3-30b-a3b", "tensor_parallel": 2, "expert_parallel": 4},
    {"model": "bert-base"},
)
FURTHER = {
    "vllm": POOLED,
    "sglang": POOLED,
    "transformers": ({"model": "qwen3-30b-a3b", "quantization": "nf4"},),
    "llama.cpp": ({"model": "qwen3-30b-a3b", "gpu": "t4", "quantization": "q4_k_m"} | TRAFFIC,),
}


@pytest.mark.parametrize("name", FURTHER)
def test_a_renamed_copy_of_an_engine_gives_the_same_estimates(name, monkeypatch):
    monkeypatch.setitem(ENGINES, "copy", type("Copy", (ENGINES[name],), {}))
    allow_choice(monkeypatch, "engine", "copy")
    for fields in (*SERVED, *FURTHER[name]):
        expected = serve(**fields, engine=name).to_dict()
        expected["scenario"]["engine"] = "copy"
        assert serve(**fields, engine="copy").to_dict() == expected


@pytest.mark.parametrize(
    ("fields", "gpus", "per_node", "expected"),
    [
        ({}, 4, 8, [(4, 1), (2, 2), (1, 4)]),
        ({}, 6, 8, [(2, 3), (1, 6)]),  # 32 heads don't divide by 3
        ({}, 8, 4, [(4, 2), (2, 4), (1, 8)]),
        ({}, 11, 8, []),
        ({"engine": "transformers"}, 4, 8, [(4, 1), (1, 4)]),
        ({"engine": "llama.cpp"}, 4, 8, [(1, 4)]),
        ({"engine": "llama.cpp"}, 8, 4, []),
        ({"engine": "llama.cpp", "tensor_split": "3,1"}, 2, 8, []),
        ({"draft_model": "qwen2.5-7b"}, 8, 8, [(4, 2), (2, 4), (1, 8)]),  # The draft has 28 heads.
    ],
)
def test_valid_splits_are_those_that_the_engine_accepts(fields, gpus, per_node, expected):
    job = serve("llama-3.1-8b", **fields).job
    assert valid_splits(job, gpus, per_node) == [Split(*split) for split in expected]
