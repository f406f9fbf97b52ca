"""What owning costs, the break-even, the cheapest mix, and the currency in which they are shown."""

import json
import re
from random import Random

import plotly.graph_objects as go
import pytest
from pytest import approx

import calc
from calc.errors import UnavailableError
from calc.fleet import buying, what_if
from calc.fleet.defaults import settled
from calc.fleet.files import as_plan, read_plan, to_yaml
from calc.report.plan import buy_or_rent, charts
from calc.report.plan.document import html_report
from calc.search import trials
from tests.fleet.brute_force import best_mix
from tests.fleet.checker import check
from tests.fleet.plans import AS_STATED, BOUGHT, CLOUD, LAB, booking, day, job, plan_of
from tests.fleet.test_outputs import run
from tests.fleet.test_planner import planned

EUROS = {"code": "EUR", "per_usd": 0.5}


def test_a_break_even_worked_by_hand():
    """The plan has 30 days, or 720 hours. A GPU costs $1 an hour to own and $0.50 to run, or $3 to rent.

    Owning the node costs 8 x 720 = $5,760. Each GPU-hour in use saves 3 - 0.50, so it is paid back after
    5,760 / 2.50 = 2,304 GPU-hours, which is 40% of the 5,760 that it has, or all 8 GPUs for 288 hours.
    """
    schedule = planned(booking("a", hours=180), fleet=[BOUGHT, CLOUD])
    lab, cloud = schedule.pools
    assert (lab.break_even_utilisation, lab.utilisation, lab.rent_usd_per_gpu_hour) == approx((0.4, 0.25, 3))
    assert (schedule.usd_by_team["applied"], lab.idle_usd) == approx((1440 * 1.5, 5760 - 1440))
    assert (schedule.usd, cloud.usd, cloud.break_even_utilisation) == (approx(5760 + 720), 0, None)
    assert schedule.headline == "The workload runs on time, for $6,480 ($4,320 for idle GPUs)."
    assert buy_or_rent.break_evens(schedule) == [
        "'lab': buying beats renting at $3.00 a GPU-hour ('cloud') from 40% utilisation. "
        "This plan uses 25%, so renting is cheaper."
    ]
    assert (schedule.mix.usd, schedule.mix.saving_usd) == approx((1440 * 3, 6480 - 4320))
    for hours, nodes in ((287, 0), (289, 1)):
        mix = calc.plan(plan_of(booking("a", hours=hours), fleet=[BOUGHT | {"nodes": 3}, CLOUD])).mix
        assert (mix.owned_nodes, mix.proven_cheapest) == ({"lab": nodes}, True)


def test_the_charts_lines_cross_at_the_break_even_and_its_bars_add_up():
    schedule = calc.plan(plan_of(booking("a", hours=180), fleet=[BOUGHT, CLOUD], currency=EUROS))
    crossing, bills = (
        buy_or_rent.crossing(schedule, *buy_or_rent.bought(schedule)[0]),
        buy_or_rent.bills(schedule, schedule.mix),
    )
    lines = {trace.name: dict(zip(trace.x, trace.y, strict=True)) for trace in go.Figure(crossing).data}
    assert lines["Owned"][0.4] == approx(lines["Rented"][0.4]) == 2304 * 3 * 0.5
    assert (list(lines["Break-even"]), lines["This plan"]) == (approx([0.4]), approx({0.25: 6480 * 0.5}))
    assert [sum(trace.x[bar] for trace in go.Figure(bills).data) for bar in (0, 1)] == approx([3240, 2160])


def test_a_node_that_is_paid_for_either_way_is_used_before_a_cheaper_rent():
    schedule = planned(booking("a"), fleet=[BOUGHT, CLOUD | {"usd_per_gpu_hour": 1.2}])
    assert schedule.placements[0].pool == "lab" and schedule.placements[0].usd == approx(1600 * 1.5)
    assert "even in full use it costs $1.50" in buy_or_rent.break_evens(schedule)[0]


def test_idle_gpus_count_against_the_plans_budget_and_no_teams():
    schedule = planned(fleet=[BOUGHT | {"nodes": 2}], budget_usd=10_000, team_budgets_usd={})
    assert schedule.usd == approx(11_520) and "The plan is $1,520 over its budget of $10,000." in schedule.notes
    assert schedule.mix.owned_nodes == {"lab": 0}


def test_hours_past_the_plans_end_are_billed_and_count_as_use():
    schedule = planned(booking("a", 4, 1000), fleet=[BOUGHT])
    assert (schedule.pools[0].utilisation, schedule.usd) == approx((4000 / (4000 + 4 * 720), 4000 * 1.5 + 4 * 720))


@pytest.mark.parametrize(
    ("pool", "rent", "said"),
    [
        (BOUGHT, 3.99, "renting at $3.99 a GPU-hour (RunPod"),
        (BOUGHT | {"running_usd_per_gpu_hour": 5}, 3.99, "even in full use"),
        (BOUGHT | {"gpu": "gb200"}, None, "no rent is on record"),
    ],
)
def test_without_a_cloud_pool_the_list_price_is_the_rent(pool, rent, said):
    schedule = planned(booking("a"), fleet=[pool])
    assert schedule.pools[0].rent_usd_per_gpu_hour == rent and said in buy_or_rent.break_evens(schedule)[0]


def test_the_mix_owns_the_steady_load_and_rents_the_burst():
    workloads = booking("steady", hours=700), booking("burst", 24, 24, earliest=day(3), deadline=day(3))
    schedule = calc.plan(plan_of(*workloads, fleet=[BOUGHT | {"nodes": 0}], objective="time"))
    mix = schedule.mix
    assert len(schedule.unplaced) == 2 and (mix.missed, mix.proven_cheapest) == ((), True)
    assert (mix.owned_nodes, mix.rented_nodes) == ({"lab": 1}, {"rented-h100-sxm": 3})
    assert mix.usd == approx(5760 + 5600 * 0.5 + 576 * 3.99) == calc.plan(mix.plan).usd
    assert calc.plan(mix.plan).mix.headline.startswith("Keep the fleet as it is")


def test_the_mix_keeps_a_clouds_limit_and_names_what_no_mix_has_on_time():
    workloads = booking("wide", 160, 10), booking("late", hours=100, deadline=day(1))
    mix = calc.plan(plan_of(*workloads, fleet=[BOUGHT, CLOUD])).mix
    assert (mix.owned_nodes, mix.missed) == ({"lab": 20}, ("late",)) and "Still not on time: 'late'" in mix.headline


def test_the_mix_sizes_a_modelled_job_on_nodes_that_are_not_there_yet():
    plan = plan_of(
        job("a", AS_STATED | {"tokens": 2 * 10**10}, deadline=day(0)),
        fleet=[BOUGHT | {"nodes": 0}, CLOUD | {"nodes": 0}],
    )
    mix = calc.plan(plan).mix
    check(mix.plan.to_dict(), calc.plan(mix.plan).to_dict())
    assert (mix.owned_nodes, mix.missed) == ({"lab": 2}, ())


def small_plan(seed):
    random = Random(seed)
    small = {"gpus_per_node": 2, "nodes": random.randint(0, 2)}
    fleet = [
        BOUGHT | small | {"purchase_usd": random.choice([15_000, 30_000, 60_000])},
        BOUGHT | small | {"name": "old", "gpu": "l40s", "purchase_usd": 20_000, "running_usd_per_gpu_hour": 1},
        CLOUD | small | {"nodes": random.randint(0, 2)},
        CLOUD | small | {"name": "spot", "gpu": "l40s", "nodes": 1, "usd_per_gpu_hour": 2},
    ]
    workloads = []
    for number in range(4):
        first = random.randint(0, 1)
        fields = {
            "earliest": day(first),
            "deadline": day(first + random.randint(1, 2)),
            "priority": random.randint(0, 1),
        }
        fields |= {"gpu": random.choice(["h100-sxm", "h100-sxm", "l40s"])} if random.random() < 0.7 else {}
        workloads.append(booking(f"w{number}", random.choice([1, 2, 2, 4]), random.randint(10, 48), **fields))
    return plan_of(*workloads, fleet=fleet, end=day(3), objective="cost")


@pytest.mark.parametrize("seed", range(8))
def test_the_mix_equals_a_brute_force_search(seed):
    plan = small_plan(seed)
    mix = calc.plan(plan).mix
    check(mix.plan.to_dict(), calc.plan(mix.plan).to_dict())
    assert mix.proven_cheapest and (0, 0, approx(mix.usd)) == best_mix(plan, 4) and not mix.missed


def test_a_search_that_is_cut_short_claims_no_proof(monkeypatch):
    monkeypatch.setattr(buying, "BOUNDS_WORK", 4)
    schedule = calc.plan(small_plan(0))
    assert not schedule.mix.proven_cheapest and "not proven" in buy_or_rent.caveats(schedule, schedule.mix)[0]


def test_a_mix_is_still_given_where_more_nodes_cannot_be_sized(monkeypatch):
    def on_one_node(scenario):
        if scenario.nodes > 1:
            raise UnavailableError("There is no room for the worker.")
        return calc.estimate(scenario)

    monkeypatch.setattr(trials, "estimate", on_one_node)
    mix = calc.plan(plan_of(job("a", {"seq_len": 1111}), fleet=[BOUGHT, CLOUD | {"nodes": 1}])).mix
    assert (mix.owned_nodes, mix.missed, mix.proven_cheapest) == ({"lab": 0}, (), False)


def test_a_plan_without_a_purchase_price_has_no_mix_and_no_idle_cost():
    result = planned(booking("a")).to_dict()
    assert (result["mix"], result["idle_usd"], result["currency"]) == (None, 0, {"code": "USD", "per_usd": 1})


def test_a_purchase_price_added_to_a_saved_pool_takes_the_place_of_its_hourly_price():
    schedule = planned(booking("a"), fleet=[LAB | BOUGHT])
    assert schedule.placements[0].usd == approx(2400) and "take the place of usd_per_gpu_hour" in schedule.notes[0]
    assert "usd_per_gpu_hour" not in settled(as_plan(plan_of(fleet=[BOUGHT]))).fleet[0].to_dict()


def test_a_swap_scales_the_purchase_too():
    (pool,) = what_if.with_gpu(as_plan(plan_of(fleet=[BOUGHT])), "lab", "b200").fleet
    assert (pool.purchase_usd, pool.usd_per_gpu_hour) == (approx(210_240 * 7.99 / 3.99, abs=0.01), None)


def test_prices_and_currencies_as_people_type_them():
    pool = "{name: a, gpu: h100, Purchase USD: $250k, lifetime-years: 36 months, running_usd_per_gpu_hour: '0,35'}"
    plan = read_plan(f"currency:\n  Code: €\n  per_usd: 0,92\nfleet: [{pool}]", "plan.yaml")
    assert (plan.fleet[0].purchase_usd, plan.fleet[0].lifetime_years, plan.fleet[0].price) == (250_000, 3, 0.35)
    assert plan.currency.to_dict() == {"code": "EUR", "per_usd": 0.92}
    assert read_plan("currency: usd\nfleet: []", "plan.yaml").currency is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fleet": [LAB | {"purchase_usd": 1000}]}, "needs lifetime_years"),
        ({"fleet": [LAB | {"lifetime_years": 3}]}, "needs purchase_usd"),
        ({"fleet": [BOUGHT | {"cloud": True}]}, "for an owned pool"),
        ({"fleet": [BOUGHT | {"purchase_usd": "250.000"}]}, "could be 250000 or 250"),
        ({"fleet": [BOUGHT | {"lifetime_years": 0}]}, "lifetime_years must be at least"),
        ({"currency": "EUR"}, "give the rate too"),
        ({"currency": {"code": "<b>", "per_usd": 1}}, "three letters"),
        ({"currency": {"code": "EUR", "per_usd": 0}}, "per_usd must be at least"),
        ({"currency": {"code": "EUR", "rate": 1}}, "'rate' is not a field"),
        ({"currency": {"code": "USD", "per_usd": 0.9}}, "a dollar is 1 USD"),
    ],
)
def test_bad_prices_are_refused_by_name(fields, message):
    with pytest.raises(calc.InputError, match=message):
        calc.plan(plan_of(**fields))


def test_all_money_is_shown_in_the_plans_currency_and_keys_stay_in_dollars(tmp_path):
    dollars = plan_of(booking("a", hours=180), job("b"), fleet=[BOUGHT, CLOUD], budget_usd=100)
    dollars["team_budgets_usd"] = {"applied": 200}
    plan = as_plan(dollars | {"currency": EUROS})
    (path := tmp_path / "plan.yaml").write_text(to_yaml(plan))
    schedule, printed = calc.plan(plan), run(path).stdout
    report = html_report(schedule, calc.plan(dollars | {"time_factor": 2})).partition("<h2>The plan")[0]
    for shown in (printed, report, schedule._repr_html_()):
        assert "$" not in shown and f"€{schedule.usd / 2:,.0f}" in shown and "budget of €100" in shown
    assert "Buy or rent" in printed and schedule.mix.headline in " ".join(printed.split())
    costs, budgets = charts.team_costs(schedule)["data"]
    assert (costs["x"], budgets["x"]) == ([schedule.usd_by_team["applied"] / 2], [100])
    result, plain = json.loads(run(path, "--json").stdout), calc.plan(dollars).to_dict()
    assert all(result[key] == plain[key] for key in ("usd", "idle_usd", "pools", "placements", "usd_by_team"))
    assert (result["currency"], result["mix"]["usd"]) == (EUROS, plain["mix"]["usd"])
    assert as_plan(dollars | {"currency": {"code": "chf", "per_usd": 2}}).money(1000) == "CHF 2,000"


def test_a_notebook_shows_a_table_and_a_chart_and_names_stay_text():
    name = "<b>x</b>"
    workloads = booking(name, hours=100), booking("next", hours=300, after=[name]), booking("out", 99)
    html = calc.plan(plan_of(*workloads, fleet=[BOUGHT | {"name": name}]))._repr_html_()
    assert name not in html and "<script" not in html and html.count("<table") == 5
    assert [round(float(width)) for width in re.findall(r"width:([\d.]+)%", html)] == [0, 20, 20, 60]
