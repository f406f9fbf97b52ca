"""Judges a schedule from the plan's mapping, the result's mapping and `calc.estimate`. It uses no planner code."""

from collections import Counter
from datetime import datetime, timedelta
from math import ceil

from pytest import approx

import calc

GIB = 2**30


def start_of(day):
    return datetime.fromisoformat(str(day))


def end_of(day):
    return start_of(day) + timedelta(days=1)


def last_day(plan):
    """The plan's end, or the last date that some work has to wait for."""
    services = {w["name"]: w for w in plan["workloads"] if w.get("scenario", {}).get("kind") == "inference"}
    days = [plan["end"]]
    for workload in plan["workloads"]:
        if "deadline" in workload or workload["name"] not in services:
            days.append(workload.get("earliest"))
            days += [services[name].get("deadline") for name in workload.get("after", []) if name in services]
    return max(filter(None, days), key=start_of)


def check(plan, result):
    workloads = {workload["name"]: workload for workload in plan["workloads"]}
    pools = {pool["name"]: pool for pool in plan["fleet"]}
    placed = {placement["workload"]: placement for placement in result["placements"]}
    listed = [entry["workload"] for entry in result["placements"] + result["unplaced"]]
    assert sorted(listed) == sorted(workloads), "each workload is placed or left out, once"
    assert all(entry["reason"].endswith((".", "?")) for entry in result["unplaced"])

    uses = []
    for name, placement in placed.items():
        workload, pool = workloads[name], pools[placement["pool"]]
        estimate = (check_fit if "scenario" in workload else check_booking)(plan, workload, pool, placement)
        check_dates(plan, workload, placement, placed, estimate)
        endless = "run_seconds" not in estimate and "deadline" not in workload
        end = datetime.max if endless else start_of(placement["end"])
        ram = max(estimate["host_bytes"], estimate.get("host_loading_bytes", 0))
        ram *= 1 if plan.get("allow_tight") else estimate["scenario"].get("host_safety_factor", 1)
        nodes = placement["node_numbers"]
        uses += [
            (pool["name"], n, start_of(placement["start"]), end, placement["gpus"] / len(nodes), ram) for n in nodes
        ]
    for pool, node, moment, *_ in uses:
        running = [use for use in uses if use[:2] == (pool, node) and use[2] <= moment < use[3]]
        assert sum(use[4] for use in running) <= pools[pool]["gpus_per_node"], "a node's GPUs are overbooked"
        assert sum(use[5] for use in running) <= pools[pool].get("host_ram_gib", 1e9) * GIB, (
            "a node's RAM is overbooked"
        )
    check_bill(plan, workloads, pools, result)


def check_booking(plan, workload, pool, placement):
    """Gives what the other checks read of an estimate."""
    nodes, per_node = placement["node_numbers"], pool["gpus_per_node"]
    assert (placement["scenario"], placement["verdict"]) == (None, None)
    assert workload.get("gpu", pool["gpu"]) == pool["gpu"]
    assert len(set(nodes)) == ceil(workload["gpus"] / per_node) and all(1 <= node <= pool["nodes"] for node in nodes)
    assert placement["gpus"] == (workload["gpus"] if len(nodes) == 1 else len(nodes) * per_node)
    return {"run_seconds": 3600 * workload["hours"], "host_bytes": 0, "scenario": {}}


def node_usd_per_hour(pool):
    return pool.get("purchase_usd", 0) / pool.get("lifetime_years", 1) / (365 * 24)


def hourly_price(pool):
    return pool["running_usd_per_gpu_hour"] if "purchase_usd" in pool else pool["usd_per_gpu_hour"]


def check_fit(plan, workload, pool, placement):
    scenario, nodes = placement["scenario"], placement["node_numbers"]
    given = calc.Scenario(**workload["scenario"]).to_dict()
    if total := workload.get("global_batch"):
        given.pop("grad_accum", None)
        split = scenario["tensor_parallel"] * scenario["context_parallel"] * scenario["pipeline_parallel"]
        assert scenario["micro_batch"] * scenario["grad_accum"] * scenario["gpus"] == total * split
    assert given.items() <= scenario.items(), "a user's field was changed"
    assert scenario["gpu"] == pool["gpu"]
    assert len(set(nodes)) == scenario["nodes"] and all(1 <= node <= pool["nodes"] for node in nodes)
    assert scenario["gpus"] <= placement["gpus"]
    assert len(nodes) == 1 or placement["gpus"] == len(nodes) * pool["gpus_per_node"], (
        "part of one node, or whole nodes"
    )
    estimate = calc.estimate(scenario | {"host_ram_gib": pool.get("host_ram_gib")}).to_dict()
    assert estimate["verdict"] in (("fits", "tight") if plan.get("allow_tight") else ("fits",)), "it does not fit"
    if scenario["kind"] == "inference":
        assert estimate["replicas"] * scenario["batch"] >= workload.get("concurrent_users", 1), "too few seats"
        each = estimate["batch_tokens_per_second"]["expected"] / scenario["batch"]
        assert each >= workload.get("min_tokens_per_second", 0), "it decodes too slowly"
    return estimate


def check_dates(plan, workload, placement, placed, estimate):
    start, end = start_of(placement["start"]), start_of(placement["end"])
    first = max(start_of(plan["start"]), start_of(workload.get("earliest", plan["start"])))
    assert first <= start < end, "it starts before its earliest date"
    for name in workload.get("after", []):
        assert name in placed and start_of(placed[name]["end"]) <= start, "it starts before what it waits for ends"
    assert plan.get("allow_late") or not placement["late"]
    if "run_seconds" in estimate:
        seconds = estimate["run_seconds"] * workload.get("runs", 1) * plan.get("time_factor", 1)
        assert -1e-3 <= (end - start).total_seconds() - seconds < 60, "its length is not its estimate"
        assert placement["late"] == ("deadline" in workload and end > end_of(workload["deadline"])), "it is late"
    else:
        assert end == end_of(workload.get("deadline") or last_day(plan))
        assert workload.get("after") or placement["late"] == (start > first), "a service starts late"


def check_bill(plan, workloads, pools, result):
    by_team, hours_by_team, hour = Counter(), Counter(), timedelta(hours=1)
    start = end = start_of(plan["start"])
    if owning := sum(pool["nodes"] * node_usd_per_hour(pool) for pool in pools.values()):
        end = end_of(last_day(plan))
    total = owning * ((end - start) / hour)
    for placement in result["placements"]:
        hours = placement["gpus"] * (start_of(placement["end"]) - start_of(placement["start"])) / timedelta(hours=1)
        pool = pools[placement["pool"]]
        owning = node_usd_per_hour(pool) / pool["gpus_per_node"]
        assert placement["usd"] == approx(hours * (hourly_price(pool) + owning)), "a cost is wrong"
        past_the_end = max(0, (start_of(placement["end"]) - max(end, start_of(placement["start"]))) / hour)
        total += hours * hourly_price(pool) + placement["gpus"] * past_the_end * owning
        by_team[workloads[placement["workload"]]["team"]] += placement["usd"]
        hours_by_team[workloads[placement["workload"]]["team"]] += hours
    teams = {workload["team"] for workload in workloads.values()}
    assert result["usd_by_team"] == approx({team: by_team[team] for team in teams}), "the teams' costs don't add up"
    assert result["gpu_hours_by_team"] == approx({team: hours_by_team[team] for team in teams})
    assert result["usd"] == approx(total) == sum(by_team.values()) + result["idle_usd"]
    assert result["usd"] == approx(sum(pool["usd"] for pool in result["pools"]))
