"""Real scripts, really run. Each run costs seconds of imports, so each checks much."""

import json
import os
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from click.testing import CliRunner

import calc
from calc.cli import vramplan
from tests.dryrun import workshop
from tests.dryrun.trees import fingerprint
from tests.support import ROOT, unavailable

OLD_LIBRARIES = ROOT / ".venv-transformers4"
VARIABLES = {}  # for the command alone: our own worker must keep its libraries
LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workshop")
    workshop.fill(folder)
    return folder


@pytest.fixture(params=[5, pytest.param(4, marks=pytest.mark.slow)], ids="transformers {}".format)
def version(request, folder, tmp_path, monkeypatch):
    """The user's environment. Afterwards their folder is as it was."""
    if request.param == 4 and not OLD_LIBRARIES.exists():
        unavailable("transformers 4.57 is not installed: run .ci/transformers4")
    libraries = str(OLD_LIBRARIES) if request.param == 4 else ""
    variables = {"PYTHONPATH": libraries, "LIBRARIES": libraries, "HF_HOME": tmp_path, "HF_HUB_OFFLINE": 1}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for name, value in variables.items():
        monkeypatch.setitem(VARIABLES, name, value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.chdir(folder)
    before = fingerprint(folder)
    yield request.param
    assert fingerprint(folder) == before


def dry_run(line, *flags):
    words = [*(f"{name}={value}" for name, value in VARIABLES.items()), *line.split()]
    outcome = CliRunner().invoke(vramplan, ["dry-run", "--json", *flags, "--", *words])
    assert outcome.stdout.startswith("{"), outcome.output
    return json.loads(outcome.stdout), outcome


def assert_played(result):
    assert result["steps"] == 3, result["notes"]


def assert_not_played(result, why):
    assert not result["steps"] and any("was not played" in text and why in text for text in result["notes"])


def assert_fields(result, **meant):
    assert {name: result["scenario"][name] for name in meant} == meant


@pytest.mark.slow
def test_qlora_fetches_saves_pushes_and_logs_nothing(version, mock_hub, tmp_path):
    workshop.serve_model(mock_hub)
    saved, gpu = tmp_path / "scenario.yaml", "rtx-4090" if version == 5 else "t4"
    line = f"HF_HUB_OFFLINE=0 HF_ENDPOINT={mock_hub.url} python qlora_argparse.py --rank 32 --batch 4"
    result, outcome = dry_run(line, "--gpu", gpu, "--save", str(saved), "--check")
    assert_played(result)
    half, attention = ("bf16", "flash") if version == 5 else ("fp16", "sdpa")
    assert_fields(result, method="qlora", quantization="nf4-double", kbit_upcast=True, adapter_dtype="fp32")
    assert_fields(result, lora_rank=32, lora_targets=LINEAR, lora_dropout=0.05, optimizer="paged_adamw_8bit")
    assert_fields(result, micro_batch=4, grad_accum=4, seq_len=48, padding=True, checkpointing=True, unmodelled=[])
    assert_fields(result, model="someone/tiny", weight_dtype=half, autocast=half, attention=attention)
    unpadded = 2 * sum(min(length, 48) for length in workshop.LENGTHS)
    assert unpadded < result["scenario"]["tokens"] < 2 * 120 * 48 and result["run_seconds"] > 0 < result["run_usd"]
    assert any(f"transformers {version}." in note for note in result["notes"])

    asked = {(method, Path(path).name) for method, path, _ in mock_hub.requests}
    assert ("GET", "tokenizer.json") in asked and "model.safetensors" not in {name for _, name in asked}
    assert {method for method, _ in asked} == {"GET", "HEAD"}

    assert outcome.exit_code == 0 and outcome.stderr.startswith("This runs your code")
    link = outcome.stderr.split()[-1]
    for fields in (calc.read_configs(saved).scenario, dict(parse_qsl(urlsplit(link).query))):
        assert calc.estimate(fields).to_dict()["scenario"] == result["scenario"]
    assert "hf_secret" not in outcome.output + saved.read_text()


@pytest.mark.slow
def test_trl_with_a_model_by_name(version, folder):
    line = "python sft_by_name.py --output_dir out --per_device_train_batch_size 1 --max_length 512 --do_eval"
    result, _ = dry_run(f"{line} --pad_to_multiple_of 1")
    assert_played(result)
    assert_fields(result, model=str(folder / "tiny"), method="lora", lora_rank=4, lora_targets="all-linear")
    assert_fields(result, weight_dtype="bf16", autocast="bf16", checkpointing=True, eval_batch=8, eval_rows_kept=0)
    assert_fields(result, loss="chunked" if version == 5 else "standard", padding=False, unmodelled=[])
    # TRL ends each row with a token, which this tokenizer takes as one more. Its default is three epochs.
    assert_fields(result, seq_len=max(workshop.LENGTHS) + 1, tokens=3 * sum(length + 1 for length in workshop.LENGTHS))


def test_a_subclass_under_bash_torchrun_and_zero3(version):
    result, _ = dry_run("bash zero3.sh")
    assert_not_played(result, "DeepSpeed")
    assert_fields(result, gpus=8, nodes=2, micro_batch=2, grad_accum=4, seq_len=32, tokens=50 * 64 * 32)
    assert_fields(result, sharding="zero3", offload="optimizer", reduce_bucket_size=64**2, saves="weights")
    assert_fields(result, method="full", attention="eager", checkpointing=True, padding=True, sharded_init=True)
    assert_fields(result, eval_batch=8, eval_rows_kept=20, allocator="expandable", unmodelled=[])
    assert_fields(result, weight_dtype="bf16" if version == 5 else "fp32", autocast="bf16")


@pytest.mark.slow
def test_dpo_under_accelerate_with_fsdp(version):
    result, _ = dry_run("accelerate launch --config_file fsdp.yaml dpo.py")
    if version == 5:
        assert_played(result)
    else:  # TRL 0.24 wraps the reference model in FSDP1, with FSDP2's settings.
        assert_not_played(result, "reference model")
    assert_fields(result, objective="dpo", micro_batch=2, seq_len=40, optimizer="adamw_torch", unmodelled=[])
    assert_fields(result, gpus=4, sharding="fsdp2", reshard_after_forward=False, checkpointing=True, saves="none")


@pytest.mark.slow
@pytest.mark.parametrize("version", [5], indirect=True)
def test_a_split_of_the_sequence_goes_into_the_fields(version, folder, tmp_path):
    config = tmp_path / "split.yaml"
    sizes = "parallelism_config: {parallelism_config_cp_size: 2, parallelism_config_dp_shard_size: 2}"
    config.write_text((folder / "fsdp.yaml").read_text() + sizes)
    result, _ = dry_run(f"accelerate launch --config_file {config} dpo.py")
    assert_fields(result, gpus=4, context_parallel=2, context_parallel_kind="all_gather", unmodelled=[])


@pytest.mark.slow
def test_pretraining_on_a_stream_under_deepspeed(version):
    result, _ = dry_run("deepspeed --include localhost:0,1,2 pretrain_stream.py")
    assert result["scenario"]["model"]["num_hidden_layers"] == 3
    assert_fields(result, gpus=3, sharding="zero2", overlap_comm=True, autocast="fp16", optimizer="adagrad")
    assert_fields(result, micro_batch=8, seq_len=64, grad_accum=2, tokens=1000 * 2 * 3 * 8 * 64)
    assert_fields(result, checkpointing=False, unmodelled=["own_loss"])


@pytest.mark.slow
def test_grpo_with_a_reward_model_cannot_be_told(version):
    result, outcome = dry_run("python grpo.py", "--check")
    assert_not_played(result, "vLLM")
    assert_fields(result, objective="grpo", generations=4, completion_len=16, reference_model=False)
    assert_fields(result, rollout="vllm_colocated", gpu_memory_utilization=0.3, unmodelled=["second_model"])
    assert_fields(result, loss="chunked" if version == 5 else "standard")
    assert result["headline"].startswith("Can't tell") and outcome.exit_code == 1
    unpadded = 3 * 4 * sum(length + 16 for length in workshop.LENGTHS)  # three epochs, and four completions a prompt
    assert unpadded < result["scenario"]["tokens"] < 3 * 4 * 120 * (max(workshop.LENGTHS) + 16)
    assert_fields(result, micro_batch=4, seq_len=max(workshop.LENGTHS) + 16, lora_rank=2, lora_targets=["q_proj"])


LONGEST = max(workshop.LENGTHS)
TASKS = {
    "waves": {"task": "speech_to_text", "seq_len": 150},
    "pictures": {"images": 2, "image_size": "112x84", "train_tower": False, "seq_len": 40},
    "distill": {"objective": "distill", "loss": "chunked", "completion_len": 10, "seq_len": LONGEST + 10},
}


@pytest.mark.slow
@pytest.mark.parametrize("version", [5], indirect=True)
@pytest.mark.parametrize("name", TASKS)
def test_each_task_is_the_scripts_own(version, name, folder):
    result, _ = dry_run(f"python tasks.py {name}")
    assert_fields(result, **{"unmodelled": []} | TASKS[name])
    assert result["scenario"]["teacher"] == (str(folder / "tiny") if name == "distill" else None)
    assert result["run_seconds"] > 0
