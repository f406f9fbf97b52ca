"""A job that is not modelled: so many GPUs for so many hours."""

from datetime import time, timedelta
from random import Random

import pytest

import calc
from calc.fleet import what_if
from calc.fleet.files import as_plan, read_plan
from calc.fleet.sheets import read_workloads
from calc.report.plan.tables import placement_table
from tests.fleet.checker import check
from tests.fleet.plans import BOUGHT, CLOUD, LAB, booking, day, job, plan_of
from tests.fleet.test_planner import planned
from tests.fleet.test_sheets import read, workbook


def test_a_booking_takes_its_gpus_for_its_hours_and_says_that_its_fit_is_not_checked():
    schedule = planned(booking("sim", gpu="h100-sxm"), job("next", after=["sim"]))
    sim, following = schedule.placements
    assert (sim.gpus, sim.start, sim.end) == (8, f"{day(0)}T00:00:00", f"{day(8)}T08:00:00")
    assert (sim.gpu_hours, sim.usd, following.start) == (1600, 4000, sim.end)
    assert "fit in memory is not checked: 'sim'" in " ".join(schedule.notes)
    assert placement_table(schedule).column("How")[0] == "booked, fit not checked"


def test_a_booking_keeps_to_the_gpu_that_it_names():
    fleet = [LAB, LAB | {"name": "cheap", "gpu": "l40s", "usd_per_gpu_hour": 1}]
    schedule = planned(booking("named", gpu="h100-sxm"), booking("any"), fleet=fleet)
    assert {item.workload: item.pool for item in schedule.placements} == {"named": "lab", "any": "cheap"}
    assert "names no gpu" in " ".join(schedule.notes)


def test_a_booking_that_is_left_out_gets_its_addition_and_follows_a_swap():
    plan = as_plan(plan_of(booking("wide", 20, gpu="h100"), booking("other", 2, gpu="l4")))
    schedule = calc.plan(plan)
    assert [(entry.addition.pool, entry.addition.nodes) for entry in schedule.unplaced] == [("lab", 2), ("new-l4", 1)]
    assert [item.gpus for item in calc.plan(what_if.with_additions(plan, schedule.additions)).placements] == [24, 2]
    assert [item.gpu for item in what_if.with_gpu(plan, "lab", "b200").workloads] == ["b200", "l4"]


@pytest.mark.parametrize("seed", range(4))
def test_random_bookings_pass_the_checker(seed):
    random = Random(seed)
    workloads = [
        booking(
            f"w{number}", random.choice([1, 3, 8, 12]), random.choice([0.5, 1.1, 30, 200]), runs=random.randint(1, 2)
        )
        | ({"deadline": day(random.randint(3, 20))} if random.random() < 0.7 else {})
        for number in range(6)
    ]
    plan = plan_of(*workloads, fleet=[BOUGHT, CLOUD | {"nodes": 2}], end=day(9), time_factor=random.choice([1, 1.25]))
    check(plan, calc.plan(plan).to_dict())


@pytest.mark.parametrize("typed", ["36", "36.0", "36h", "36 Hours", "1.5 days", "'1,5 d'", "36:00", "1-12:00:00"])
def test_hours_as_people_type_them(typed):
    plan = read_plan(f"workloads:\n  - name: a\n    GPU: H100\n    gpus: 8\n    hours: {typed}\n", "plan.yaml")
    assert plan.workloads[0].to_dict() == {"name": "a", "gpu": "h100-sxm", "gpus": 8, "hours": 36}


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ({"name": "a"}, "scenario is missing.*gpus and hours"),
        ({"name": "a", "gpus": 8}, "hours is missing"),
        ({"name": "a", "hours": 8}, "gpus is missing"),
        (booking("a", hours=0), "hours must be above 0"),
        (booking("a", hours="1.000"), "could be 1000 or 1"),
        (booking("a", hours="a while"), "hours: 'a while' is not a number"),
        (booking("a", gpu="h1000"), "not a known GPU"),
        (booking("a", concurrent_users=4), "not for a booking"),
        (job("a", hours=5), "a model or hours, not both"),
        (job("a", gpus=8), "under scenario"),
    ],
)
def test_a_bad_booking_is_refused_by_name(workload, message):
    with pytest.raises(calc.InputError, match=message):
        calc.plan(plan_of(workload))


@pytest.mark.parametrize(
    "content",
    [
        "name,gpu,gpus,hours\nsim,h100,8,12.5\n",
        "Job;GPU type;GPU count;Duration (h)\nsim;H100;8;12,5\n",
        "name,kind,model,tokens,gpu,gpus,hours\nsim,Booking,-,,h100,8,12.5 h\nTotal,,,,,8,12.5\n",
        workbook([["name", "gpu", "gpus", "hours"], ["sim", "h100", 8.0, timedelta(hours=12.5)]]),
        workbook([["name", "gpu", "gpus", "hours"], ["sim", "h100", 8, time(12, 30)]]),
    ],
    ids=["plain", "German", "beside other columns", "a duration", "a time"],
)
def test_a_booking_in_a_sheet(content):
    assert read(content) == [{"name": "sim", "gpu": "h100-sxm", "gpus": 8, "hours": 12.5}]


def test_a_sheets_own_guess_of_the_hours_is_ignored_beside_a_model_as_it_was():
    imported = read_workloads(b"name,model,tokens,gpus,hours\na,gpt2,1B,2,about 5\n", "jobs.csv")
    assert imported.workloads[0].scenario.gpus == 2 and "hours were ignored" in imported.warnings[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,,my net,,8,200", "column F.*a model or hours"),
        ("a,booking,gpt2,,8,", "column C.*a booking has no model"),
        ("a,,,1B,8,200", "column D.*not for a booking"),
        ("a,service,,,8,200", "column B.*is a booking"),
        ("a,,,,8,", "Name a model.*gpus and hours"),
    ],
)
def test_a_row_between_a_booking_and_a_model_is_refused_at_its_cell(row, message):
    with pytest.raises(calc.InputError, match=message):
        read(f"name,kind,model,tokens,gpus,hours\n{row}\n")
