import pytest

import calc
from calc.fleet import defaults
from calc.report.plan import tables
from tests.fleet.checker import check


def plan_of(nodes, scenario, **own):
    return {
        "start": "2027-01-04",
        "objective": "time",
        "fleet": [{"name": "lab", "gpu": "h100-sxm", "nodes": nodes, "gpus_per_node": 8, "usd_per_gpu_hour": 2}],
        "workloads": [{"name": "job", "team": "lab", "scenario": {"tokens": 10**9, **scenario}, **own}],
    }


def placed(plan):
    schedule = calc.plan(plan)
    check(plan, schedule.to_dict())
    (placement,) = schedule.placements
    return placement


def test_a_fixed_global_batch_passes_over_the_counts_that_cannot_give_it():
    job = {"model": "qwen3-0.6b", "micro_batch": 2}
    assert placed(plan_of(3, job)).gpus == 24
    run = placed(plan_of(3, job, global_batch=64)).scenario
    assert (run.gpus, run.grad_accum) == (16, 2)


def test_a_global_batch_that_no_count_gives_is_named():
    (left,) = calc.plan(plan_of(1, {"model": "qwen3-0.6b", "micro_batch": 2}, global_batch=7)).unplaced
    assert "global batch of 7" in left.reason


def test_a_service_has_no_global_batch():
    with pytest.raises(calc.InputError, match="global_batch is for training"):
        calc.plan(plan_of(1, {"kind": "inference", "model": "qwen3-0.6b", "tokens": None}, global_batch=8))


def test_a_megatron_job_gets_a_mesh_and_the_same_one_once_saved():
    plan = plan_of(8, {"model": "llama-3.3-70b", "framework": "megatron", "seq_len": 4096}, global_batch=256)
    placement = placed(plan)
    assert placement.scenario.tensor_parallel * placement.scenario.pipeline_parallel >= 8
    assert "megatron" in tables.layout(placement) and "parallel" in tables.layout(placement)
    saved = defaults.settled(calc.Plan(**plan))
    assert calc.plan(saved).placements[0].scenario == placement.scenario
    shown = defaults.trimmed(saved).workloads[0].scenario.to_dict()
    assert shown == plan["workloads"][0]["scenario"] | {"kind": "training"}


def test_a_degree_that_is_given_stays():
    job = {"model": "llama-3.1-8b", "framework": "megatron", "seq_len": 4096, "tensor_parallel": 4}
    assert placed(plan_of(1, job, global_batch=16)).scenario.tensor_parallel == 4


def test_a_sequence_too_long_for_one_card_is_split():
    job = {"model": "llama-3.1-8b", "seq_len": 131072, "checkpointing": True, "gpus": 8}
    assert placed(plan_of(1, job)).scenario.context_parallel > 1
