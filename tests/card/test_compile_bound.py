"""The bound that a config's `torch_compile` gets, against Inductor's plans for transformers' models."""

import json
from pathlib import Path

import pytest

import calc
from tests.configs.helpers import read_text
from tests.support.measuring import measured

LLAMA = {
    **{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 1001, "hidden_size": 1024},
    **{"intermediate_size": 4096, "num_hidden_layers": 2, "num_attention_heads": 16, "num_key_value_heads": 4},
    "max_position_embeddings": 32_768,
}
RUNS = {
    "loss": ({"vocab_size": 64_000}, {"micro_batch": 4, "seq_len": 1024}),
    "accumulation": ({}, {"micro_batch": 1, "seq_len": 128, "grad_accum": 2, "optimizer": "sgd"}),
    "checkpointing": ({}, {"micro_batch": 8, "seq_len": 2048, "checkpointing": True}),
    "mask": ({"hidden_size": 256, "intermediate_size": 512}, {"micro_batch": 1, "seq_len": 32_768}),
}
SCRIPT = """
import gc, transformers

def train(name, run, prepare):
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(name)).train()
    if run.get("checkpointing"):
        model.gradient_checkpointing_enable()
    optimizer = (torch.optim.SGD if "optimizer" in run else torch.optim.AdamW)(model.parameters(), fused=True)
    ids, forward = torch.ones(run["micro_batch"], run["seq_len"], dtype=torch.long, device="cuda"), prepare(model)
    for _ in range(2):
        for _ in range(run.get("grad_accum", 1)):
            with torch.autocast("cuda", torch.bfloat16):
                loss = forward(input_ids=ids, labels=ids, use_cache=False).loss
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

(torch.ones(8, 8, device="cuda", requires_grad=True) @ torch.ones(8, 8, device="cuda")).sum().backward()  # workspaces
for name, run in json.load(open("runs.json")).items():
    for way, prepare in (("eager", lambda model: model), ("compiled", torch.compile)):
        torch._dynamo.reset()
        gc.collect()
        measure(f"{name} {way}", lambda: train(name, run, prepare))
"""


def bound_of(run):
    (note,) = calc.estimate(run | {"unmodelled": "torch_compile"}).findings
    return note.bound


@pytest.mark.slow
def test_inductors_plans_lie_within_the_bound(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (changes, _) in RUNS.items():
        Path(name).mkdir()
        Path(name, "config.json").write_text(json.dumps(LLAMA | changes))
    Path("runs.json").write_text(json.dumps({name: run for name, (_, run) in RUNS.items()}))
    played, seen = measured(SCRIPT)
    assert not played.findings("not_played")
    changes = {name: seen[f"{name} compiled"]["peak"] - seen[f"{name} eager"]["peak"] for name in RUNS}
    for name, (_, run) in RUNS.items():
        usual = {"model": str(tmp_path / name), "weight_dtype": "fp32", "autocast": "bf16", "checkpointing": False}
        bound = bound_of(usual | {"loss": "standard"} | run)
        print(name, seen[f"{name} eager"]["peak"], changes[name], bound)
        assert -bound.less_bytes <= changes[name] <= bound.more_bytes, name
    assert changes["loss"] < 0 < changes["accumulation"]  # Both ends are put to the test.


def test_the_bound_is_a_block_and_with_accumulation_the_gradients():
    run = {"model": "llama-3.2-1b", "seq_len": 2048, "checkpointing": False, "weight_dtype": "fp32"}
    result, single, accumulating = calc.estimate(run), bound_of(run), bound_of(run | {"grad_accum": 2})
    gradient_bytes = 4 * result.job.model.inventory.parameters
    passing_bytes = result.memory.demand.passing_bytes
    assert 0 < single.more_bytes < passing_bytes / 16 + 4 * 2048**2  # It has 16 blocks.
    assert accumulating.more_bytes - single.more_bytes == pytest.approx(gradient_bytes, rel=0.001)
    assert single.less_bytes == pytest.approx(passing_bytes - gradient_bytes, rel=0.01)


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ("torch_compile: true\ntorch_compile_mode: reduce-overhead", {"torch_compile", "cuda_graphs"}),
        ("torch_compile: true\ntorch_compile_mode: max-autotune", {"torch_compile", "cuda_graphs"}),
        ("torch_compile: true\ntorch_compile_backend: cudagraphs", {"torch_compile", "cuda_graphs"}),
        ("torch_compile_mode: max-autotune-no-cudagraphs", {"torch_compile"}),
        ("torch_compile_backend: inductor", {"torch_compile"}),
    ],
)
def test_a_mode_that_captures_graphs_has_their_bound_too(keys, names):
    text = f"model_name_or_path: gpt2\nper_device_train_batch_size: 1\n{keys}"
    assert set(read_text(text).scenario["unmodelled"]) == names
