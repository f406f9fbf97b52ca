"""Our sharding against the real frameworks, in two gloo processes on loopback. docs/accuracy.md says what differs."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from calc.trace.building import build_model
from tests.support import ROOT, unavailable
from tests.training.support import SMALL, graph_for, peak_of, resolved, traced_directly

pytestmark = pytest.mark.slow

MODEL = SMALL["llama"] | {"hidden_size": 256, "intermediate_size": 704, "vocab_size": 4000}
TIED = MODEL | {"tie_word_embeddings": True}
STATES = {"micro_batch": 1, "seq_len": 32}  # the model's states make the peak
PASSES = {"micro_batch": 2, "seq_len": 256}  # the activations do
BUCKETS = {"reduce_bucket_size": 1_100_000, "prefetch_bucket_size": 300_000, "max_reuse_distance": 10**6}
LORA = {"method": "lora", "weight_dtype": "fp32", "micro_batch": 2, "seq_len": 256}
CASES = {
    "ddp": {
        "states": STATES,
        "passes": PASSES | {"checkpointing": False},
        "bucket views": STATES | {"gradient_as_bucket_view": True},
        "bucket views, accumulation": PASSES | {"gradient_as_bucket_view": True, "grad_accum": 3},
        "accumulation": PASSES | {"grad_accum": 2},
    },
    "fsdp1": {
        "states": STATES,
        "passes": PASSES,
        "no checkpointing": PASSES | {"checkpointing": False},
        "no resharding": PASSES | {"reshard_after_forward": False},
        "accumulation": PASSES | {"grad_accum": 3},
        "accumulation with sync": PASSES | {"grad_accum": 2, "sync_each_batch": True},
        "mixed precision": STATES | {"autocast": "bf16"},
        "lora": LORA,
    },
    "fsdp2": {
        "states": STATES,
        "passes": PASSES,
        "embeddings apart": STATES | {"shard_embeddings": True},
        "embeddings apart, passes": PASSES | {"shard_embeddings": True},
        "tied head": STATES | {"model": TIED},
        "no checkpointing": PASSES | {"checkpointing": False},
        "no resharding": PASSES | {"reshard_after_forward": False},
        "accumulation": PASSES | {"grad_accum": 3},
        "accumulation with sync": PASSES | {"grad_accum": 2, "sync_each_batch": True},
        "mixed precision": STATES | {"autocast": "bf16", "reduce_dtype": "fp32"},
        "lora": LORA,
    },
    **{
        stage: {
            "states": STATES | BUCKETS | {"autocast": "bf16"},
            "fp32": STATES | BUCKETS,
            "passes": PASSES | BUCKETS | {"checkpointing": False},
            "accumulation": PASSES | BUCKETS | {"grad_accum": 2},
            "large bucket": STATES | {"reduce_bucket_size": 20_000_000},
            "lora": LORA | BUCKETS,
        }
        for stage in ("zero1", "zero2", "zero3")
    },
}
CASES["zero3"]["few live parameters"] = PASSES | BUCKETS | {"max_live_parameters": 2_500_000}
# With one bucket for all the gradients, its copies make the peak. Ulysses reduces in fp32, as the second case does.
ONE_BUCKET = STATES | {"autocast": "bf16", "reduce_bucket_size": 8_000_000, "sub_group_size": 100_000}
CASES["zero3"]["one bucket"] = ONE_BUCKET
CASES["zero3"]["one bucket, reduced in fp32"] = ONE_BUCKET | {"reduce_dtype": "fp32"}
CASES["zero3"]["no prefetch"] = PASSES | BUCKETS | {"prefetch_bucket_size": 0}


def real_peaks(runs, folder):
    script, cases = Path(__file__).with_name("distributed_run.py"), json.dumps(runs)
    logs = [folder / f"rank{rank}.log" for rank in (0, 1)]
    ranks = []
    for rank, log in enumerate(logs):
        with log.open("w") as output:
            command = [sys.executable, str(script), str(rank), str(folder / "store"), cases]
            environment = os.environ | {"PYTHONPATH": str(ROOT)}
            ranks.append(subprocess.Popen(command, stdout=output, stderr=output, env=environment))
    try:
        assert [rank.wait(timeout=400) for rank in ranks] == [0, 0], logs[0].read_text()[-3000:]
    finally:
        for rank in ranks:
            rank.kill()
    peaks = [json.loads(log.read_text().rpartition("peaks ")[2].splitlines()[0]) for log in logs]
    return list(map(max, *peaks))


@pytest.mark.parametrize("sharding", CASES)
def test_peak_is_within_5_percent_of_a_real_run(sharding, tmp_path):
    if sharding.startswith("zero") and not find_spec("deepspeed"):
        unavailable("deepspeed is not installed")
    common = {"model": MODEL, "gpus": 2, "sharding": sharding, "autocast": "none"}
    runs = [resolved(**common | case) for case in CASES[sharding].values()]
    errors = {
        name: round(peak_of(run, traced_directly(run, graph_for(run, kernels="cpu")), block_bytes=1) / real - 1, 3)
        for name, run, real in zip(
            CASES[sharding], runs, real_peaks([run.to_dict() for run in runs], tmp_path), strict=True
        )
    }
    print(sharding, errors)
    assert max(map(abs, errors.values())) <= 0.05, errors


# Every token takes every expert, so that the load is as even as we assume.
EXPERTS = MODEL | {"model_type": "qwen3_moe", "num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 256}
SPLITS = {
    "tensor, states": STATES | {"tensor_parallel": 2},
    "tensor, passes": PASSES | {"tensor_parallel": 2},
    "tensor, tied, no checkpointing": PASSES | {"tensor_parallel": 2, "model": TIED, "checkpointing": False},
    "expert": PASSES | {"model": EXPERTS, "expert_parallel": 2, "shard_embeddings": True},
    "expert, no checkpointing": PASSES
    | {"model": EXPERTS, "expert_parallel": 2, "checkpointing": False, "shard_embeddings": True},
    "tensor and expert": PASSES
    | {"model": EXPERTS, "expert_parallel": 2, "tensor_parallel": 2, "checkpointing": False},
}


def test_a_split_is_within_3_percent_of_transformers_own(tmp_path):
    runs = [resolved(**{"model": MODEL, "gpus": 2, "autocast": "none"} | case) for case in SPLITS.values()]
    cases = [run.to_dict() | {"folder": str(tmp_path / str(number))} for number, run in enumerate(runs)]
    for case in cases:
        build_model(case["model"], "bf16", device="cpu").save_pretrained(case["folder"])
    errors = {
        name: round(peak_of(run, traced_directly(run, graph_for(run, kernels="cpu")), block_bytes=1) / real - 1, 3)
        for name, run, real in zip(SPLITS, runs, real_peaks(cases, tmp_path), strict=True)
    }
    print(errors)
    assert max(map(abs, errors.values())) <= 0.03, errors
