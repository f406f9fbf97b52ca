"""Splits and frameworks: read from each tool's keys, written back, or refused by name."""

import json
import tomllib

import pytest

import calc
from calc.configs.comparing import differences, resolve
from calc.configs.edits import changes_for
from calc.configs.exports import FORMATS, export
from calc.configs.reading import open_content, read_documents
from calc.errors import InputError
from calc.models.decoder import decoder_of
from calc.models.source import load_model
from tests.configs.helpers import picked, read_text

LLAMA = "meta-llama/Llama-3.1-8B"
AXOLOTL = f"base_model: {LLAMA}\nsequence_len: 4096\nflash_attention: true\n"
FSDP2 = "fsdp_version: 2\nfsdp_config: {auto_wrap_policy: TRANSFORMER_BASED_WRAP}\n"
TRL = f"model_name_or_path: {LLAMA}\nmax_length: 4096\nper_device_train_batch_size: 1\n"
ACCELERATE = (
    "distributed_type: FSDP\nnum_processes: 16\nnum_machines: 2\n"
    "fsdp_config: {fsdp_version: 2, fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP}\n"
)
MEGATRON = (
    "torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8 --hidden-size 512 --num-attention-heads 8 "
    "--seq-length 512 --micro-batch-size 2 --global-batch-size 64 --bf16 --vocab-size 1024 "
)
PIPELINE = MEGATRON + "--pipeline-model-parallel-size 2 "
TITAN = '[model]\nname = "llama3"\nflavor = "8B"\n[training]\nlocal_batch_size = 4\nseq_len = 1024\n'
FULL = '[activation_checkpoint]\nmode = "full"\n'
OF_MEGATRON = {"model": LLAMA, "gpu": "h100-sxm", "gpus": 16, "framework": "megatron", "grad_accum": 8}
OF_TITAN = OF_MEGATRON | {"framework": "torchtitan"}


def sizes(**given):
    return "parallelism_config:\n" + "".join(f"  parallelism_config_{name}: {size}\n" for name, size in given.items())


def read_titan(text, **flags):
    return read_documents([open_content(text, "job.toml")], flags)


@pytest.mark.parametrize(
    ("texts", "flags", "expected"),
    [
        (
            [AXOLOTL + FSDP2 + "context_parallel_size: 4\nbatch_size: 8"],
            {"gpus": 8},
            {"context_parallel": 4, "context_parallel_kind": "ring", "grad_accum": 4},
        ),
        ([AXOLOTL + FSDP2 + "tensor_parallel_size: 2\ndp_shard_size: 4"], {}, {"tensor_parallel": 2, "gpus": 8}),
        (
            [TRL, ACCELERATE + sizes(cp_size=2, dp_shard_size=4, dp_replicate_size=2, cp_comm_strategy="alltoall")],
            {},
            {"context_parallel": 2, "context_parallel_kind": "ring", "hybrid_shard": True},
        ),
        (
            [TRL, "distributed_type: DEEPSPEED\nnum_processes: 4\n" + sizes(sp_size=4)],
            {},
            {"context_parallel": 4, "context_parallel_kind": "all_to_all", "sharding": "zero2"},
        ),
        (
            [
                "from transformers import Trainer, TrainingArguments\n"
                "split = DistributedConfig(tp_size=2)\n"
                f"model = AutoModelForCausalLM.from_pretrained('{LLAMA}', distributed_config=split)\n"
                "Trainer(model, TrainingArguments(per_device_train_batch_size=1)).train()"
            ],
            {"seq_len": 512},
            {"tensor_parallel": 2, "gpus": 2},
        ),
        (
            [PIPELINE + "--tensor-model-parallel-size 2 --use-distributed-optimizer"],
            {},
            {"framework": "megatron", "grad_accum": 16, "sharding": "zero1", "weight_dtype": "bf16"}
            | {"sequence_parallel": False, "fused_kernels": False, "checkpointing": False},
        ),
        (
            [PIPELINE + "--num-layers-per-virtual-pipeline-stage 2 --recompute-activations --fp8-format hybrid"],
            {},
            {"virtual_stages": 2, "checkpointing": True, "recompute": "selective", "fp8": True},
        ),
        ([MEGATRON + "--cross-entropy-loss-fusion"], {}, {"fused_kernels": False}),
        ([MEGATRON + "--cross-entropy-loss-fusion --cross-entropy-fusion-impl te"], {}, {"fused_kernels": True}),
        ([MEGATRON.replace("--bf16", "")], {}, {"weight_dtype": "fp32", "attention": "eager"}),
        ([PIPELINE], {"pipeline_parallel": 4}, {"pipeline_parallel": 4, "grad_accum": 16}),
    ],
)
def test_a_split_is_read(texts, flags, expected):
    reading = read_text(*texts, **flags)
    assert picked(reading, expected) == expected
    assert not reading.ignored


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (AXOLOTL + "context_parallel_size: 2", "context_parallel"),
        (AXOLOTL + "context_parallel_size: 2\ndeepspeed: zero3.json", "context_parallel"),
        (AXOLOTL + FSDP2 + "tensor_parallel_size: 2\ncut_cross_entropy: true", "tensor_parallel"),
        (AXOLOTL + FSDP2 + "dp_replicate_size: 2\ndp_shard_size: 4", "partial_sharding"),
        (PIPELINE + "--decoder-last-pipeline-num-layers 3", "pipeline_parallel_layout"),
        (PIPELINE + "--pipeline-model-parallel-layout 'E(tt)*3|tt,L'", "pipeline_parallel_layout"),
        (
            PIPELINE + "--recompute-granularity full --recompute-method block --recompute-num-layers 2",
            "partial_checkpointing",
        ),
        (MEGATRON + "--swiglu --num-experts 4 --expert-model-parallel-size 2", "gathered_expert_tokens"),
        (MEGATRON + "--tensor-model-parallel-size $(cat degree)", "computed_layout"),
        (MEGATRON + "--deepspeed --zero-stage 1", "other_framework"),
        (MEGATRON.replace("pretrain_gpt", "pretrain_bert"), "other_framework"),
        ("torchrun -m torchtitan.train --module llama3 --config llama3_8b", "unread_file"),
    ],
)
def test_what_a_tool_runs_and_we_do_not_model_is_a_doubt_and_no_error(text, name):
    assert name in resolve(calc.Scenario(**read_text(text, gpus=8).scenario)).unmodelled


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (MEGATRON + "--tensor-model-parallel-size 3", "don't divide into groups of 3"),
        (PIPELINE + "--global-batch-size 12", "data-parallel GPUs"),
        (PIPELINE + "--pipeline-model-parallel-layout '((t*999)*999)*999'", "too long"),
        (MEGATRON + "--num-experts 4 --moe-layer-freq 'exit()'", "neither a number nor a list"),
        (ACCELERATE + sizes(cp_size=2, sp_size=2), "not both"),
    ],
)
def test_a_split_that_cannot_run_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        read_text(text)


def test_torchtitan_cuts_its_local_batch_in_a_pipeline():
    text = TITAN + FULL + '[parallelism]\npipeline_parallel_degree = 2\npipeline_parallel_schedule = "Interleaved1F1B"'
    expected = {"model": LLAMA, "framework": "torchtitan", "micro_batch": 1, "grad_accum": 4, "virtual_stages": 2}
    assert picked(read_titan(text, gpus=8), expected) == expected
    assert "pipeline_parallel_schedule" in read_titan(text.replace("Interleaved1F1B", "GPipe")).scenario["unmodelled"]


def test_torchtitan_checkpoints_every_second_block_unless_told():
    assert read_titan(TITAN).scenario["unmodelled"] == ["partial_checkpointing"]
    assert read_titan(TITAN + FULL.replace("full", "none")).scenario["checkpointing"] is False


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("accelerate", {"model": LLAMA, "gpus": 16, "tensor_parallel": 2, "context_parallel": 2, "hybrid_shard": True}),
        ("accelerate", {"model": LLAMA, "gpus": 8, "context_parallel": 4, "sharding": "zero3"}),
        ("accelerate", {"model": LLAMA, "tensor_parallel": 8}),
        ("megatron", OF_MEGATRON | {"tensor_parallel": 2, "pipeline_parallel": 2, "virtual_stages": 4, "fp8": True}),
        ("megatron", OF_MEGATRON | {"gpus": 6, "pipeline_parallel": 3, "sharding": "zero1", "recompute": "selective"}),
        (
            "megatron",
            OF_MEGATRON | {"context_parallel": 2, "context_parallel_kind": "all_to_all", "allocator": "expandable"},
        ),
        ("megatron", OF_MEGATRON | {"model": "qwen3-30b-a3b", "expert_parallel": 8, "expert_imbalance": 1.5}),
        ("megatron", OF_MEGATRON | {"model": "gpt2", "fused_kernels": False, "checkpointing": False}),
        ("torchtitan", OF_TITAN | {"tensor_parallel": 2, "context_parallel": 2, "hybrid_shard": True, "fp8": True}),
        ("torchtitan", OF_TITAN | {"pipeline_parallel": 4, "virtual_stages": 2, "recompute": "selective"}),
        ("torchtitan", OF_TITAN | {"model": "qwen3-30b-a3b", "expert_parallel": 8, "fused_kernels": True}),
        ("torchtitan", OF_TITAN | {"model": "gpt2", "checkpointing": False}),
    ],
)
def test_an_export_reads_back_as_the_same_run(name, fields):
    scenario = calc.Scenario(**fields)
    exported = export(name, scenario)
    read = calc.Scenario(**read_documents([open_content(exported.text, exported.file_name)]).scenario)
    assert not differences(scenario, read) and not differences(read, scenario)
    assert not any("can't express" in note for note in exported.notes)
    comment = next(line for line in exported.text.splitlines() if line.startswith("# vramplan"))
    assert "parallel" not in comment and "framework" not in comment
    if name == "torchtitan":
        assert tomllib.loads(exported.text)["parallelism"]["tensor_parallel_degree"] == scenario.tensor_parallel


@pytest.mark.parametrize("model", ["gpt2", LLAMA, "qwen3-30b-a3b", "deepseek-v3"])
def test_megatrons_flags_alone_give_the_same_decoder(model):
    text = export("megatron", calc.Scenario(model=model, framework="megatron")).text
    built = read_text(text.partition("\n")[2]).scenario["model"]
    assert decoder_of(load_model(built)) == decoder_of(load_model(model))


def test_dimensions_that_were_changed_in_an_export_win_over_its_comment():
    text = export("megatron", calc.Scenario(**OF_MEGATRON)).text.replace("--num-layers 32", "--num-layers 2")
    assert read_text(text).scenario["model"]["num_hidden_layers"] == 2


@pytest.mark.parametrize(
    ("fields", "holders", "said"),
    [
        ({"model": LLAMA, "context_parallel": 2}, {"accelerate"}, "context_parallel|framework"),
        ({"model": "qwen3-30b-a3b", "expert_parallel": 2}, set(), "expert_parallel|framework"),
        (OF_MEGATRON, {"megatron"}, "Export megatron"),
        (OF_TITAN, {"torchtitan"}, "Export torchtitan"),
        (OF_TITAN | {"tensor_parallel": 2, "sequence_parallel": False}, set(), "Export torchtitan|sequence_parallel"),
    ],
)
def test_a_format_that_would_drop_a_split_refuses_by_name(fields, holders, said):
    for name in {name for name, form in FORMATS.items() if form.kinds == ("training",)} - holders:
        with pytest.raises(InputError, match=said):
            export(name, calc.Scenario(**fields))


@pytest.mark.parametrize(
    ("texts", "changes", "line"),
    [
        ([AXOLOTL + FSDP2], {"context_parallel": 4, "context_parallel_kind": "ring"}, "+context_parallel_size: 4"),
        ([TRL, ACCELERATE], {"context_parallel": 4}, "+  parallelism_config_cp_size: 4"),
        (
            [TRL, ACCELERATE + sizes(cp_size=2, dp_shard_size=8)],
            {"context_parallel": 4},
            "+parallelism_config_dp_shard_size: 4",
        ),
        ([MEGATRON], {"tensor_parallel": 2, "sequence_parallel": True}, "+--sequence-parallel"),
        ([MEGATRON + "--use-distributed-optimizer"], {"sharding": "ddp"}, "---use-distributed-optimizer"),
        ([MEGATRON], {"pipeline_parallel": 2}, "+--global-batch-size 32"),
    ],
)
def test_edits_write_a_split(texts, changes, line):
    reading = read_text(*texts, gpus=16 if len(texts) == 2 else 8)
    found = changes_for(reading, calc.Scenario(**reading.scenario | changes))
    assert found.exact, found.notes
    assert line in found.diff.splitlines()


@pytest.mark.parametrize("changes", [{"context_parallel": 2}, {"framework": "megatron"}])
def test_edits_name_a_split_that_the_file_has_no_key_for(changes):
    reading = read_text(TRL, gpus=8)
    found = changes_for(reading, calc.Scenario(**reading.scenario | changes))
    assert not found.exact and next(iter(changes)) in found.notes[0]


@pytest.mark.parametrize(
    ("keys", "sequence_ways", "dtype"),
    [
        ({"communication_data_type": "fp32"}, 1, "fp32"),
        ({"seq_parallel_communication_data_type": "bf16"}, 1, "auto"),
        ({"seq_parallel_communication_data_type": "bf16", "communication_data_type": "fp32"}, 4, "bf16"),
        ({"communication_data_type": "fp32"}, 4, "auto"),
    ],
)
def test_deepspeed_has_another_key_for_the_reduction_under_ulysses(keys, sequence_ways, dtype):
    launcher = "distributed_type: DEEPSPEED\nnum_processes: 4\n" + sizes(sp_size=sequence_ways)
    reading = read_text(TRL, launcher, json.dumps({"zero_optimization": {"stage": 3}} | keys))
    assert calc.Scenario(**reading.scenario).reduce_dtype == dtype
    if sequence_ways > 1:
        changes = changes_for(reading, calc.Scenario(**reading.scenario | {"reduce_dtype": "fp32"}))
        edits = [(edit.key, edit.new) for edit in changes.edits]
        assert changes.exact and edits == [("seq_parallel_communication_data_type", "fp32")]
