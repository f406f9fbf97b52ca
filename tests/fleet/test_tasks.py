"""Jobs with a teacher, images or generation, in plans and sheets."""

import pytest

import calc
from calc.fleet.format import Workload
from calc.fleet.sheets import read_workloads, to_csv, to_xlsx
from tests.fleet.plans import LAB, job, plan_of

SERVED = {"objective": "grpo", "rollout": "vllm_server", "micro_batch": 8, "tokens": 10**6, "sharding": "ddp"}
SCENARIOS = [
    SERVED | {"generations": 4, "completion_len": 300, "reference_model": True},
    {"objective": "distill", "teacher": {"model_type": "llama", "num_hidden_layers": 2}},
    {"objective": "distill", "teacher": "llama-3.1-8b", "loss": "chunked", "gpu_memory_utilization": 0.25},
    {"model": "qwen3-vl-8b", "images": 2, "image_size": "1280x960", "train_tower": True},
    {"model": "vit-base", "task": "image_classification", "image_size": 384},
]


@pytest.mark.parametrize("write", [to_csv, to_xlsx])
def test_a_sheet_carries_them(write):
    workloads = [Workload(**job(f"job {number}", fields)) for number, fields in enumerate(SCENARIOS)]
    content = write(workloads)
    read = read_workloads(content.encode() if isinstance(content, str) else content, "sheet").workloads
    assert [own.to_dict() for own in read] == [own.to_dict() for own in workloads]


@pytest.mark.parametrize(("gpus", "nodes", "held"), [(2, 1, 3), (8, 2, 16), (8, 1, None)])
def test_a_plan_holds_the_gpus_of_a_rollout_server(gpus, nodes, held):
    planned = calc.plan(plan_of(job("rl", SERVED | {"gpus": gpus}), fleet=[LAB | {"nodes": nodes}])).to_dict()
    assert [placement["gpus"] for placement in planned["placements"]] == ([held] if held else [])
    assert held or "vLLM server needs 1 more" in str(planned)
