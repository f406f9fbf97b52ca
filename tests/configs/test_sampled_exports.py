"""Whatever we export, the installed tool takes. That covers the runs that fit, whatever the card."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

import calc
from calc.configs.exports import export
from tests.support import unavailable

pytestmark = pytest.mark.slow

RUNS = int(os.environ.get("VRAMPLAN_SAMPLED_RUNS", 120))
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"vocab_size": 256, "pad_token_id": 0}
MODELS = {
    "tiny": SIZES | {"model_type": "llama"},
    "tiny-without-sdpa": SIZES | {"model_type": "gemma2", "num_key_value_heads": 2, "head_dim": 32},
    "tiny-other-words": SIZES | {"model_type": "llama", "vocab_size": 300},
}
# Each is left out of half of the runs, so that its default is tried too.
CHOICES = {
    "gpus": (1, 1, 2, 3, 4),
    "sharding": ("none", "ddp", "zero1", "zero2", "zero3", "fsdp1", "fsdp2"),
    "offload": ("none", "none", "optimizer", "all"),
    "method": ("lora", "lora", "qlora"),
    "lora_targets": ("q_proj,v_proj", "q_proj,lm_head", "default"),
    "lora_modules_to_save": ("", "", "embed_tokens"),
    "micro_batch": (1, 2, 3, 8),
    "grad_accum": (1, 2, 4),
    "generations": (1, 2, 4),
    "eval_batch": (1, 3, 8),
    "weight_dtype": ("fp32", "bf16"),
    "autocast": ("none", "bf16", "fp16"),
    "attention": ("sdpa", "eager"),
    "checkpointing": (True, False),
    "offload_checkpoints": (True, False),
    "loss": ("standard", "chunked", "fused"),
    "fused_kernels": (True, False),
    "optimizer": ("adamw_torch", "adafactor", "adamw_bnb_8bit", "sgd", "lion_8bit", "muon"),
    "reference_model": (True, False),
    "rollout": ("transformers", "vllm_colocated", "vllm_server"),
    "saves": ("none", "weights", "all"),
    "hybrid_shard": (True, False),
    "sync_each_batch": (True, False),
}
CHECKS = {"trl": "trl", "trainer": "arguments", "accelerate": "accelerate", "deepspeed": "deepspeed"}
BUILDS = {"trl": "trainer", "trainer": "script"}


def sampled_run(chance, folder):
    run = {name: chance.choice(values) for name, values in CHOICES.items() if chance.random() < 0.5}
    if chance.random() < 0.5:  # only these can be built in one process
        run = {name: value for name, value in run.items() if name not in ("gpus", "sharding", "offload", "rollout")}
    run["objective"] = chance.choice(("sft", "sft", "dpo", "grpo", "grpo", "reward", "distill"))
    run["teacher"] = str(folder / chance.choice(("tiny", "tiny", "tiny-other-words")))
    run["model"] = str(folder / chance.choice(("tiny", "tiny", "tiny-without-sdpa")))
    return calc.Scenario(**run, seq_len=16)


def builds_on_a_cpu(run):
    is_alone = run.gpus == 1 and run.sharding == "none" and run.offload == "none"
    return is_alone and run.autocast != "fp16" and run.rollout == "transformers"


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if missing := [name for name in ("trl", "deepspeed", "bitsandbytes") if not find_spec(name)]:
        unavailable(f"{', '.join(missing)} is not installed")
    folder, chance = tmp_path_factory.mktemp("sampled"), random.Random(20)
    for name, config in MODELS.items():
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
    runs = {}
    for number in range(RUNS):
        run = sampled_run(chance, folder)
        for form, check in CHECKS.items():
            try:
                exported = export(form, run)
            except calc.InputError:
                continue
            tool = BUILDS[form] if form in BUILDS and builds_on_a_cpu(run) else check
            name = f"{tool}-{number}"
            (folder / name).with_suffix(Path(exported.file_name).suffix).write_text(exported.text)
            runs[name] = run.to_dict()
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("real_tools.py"), folder], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads((folder / "outcomes.json").read_text())
    return {name: (run, found[name]) for name, run in runs.items()}


def test_no_export_is_refused_by_its_tool(outcomes):
    refused = [f"{name} {run}: {said[-400:]}" for name, (run, said) in outcomes.items() if isinstance(said, str)]
    assert not refused, "\n\n".join(refused)


def test_the_sample_reaches_every_tool_and_objective(outcomes):
    tools = Counter(name.partition("-")[0] for name in outcomes)
    assert min(tools[tool] for tool in (*CHECKS.values(), *BUILDS.values())) >= 5, tools
    built = {run["objective"] for name, (run, _) in outcomes.items() if name.startswith("trainer-")}
    assert built == {"sft", "dpo", "grpo", "reward", "distill"}
