"""The whole run: its phases, its allocator, and what we can't tell."""

import json
import pickle
from typing import get_args

import pytest
from click.testing import CliRunner

import calc
from calc.cli import vramplan
from calc.job.objectives import OBJECTIVES
from calc.job.optimizers import OPTIMIZERS
from calc.job.rollouts import ROLLOUTS
from calc.job.shardings import SHARDINGS
from calc.report.training_memory import tensor_table
from calc.scenario import choices
from calc.training.hazards import padded_peak_bytes
from calc.training.measured import measured_runs
from calc.training.timeline import timeline
from calc.units import GIB
from tests.training.support import codes

LONG_ROWS = {"model": "qwen3-0.6b", "method": "lora", "loss": "chunked", "micro_batch": 3, "seq_len": "32k"}
CARD_OF_24 = {"base": "a100", "memory_gib": 24}
SMALL_RUN = {"model": "qwen2.5-0.5b", "gpu": "rtx-4090", "micro_batch": 2, "seq_len": 512}


def estimate(model="llama-3.1-8b", **fields):
    return calc.estimate({"model": model, **fields})


def failed_at_the_edge():
    """Qwen2.5 7B in QLoRA on a T4: its tensors fit, and the real run failed."""
    return next(run for run in measured_runs() if run.model_name == "Qwen2.5-7B" and not run.ran).scenario


def test_each_choice_has_its_object():
    tables = {choices.Sharding: SHARDINGS, choices.Optimizer: OPTIMIZERS, choices.Objective: OBJECTIVES}
    tables[choices.Rollout] = ROLLOUTS
    assert all(list(table) == list(get_args(choice)) for choice, table in tables.items())


def test_the_result_has_each_phase_that_the_run_has():
    plain, whole = estimate(**SMALL_RUN), estimate(**SMALL_RUN, eval_batch=2, saves="weights")
    assert list(plain.phases) == ["loading", "training"]
    phases = json.loads(json.dumps(whole.to_dict()))["phases"]
    assert list(phases) == ["loading", "training", "evaluation", "saving"]
    assert phases["training"] == {"allocated_bytes": plain.peak_allocated_bytes, "host_bytes": 0}
    assert phases["loading"]["allocated_bytes"] == pytest.approx(4 * plain.parameters, rel=1e-3)
    assert list(dict.fromkeys(timeline(whole.memory).sections)) == [
        *("loading", "first step", "steady step", "evaluation", "saving")
    ]


def test_a_result_is_frozen_and_survives_pickling():
    result = estimate("gpt2")
    assert pickle.loads(pickle.dumps(result)) == result != estimate("gpt2", micro_batch=2)
    with pytest.raises(AttributeError):
        result.verdict = "oom"


def test_compute_metrics_keeps_every_rows_logits_twice():
    logits = 400 * 512 * 151_936 * 4
    result = estimate(**SMALL_RUN, eval_batch=2, eval_rows_kept=400)
    assert result.phases["evaluation"].allocated_bytes == pytest.approx(2 * logits + 12 * result.parameters, rel=0.002)
    assert result.phases["evaluation"].host_bytes == pytest.approx(logits)
    assert (result.verdict, estimate(**SMALL_RUN, eval_batch=2).verdict) == ("oom", "fits")
    assert result.headline.startswith("Does not fit: evaluation needs") and "kept_logits" in codes(result)
    assert estimate(**SMALL_RUN, eval_rows_kept=400).scenario.eval_batch == 8


def test_evaluation_at_the_trainers_batch_can_be_what_fails_and_the_advisor_lowers_it():
    fields = {"model": "qwen2.5-0.5b", "gpu": "rtx-4090", "seq_len": 2048, "eval_batch": 8}
    assert "evaluation" in estimate(**fields).headline and estimate(**fields).verdict == "oom"
    advice = calc.advise(fields, rank="changes", lock="loss,sharding,offload,weight_dtype,checkpointing")
    assert advice.options[0].changes == {"eval_batch": 1}


@pytest.mark.parametrize(
    ("sharding", "saves", "bytes_per_parameter"),
    [("zero3", "weights", 2), ("zero3", "all", 2), ("fsdp2", "weights", 4), ("fsdp1", "all", 8)],
)
def test_one_rank_gathers_a_save_in_host_ram(sharding, saves, bytes_per_parameter):
    fields = {"gpus": 8, "sharding": sharding, "weight_dtype": "bf16", "host_ram_gib": 18}
    result = estimate(**fields, saves=saves)
    assert result.phases["saving"].host_bytes == pytest.approx(bytes_per_parameter * result.parameters, rel=1e-3)
    if bytes_per_parameter > 2:
        assert result.headline.startswith("Does not fit in host RAM: saving takes")


def test_loading_is_named_where_it_is_what_fails():
    result = estimate("llama-3.1-70b", gpus=64, sharding="zero3", sharded_init=False)
    assert result.headline.startswith("Does not fit: loading needs")
    assert result.peak_allocated_bytes < 79 * GIB < result.phases["loading"].allocated_bytes < result.needed_bytes


def test_fragmentation_is_named_and_expandable_segments_are_offered():
    fields = failed_at_the_edge()
    result = calc.estimate(fields)
    assert result.verdict != "fits" and result.peak_allocated_bytes + GIB / 2 < result.job.gpu.memory_bytes
    assert "fragmentation" in codes(result)
    assert result.memory.demand.worst_failure().stranded_bytes > GIB / 2
    assert calc.estimate(fields | {"allocator": "expandable"}).verdict == "fits"
    locked = "loss,attention,sharding,offload,checkpointing,offload_checkpoints,kbit_upcast,micro_batch,optimizer"
    assert [option.changes for option in calc.advise(fields, lock=locked).options] == [{"allocator": "expandable"}]
    assert not calc.advise(fields, lock=locked + ",allocator").options


def test_one_pad_token_costs_a_mask_and_is_warned_of_where_it_would_overflow():
    packed, padded = (estimate(**LONG_ROWS, gpu=CARD_OF_24, padding=on) for on in (False, True))
    mask = 3 * 32_768**2
    assert 3 * mask <= padded.peak_allocated_bytes - packed.peak_allocated_bytes <= 3.5 * mask
    assert padded_peak_bytes(packed.memory) == pytest.approx(padded.peak_allocated_bytes, rel=0.03)
    assert (packed.verdict, padded.verdict) == ("fits", "oom") and "padding" in codes(packed)
    assert "padding" not in codes(estimate(**LONG_ROWS)) + codes(
        estimate(**LONG_ROWS, gpu=CARD_OF_24, attention="flash")
    )


def test_quantised_experts_bring_a_30b_moe_to_one_card():
    """Unsloth publishes 17.5 GB."""
    fields = {"model": "qwen3-30b-a3b", "gpu": "rtx-4090", "method": "qlora", "kbit_upcast": False, "loss": "fused"}
    fields |= {"lora_targets": "q_proj,k_proj,v_proj,o_proj"}
    whole, packed = estimate(**fields), estimate(**fields, quantize_experts=True)
    assert (whole.verdict, packed.verdict) == ("oom", "fits")
    assert packed.peak_allocated_bytes == pytest.approx(17.5 * GIB, rel=0.05)
    assert "unquantized_experts" in codes(whole) and not packed.warnings


def test_a_costly_upcast_stands_beside_the_verdict():
    assert "kbit_upcast adds 1.96 GiB" in estimate(method="qlora").warnings[0].text  # 2 x 128,256 x 4,096 x 2 bytes
    assert not estimate(method="qlora", kbit_upcast=False).warnings


def test_liger_saves_nothing_on_a_model_that_it_skips_and_is_not_advised():
    plain, asked = (
        estimate("gpt2", micro_batch=128, **more) for more in ({}, {"loss": "fused", "fused_kernels": True})
    )
    assert asked.peak_allocated_bytes == plain.peak_allocated_bytes and "no_liger" in codes(asked)
    advice = calc.advise(plain.scenario, lock="sharding,offload,weight_dtype,checkpointing,micro_batch")
    assert {saving.changes.get("loss") for saving in advice.savings} == {None, "chunked"}


def test_the_largest_tensors_have_their_module_and_shape():
    rows = tensor_table(estimate(method="lora", micro_batch=2, seq_len=4096)).rows
    assert rows[0] == ("logits, 2 x 4,096 x 128,256, fp32", "3", "11.7 GiB")
    rows = tensor_table(estimate(checkpointing=False, loss="chunked", seq_len=8192)).rows
    assert any(name.startswith("mlp.up_proj (mm), 8,192 x 14,336, bf16") for name, _, _ in rows), rows


@pytest.mark.parametrize(
    ("names", "gpu", "verdict", "certain"),
    [
        ("teacher_model", "h100", "tight", False),
        ("anything else, unsloth", "h100", "tight", False),
        ("teacher_model", {"base": "l4", "memory_gib": 1}, "oom", True),
        ("unsloth", "h100", "fits", True),
    ],
)
def test_what_is_not_modelled_and_may_need_more_never_fits(names, gpu, verdict, certain):
    result = estimate("gpt2", gpu=gpu, unmodelled=names)
    assert (result.verdict, result.certain) == (verdict, certain)
    assert result.headline.startswith("Can't tell") != certain
    assert calc.estimate(result.to_dict()["scenario"]) == result


def test_check_and_the_advisor_keep_the_doubt():
    assert (
        CliRunner().invoke(vramplan, ["estimate", "--model", "gpt2", "--unmodelled", "grpo", "--check"]).exit_code == 1
    )
    advice = calc.advise({"model": "gpt2", "unmodelled": "grpo"}, lock="loss,sharding,offload,weight_dtype")
    assert advice.options and advice.headline.startswith("Can't tell")
    assert {option.result.verdict for option in advice.options} == {"tight"}
    assert {saving.verdict for saving in advice.savings} == {"tight"}
