"""The command, the charts and the report."""

import json
from datetime import datetime, timedelta
from itertools import combinations

import plotly.graph_objects as go
import pytest
from click.testing import CliRunner
from pytest import approx

import calc
from calc.cli import vramplan
from calc.profiles import traces_forbidden
from calc.report.plan import charts
from calc.report.plan.document import html_report
from tests.fleet.plans import LAB, job, plan_of, random_plan

ALL_CHARTS = (charts.gantt, charts.usage, charts.team_costs, charts.team_hours, charts.heat_map)


def run(*arguments):
    return CliRunner().invoke(vramplan, ["plan", *map(str, arguments)])


def test_the_command_writes_files_that_it_reads_back(tmp_path):
    plan, sheet, report = (tmp_path / name for name in ("plan.yaml", "workloads.xlsx", "report.html"))
    with traces_forbidden():  # nor does the example's mix need one
        printed = run("--example", "--output", plan, "--output", sheet, "--output", report)
    assert printed.exit_code == 0 and "support-sft" in printed.stdout and "Left out" in printed.stdout
    assert "support-sft" in report.read_text()
    again = json.loads(run(plan, "--workloads", sheet, "--json").stdout)
    assert again == json.loads(run("--example", "--json").stdout) == calc.plan(plan).to_dict()


def test_the_command_asks_about_dates_and_exits_2(tmp_path):
    (sheet := tmp_path / "workloads.csv").write_text("name,model,tokens,deadline\na,gpt2,1B,02/03/2027\n")
    asked = run("--example", "--workloads", sheet)
    assert asked.exit_code == 2 and "--dates day-first" in asked.stderr
    assert "2027-03-02" in run("--example", "--workloads", sheet, "--dates", "day-first").stdout
    assert [run(*arguments).exit_code for arguments in ([], ["missing.yaml"], ["--example", "--output", "a.pdf"])] == [
        2
    ] * 3


@pytest.mark.parametrize("seed", range(8))
def test_the_gantt_chart_draws_each_gpu_hour_once(seed):
    plan = random_plan(seed, 12)
    for workload in plan["workloads"]:
        workload.setdefault("deadline", "2027-02-01")
    schedule = calc.plan(plan)
    boxes = [
        (datetime.fromisoformat(base), timedelta(milliseconds=length), middle, round(width))
        for trace in charts.gantt(schedule)["data"]
        for base, length, middle, width in zip(trace["base"], trace["x"], trace["y"], trace["width"], strict=True)
    ]
    assert sum(box[1] / timedelta(hours=1) * box[3] for box in boxes) == approx(
        sum(schedule.gpu_hours_by_team.values())
    )
    for a, b in combinations(boxes, 2):
        assert a[0] + a[1] <= b[0] or b[0] + b[1] <= a[0] or abs(a[2] - b[2]) >= (a[3] + b[3]) / 2

    for trace in (trace for trace in charts.usage(schedule)["data"] if "stackgroup" in trace):
        moments = [datetime.fromisoformat(moment) for moment in trace["x"]]
        hours = sum(
            gpus * (b - a) / timedelta(hours=1) for gpus, a, b in zip(trace["y"], moments, moments[1:], strict=False)
        )
        assert hours == approx(schedule.gpu_hours_by_team[trace["name"]])


@pytest.mark.parametrize("plan", [plan_of(), plan_of(job("a"), fleet=[]), random_plan(3, 6)])
def test_plotly_accepts_every_chart(plan):
    schedule = calc.plan(plan)
    assert all(go.Figure(chart(schedule)).layout.height for chart in ALL_CHARTS)


def test_the_heat_map_tells_offload_and_other_gpus_apart():
    fleet = [LAB, LAB | {"name": "small", "gpu": "l40s", "gpus_per_node": 1}, LAB | {"name": "none", "nodes": 0}]
    workloads = job("large", {"model": "llama-3.1-8b"}), job("tied", {"gpu": "l40s"})
    (cells,) = charts.heat_map(calc.plan(plan_of(*workloads, fleet=fleet)))["data"]
    assert cells["text"] == [["2", "1*", "no"], ["-", "1", "-"]]


def test_names_stay_text():
    name = "<b>x</script><img src=x>"
    workloads = job(name, team=name), job(f"{name} too", {"gpus": 16})
    schedule = calc.plan(plan_of(*workloads, fleet=[LAB | {"name": name}], team_budgets_usd={name: 1}))
    for chart in ALL_CHARTS:
        assert "<b>" not in json.dumps(chart(schedule)) and "&lt;b&gt;" in json.dumps(chart(schedule))
    page = html_report(schedule, schedule).rpartition("</details>")[0]
    assert "<img" not in page and "<b>" not in page and "&lt;b&gt;x&lt;/script&gt;" in page
