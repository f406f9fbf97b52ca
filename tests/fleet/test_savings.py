"""The advisor's choices, which the planner tries before it leaves a workload out."""

import pytest

import calc
from calc.errors import UnavailableError
from calc.fleet import estimating, what_if
from calc.fleet.defaults import SAVINGS, settled, trimmed
from calc.fleet.files import as_plan
from calc.search import candidate, trials
from tests.fleet.plans import LAB, day, job, plan_of, service
from tests.fleet.test_planner import planned

ONE_CARD = LAB | {"gpu": "rtx-4090", "gpus_per_node": 1, "host_ram_gib": 64}
LONG = {"seq_len": 32_768, "method": "lora", "tokens": 10**7}  # its logits are what overflows


def test_what_the_advisor_fits_is_placed_and_its_settings_are_named():
    advice = calc.advise(job("a", LONG)["scenario"] | {"gpu": "rtx-4090", "host_ram_gib": 64})
    assert advice.current.verdict == "oom" and not advice.options[0].alters_result
    schedule = planned(job("a", LONG), fleet=[ONE_CARD])
    (placement,) = schedule.placements
    assert f"To be placed, 'a' must run with loss {placement.scenario.loss}" in schedule.notes[0]
    assert calc.estimate(placement.scenario).run_seconds <= 1.05 * advice.options[0].seconds
    assert not planned(job("a", LONG), fleet=[ONE_CARD, LAB | {"name": "large"}]).placements[0].savings


def test_a_setting_that_the_workload_states_is_kept_through_a_link_and_named_as_the_cause():
    open_plan, stated = (as_plan(plan_of(job("a", LONG | own), fleet=[ONE_CARD])) for own in ({}, {"loss": "standard"}))
    assert SAVINGS.isdisjoint(settled(open_plan).workloads[0].scenario.to_dict())
    assert calc.plan(trimmed(settled(open_plan))).placements
    (entry,) = calc.plan(trimmed(settled(stated))).unplaced
    assert "It would fit on 'lab' with loss" in entry.reason
    assert calc.plan(what_if.with_additions(stated, [entry.addition])).placements[0].scenario.loss == "standard"


def test_a_job_that_would_just_miss_its_date_goes_without_checkpointing():
    one = {"gpus": 1, "sharding": "none", "loss": "standard"}
    rate = calc.estimate(job("a", one)["scenario"] | {"gpu": "h100"}).tokens_per_second
    tight = one | {"tokens": int(1.05 * rate * 86_400)}
    assert planned(job("a", tight)).placements[0].scenario.checkpointing
    assert not planned(job("a", tight, deadline=day(0))).placements[0].scenario.checkpointing
    assert planned(job("a", tight | {"checkpointing": True}, deadline=day(0))).unplaced


def test_the_fastest_time_of_a_job_that_misses_its_date_does_not_depend_on_that_date():
    tuning = {"model": "llama-3.1-8b", "method": "lora"}

    def schedule(last_day):
        return calc.plan(plan_of(job("a", tuning, deadline=day(last_day)), fleet=[ONE_CARD]))

    reasons = {schedule(last_day).unplaced[0].reason.partition("At its fastest")[2] for last_day in (0, 2, 4)}
    assert len(reasons) == 1 and schedule(5).finish[:16].replace("T", " ") in reasons.pop()


def test_a_jobs_goodput_lengthens_it_as_it_does_in_an_estimate():
    (placement,) = calc.plan(plan_of(job("a", {"gpus": 1, "goodput": 0.5}))).placements
    assert placement.gpu_hours == pytest.approx(calc.estimate(placement.scenario).gpu_hours, abs=1 / 60)


def test_a_service_takes_more_of_the_card_if_it_must():
    chat = service("chat", {"gpus": 1, "engine_version": "0.10"}, concurrent_users=1)
    seats = calc.estimate(chat["scenario"] | {"gpu": "h100"}).max_concurrency
    chat["concurrent_users"] = int(seats) + 1
    assert planned(chat).placements[0].scenario.gpu_memory_utilization == 0.95
    stated = {"gpu_memory_utilization": 0.9, "max_batched_tokens": 8192}
    assert planned(chat | {"scenario": chat["scenario"] | stated}).unplaced


def test_additions_count_on_no_savings_that_the_grown_fleet_would_not_get():
    tight = {"tokens": 2 * 10**10}
    plan = as_plan(plan_of(*(job(name, tight, deadline=day(0)) for name in "abc"), fleet=[LAB | {"gpus_per_node": 4}]))
    schedule = calc.plan(plan)
    assert len(schedule.unplaced) == 3 and not calc.plan(what_if.with_additions(plan, schedule.additions)).unplaced


def test_a_plan_is_still_made_where_the_other_settings_cannot_be_traced(monkeypatch):
    def without_a_worker(scenario):
        if scenario.loss != "standard":
            raise UnavailableError("There is no room for the worker.")
        return calc.estimate(scenario)

    monkeypatch.setattr(trials, "estimate", without_a_worker)
    (entry,) = calc.plan(plan_of(job("a", LONG | {"seq_len": 32_000}), fleet=[ONE_CARD])).unplaced
    assert entry.reason.endswith("could not be tried. There is no room for the worker.") and entry.addition


@pytest.mark.parametrize("allow_late", [False, True])
def test_a_way_that_was_taken_to_fit_is_dropped_if_the_allocator_refuses_it(monkeypatch, allow_late):
    monkeypatch.setattr(candidate, "has_room_to_spare", lambda result: True)
    monkeypatch.setattr(estimating, "remembered", estimating.MemoryCache(100))
    (placement,) = planned(job("a", {"model": "llama-3.1-8b", "offload": "none"}), allow_late=allow_late).placements
    assert placement.gpus > 1


def test_a_pool_that_gives_no_ram_has_the_usual_and_one_that_gives_more_can_use_it():
    offloaded = {"model": "llama-3.1-8b", "sharding": "zero3", "offload": "all", "seq_len": 512, "tokens": 10**6}
    desk = {"name": "desk", "gpu": "rtx-4090", "gpus_per_node": 1}
    plan = {"workloads": [{"name": "a", "scenario": offloaded}]}
    assert "a node has 64.0 GiB" in str(calc.plan(plan | {"fleet": [desk]}).to_dict()["unplaced"])
    [placed] = calc.plan(plan | {"fleet": [desk | {"host_ram_gib": 512}]}).placements
    assert (placed.verdict, placed.scenario.host_ram_gib) == ("fits", 512)
