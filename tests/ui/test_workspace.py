"""The workspace and its link, with no page."""

from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import calc
from calc.fleet.files import MAX_LINK_CHARACTERS
from calc.fleet.format import Workload
from calc.store import digest
from calc.ui.state import link
from calc.ui.state.draft import Draft
from tests.fleet.plans import job, plan_of
from tests.release import cases
from tests.ui.support import Visit, lost_from, packed

PLAN = plan_of(job("a"), job("b", after=["a"]))


def draft_of(plan=PLAN):
    return Draft({}, calc.Plan(**plan))


def type_in(draft, row, table="workloads", **cells):
    draft.edit(table, [old | cells if index == row else old for index, old in enumerate(draft.table(table))])


@pytest.mark.parametrize("names", [["c"], [None, "c"], ["b", "c"], ["x; y", "c"]], ids=str)
def test_after_follows_a_rename_by_any_way(names):
    draft = draft_of()
    for name in names:
        type_in(draft, 0, name=name)
    assert not draft.faults and draft.plan.workloads[1].after == ("c",)


def test_deleting_a_workload_is_no_rename():
    draft = draft_of()
    draft.edit("workloads", draft.table("workloads")[1:])
    assert "'b' is after 'a', which is not a workload" in draft.faults["workloads"]


def test_a_workload_joins_tables_that_are_being_mended():
    draft = draft_of()
    type_in(draft, 0, tokens="lots")
    type_in(draft, 1, runs=5)
    type_in(draft, 0, "fleet", gpu=None)
    draft.put_workload(Workload.of(job("new")))
    assert draft.faults.keys() == {"workloads", "fleet"} and len(draft.plan.workloads) == 3
    type_in(draft, 0, tokens="2B")
    assert [(workload.name, workload.runs) for workload in draft.plan.workloads] == [("a", 1), ("b", 5), ("new", 1)]


def test_undo_brings_back_rows_that_were_being_mended_and_the_baseline():
    draft = draft_of()
    draft.set_baseline(draft.plan)
    type_in(draft, 0, tokens="lots")
    draft.replace(draft.baseline, None)
    draft.undo()
    assert draft.table("workloads")[0]["tokens"] == "lots" and draft.faults and draft.baseline


def test_rows_that_are_being_mended_travel_in_the_link():
    workspace = link.read({"plan": packed(PLAN)}, "plan")
    type_in(workspace.draft, 0, tokens="lots")
    draft = link.read(link.LinkWriter().write(workspace, "serving")[0], "serving").draft
    assert (draft.table("workloads"), draft.faults) == (workspace.draft.table("workloads"), workspace.draft.faults)


def test_what_has_no_room_is_named_and_the_rest_is_kept():
    workspace = link.read({"plan": packed(PLAN), "batch": "3"}, "serving")
    workspace.views["size"].set(model={"model_type": "llama"} | {digest(n): digest(-n) for n in range(300)})
    parameters, no_room = link.LinkWriter().write(workspace, "training")
    assert no_room == ["The scenario on Model size is too large for a link, so a reload would lose it."]
    again = link.read(parameters, "training")
    assert len(urlencode(parameters)) <= MAX_LINK_CHARACTERS
    assert again.views["serving"].value("batch") == 3 and len(again.draft.plan.workloads) == 2


def test_a_damaged_part_is_named_and_the_others_open():
    workspace = link.read(
        {"plan": packed(PLAN), "rest": packed({"rows": 1}), "baseline": "cut", "gpus": "2"}, "training"
    )
    assert [message.split(" could")[0] for message in workspace.messages] == [
        "The link's baseline",
        "The link's other pages",
    ]
    assert len(workspace.draft.plan.workloads) == 2 and workspace.views["training"].value("gpus") == 2


def test_a_field_that_a_link_lacks_takes_its_default():
    visit = Visit("serving", model="qwen3-8b", context=512)
    default = calc.estimate({"kind": "inference", "model": "qwen3-8b", "context": 512})
    assert visit.fields["batch"] == "1" and default.headline in visit.text("success")


@pytest.mark.parametrize(("release", "name", "old"), cases("links"))
def test_a_released_link_is_written_again_whole(release, name, old):
    url = urlsplit(old["url"])
    page, parameters = url.path.strip("/") or "training", dict(parse_qsl(url.query))
    workspace = link.read(parameters, page)
    if page in ("training", "serving"):
        workspace.views[page].resolve()
    assert not workspace.messages
    assert lost_from(parameters, link.LinkWriter().write(workspace, page)[0]) == []


def test_a_link_to_the_other_page_leads_there_once_and_is_no_trap_for_back():
    parameters = {"kind": "inference", "model": "qwen3-8b"}
    workspace = link.read(parameters, "training")
    assert (workspace.destination, workspace.views["serving"].value("model")) == ("serving", "qwen3-8b")
    workspace.destination = None
    workspace.views["training"].set(micro_batch=3)
    link.revisit(workspace, parameters, "training")
    assert (workspace.destination, workspace.views["training"].given) == (
        None,
        {"model": "gpt2-large", "micro_batch": 3},
    )


CELLS = st.sampled_from([None, True, -1, 2.5, 10**12, "", "a", "[1", "<b>", "training"])
NAMES = ["tab", "library", "export", "advice.lock", "workload.runs", "workload.after", "workload.name", "what_if.pool"]
COLUMNS = ["name", "gpu", "nodes", "cloud", "model", "after", "settings", "runs", "team", "usd"]


@settings(max_examples=8)
@given(
    page=st.sampled_from(["training", "size", "plan"]),
    choices=st.dictionaries(st.sampled_from(NAMES), CELLS | st.just(["a"]), min_size=4),
    row=st.dictionaries(st.sampled_from(COLUMNS), CELLS, min_size=3),
)
def test_any_rest_ends_in_a_page(page, choices, row):
    rest = {
        "choices": {page: {"tab": "Add to plan"} | choices},
        "rows": {table: [row] for table in ("fleet", "workloads", "team_budgets_usd")},
        "opened": {"name": "a", "fields": {"gpus": "many"}},
    }
    assert Visit(page, plan=packed(plan_of()), rest=packed(rest)).text()


def test_a_link_holds_what_was_set_even_where_that_is_the_default():
    visit = Visit(tab="Workings").set("Microbatch size", 2).set("Microbatch size", 1)
    assert visit.link == visit.reloaded().link == {"model": "gpt2-large", "micro_batch": "1", "tab": "Workings"}


@pytest.mark.parametrize("name", ["Import", "Diagnose", "Export", "Add to plan"])
def test_a_released_link_to_a_tab_opens_the_action_of_that_name(name):
    visit = Visit(tab=name)
    assert visit.link == {"model": "gpt2-large", "action": name}
    assert visit.press("Close").link == {"model": "gpt2-large"}
