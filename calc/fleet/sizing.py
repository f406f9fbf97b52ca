"""From a plan to its scheduling problem: the ways of every workload on every pool."""

import time
from dataclasses import replace
from math import inf

from calc.access import current_access
from calc.fleet.claims import Claim, capacity_of
from calc.fleet.dates import closing
from calc.fleet.format import Plan
from calc.fleet.problem import Problem
from calc.fleet.schedule import Progress, no_progress

VISITOR_SECONDS = 90  # the solver has its own caps


def problem_of(plan: Plan, on_progress: Progress = no_progress) -> tuple[list[Claim], Problem]:
    deadline = inf if current_access().owner else time.monotonic() + VISITOR_SECONDS
    numbers = {workload.name: index for index, workload in enumerate(plan.workloads)}
    last_day = closing(plan.last_day)
    claims, jobs = [], []
    for index, workload in enumerate(plan.workloads):
        on_progress(0.5 * index / len(numbers), f"Sizing workload {index + 1:,} of {len(numbers):,}")
        claims.append(Claim(plan, workload, tuple(numbers[name] for name in workload.after), last_day, deadline))
        jobs.append(claims[-1].job(plan.fleet))
    problem = Problem(tuple(map(capacity_of, plan.fleet)), tuple(jobs), plan.objective)
    return claims, with_savings(plan, claims, problem, on_progress)


def with_savings(plan: Plan, claims: list[Claim], problem: Problem, on_progress: Progress) -> Problem:
    """A workload that can't be on time even alone tries the advisor's choices. If they help, so may its followers."""
    while True:
        stuck = []
        for index, (start, modes) in enumerate(problem.possible):
            minutes = problem.jobs[index].latest - start
            if not modes and minutes >= 0 and claims[index].sizer.try_savings(minutes):
                stuck.append(index)
        if not stuck:
            return problem
        problem = resized(plan, claims, problem, stuck, on_progress)


def resized(plan: Plan, claims: list[Claim], problem: Problem, indices: list[int], on_progress: Progress) -> Problem:
    jobs = list(problem.jobs)
    for index in indices:
        on_progress(0.5, f"Trying other settings for workload {index + 1:,}")
        jobs[index] = claims[index].job(plan.fleet)
    return replace(problem, jobs=tuple(jobs))
