"""The cheapest mix of owned and rented nodes that meets every deadline, as a plan with its own schedule."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from math import ceil

from calc.errors import UnavailableError, quoted
from calc.planning.fleet.additions import MOST_NODES, new_pool
from calc.planning.fleet.buying import Buyer, Offer, Purchase
from calc.planning.fleet.claims import UNITS_PER_USD
from calc.planning.fleet.format import MAX_POOLS, Plan, Pool
from calc.planning.fleet.owning import cheapest_cloud, node_usd, period_hours
from calc.planning.fleet.planner import make_schedule
from calc.planning.fleet.problem import Problem, Slots
from calc.planning.fleet.schedule import Addition, Mix, Progress, Schedule
from calc.planning.fleet.sizing import problem_of
from calc.planning.fleet.words import counted, joined, listed
from calc.scenario import MAX_GPUS

WIDEST_JOB = 16  # nodes; `MOST_NODES` where some workload needs more
_CENT = 0.01


def cheapest_mix(schedule: Schedule, on_progress: Progress) -> Mix | None:
    now = schedule._plan
    if not any(pool.purchase_usd for pool in now.fleet):
        return None
    market = _with_rentals(now).changed(objective="cost")
    largest, is_wide = _largest(market, len(now.fleet), lambda done, what: on_progress(0.6 * done, what))
    offers = [
        Offer(number, node_usd(now, pool) * UNITS_PER_USD, round(60 * period_hours(now)))
        for number, pool in enumerate(now.fleet)
        if pool.purchase_usd
    ]
    buyer = Buyer(largest, offers, lambda done: on_progress(0.3 + 0.6 * done, "Trying mixes of owned and rented nodes"))
    proven = buyer.search(tuple(now.fleet[offer.pool].nodes for offer in offers))
    *left_out, cost = buyer.best.score
    aim = (tuple(left_out), cost / UNITS_PER_USD + _CENT)

    # What is promised is the planner's own schedule for that fleet, so applying the mix gives this very bill.
    best = schedule
    for plan in _plans(market, len(now.fleet), offers, buyer.best):
        if _score(best) <= aim:
            break
        found = make_schedule(plan, lambda done, what: on_progress(0.9 + 0.1 * done, "Scheduling the best mix"))
        missed, usd = _score(found)
        best = found if (missed, usd + _CENT) < _score(best) else best
    return _mix(schedule, best, is_wide and proven and _score(best) <= aim)


def _with_rentals(plan: Plan) -> Plan:
    """A GPU that is for sale, and that no cloud pool has, can be rented at its list price in nodes of the same kind."""
    for pool in plan.fleet:
        if (
            pool.purchase_usd
            and pool.card.usd_per_hour
            and not cheapest_cloud(plan, pool)
            and len(plan.fleet) < MAX_POOLS
        ):
            rental = new_pool(plan.fleet, Addition("", pool.gpu, 0, pool.gpus_per_node), "rented")
            plan = plan.changed(fleet=[*plan.fleet, rental.changed(host_ram_gib=pool.host_ram_gib)])
    return plan


def _largest(market: Plan, first_rental: int, on_progress: Progress) -> tuple[Problem, bool]:
    """With room for every job at once in the pools that can grow. A cloud pool of the fleet keeps its limit.

    Also says whether jobs were sized on more nodes than there are now, which may take traces that can't be had.
    """
    growing = {number for number, pool in enumerate(market.fleet) if pool.purchase_usd or number >= first_rental}

    def widened(nodes: int) -> Problem:
        fleet = [
            _with_nodes(pool, max(pool.nodes, nodes)) if number in growing else pool
            for number, pool in enumerate(market.fleet)
        ]
        return problem_of(market.changed(fleet=fleet), on_progress)[1]

    try:
        problem, is_wide = widened(WIDEST_JOB), True
        if _some_could_use_more(problem):
            problem = widened(MOST_NODES)
    except UnavailableError:
        problem, is_wide = widened(0), False
    pools = list(problem.pools)
    for number in growing:
        pools[number] = pools[number]._replace(nodes=MAX_GPUS // pools[number].gpus)
    useful = replace(problem, pools=tuple(pools)).useful_pools
    return replace(problem, pools=tuple(useful[n] if n in growing else pool for n, pool in enumerate(pools))), is_wide


def _some_could_use_more(problem: Problem) -> bool:
    """A workload can't be on time even alone, and its dates, or those of what it waits for, are not the cause."""
    pairs = enumerate(problem.possible)
    return any(not modes and problem.dates_allow[index] for index, (_, modes) in pairs)


def _with_nodes(pool: Pool, nodes: int) -> Pool:
    return pool.changed(nodes=min(nodes, MAX_GPUS // pool.gpus_per_node))


def _plans(market: Plan, first_rental: int, offers: list[Offer], purchase: Purchase) -> Iterator[Plan]:
    """The new cloud pools get the least limit that could do, and then one with more room to schedule in."""
    fleet = list(market.fleet[:first_rental])
    for offer, nodes in zip(offers, purchase.counts, strict=True):
        fleet[offer.pool] = _with_nodes(fleet[offer.pool], nodes)
    peaks = [(pool, _peak_gpus(purchase.slots, number)) for number, pool in enumerate(market.fleet)][first_rental:]
    for room in (1, 2):
        rentals = [_with_nodes(pool, room * ceil(gpus / pool.gpus_per_node)) for pool, gpus in peaks if gpus]
        yield market.changed(fleet=fleet + rentals)
        if not rentals:
            return


def _peak_gpus(slots: Slots, pool: int) -> int:
    changes: Counter[int] = Counter()
    for slot in slots:
        if slot and slot.mode.pool == pool:
            changes[slot.start] += slot.mode.nodes * slot.mode.gpus
            changes[slot.end] -= slot.mode.nodes * slot.mode.gpus
    return max(accumulate(changes[minute] for minute in sorted(changes)), default=0)


def _score(schedule: Schedule) -> tuple[tuple[int, ...], float]:
    """As the buyer's: the workloads that are not on time at each priority, highest first, and then the bill."""
    workloads, missed = schedule._plan.workloads, set(schedule._missed)
    counts = Counter(workload.priority for workload in workloads if workload.name in missed)
    priorities = sorted({workload.priority for workload in workloads}, reverse=True)
    return tuple(counts[priority] for priority in priorities), schedule.usd


def _mix(now: Schedule, best: Schedule, proven: bool) -> Mix:
    fleet = best._plan.fleet
    owned = {pool.name: pool.nodes for pool in fleet if pool.purchase_usd}
    rented = {pool.name: nodes for pool in fleet if pool.cloud and (nodes := best._nodes_used(pool))}
    return Mix(
        _headline(now, best, owned, rented), owned, rented, best.usd, now.usd - best.usd, best._missed, proven, best
    )


def _headline(now: Schedule, best: Schedule, owned: dict[str, int], rented: dict[str, int]) -> str:
    def nodes(counts: dict[str, int]) -> str:
        parts = [f"{counted(count, 'node')} of {quoted(name, 110)}" for name, count in counts.items() if count]
        given_up = [pool.name for pool in now._plan.fleet if pool.nodes and counts.get(pool.name) == 0]
        return joined([*parts, f"none of {listed(given_up)}"] if given_up else parts)

    money, saving = now._plan.money, now.usd - best.usd
    deadlines = f"Still not on time: {listed(best._missed)}." if best._missed else "Every workload is on time."
    if best is now:
        return f"Keep the fleet as it is, for {money(best.usd)}. {deadlines}"
    own = f"Own {nodes(owned)}" if any(owned.values()) else "Buy nothing"
    rent = f"rent up to {nodes(rented)}" if rented else "rent nothing"
    change = f"{money(abs(saving))} {'less' if saving > 0 else 'more'} than" if abs(saving) >= _CENT else "as much as"
    return f"{own}, and {rent}. That costs {money(best.usd)}, {change} now. {deadlines}"
