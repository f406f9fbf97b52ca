"""What belongs to a card, choices that stop existing, and what an Update changes."""

import pytest

import calc
from calc.fleet import what_if
from calc.fleet.files import as_plan
from calc.ui.state import workloads
from calc.ui.state.workspace import Workspace
from tests.fleet.plans import job, plan_of, service
from tests.ui.support import Visit, packed

TYPED = {"usd_per_gpu_hour": "0.2", "measured_step_seconds": "1.5"}


def view_with(page="training", **fields):
    view = Workspace().views[page]
    view.set(**fields)
    return view


@pytest.mark.parametrize("change", ["set", "apply"])
def test_each_card_has_its_own_entries_however_it_is_chosen(change):
    view = view_with(gpu="l4", host_ram_gib=64, **TYPED)
    choose = getattr(view, change)
    choose(gpu="h100-sxm")
    assert view.given == view.start | {"gpu": "h100-sxm", "host_ram_gib": 64}
    view.set(usd_per_gpu_hour="2")
    choose(gpu="l4")
    assert view.given.items() >= TYPED.items()
    choose(gpu="h100-sxm")
    assert view.given["usd_per_gpu_hour"] == "2" and "measured_step_seconds" not in view.given


def test_the_advisors_price_for_another_card_is_not_taken_for_the_users():
    view = view_with(gpu="l4", usd_per_gpu_hour="0.2")
    (option, *_) = (o for o in calc.advise(view.scenario(), allow=["gpu"]).options if "gpu" in o.changes)
    view.apply(**option.changes)
    assert "usd_per_gpu_hour" not in view.given and calc.estimate(view.scenario()).scenario == option.scenario
    view.undo()
    assert (view.given["usd_per_gpu_hour"], view.put_away) == ("0.2", {})


def test_a_measured_step_comes_back_only_with_the_run_that_was_measured():
    view = view_with(**TYPED)
    view.apply(micro_batch=4)
    view.set(seq_len=512)
    view.set(micro_batch=1)
    assert view.given.keys() & TYPED.keys() == {"usd_per_gpu_hour"}
    view.set(seq_len=None)
    assert view.given.items() >= TYPED.items()
    view.set(measured_step_seconds=None)
    view.apply(micro_batch=4)
    view.set(micro_batch=1)
    assert "measured_step_seconds" not in view.given


def test_a_card_with_other_memory_is_the_same_card():
    view = view_with(gpu="l4", **TYPED)
    view.set(gpu={"base": "l4", "memory_gib": 12})
    view.apply(gpu="l4", usd_per_gpu_hour=None, measured_step_seconds=None)
    assert view.given.items() >= TYPED.items()


def test_a_services_measured_point_stays_for_more_replicas_and_not_for_another_card():
    view = view_with("serving", input_tokens=500, output_tokens=50, measured_token_seconds="0.02")
    view.apply(gpus=2)
    assert view.given["measured_token_seconds"] == "0.02"
    view.set(gpu="l4")
    assert "measured_token_seconds" not in view.given


@pytest.mark.parametrize(("gpu", "price"), [("l4", "0.2"), ("h100-sxm", None)])
def test_a_typed_price_outlasts_an_import_only_on_its_own_card(gpu, price):
    visit = Visit(gpu="l4", usd_per_gpu_hour=0.2, action="Import")
    link = visit.upload("Config files", "run.yaml", f"version: 1\nmodel: gpt2\ngpu: {gpu}\n").link
    assert (link["gpu"], link.get("usd_per_gpu_hour")) == (gpu, price)


def test_a_swap_in_a_plan_leaves_the_old_cards_figures_behind():
    plan = as_plan(plan_of(job("tune", {"gpu": "h100-sxm"} | TYPED)))
    (tune,) = what_if.with_gpu(plan, "lab", "b200").workloads
    assert (tune.scenario.gpu, tune.scenario.usd_per_gpu_hour, tune.scenario.measured_step_seconds) == (
        "b200",
        None,
        None,
    )


def test_a_list_of_choices_keeps_those_that_still_exist():
    choices = {"training": {"workload.after": ["tune", "gone"]}}
    visit = Visit(action="Add to plan", plan=packed(plan_of(job("tune"))), rest=packed({"choices": choices}))
    assert visit.control("After").value == ["tune"]


def opened(workload):
    workspace = Workspace()
    workspace.draft.replace(as_plan(plan_of(workload)), None)
    placed = calc.plan(workspace.draft.plan).placements[0].scenario
    workloads.open_workload(workspace, workload["name"], placed)
    view = workspace.view_of(placed.kind)
    view.resolve()
    return workspace.draft, view


def type_in(draft, **cells):
    draft.edit("workloads", [draft.table("workloads")[0] | cells, *draft.table("workloads")[1:]])


def update(draft, view):
    name = draft.opened.name
    said = workloads.put(draft, view, {"name": name, "keep": False}, update=True)
    return draft.plan.workloads[0], said


@pytest.mark.parametrize(
    "workload",
    [
        job("tune", {"gpus": 2, "usd_per_gpu_hour": 1, "measured_step_seconds": 2}, global_batch=64, runs=2),
        service(
            "chat", {"tensor_parallel": 2, "context": 4000}, min_tokens_per_second=12.5, earliest="2027-01-05 09:30"
        ),
    ],
)
def test_an_update_with_no_change_changes_nothing(workload):
    draft, view = opened(workload)
    before = draft.plan.workloads[0].to_dict()
    assert update(draft, view)[0].to_dict() == before


def test_updates_keep_the_tables_edits_and_can_be_made_again_after_undo():
    draft, view = opened(job("tune", {"seq_len": 1024}))
    type_in(draft, model="llama-3.2-3b", gpus="2", settings="seq_len: 3072")
    edited = draft.plan.workloads[0].scenario.to_dict()
    for micro_batch in (2, 4):
        view.set(micro_batch=micro_batch)
        tune, said = update(draft, view)
        assert tune.scenario.to_dict() == edited | {"micro_batch": micro_batch} and "llama-3.2-3b" in said
    draft.undo()
    assert update(draft, view)[0].scenario.micro_batch == 4


def test_an_update_keeps_what_was_typed_in_a_table_that_is_not_valid_yet():
    draft, view = opened(job("tune"))
    type_in(draft, deadline="soon", gpus="2")
    view.set(micro_batch=2)
    update(draft, view)
    type_in(draft, deadline="")
    assert (draft.plan.workloads[0].scenario.gpus, draft.plan.workloads[0].scenario.micro_batch) == (2, 2)


def test_an_update_to_another_card_leaves_the_old_cards_figures_behind():
    draft, view = opened(job("tune", {"gpu": "h100-sxm"} | TYPED))
    view.set(gpu="l4")
    assert update(draft, view)[0].scenario.to_dict().keys().isdisjoint(TYPED)
