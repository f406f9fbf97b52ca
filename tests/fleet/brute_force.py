"""The best score of a tiny plan, by trying every order, number of GPUs and set of nodes. It uses no planner code.

Training workloads set their sharding and offload, and services their split; a service waits for nothing.
"""

from datetime import timedelta
from itertools import combinations, product
from math import ceil, inf

import calc
from tests.fleet.checker import GIB, end_of, hourly_price, node_usd_per_hour, start_of


def minute(plan, moment):
    return (moment - start_of(plan["start"])) // timedelta(minutes=1)


def options(plan, workload):
    """(places, GPUs on each, RAM on each, minutes, dollars)"""
    first = minute(plan, start_of(workload.get("earliest", plan["start"])))
    for pool in plan["fleet"]:
        per_node = pool["gpus_per_node"]
        shapes = [(1, gpus) for gpus in (1, 2) if gpus <= per_node]
        for nodes, gpus in shapes + [(nodes, per_node) for nodes in range(2, pool["nodes"] + 1)]:
            scenario = workload["scenario"] | {"gpu": pool["gpu"], "gpus": nodes * gpus, "nodes": nodes}
            scenario["host_ram_gib"] = pool["host_ram_gib"]
            if "concurrent_users" in workload:
                result = calc.estimate(scenario | {"batch": ceil(workload["concurrent_users"] / (nodes * gpus))})
                minutes, ram = minute(plan, end_of(workload["deadline"])) - first, 0
            else:
                result = calc.estimate(scenario)
                minutes, ram = ceil(result.run_seconds / 60), 1.2 * max(result.host_bytes, result.host_loading_bytes)
            usd = nodes * gpus * minutes / 60 * hourly_price(pool)
            for chosen in combinations(range(pool["nodes"]), nodes) if result.verdict == "fits" else ():
                yield [(pool["name"], node) for node in chosen], gpus, ram, minutes, usd


def booking_options(plan, workload):
    for pool in (pool for pool in plan["fleet"] if workload.get("gpu", pool["gpu"]) == pool["gpu"]):
        nodes, gpus = ceil(workload["gpus"] / pool["gpus_per_node"]), min(workload["gpus"], pool["gpus_per_node"])
        usd = nodes * gpus * workload["hours"] * hourly_price(pool)
        for chosen in combinations(range(pool["nodes"]), nodes):
            yield [(pool["name"], node) for node in chosen], gpus, 0, 60 * workload["hours"], usd


def best_mix(plan, most_nodes):
    """The best score with the owning, over every count of nodes in each pool that has a purchase price."""
    hours, best = minute(plan, end_of(plan["end"])) / 60, (inf,)
    counts = (range(most_nodes + 1) if "purchase_usd" in pool else [pool["nodes"]] for pool in plan["fleet"])
    for nodes in product(*counts):
        fleet = [pool | {"nodes": count} for pool, count in zip(plan["fleet"], nodes, strict=True)]
        owning = hours * sum(pool["nodes"] * node_usd_per_hour(pool) for pool in fleet)
        if (0, 0, owning) < best:
            *left_out, usd = best_score(plan | {"fleet": fleet})
            best = min(best, (*left_out, usd + owning))
    return best


def best_score(plan):
    """(how many are left out at priority 1 and at 0, dollars or the last minute)"""
    workloads = {workload["name"]: workload for workload in plan["workloads"]}
    pools = {pool["name"]: pool for pool in plan["fleet"]}
    choices = {
        name: list((options if "scenario" in workload else booking_options)(plan, workload))
        for name, workload in workloads.items()
    }
    seen = set()

    def has_room(booked, places, gpus, ram, start, end):
        for place in places:
            here = [b for b in booked.values() if place in b[0] and b[3] < end and b[4] > start]
            for moment in [start, *(b[3] for b in here if b[3] > start)]:
                running = [b for b in here if b[3] <= moment < b[4]]
                if gpus + sum(b[1] for b in running) > pools[place[0]]["gpus_per_node"]:
                    return False
                if ram + sum(b[2] for b in running) > pools[place[0]]["host_ram_gib"] * GIB:
                    return False
        return True

    def search(booked):
        if (state := repr(sorted(booked.items()))) in seen:
            return (inf,)
        seen.add(state)
        missing = [workload for name, workload in workloads.items() if name not in booked]
        ends = [b[4] for name, b in booked.items() if "concurrent_users" not in workloads[name]]
        goal = sum(b[5] for b in booked.values()) if plan["objective"] == "cost" else max(ends, default=0)
        best = (*(sum(workload["priority"] == level for workload in missing) for level in (1, 0)), goal)
        for workload in (workload for workload in missing if set(workload.get("after", [])) <= set(booked)):
            first = minute(plan, start_of(workload.get("earliest", plan["start"])))
            first = max([first, *(booked[name][4] for name in workload.get("after", []))])
            due = minute(plan, end_of(workload["deadline"])) if "deadline" in workload else inf
            for places, gpus, ram, minutes, usd in choices[workload["name"]]:
                starts = sorted({first, *(b[4] for b in booked.values() if b[4] > first)})
                start = next(start for start in starts if has_room(booked, places, gpus, ram, start, start + minutes))
                if start + minutes <= due:
                    best = min(
                        best, search(booked | {workload["name"]: (places, gpus, ram, start, start + minutes, usd)})
                    )
        return best

    return search({})
