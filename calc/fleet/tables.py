"""A schedule as rows of text, for the command, the page and the report."""

from datetime import datetime, time, timedelta

from calc.estimation import estimate
from calc.fleet.additions import addition_text
from calc.fleet.dates import date_text
from calc.fleet.format import Plan, Pool
from calc.fleet.schedule import Placement, Schedule
from calc.fleet.words import counted, percent
from calc.report import html as notebook
from calc.search.advice.result import describe

Row = dict[str, str]


def as_html(rows: list[Row]) -> str:
    return notebook.table(list(rows[0]), (list(row.values()) for row in rows)) if rows else ""


def when(moment: str | None) -> str:
    return moment[:16].replace("T", " ").removesuffix(" 00:00") if moment else "none"


def until(end: str) -> str:
    """An end at midnight is shown as the day that it closes, which is how a deadline is given."""
    moment = datetime.fromisoformat(end)
    return when(end) if moment.time() != time() else date_text(moment.date() - timedelta(days=1))


def layout(placement: Placement) -> str:
    run = placement.scenario
    if run is None:
        parts = ["booked, fit not checked"]
    elif run.kind == "training":
        parts = [
            run.method,
            *[run.framework] * (run.framework != "transformers"),
            *[run.sharding] * (run.sharding != "none"),
            *[f"offload {run.offload}"] * (run.offload != "none"),
        ]
        degrees = {name: getattr(run, f"{name}_parallel") for name in ("tensor", "context", "pipeline", "expert")}
        parts += (f"{name} parallel {size}" for name, size in degrees.items() if size > 1)
    else:
        sizes = {"tensor": run.tensor_parallel, "pipeline": run.pipeline_parallel}
        replicas = counted(run.gpus // (run.tensor_parallel * run.pipeline_parallel), "replica")
        rate = run.requests_per_second
        parts = [f"{replicas} for {rate:,g} requests/s" if rate else f"{replicas} x {run.batch:,} users"]
        parts += (f"{name} parallel {size}" for name, size in sizes.items() if size > 1)
    parts += [describe(placement._savings)] if placement._savings else []
    flags = {"tight": placement.verdict == "tight", "rough": placement.rough, "late": placement.late}
    return ", ".join([*parts, *(flag for flag, raised in flags.items() if raised)])


def placement_rows(schedule: Schedule) -> list[Row]:
    deadlines = {workload.name: workload.deadline for workload in schedule._plan.workloads}
    return [
        {
            "Workload": placement.workload,
            "Team": placement.team,
            "Pool": placement.pool,
            "GPUs": f"{placement.gpus:,}",
            "Nodes": _ranges(placement.node_numbers),
            "How": layout(placement),
            "Start": when(placement.start),
            "End": "keeps running" if placement._open_ended else until(placement.end),
            "Deadline": date_text(due) if (due := deadlines[placement.workload]) else "",
            "GPU-hours": f"{placement.gpu_hours:,.0f}",
            "Cost": schedule._plan.money(placement.usd),
        }
        for placement in schedule.placements
    ]


def _ranges(numbers: tuple[int, ...]) -> str:
    present = set(numbers)
    firsts, lasts = ([number for number in numbers if number + step not in present] for step in (-1, 1))
    return ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))


def unplaced_rows(schedule: Schedule) -> list[Row]:
    return [
        {"Workload": entry.workload, "Team": entry.team, "Why": entry.reason, "What would place it": entry.remedy}
        for entry in schedule.unplaced
    ]


def all_additions(schedule: Schedule) -> str:
    """Empty unless several workloads need one."""
    count = sum(entry.addition is not None for entry in schedule.unplaced)
    steps = "; ".join(addition_text(schedule._plan, addition) for addition in schedule.additions)
    return f"To place {count:,} of them together: {steps}." if count > 1 and steps else ""


def team_rows(schedule: Schedule) -> list[Row]:
    plan, hours = schedule._plan, schedule.gpu_hours_by_team

    def row(team: str, gpu_hours: float | None, usd: float, budget: float | None) -> Row:
        return {
            "Team": team,
            "GPU-hours": "" if gpu_hours is None else f"{gpu_hours:,.0f}",
            "Cost": plan.money(usd),
            "Budget": "" if budget is None else plan.money(budget),
            "Left": "" if budget is None else plan.money(abs(budget - usd)) + " over" * (usd > budget),
        }

    rows = [row(team, hours[team], usd, plan.team_budgets_usd.get(team)) for team, usd in schedule.usd_by_team.items()]
    if schedule.idle_usd:
        rows.append(row("Idle GPUs", None, schedule.idle_usd, None))
    return [*rows, row("Total", sum(hours.values()), schedule.usd, plan.budget_usd)]


def pool_rows(schedule: Schedule) -> list[Row]:
    plan, rows = schedule._plan, []
    for pool, use in zip(plan.fleet, schedule.pools, strict=True):
        nodes = f"{counted(pool.nodes, 'node')} of {pool.gpus_per_node} x {pool.card.name}"
        rows.append(
            {
                "Pool": pool.name,
                "GPUs": f"rent up to {nodes}" if pool.cloud else f"own {nodes}",
                "Per GPU-hour": _price_text(plan, pool),
                "GPU-hours": f"{use.gpu_hours:,.0f}",
                "Utilisation": "" if use.utilisation is None else percent(use.utilisation),
                "Cost": plan.money(use.usd),
                "Of which idle": plan.money(use.idle_usd) if pool.purchase_usd else "",
            }
        )
    return rows


def _price_text(plan: Plan, pool: Pool) -> str:
    if pool.purchase_usd:
        return f"{plan.money(pool.owning_price)} to own, {plan.money(pool.price)} to run"
    is_listed = not pool.has_own_costs and pool.usd_per_gpu_hour in (None, pool.card.usd_per_hour)
    return plan.money(pool.price) + f" ({pool.card.price_note})" * is_listed


def estimate_notes(schedule: Schedule) -> list[Row]:
    """What the placements' estimates assume, each sentence once."""
    names: dict[str, list[str]] = {}
    for placement in schedule.placements:
        for note in estimate(placement._estimated).notes if placement._estimated else ():
            names.setdefault(note, []).append(placement.workload)
    return [{"Note": note, "Workloads": ", ".join(found)} for note, found in names.items()]
