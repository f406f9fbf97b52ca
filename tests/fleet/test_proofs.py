"""Whatever is called proven equals brute force over the real bill. VRAMPLAN_PROOF_SEEDS=1000 tries more plans."""

import os
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from pytest import approx

import calc
from calc.fleet import what_if
from calc.fleet.files import as_plan, example_plan
from calc.fleet.problem import UNITS_PER_USD
from calc.fleet.search import WHOLE_WORK, solvers
from calc.fleet.sizing import problem_of
from calc.report.plan import buy_or_rent
from calc.report.plan.summary import proof
from tests.fleet.brute_force import best_mix, best_score, minute, owning_usd
from tests.fleet.checker import check, start_of
from tests.fleet.plans import BOUGHT, CLOUD, LAB, booking, day, job, plan_of, service

BY_HAND = Path(__file__).with_name("plans_by_hand")
SEEDS = range(int(os.environ.get("VRAMPLAN_PROOF_SEEDS", "60")))
ONE_REPLICA = {"tensor_parallel": 1, "pipeline_parallel": 1}


def test_a_service_that_starts_late_in_the_plan_is_rented():
    """8 GPUs for 24 hours and 4 for 11 days are 1,248 GPU-hours, at $3."""
    mix = calc.plan(BY_HAND / "buy-with-after.yaml").mix
    assert (mix.usd, mix.owned_nodes, mix.proven_cheapest) == (approx(3744), {"lab": 0}, True)


def test_a_service_is_weighed_by_the_days_that_it_runs():
    """The jobs' 2,496 GPU-hours cost $0.50 in the lab, and the service's 1,056 cost $3."""
    schedule = calc.plan(BY_HAND / "schedule-with-after.yaml")
    assert (schedule.usd, schedule.proven_best) == (approx(4416), True)


def test_a_node_is_owned_while_it_waits_for_work_past_the_end():
    """From 4 January until the June job ends are 3,952 hours, in which the node is used for 640."""
    schedule = calc.plan(BY_HAND / "work-past-end.yaml")
    assert (schedule.pools[0].utilisation, schedule.usd) == approx((640 / 3952, 8 * 3952 + 5120 * 0.5))
    assert "the plan runs through 2027-06-01" in schedule.notes[0]
    assert buy_or_rent.break_evens(schedule)[0].endswith("This plan uses 16%, so renting is cheaper.")
    assert (schedule.mix.usd, schedule.mix.owned_nodes, schedule.mix.proven_cheapest) == (15_360, {"lab": 0}, True)


@pytest.mark.slow
def test_no_fleet_that_is_one_node_away_beats_the_examples_mix():
    mix = calc.plan(example_plan()).mix
    assert not mix.missed
    for plan in (example_plan(), mix.plan):
        for pool in plan.fleet:
            fewer = [other.changed(nodes=max(0, pool.nodes - 1)) if other is pool else other for other in plan.fleet]
            for neighbour in map(calc.plan, (what_if.with_one_more_node(plan, pool.name), plan.changed(fleet=fewer))):
                assert neighbour.unplaced or neighbour.usd > mix.usd - 0.01, neighbour.plan.fleet


def test_a_service_is_not_put_off_to_save_money_and_the_bill_is_then_not_called_proven():
    workloads = booking("tune", hours=24), booking("other", hours=240), service("chat", {"gpus": 1}, after=["tune"])
    schedule = calc.plan(plan_of(*workloads, fleet=[LAB, LAB | {"name": "small", "gpus_per_node": 1}]))
    assert {item.workload: item.start[:10] for item in schedule.placements}["chat"] == day(1)
    assert not schedule.proven_best and "only starting a service later could cost less" in proof(schedule)


def test_a_bill_with_late_work_is_not_called_proven():
    """What is late takes the quickest room that is left, whatever it costs."""
    workloads = booking("a", hours=48, deadline=day(1), priority=1), booking("b", hours=72, deadline=day(1))
    schedule = calc.plan(plan_of(*workloads, fleet=[LAB, CLOUD], allow_late=True))
    assert [item.pool for item in schedule.placements if item.late] == ["cloud"] and not schedule.proven_best


def test_the_mix_counts_on_the_settings_that_a_smaller_fleet_would_get():
    """On two GPUs it is on time as it is. On one it is only without checkpointing, which the planner then drops."""
    run = {"model": "llama-3.2-1b", "gpu": "h100-sxm", "micro_batch": 8, "sharding": "ddp"}
    rate = calc.estimate(run | {"checkpointing": True}).tokens_per_second
    tune = job("tune", run | {"tokens": round(1.05 * rate * 86_400)}, deadline=day(0))
    fleet = [BOUGHT | {"nodes": 2, "gpus_per_node": 1}, CLOUD | {"nodes": 0}]
    on_one = calc.plan(plan_of(tune, fleet=[fleet[0] | {"nodes": 1}, fleet[1]]))
    assert on_one.placements[0].savings
    assert calc.plan(plan_of(tune, fleet=fleet)).mix.usd == approx(on_one.usd)


def test_a_bill_too_large_for_the_solver_is_still_scheduled():
    fleet = [LAB | {"usd_per_gpu_hour": 9000, "nodes": 100}, CLOUD | {"usd_per_gpu_hour": 10_000, "nodes": 100}]
    plan = plan_of(*(booking(name, 800, 80_000) for name in "ab"), fleet=fleet)
    schedule = calc.plan(plan)
    check(plan, schedule.to_dict())
    assert len(schedule.placements) == 2 and not schedule.proven_best and schedule.lasting


def small_plan(seed):
    """Four or five workloads that wait for each other, some of which run, or start, past the plan's end."""
    random = Random(seed)
    small = {"gpus_per_node": 2, "nodes": random.randint(0, 2)}
    fleet = [
        BOUGHT | small | {"purchase_usd": random.choice([15_000, 40_000, 90_000])},
        CLOUD | small | {"nodes": random.randint(1, 2), "usd_per_gpu_hour": random.choice([1.2, 3])},
    ]
    if random.random() < 0.4:
        fleet.append(LAB | small | {"name": "old", "nodes": 1, "usd_per_gpu_hour": random.choice([0, 0.8, 2])})
    workloads = []
    for number in range(random.choice([4, 4, 5])):
        first, fields = random.choice([0, 1, 2, 3, 6]), {"priority": random.randint(0, 1)}
        is_service = number > 0 and random.random() < 0.4
        if random.random() < (0.25 if is_service else 0.7):
            fields["earliest"] = day(first)
        if random.random() < 0.6:
            fields["deadline"] = day(first + random.randint(0, 2) + 3 * is_service)
        if number and random.random() < (0.85 if is_service else 0.3):
            fields["after"] = [
                f"w{earlier}" for earlier in random.sample(range(number), min(number, 1 + seed % 4 // 3))
            ]
        if is_service:
            workloads.append(service(f"w{number}", ONE_REPLICA | {"gpus": random.randint(1, 2)}, **fields))
        else:
            workloads.append(
                booking(f"w{number}", random.choice([1, 2, 2, 4]), random.choice([7, 24, 24, 40]), **fields)
            )
    return plan_of(
        *workloads, fleet=fleet, end=day(random.randint(3, 7)), objective=random.choice(["cost"] * 4 + ["time"])
    )


def left_out(plan, names):
    return [sum(w["priority"] == level and w["name"] in names for w in plan["workloads"]) for level in (1, 0)]


@pytest.mark.parametrize("seeds", [SEEDS[:15], pytest.param(SEEDS, marks=pytest.mark.slow)], ids=["some", "all"])
def test_what_is_called_proven_equals_brute_force(seeds):
    counts = Counter()
    for seed in seeds:
        plan = small_plan(seed)
        schedule = calc.plan(plan)
        check(plan, schedule.to_dict())
        goal = schedule.usd if plan["objective"] == "cost" else minute(plan, start_of(schedule.finish or plan["start"]))
        mix, missed = schedule.mix, [entry.workload for entry in schedule.unplaced]
        answers = {
            "schedule": ((*left_out(plan, missed), goal), schedule.proven_best, best_score(plan)),
            "mix": ((*left_out(plan, mix.missed), mix.usd), mix.proven_cheapest, best_mix(plan, 6)),
        }
        for what, (score, proven, best) in answers.items():
            is_best = score == approx(best, abs=0.011)
            assert is_best or (not proven and score > best), (seed, what, score, best)
            assert score[:2] == best[:2], (seed, what, "more could be on time")
            counts[what, "proven" if proven else "best, unproven" if is_best else "beaten, unproven"] += 1
        for nodes in range(4):
            other = calc.plan(plan | {"fleet": [plan["fleet"][0] | {"nodes": nodes}, *plan["fleet"][1:]]})
            if plan["objective"] == "cost":
                assert answers["mix"][0] <= (*left_out(plan, other.missed), other.usd + 0.011), (seed, nodes)
        if schedule.proven_for_its_starts and not schedule.proven_best:
            starts = {item.workload: minute(plan, item.span[0]) for item in schedule.placements if item.is_service}
            assert answers["schedule"][0] == approx(best_score(plan, starts), abs=0.011), seed
            counts["schedule", "of the unproven, best unless a service starts later"] += 1
    print(sorted(counts.items()))
    assert min(counts["schedule", "proven"], counts["mix", "proven"]) > 0.7 * len(seeds), counts


@pytest.mark.parametrize("seed", range(12))
def test_the_solver_alone_prices_work_past_the_end_as_the_bill_does(seed):
    plan = small_plan(seed) | {"end": day(0), "objective": "cost"}
    jobs = [{k: v for k, v in w.items() if k not in ("after", "earliest")} for w in plan["workloads"] if "hours" in w]
    plan |= {"workloads": jobs, "fleet": [plan["fleet"][0] | {"nodes": 1}, *plan["fleet"][1:]]}
    problem = problem_of(as_plan(plan))[1]
    slots, proven = solvers().improve(problem, [None] * len(jobs), WHOLE_WORK)
    usd = problem.value("cost", slots) / UNITS_PER_USD + owning_usd(plan)
    missed = [workload["name"] for workload, slot in zip(jobs, slots, strict=True) if not slot]
    assert proven and (*left_out(plan, missed), usd) == approx(best_score(plan), abs=0.001)
