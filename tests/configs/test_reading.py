import json

import pytest
from click.testing import CliRunner

import calc
from calc.access import Access, acting_as
from calc.cli import vramplan
from tests.configs.helpers import SAMPLES, picked, read_text, sample

LLAMA = "meta-llama/Llama-3.2-1B"
READS_AS = {
    "axolotl.yml": {
        "model": LLAMA,
        "seq_len": 4096,
        "micro_batch": 4,
        "grad_accum": 2,
        "weight_dtype": "bf16",
        "method": "full",
        "checkpointing": False,
    },
    "llamafactory.yaml": {
        "seq_len": 4096,
        "weight_dtype": "fp32",
        "autocast": "bf16",
        "checkpointing": True,
        "method": "full",
    },
    "trl.yaml": {
        "method": "qlora",
        "quantization": "nf4",
        "lora_rank": 8,
        "lora_targets": ["q_proj", "k_proj", "v_proj"],
        "lora_dropout": 0.05,
        "adapter_dtype": "bf16",
        "kbit_upcast": False,
        "loss": "chunked",
        "checkpointing": False,
        "optimizer": "paged_adamw_8bit",
    },
    "torchtune.yaml": {
        "model": LLAMA,
        "method": "lora",
        "lora_rank": 64,
        "seq_len": 1024,
        "autocast": "none",
        "loss": "chunked",
        "adapter_dtype": "bf16",
        "optimizer": "adamw_torch_fused",
        "lora_targets": ["q_proj", "o_proj", "gate_proj", "up_proj", "down_proj"],
    },
    "accelerate.yaml": {"gpus": 8, "nodes": 2, "sharding": "fsdp1", "reshard_after_forward": False, "offload": "none"},
    "deepspeed.json": {
        "micro_batch": 2,
        "sharding": "zero3",
        "offload": "optimizer",
        "overlap_comm": False,
        "reduce_bucket_size": 200_000_000,
        "max_reuse_distance": 0,
        "weight_dtype": "bf16",
    },
    "adapter_config.json": {"model": "Qwen/Qwen3-0.6B", "method": "lora", "lora_rank": 32, "lora_targets": "default"},
    "homemade.yaml": {
        "model": LLAMA,
        "method": "qlora",
        "seq_len": 512,
        "micro_batch": 2,
        "checkpointing": True,
        "host_ram_gib": 30,
        "gpu": {"base": "a100-sxm-80gb", "memory_gib": 3.725},
    },
    "vllm.yaml": {
        "kind": "inference",
        "context": 32768,
        "kv_dtype": "fp8",
        "tensor_parallel": 2,
        "gpus": 2,
        "gpu_memory_utilization": 0.85,
    },
}


@pytest.mark.parametrize("name", READS_AS)
def test_each_format_reads_and_estimates(name):
    reading = calc.read_configs([SAMPLES / name])
    assert picked(reading, READS_AS[name]) == READS_AS[name]
    assert calc.estimate({"model": LLAMA} | reading.scenario).parameters > 5e8
    assert {"scenario", "stated", "assumed", "ignored"} <= json.loads(json.dumps(reading.to_dict())).keys()


@pytest.mark.parametrize(("name", "bytes_each"), [("axolotl.yml", 8), ("llamafactory.yaml", 16)])
def test_the_same_bf16_fine_tune_costs_what_its_tool_makes_it(name, bytes_each):
    result = calc.estimate(calc.read_configs(SAMPLES / name).scenario | {"seq_len": 8, "micro_batch": 1})
    parts = result.breakdown
    assert (parts.weights + parts.gradients + parts.optimizer) / result.parameters == pytest.approx(
        bytes_each, rel=0.01
    )


def test_it_accounts_for_what_was_stated_assumed_ignored_and_missing():
    reading = calc.read_configs([SAMPLES / "adapter_config.json"])
    assert ("r", "lora_rank", 32) in [(item.key, item.field, item.value) for item in reading.stated]
    assert ("lora_targets", "peft's default") in [(item.field, item.reason) for item in reading.assumed]
    assert [item.key for item in reading.ignored] == ["use_dora"]
    assert [item.field for item in reading.missing] == ["micro_batch", "seq_len"]
    assert "DoRA" in reading.warnings[0]


def test_files_merge_and_the_later_one_wins_a_conflict():
    reading = read_text(sample("llamafactory.yaml"), sample("deepspeed.json"), gpus=4)
    expected = {"micro_batch": 2, "grad_accum": 2, "sharding": "zero3", "prefetch_bucket_size": int(0.9 * 2048**2)}
    assert picked(reading, expected) == expected
    [conflict] = reading.conflicts
    assert (conflict.used.file, conflict.overruled.file, conflict.overruled.value) == ("file2", "file1", 4)
    assert read_text(sample("deepspeed.json"), sample("llamafactory.yaml")).scenario["micro_batch"] == 4


def test_a_launcher_that_says_less_contradicts_nothing():
    launcher = "distributed_type: MULTI_GPU\nnum_processes: 4\nmixed_precision: 'no'"
    reading = read_text(sample("deepspeed.json"), launcher)
    assert (reading.scenario["sharding"], reading.scenario["autocast"], reading.conflicts) == ("zero3", "bf16", [])
    assert read_text("base_model: gpt2\ngradient_checkpointing: true", sample("accelerate.yaml")).scenario[
        "checkpointing"
    ]


def test_a_tools_default_beats_a_launchers_silence():
    assert read_text(sample("llamafactory.yaml"), sample("accelerate.yaml")).scenario["checkpointing"] is True


def test_flags_win_and_the_tools_defaults_follow_them():
    assert picked(read_text(sample("llamafactory.yaml"), method="lora"), ["weight_dtype", "lora_rank"]) == {
        "weight_dtype": "bf16",
        "lora_rank": 8,
    }
    assert read_text(sample("axolotl.yml"), gpu="t4").scenario["weight_dtype"] == "fp16"
    assert "quantization" not in read_text(sample("trl.yaml"), method="full").scenario
    assert "nodes" not in read_text(sample("accelerate.yaml"), gpus=3).scenario


def test_the_deepspeed_file_that_a_config_names_is_followed_only_from_disk(tmp_path):
    text = sample("llamafactory.yaml") + "deepspeed: configs/ds_z2.json\n"
    (tmp_path / "run.yaml").write_text(text)
    (tmp_path / "ds_z2.json").write_text(sample("deepspeed.json"))
    assert calc.read_configs(tmp_path / "run.yaml").scenario["offload"] == "optimizer"
    pasted = read_text(text.replace("configs", str(tmp_path)))
    assert pasted.scenario["sharding"] == "zero2"
    assert "offload" not in pasted.scenario
    assert "sharding" in [item.field for item in pasted.missing]


def test_a_stranger_names_no_path():
    with acting_as(Access(owner=False)), pytest.raises(calc.InputError, match="no local paths"):
        calc.read_configs([SAMPLES / "trl.yaml"])


def test_max_memory_caps_training_and_maps_inference():
    [warning] = read_text(sample("homemade.yaml")).ignored[:1]
    assert "for inference" in warning.reason
    assert "offload: all" in warning.reason
    serving = read_text(sample("homemade.yaml"), kind="inference")
    assert picked(serving, ["engine", "max_memory"]) == {
        "engine": "transformers",
        "max_memory": {"0": "4GB", "cpu": "30GiB"},
    }
    assert not serving.ignored


def test_a_config_json_describes_the_model_wherever_it_stands():
    config = '{"Model_Type": "GPT2", "n_layer": "2", "n_embd": 64.0, "n_head": 2, "token": "hf_secret"}'
    reading = read_text(config, sample("axolotl.yml"))
    assert reading.scenario["model"] == {"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 2}
    assert type(reading.scenario["model"]["n_embd"]) is int


def test_a_saved_scenario_and_a_saved_result_read_as_they_were():
    result = calc.estimate({"model": "gpt2", "micro_batch": 3, "gpus": 2})
    for saved in ({"version": 1} | result.scenario.to_dict(), result.to_dict()):
        assert calc.estimate(read_text(json.dumps(saved)).scenario).to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"train_batch_size": 32, "train_micro_batch_size_per_gpu": 4}', {"grad_accum": 8, "autocast": "none"}),
        ('{"train_batch_size": 32, "zero_optimization": {"stage": 1}}', {"micro_batch": 32, "sharding": "zero1"}),
        ('{"fp16": {"enabled": true}}', {"weight_dtype": "fp16", "master_weights": True}),
        (
            '{"per_device_train_batch_size": 2, "fsdp": "shard_grad_op offload"}',
            {"sharding": "fsdp2", "offload": "all"},
        ),
        ('{"output_dir": "out", "bf16": true}', {"micro_batch": 8, "checkpointing": False}),
        ("model_name_or_path: gpt2\nbeta: 0.1", {"objective": "dpo", "loss": "chunked", "weight_dtype": "fp32"}),
        ("model_name_or_path: gpt2\ntemplate: x\nquantization_bit: 8", {"method": "lora", "quantization": "bnb-int8"}),
        ("model: gpt2\ncutoff_len: 512\npeft_config: {name: lora, r: 4}", {"method": "lora", "lora_rank": 4}),
        (
            "model: {name: gpt2}\ndeepspeed: {zero_optimization: {stage: 2, cpu_offload: true}}",
            {"offload": "optimizer"},
        ),
        ("model: {name: gpt2}\nlora: {enabled: false, r: 8}", {"method": "full"}),
        ("model: {name: gpt2}\ndata: {max_length: 900}\nsft: {max_length: 100}", {"seq_len": 900}),
        ("model: gpt2\ngpu: T4\nloss: fused\nnotes: mine", {"gpu": "t4", "loss": "fused"}),
        ("model: {name: gpt2, quantization: 4-bit}\ngpu: 0\nloss: mse", {"method": "qlora", "gpu": None}),
        ("vllm serve gpt2 -tp 2 \\\n  --max-model-len=1k --enforce-eager", {"context": 1000, "tensor_parallel": 2}),
        ("torchrun --nproc_per_node 4 run.py --per_device_train_batch_size 2 --bf16", {"gpus": 4, "autocast": "bf16"}),
        ("import x\nB = 3\nargs = TrainingArguments(per_device_train_batch_size=B)", {"micro_batch": 3}),
    ],
)
def test_other_ways_to_say_it(text, expected):
    assert picked(read_text(text), expected) == expected


@pytest.mark.parametrize(
    ("text", "key", "word"),
    [
        ("base_model: gpt2\nrl: kto", "rl", "KTO"),
        ("model_name_or_path: gpt2\ntemplate: x\nuse_unsloth: true", "use_unsloth", "Unsloth"),
        ("model_name_or_path: gpt2\ntemplate: x\nuse_galore: yes", "use_galore", "GaLore"),
        ("model_name_or_path: gpt2\noptim: galore_adamw", "optim", "not modelled"),
        ("model_name_or_path: gpt2\nlora_r: 8", "lora_r", "use_peft"),
        ("base_model: gpt2\ngradient_checkpointng: true", "gradient_checkpointng", "gradient_checkpointing?"),
        ("base_model: gpt2\ncontext_parallel_size: 2", "context_parallel_size", "parallelism"),
        ("distributed_type: FSDP", "distributed_type", "whole model"),
        ('{"peft_type": "LORA", "target_modules": ".*proj"}', "target_modules", "pattern"),
        ("import x\na = TrainingArguments(per_device_train_batch_size=f())", "per_device_train_batch_size", "computed"),
    ],
)
def test_what_is_not_modelled_is_said(text, key, word):
    assert [item.key for item in read_text(text).ignored if word in item.reason] == [key]


def test_a_switch_that_is_off_warns_of_nothing():
    assert not read_text("base_model: gpt2\npeft_use_dora: 'False'\ncontext_parallel_size: 1").ignored


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base_model: gpt2\nmicro_batch_size: lots", "file1: micro_batch_size: 'lots' is not a number"),
        ("base_model: gpt2\nbf16: true\nfp16: true", "file1: fp16: bf16 is on too"),
        ("base_model: gpt2\nsequence_len: 1\nSequence_Len: 2", "file1: Sequence_Len: sequence_len is the same key"),
        ('{"zero_optimization": {"stage": 4}}', "file1: zero_optimization.stage: the ZeRO stage"),
        (
            '{"train_batch_size": 30, "train_micro_batch_size_per_gpu": 4}',
            "file1: train_batch_size: 30 is not a multiple",
        ),
        ("model: {name: gpt2, max_memory: {0: 24}}", "file1: model.max_memory: a bare number is bytes"),
        ("version: 1\nmodel: gpt2\ngpus: 2\nmicrobatch: 2", "file1: 'microbatch' is not a scenario field"),
        ("version: 2\nmodel: gpt2", "format version"),
        ("fleet: []\nworkloads: []", "fleet plan"),
        ("name: holiday\ndays: 3", "no setting that bears on memory"),
        ("- a\n- b", "not a config"),
        ("", "holds no settings"),
    ],
)
def test_what_is_ambiguous_names_the_file_the_key_and_the_cause(text, message):
    with pytest.raises(calc.InputError, match=message):
        read_text(text)


def test_a_token_in_a_file_goes_nowhere():
    reading = read_text(sample("trl.yaml") + "hub_token: hf_secret\n")
    assert "hf_secret" not in json.dumps(reading.to_dict()) + repr(reading)


def test_a_script_is_parsed_and_never_run(tmp_path):
    mark = tmp_path / "ran"
    read_text(f"import os\nopen({str(mark)!r}, 'w')\nargs = TrainingArguments(bf16=True)")
    assert not mark.exists()


def test_the_command_asks_for_a_missing_model():
    outcome = CliRunner().invoke(vramplan, ["export", "trl", str(SAMPLES / "deepspeed.json")])
    assert (outcome.exit_code, "--model" in outcome.stderr) == (2, True)


@pytest.mark.parametrize("section", ["gradient_checkpointing_kwargs", "activation_checkpointing", "activations"])
@pytest.mark.parametrize("key", ["offload", "cpu_offload"])
def test_offloading_activations_does_not_offload_the_optimizer(section, key):
    settings = f"model: gpt2\nbatch_size: 2\ngradient_checkpointing: true\n{section}: {{{key}: true}}"
    assert read_text(settings).scenario.get("offload", "none") == "none"
    assert read_text(settings + "\noffload: true").scenario["offload"] == "optimizer"


def test_a_trainer_that_offloads_its_checkpoints_keeps_its_optimizer_on_the_card(tmp_path):
    (script := tmp_path / "train.py").write_text(
        "from transformers import AutoModelForCausalLM, Trainer, TrainingArguments\n"
        "args = TrainingArguments(gradient_checkpointing=True, gradient_checkpointing_kwargs={'offload': True})\n"
        "Trainer(model=AutoModelForCausalLM.from_pretrained('gpt2'), args=args).train()\n"
    )
    run = calc.estimate(calc.read_configs([script]).scenario).scenario
    assert run.offload_checkpoints and run.offload == "none"
