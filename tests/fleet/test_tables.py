"""The page's editable tables, without a browser."""

import pytest
from hypothesis import given

from calc.errors import InputError
from calc.ui.planning.editors import edited
from calc.ui.planning.rows import entries_of, rows_of
from tests.fleet.awkward import awkward_plans


@given(awkward_plans())
def test_rows_give_the_plan_back(plan):
    again = plan.changed(
        **{name: entries_of(rows_of(plan, name), name) for name in ("fleet", "workloads", "team_budgets_usd")}
    )
    for workload, other in zip(plan.workloads, again.workloads, strict=True):
        if workload.scenario:
            assert other.scenario.to_dict() == {"kind": "training"} | workload.scenario.to_dict()
        assert other.changed(scenario=workload.scenario) == workload
    assert (again.fleet, again.team_budgets_usd) == (plan.fleet, plan.team_budgets_usd)


@pytest.mark.parametrize(
    "typed",
    [
        "seq_len: 4096, method: lora",
        "{seq_len: 4k, method: LoRA}",
        "seq_len=4096, method=lora",
        "seq_len:4096,method:lora",
    ],
)
def test_other_settings_as_people_type_them(typed):
    (workload,) = entries_of([{}, {"name": "a", "model": "gpt2", "tokens": "2B", "settings": typed}], "workloads")
    assert workload.scenario.to_dict() == {"model": "gpt2", "seq_len": 4096, "method": "lora", "tokens": 2 * 10**9}


@pytest.mark.parametrize("typed", ["lora", "seq_len: 4, 096", "tokens: 5", "seq_length: 5", "a: [1"])
def test_bad_settings_name_the_row(typed):
    with pytest.raises(InputError, match="row 2"):
        entries_of([{}, {"name": "a", "model": "gpt2", "tokens": "2B", "settings": typed}], "workloads")


def test_edits_are_numbered_by_the_rows_that_the_table_started_with():
    edits = {"edited_rows": {2: {"name": "C"}}, "deleted_rows": [0], "added_rows": [{"name": "d"}]}
    assert [row["name"] for row in edited([{"name": name} for name in "abc"], edits)] == ["b", "C", "d"]
