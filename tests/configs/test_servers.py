"""Servers' flags for experts, adapters, drafts and pooling, read and written."""

import pytest

import calc
from calc.configs.exports import export
from calc.scenario import Scenario

MOE, DENSE = "Qwen/Qwen3-30B-A3B", "Qwen/Qwen3-8B"
SGLANG = "python -m sglang.launch_server --context-length 4096 --model-path"
GGUF = "llama-server -c 4096 -m Qwen3-30B-A3B-Q4_K_M.gguf"


def read(tmp_path, command):
    (tmp_path / "serve.sh").write_text(command)
    return calc.estimate(calc.read_configs(tmp_path / "serve.sh", gpu="h200").scenario).scenario


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        (f"vllm serve {MOE} -dp 4 -tp 2", {"expert_parallel": 8, "gpus": 8}),
        (f"vllm serve {MOE} -tp 4 --enable-expert-parallel", {"expert_parallel": 4, "gpus": 4}),
        (f"vllm serve {DENSE} -dp 4", {"expert_parallel": 1, "gpus": 4}),
        (f"vllm serve {DENSE} --enable-lora --lora-modules a=b", {"max_loras": 1, "max_lora_rank": 16}),
        (f"vllm serve {DENSE} --enable-lora --max-loras 4 --max-lora-rank 64", {"max_loras": 4, "max_lora_rank": 64}),
        (
            f"""vllm serve {DENSE} -sc '{{"model": "Qwen/Qwen3-0.6B", "num_speculative_tokens": 5}}'""",
            {"draft_model": "Qwen/Qwen3-0.6B", "draft_tokens": 5},
        ),
        (f"""vllm serve {DENSE} -sc '{{"method": "eagle3", "model": "a/b"}}'""", {"draft_model": "eagle"}),
        (f"""vllm serve {DENSE} --speculative-config '{{"method": "ngram"}}'""", {"draft_model": None}),
        (f"vllm serve {DENSE} --runner pooling --max-model-len 512", {"output_tokens": 0, "input_tokens": 512}),
        (f"{SGLANG} {MOE} --tp 8 --attn-dp-size 4", {"tensor_parallel": 2, "expert_parallel": 8, "gpus": 8}),
        (
            f"{SGLANG} {MOE} --tp 4 --dp 4 --enable-dp-attention",
            {"tensor_parallel": 1, "expert_parallel": 4, "gpus": 4},
        ),
        (
            f"{SGLANG} {MOE} --tp 2 --dp 2 --max-running-requests 9",
            {"expert_parallel": 1, "gpus": 4, "max_sequences": 9},
        ),
        (f"{SGLANG} {DENSE} --enable-lora --max-lora-rank 32", {"max_loras": 8, "max_lora_rank": 32}),
        (f"{SGLANG} {MOE} --speculative-algorithm EAGLE", {"draft_model": "mtp"}),
        (f"{GGUF} --n-cpu-moe 20 -ts 3,1", {"cpu_expert_layers": 20, "tensor_split": "3,1", "gpus": 2}),
        (f"{GGUF} -ot '.ffn_.*_exps.=CPU'", {"cpu_expert_layers": 48}),
        (f"{GGUF} -md Qwen3-0.6B-Q8_0.gguf", {"draft_model": "Qwen/Qwen3-0.6B"}),
    ],
)
def test_flags_are_read_with_no_doubt_left(tmp_path, command, fields):
    run = read(tmp_path, command)
    assert {name: getattr(run, name) for name in fields} == fields and not run.unmodelled


@pytest.mark.parametrize(
    ("command", "doubt"),
    [
        (f"{SGLANG} {DENSE} --lora-paths a=b", "served_adapters"),
        (f"{SGLANG} {DENSE} --chunked-prefill-size -1", "whole_prompts"),
        (f"{GGUF} -ot 'blk.1.ffn_up_exps=CPU'", "cpu_experts"),
        (f"{GGUF} -md unknown.gguf", "draft_model"),
    ],
)
def test_what_cannot_be_sized_is_a_doubt(tmp_path, command, doubt):
    assert read(tmp_path, command).unmodelled == (doubt,)


TRAFFIC = {"input_tokens": 500, "output_tokens": 50, "requests_per_second": 3, "max_first_token_seconds": 1}
EITHER = [
    TRAFFIC | {"gpus": 2, "kv_dtype": "fp8", "quantization": "fp8"},
    {"input_tokens": 500, "output_tokens": 50, "batch": 40, "measured_token_seconds": 0.02},
    {"tensor_parallel": 2, "expert_parallel": 4, "gpus": 8},
    {"max_loras": 3, "max_lora_rank": 32, "draft_model": "Qwen/Qwen3-0.6B", "draft_tokens": 4},
    {"draft_model": "mtp"},
    {"draft_model": "eagle"},
    {"model": "bert-base", "input_tokens": 100},
]
LLAMA_CPP = [
    TRAFFIC | {"cpu_expert_layers": 9},
    {"other_gpus": "t4"},
    {"tensor_split": "2,1", "draft_model": "qwen3-0.6b"},
]


@pytest.mark.parametrize(
    ("engine", "fields"),
    [(engine, fields) for engine in ("vllm", "sglang") for fields in EITHER] + [("llama.cpp", f) for f in LLAMA_CPP],
)
def test_an_export_reads_back_as_the_same_run(engine, fields):
    exported = export(engine, Scenario(**{"kind": "inference", "model": MOE, "gpu": "h200", "engine": engine} | fields))
    assert [note for note in exported.notes if "can't express" in note] == []


def test_replicas_of_an_moe_that_share_nothing_are_separate_servers():
    exported = export("vllm", Scenario(kind="inference", model=MOE, gpu="h200", gpus=4))
    assert "--data-parallel-size" not in exported.text and any("Start 4 such" in note for note in exported.notes)


def exported_flags(engine="vllm", **fields):
    found = export(engine, Scenario(kind="inference", engine=engine, **{"model": DENSE, "gpu": "h100"} | fields))
    assert not any("can't express" in note for note in found.notes)
    return dict(line.strip(" \\").partition(" ")[::2] for line in found.text.splitlines()[2:])


def test_vllms_scheduler_takes_the_exported_limits():
    crowd = exported_flags(gpu="a100", batch=3000, context=128)
    assert int(crowd["--max-num-batched-tokens"]) >= int(crowd["--max-num-seqs"]) == 3000
    assert exported_flags(batch=3000, context=128, max_batched_tokens=2048)["--max-num-seqs"] == "2048"
    for load in ({}, {"batch": 500, "context": 512}, {"input_tokens": 500, "output_tokens": 50}):
        assert int(exported_flags(model="qwen3.5-27b", **load)["--max-num-seqs"]) < 394  # its pool's blocks


def test_a_file_is_judged_with_vllms_own_defaults(tmp_path):
    (tmp_path / "serve.sh").write_text(f"vllm serve {DENSE} --max-num-seqs 3000")
    scenario = calc.read_configs(tmp_path / "serve.sh", gpu="a100").scenario
    assert [note.code for note in calc.estimate(scenario).refusals] == ["sequences_over_tokens"]


def test_another_engines_scenario_is_judged_as_vllms_when_exported_for_it():
    with pytest.raises(calc.InputError, match="bitsandbytes"):
        export("vllm", Scenario(kind="inference", model=DENSE, engine="transformers", quantization="nf4"))


def test_fp8_has_the_name_that_each_version_takes():
    assert exported_flags(quantization="fp8")["--quantization"] == "fp8_per_tensor"
    assert exported_flags(quantization="fp8", engine_version="0.19.0")["--quantization"] == "fp8"
    assert exported_flags("sglang", quantization="fp8")["--quantization"] == "fp8"


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        (f"VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve {DENSE} --max-model-len 99999", {"allow_long_context": True}),
        (
            f"""vllm serve {DENSE} --hf-overrides '{{"rope_parameters": {{"factor": 4}}}}'""",
            {"allow_long_context": True},
        ),
        (f"vllm serve {DENSE} -tp 8 --nnodes 2", {"gpus": 8, "nodes": 2}),
        (f"{GGUF} --spec-type draft-mtp --spec-draft-n-max 2", {"draft_model": "mtp", "draft_tokens": 2}),
        (f"{GGUF} --spec-type ngram-mod", {"draft_model": None}),
        (f"{GGUF} --mmproj a.gguf", {"unmodelled": ("projector",)}),
        ("llama-server -hf ggml-org/gemma-3-4b-it-GGUF", {"projector": True}),
        ("llama-server -hf ggml-org/gemma-3-4b-it-GGUF --no-mmproj", {"projector": False}),
        ("OLLAMA_NUM_PARALLEL=4 ollama run qwen3.5:27b", {"batch": 1, "projector": True}),
        ("OLLAMA_NUM_PARALLEL=4 ollama run qwen3:8b", {"batch": 4, "projector": False}),
    ],
)
def test_limits_drafts_and_projectors_are_read(tmp_path, command, fields):
    scenario = read(tmp_path, command)
    assert {name: getattr(scenario, name) for name in fields} == fields


def test_an_mtp_head_is_asked_for_by_its_type():
    flags = exported_flags("llama.cpp", draft_model="mtp")
    assert flags["--spec-type"] == "draft-mtp" and "--model-draft" not in flags


def test_a_draft_file_that_cannot_be_sized_stays_in_the_export(tmp_path):
    (tmp_path / "serve.sh").write_text(f"{GGUF} -md mine.gguf --spec-type draft-simple")
    reading = calc.read_configs(tmp_path / "serve.sh")
    text = export("llama.cpp", Scenario(**reading.scenario), reading).text
    assert "-md mine.gguf" in text and "--spec-type draft-simple" in text


def test_a_cap_that_cannot_be_read_is_not_taken_for_vllms_default(tmp_path):
    unknown = read(tmp_path, "vllm serve Qwen/Qwen3.5-27B --max-num-seqs $N")
    assert unknown.max_sequences is None and not calc.estimate(unknown).certain
    assert read(tmp_path, "vllm serve Qwen/Qwen3.5-27B").max_sequences == 1024
