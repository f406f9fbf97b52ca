"""The best score of a tiny plan, by trying every order, number of GPUs and set of nodes. It uses no planner code.

Each workload starts as soon as its dates, what it waits for and its nodes allow. Training workloads set their sharding
and offload, and services their split.
"""

from datetime import timedelta
from itertools import combinations, product
from math import ceil, inf

import calc
from tests.fleet.checker import GIB, end_of, hourly_price, last_day, node_usd_per_hour, start_of


def minute(plan, moment):
    return (moment - start_of(plan["start"])) // timedelta(minutes=1)


def options(plan, workload):
    """(pool, nodes, GPUs on each, RAM on each, minutes). A service has no minutes."""
    for pool in plan["fleet"]:
        per_node = pool["gpus_per_node"]
        shapes = [(1, gpus) for gpus in (1, 2) if gpus <= per_node and pool["nodes"]]
        for nodes, gpus in shapes + [(nodes, per_node) for nodes in range(2, pool["nodes"] + 1)]:
            if workload["scenario"].get("gpus", nodes * gpus) != nodes * gpus:
                continue
            scenario = workload["scenario"] | {"gpu": pool["gpu"], "gpus": nodes * gpus, "nodes": nodes}
            scenario["host_ram_gib"] = pool["host_ram_gib"]
            if is_service(workload):
                result = calc.estimate(scenario | {"batch": ceil(workload["concurrent_users"] / (nodes * gpus))})
                minutes, ram = None, 0
            else:
                result = calc.estimate(scenario)
                minutes, ram = ceil(result.run_seconds / 60), 1.2 * max(result.host_bytes, result.host_loading_bytes)
            if result.verdict == "fits":
                yield pool, nodes, gpus, ram, minutes


def booking_options(plan, workload):
    for pool in (pool for pool in plan["fleet"] if workload.get("gpu", pool["gpu"]) == pool["gpu"]):
        nodes, gpus = ceil(workload["gpus"] / pool["gpus_per_node"]), min(workload["gpus"], pool["gpus_per_node"])
        yield pool, nodes, gpus, 0, 60 * workload["hours"]


def is_service(workload):
    return "concurrent_users" in workload


def best_mix(plan, most_nodes):
    """The best score over every count of nodes in each pool that has a purchase price."""
    best = (inf,)
    counts = (range(most_nodes + 1) if "purchase_usd" in pool else [pool["nodes"]] for pool in plan["fleet"])
    for nodes in product(*counts):
        other = plan | {"fleet": [pool | {"nodes": count} for pool, count in zip(plan["fleet"], nodes, strict=True)]}
        if (0, 0, owning_usd(other)) < best:
            best = min(best, best_score(other | {"objective": "cost"}))
    return best


def owning_usd(plan):
    hours = minute(plan, end_of(last_day(plan))) / 60
    return hours * sum(pool["nodes"] * node_usd_per_hour(pool) for pool in plan["fleet"])


def best_score(plan, last_starts=None):
    """(how many are left out at priority 1 and at 0, the whole bill or the last minute)

    `last_starts` has the minutes by which some services must start.
    """
    workloads = {workload["name"]: workload for workload in plan["workloads"]}
    pools = {pool["name"]: pool for pool in plan["fleet"]}
    choices = {
        name: list((options if "scenario" in workload else booking_options)(plan, workload))
        for name, workload in workloads.items()
    }
    seen, plan_end, owning = set(), minute(plan, end_of(last_day(plan))), owning_usd(plan)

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

    def due(workload):
        return minute(plan, end_of(workload["deadline"])) if "deadline" in workload else inf

    def bookings(workload, booked):
        """(places, GPUs on each, RAM on each, start, end, dollars)"""
        after = workload.get("after", [])
        earliest = minute(plan, start_of(workload.get("earliest", plan["start"])))
        first = max([earliest, *(booked[name][4] for name in after)])
        starts = sorted({first, *(b[4] for b in booked.values() if b[4] > first)} - {inf})
        for pool, nodes, gpus, ram, minutes in choices[workload["name"]]:
            used = {node for b in booked.values() for name, node in b[0] if name == pool["name"]}
            for chosen in combinations(range(min(pool["nodes"], len(used) + nodes)), nodes):
                if set(chosen) | used != set(range(len(set(chosen) | used))):  # empty nodes are all alike
                    continue
                places = [(pool["name"], node) for node in chosen]
                for start in starts:
                    end = start + minutes if minutes else due(workload)
                    billed = plan_end if end == inf else end
                    promised = max([earliest, *(due(workloads[name]) for name in after)])
                    promised = min(promised, (last_starts or {}).get(workload["name"], inf))
                    if (end > due(workload)) if minutes else (start > promised or start >= billed):
                        break
                    if has_room(booked, places, gpus, ram, start, end):
                        usd = gpus * hourly_price(pool) * (billed - start)
                        past_the_end = max(0, billed - max(start, plan_end))
                        usd += gpus / pool["gpus_per_node"] * node_usd_per_hour(pool) * past_the_end
                        yield places, gpus, ram, start, end, nodes * usd / 60
                        break

    def search(booked):
        if (state := repr(sorted(booked.items()))) in seen:
            return (inf,)
        seen.add(state)
        missing = [workload for name, workload in workloads.items() if name not in booked]
        ends = [b[4] for name, b in booked.items() if not is_service(workloads[name])]
        goal = owning + sum(b[5] for b in booked.values()) if plan["objective"] == "cost" else max(ends, default=0)
        best = (*(sum(workload["priority"] == level for workload in missing) for level in (1, 0)), goal)
        for workload in (workload for workload in missing if set(workload.get("after", [])) <= set(booked)):
            for booking in bookings(workload, booked):
                best = min(best, search(booked | {workload["name"]: booking}))
        return best

    return search({})
