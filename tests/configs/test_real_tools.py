import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import calc
from calc.configs.exports import export
from tests.support import unavailable

TINY = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 256,
}
ENCODER = {
    name: TINY[name] for name in ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
}
VIT = ENCODER | {"model_type": "vit", "image_size": 32}
WAV2VEC2 = ENCODER | {"model_type": "wav2vec2", "conv_dim": [16] * 7, "mask_time_prob": 0}
WHISPER = {"model_type": "whisper", "d_model": 48, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 30}
QLORA = {"method": "qlora", "lora_rank": 4, "optimizer": "adamw_bnb_8bit"}
ZERO3 = {"gpus": 4, "sharding": "zero3", "offload": "all", "grad_accum": 2}
FSDP1 = {"gpus": 4, "sharding": "fsdp1", "reshard_after_forward": False}
FSDP2 = {"gpus": 4, "sharding": "fsdp2", "offload": "all", "sync_each_batch": True}
WHOLE_RUN = {"allocator": "expandable", "padding": True, "eval_batch": 2, "saves": "weights"}
TRAINED = {"steps": 2, "finite": True}
# tool-label: the format, the scenario, and what the tool must make of it
CASES = {
    "train-full": ("trainer", {}, TRAINED),
    "train-config": ("trainer", {"model": TINY, "checkpointing": False, "optimizer": "adafactor"}, TRAINED),
    "train-lora": ("trainer", {"method": "lora", "lora_targets": "q_proj,v_proj", "adapter_dtype": "bf16"}, TRAINED),
    "train-qlora": ("trainer", QLORA, TRAINED),
    "train-whole": ("trainer", WHOLE_RUN | {"eval_rows_kept": 5, "use_cache": True}, TRAINED),
    "trl-whole": ("trl", WHOLE_RUN | FSDP2 | {"fused_kernels": True}, {"fsdp": 2}),
    "arguments-zero3": ("trainer", ZERO3, {"stage": 3}),
    "arguments-fsdp1": ("trainer", FSDP1, {"fsdp": 1}),
    "arguments-fsdp2": ("trainer", FSDP2 | {"offload_checkpoints": True}, {"fsdp": 2}),
    "trl-qlora": ("trl", QLORA | {"loss": "chunked"}, {"micro_batch": 2, "length": 16, "rank": 4, "quantised": True}),
    "trl-zero3": ("trl", ZERO3, {"stage": 3, "rank": None}),
    "trl-fsdp2": ("trl", FSDP2, {"fsdp": 2}),
    "trl-dpo": ("trl", {"objective": "dpo", "method": "lora"}, {"rank": 16}),
    "trl-precomputed": ("trl", {"objective": "dpo", "reference_model": False}, {"precompute_ref_log_probs": True}),
    "trl-reward": ("trl", {"objective": "reward", "method": "lora"}, {"length": 16, "adapts": "SEQ_CLS"}),
    "trl-grpo": (
        "trl",
        {"objective": "grpo", "generations": 4, "completion_len": 6, "rollout": "vllm_sleeping"},
        {"num_generations": 4, "max_completion_length": 6, "beta": 0, "use_vllm": True, "vllm_mode": "colocate"}
        | {"vllm_enable_sleep_mode": True, "vllm_gpu_memory_utilization": 0.3},
    ),
    "trl-distill": (
        "trl",
        {"model": "gpt2", "objective": "distill", "loss": "chunked", "teacher": "gpt2", "rollout": "vllm_server"},
        {"teacher_model_name_or_path": "openai-community/gpt2", "max_completion_length": 8, "vllm_mode": "server"},
    ),
    "train-classifier": ("trainer", {"task": "classification", "method": "lora", "padding": True}, TRAINED),
    "train-tagger": ("trainer", {"task": "token_classification"}, TRAINED),
    "train-images": ("trainer", {"model": VIT, "method": "lora"}, TRAINED),
    "train-speech": ("trainer", {"model": WHISPER}, TRAINED),
    "train-waves": ("trainer", {"model": WAV2VEC2}, TRAINED),
    "train-sounds": ("trainer", {"model": WAV2VEC2, "task": "audio_classification", "method": "lora"}, TRAINED),
    "accelerate-one": ("accelerate", {}, {"type": "NO", "gpus": 1}),
    "accelerate-ddp": ("accelerate", {"gpus": 16}, {"type": "MULTI_GPU", "gpus": 16}),
    "accelerate-zero3": ("accelerate", ZERO3, {"type": "DEEPSPEED", "stage": 3}),
    "accelerate-fsdp1": ("accelerate", FSDP1, {"fsdp": 1}),
    "accelerate-fsdp2": ("accelerate", FSDP2, {"fsdp": 2}),
    "accelerate-split": (
        "accelerate",
        {
            "gpus": 16,
            "tensor_parallel": 2,
            "context_parallel": 2,
            "context_parallel_kind": "ring",
            "hybrid_shard": True,
        },
        {"fsdp": 2, "world": 16, "rotation": "alltoall", "split": {"dp_replicate": 2, "dp_shard": 2, "tp": 2, "cp": 2}},
    ),
    "accelerate-tensor": ("accelerate", {"tensor_parallel": 2}, {"type": "MULTI_GPU", "split": {"tp": 2}}),
    "accelerate-ulysses": (
        "accelerate",
        {"gpus": 4, "context_parallel": 2, "sharding": "zero3"},
        {"stage": 3, "world": 4, "split": {"dp_shard": 2, "sp": 2}},
    ),
    "deepspeed-plain": ("deepspeed", {}, {"stage": 0, "batch": 2}),
    "deepspeed-zero2": (
        "deepspeed",
        {"gpus": 2, "sharding": "zero2", "reduce_dtype": "fp32"},
        {"stage": 2, "offload": False},
    ),
    "deepspeed-zero3": ("deepspeed", ZERO3, {"stage": 3, "batch": 16, "offload": True}),
}


def scenario_for(name, folder):
    return calc.Scenario(**{"model": str(folder / "tiny"), "seq_len": 16, "micro_batch": 2} | CASES[name][1])


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    """One process tries the exports of all the cases that were selected."""
    if missing := [name for name in ("trl", "deepspeed", "bitsandbytes") if not find_spec(name)]:
        unavailable(f"{', '.join(missing)} is not installed")
    folder = tmp_path_factory.mktemp("exports")
    (folder / "tiny").mkdir()
    (folder / "tiny" / "config.json").write_text(json.dumps(TINY))
    for name in (item.callspec.params["name"] for item in request.session.items if item.module is request.module):
        exported = export(CASES[name][0], scenario_for(name, folder))
        (folder / name).with_suffix(Path(exported.file_name).suffix).write_text(exported.text)
    run = subprocess.run(
        [sys.executable, Path(__file__).with_name("real_tools.py"), folder], capture_output=True, text=True, timeout=600
    )
    assert run.returncode == 0, run.stderr[-3000:]
    return folder


@pytest.mark.parametrize(
    "name", [name if name == "train-full" else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_the_real_tool_takes_the_export(folder, name):
    outcome, expected = json.loads((folder / "outcomes.json").read_text())[name], CASES[name][2]
    assert isinstance(outcome, dict), outcome
    assert {key: outcome[key] for key in expected} == expected
    if "trainable" in outcome:
        assert outcome["trainable"] == calc.estimate(scenario_for(name, folder)).trainable_parameters
