"""How a schedule words its dates, and what it says of a workload that misses one."""

import re

from click.testing import CliRunner

import calc
from calc.cli import vramplan
from calc.fleet.files import as_plan, to_yaml
from calc.report.plan import charts, tables
from calc.report.plan.baseline import what_moved
from calc.report.plan.document import html_report
from tests.fleet.plans import AS_STATED, LAB, day, job, plan_of, service

# Two days on the whole node, whatever the estimates say: 172,800 steps of a second.
TWO_DAYS = AS_STATED | {"gpus": 8, "seq_len": 1000, "measured_step_seconds": 1, "tokens": 8 * 1000 * 172_800}
FIRST, SECOND = (job(name, TWO_DAYS, deadline=day(2), priority=priority) for name, priority in (("a", 1), ("b", 0)))


def test_a_service_ends_on_the_day_that_it_is_due():
    schedule = calc.plan(plan_of(service("chat", deadline="2027-01-31"), service("demo", deadline="2027-01-20 17:00")))
    table = tables.placement_table(schedule)
    assert sorted(zip(table.column("End"), table.column("Deadline"), strict=True)) == [
        ("2027-01-20 17:00", "2027-01-20 17:00"),
        ("2027-01-31", "2027-01-31"),
    ]
    assert "2027-01-04 to 2027-01-31" in str(charts.gantt(schedule))
    assert "2027-01-04 to 2027-01-31" in str(what_moved(calc.plan(plan_of()), schedule))
    assert max(placement.end for placement in schedule.placements) == "2027-02-01T00:00:00"


def test_a_late_job_is_named_with_its_cause_and_a_remedy_that_works(tmp_path):
    plan = plan_of(FIRST, SECOND, allow_late=True)
    schedule = calc.plan(plan)
    warning = (
        "'b' is 24.0 h late: it ends 2027-01-08 00:00. The nodes that it fits on are taken by 'a'. "
        "To have it on time, add 1 node of 8 x H100 SXM to 'lab'."
    )
    assert schedule.notes[0] == warning
    assert not any(placement.late for placement in calc.plan(plan | {"fleet": [LAB | {"nodes": 2}]}).placements)
    (tmp_path / "plan.yaml").write_text(to_yaml(as_plan(plan)))
    printed = " ".join(CliRunner().invoke(vramplan, ["plan", str(tmp_path / "plan.yaml")]).output.split())
    assert printed.index(warning) < printed.index("Schedule")
    assert re.search(r'class="warning">[^<]*24.0 h late', html_report(schedule))


def test_a_service_that_waits_for_a_late_job_is_late_to_start():
    notes = calc.plan(plan_of(FIRST, SECOND, service("chat", after=["b"]), allow_late=True)).notes
    assert notes[1].startswith("'chat' is 24.0 h late: it starts 2027-01-08 00:00. It waits for 'b', late too. To have")


def test_a_date_that_no_nodes_would_meet_is_said_to_be_so():
    (note, *_) = calc.plan(plan_of(job("a", TWO_DAYS, deadline=day(0)), allow_late=True)).notes
    assert "even with the fleet to itself" in note and note.endswith("change the workload or its dates.")
