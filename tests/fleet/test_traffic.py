"""Services that are sized by their traffic."""

import pytest

import calc
from calc.fleet.defaults import settled, trimmed
from calc.fleet.format import Plan
from calc.fleet.sheets.columns import workload_of
from calc.fleet.what_if import with_double_the_users
from calc.ui.planning.rows import entries_of, rows_of

MODEL = {"kind": "inference", "model": "llama-3.3-70b", "quantization": "fp8"}
TRAFFIC = {"requests_per_second": 20, "input_tokens": 2000, "output_tokens": 300, "max_first_token_seconds": 1}


def plan_of(scenario, nodes=4, **own):
    fleet = [{"name": "h100", "gpu": "h100", "nodes": nodes, "gpus_per_node": 8}]
    return Plan(start="2027-01-04", fleet=fleet, workloads=[{"name": "chat", "scenario": MODEL | scenario, **own}])


def placed(plan):
    return calc.plan(plan).placements[0]


def test_traffic_takes_more_gpus_than_the_cache_alone_and_the_plan_says_which_it_had():
    by_cache, by_traffic = calc.plan(plan_of({"context": 2300}, concurrent_users=200)), calc.plan(plan_of(TRAFFIC))
    assert by_cache.placements[0].gpus <= 4 and by_traffic.placements[0].gpus >= 9
    assert calc.estimate(by_traffic.placements[0].scenario).traffic.meets_targets
    assert "Sized by cache alone" in " ".join(by_cache.notes) and "by cache" not in " ".join(by_traffic.notes)


def test_users_with_lengths_are_clients_and_get_their_rate():
    run = placed(plan_of({"input_tokens": 2000, "output_tokens": 300}, concurrent_users=200, min_tokens_per_second=30))
    result = calc.estimate(run.scenario)
    assert result.traffic.token_seconds.expected <= 1 / 30 and run.scenario.batch * result.replicas >= 200


def test_a_pool_that_is_too_slow_says_so():
    (left_out,) = calc.plan(plan_of(TRAFFIC | {"requests_per_second": 200}, nodes=1)).unplaced
    assert "it fits in memory, but is too slow: it saturates at" in str(left_out.to_dict())


def test_doubling_the_users_doubles_the_rate():
    plan = plan_of(TRAFFIC)
    assert with_double_the_users(plan).workloads[0].scenario.requests_per_second == 40
    with pytest.raises(calc.InputError, match="not both"):
        plan_of(TRAFFIC, concurrent_users=5)


def test_traffic_survives_tables_and_saving():
    plan = plan_of(TRAFFIC | {"min_tokens_per_second": 25, "context": 8192})
    assert plan.workloads[0].min_tokens_per_second == 25
    assert entries_of(rows_of(plan, "workloads"), "workloads") == list(plan.workloads)
    assert trimmed(settled(plan)).workloads[0].scenario.context == 8192
    assert workload_of({"name": "chat", "model": "llama-3.1-8b", **TRAFFIC}, ()).is_service
