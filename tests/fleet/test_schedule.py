"""The schedule, judged by the checker and against brute force."""

import copy
import json
import subprocess
import sys

import pytest
from pytest import approx

import calc
from calc.fleet import search
from calc.fleet.files import as_plan
from calc.fleet.greedy import first_schedule
from calc.fleet.problem import UNITS_PER_USD
from calc.fleet.shuffling import reshuffled
from calc.fleet.sizing import problem_of
from tests.fleet.brute_force import best_score, minute
from tests.fleet.checker import check, start_of
from tests.fleet.plans import LAB, day, job, plan_of, random_plan, service, tiny_plan
from tests.support import ROOT


@pytest.mark.parametrize(
    ("seed", "size"),
    [
        pytest.param(seed, size, marks=() if seed < 8 or size == 40 else pytest.mark.slow)
        for seed, size in [*((seed, 3 + seed % 12) for seed in range(30)), (30, 40), (31, 60)]
    ],
)
def test_random_plans_pass_the_checker(seed, size):
    plan = random_plan(seed, size)
    check(plan, json.loads(json.dumps(calc.plan(plan).to_dict())))


@pytest.mark.parametrize("seed", range(24))
def test_small_plans_equal_brute_force(seed):
    plan = tiny_plan(seed)
    schedule = calc.plan(plan)
    check(plan, schedule.to_dict())
    priority = {workload["name"]: workload["priority"] for workload in plan["workloads"]}
    left_out = [sum(priority[entry.workload] == level for entry in schedule.unplaced) for level in (1, 0)]
    goal = schedule.usd if plan["objective"] == "cost" else minute(plan, start_of(schedule.finish or plan["start"]))
    assert schedule.proven_best
    assert (*left_out, goal) == approx(best := best_score(plan), abs=0.001)

    # The first schedule is often the best already, so CP-SAT must also get there from nothing.
    problem = problem_of(as_plan(plan))[1]
    slots, proven = search.solvers().improve(problem, [None] * len(priority), search.WHOLE_WORK)
    left_out = [
        sum(not slot and job.priority == level for job, slot in zip(problem.jobs, slots, strict=True))
        for level in (1, 0)
    ]
    goal = (
        problem.value("cost", slots) / UNITS_PER_USD if plan["objective"] == "cost" else problem.value("finish", slots)
    )
    assert proven and (*left_out, goal) == approx(best, abs=0.001)


def test_each_stage_of_the_search_improves_a_large_plan():
    problem = problem_of(as_plan(random_plan(31, 60) | {"objective": "time"}))[1]
    first = first_schedule(problem)
    shuffled = reshuffled(problem, first, lambda done: None)
    assert problem.score(search.solve(problem).slots) < problem.score(shuffled) < problem.score(first)


@pytest.mark.parametrize(
    ("workload", "fault", "complaint"),
    [
        ("other", {"start": day(0)}, "length"),
        ("chat", {"node_numbers": [1]}, "GPUs are overbooked"),
        ("chat", {"start": day(0)}, "waits for"),
        ("other", {"usd": 1.0}, "cost"),
        ("tune", {"scenario": {"micro_batch": 512}}, "does not fit"),
        ("chat", {"scenario": {"batch": 1}}, "seats"),
    ],
)
def test_the_checker_catches_faults(workload, fault, complaint):
    plan = plan_of(
        job("tune", {"gpus": 1}),
        job("other", {"gpus": 1}, earliest=day(0), after=["tune"]),
        service("chat", after=["tune"]),
        fleet=[LAB | {"nodes": 2, "gpus_per_node": 1}],
    )
    result = copy.deepcopy(calc.plan(plan).to_dict())
    placed = {placement["workload"]: placement for placement in result["placements"]}
    placed["other"]["node_numbers"], placed["chat"]["node_numbers"] = [1], [2]
    check(plan, result)
    if complaint == "length":
        del plan["workloads"][1]["after"]
    placed[workload] |= fault | {"scenario": placed[workload]["scenario"] | fault.get("scenario", {})}
    with pytest.raises(AssertionError, match=complaint):
        check(plan, result)


@pytest.mark.slow
def test_another_process_gives_the_same_schedule(tmp_path):
    plan = random_plan(30, 40)
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    command = [sys.executable, "-m", "calc", "plan", str(tmp_path / "plan.json"), "--json"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert json.loads(printed) == calc.plan(plan).to_dict()


@pytest.mark.parametrize("trouble", ["import time; print('{}', flush=True); time.sleep(60)", "print('{}'); input()"])
def test_a_solver_that_hangs_or_dies_costs_only_its_own_request(trouble, tmp_path, monkeypatch):
    (tmp_path / "broken_solver.py").write_text(trouble)
    plan = random_plan(30, 40) | {"time_factor": 1 + len(trouble) / 1000}
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        patch.setattr(search.solvers(), "workers", [search.Worker(0.2, 100, "broken_solver")] * search.SOLVERS)
        fallback = calc.plan(plan)
    check(plan, fallback.to_dict())
    assert "The solver stopped" in fallback.notes[0] and not fallback.proven_best
    assert not any("The solver stopped" in note for note in calc.plan(plan).notes)
