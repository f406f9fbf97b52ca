"""The Add to plan tab: this scenario as one of the team's workloads."""

from itertools import count
from typing import Any

import streamlit as st

from calc.errors import InputError, quoted
from calc.models.source import load_model
from calc.planning.fleet.dates import date_text
from calc.planning.fleet.defaults import CHOSEN, LEFT_TO_THE_PLANNER, for_the_planner, trimmed_scenario
from calc.planning.fleet.format import MAX_NAME, NO_TEAM, Workload
from calc.scenario import Scenario
from calc.ui.navigation import page
from calc.ui.planning.draft import Draft
from calc.ui.planning.rows import tokens_text
from calc.ui.state import View
from calc.ui.text import escaped, show_error, show_warning


def render(view: View, result: Any) -> None:
    draft = Draft.open()
    for message in draft.messages:
        show_warning(message)
    if result is None:
        st.caption("A workload needs a scenario that can be estimated. Mend the error above first.")
    else:
        _form(draft, result)
    draft.publish("plan")
    st.page_link(page("plan"), label=f"Open the team plan ({len(draft.plan.workloads):,} workloads)")


def _form(draft: Draft, result: Any) -> None:
    run: Scenario = result.scenario
    workloads = {workload.name: workload for workload in draft.plan.workloads}
    old = workloads.get(draft.opened or "")
    old = old if old and old.scenario.kind == run.kind else None
    before = {name: value for name, value in old.to_dict().items() if name != "scenario"} if old else {}
    with st.form(f"{run.kind}.add_to_plan.{old and old.name}", border=False, enter_to_submit=False):
        with st.container(horizontal=True):
            name = st.text_input("Name", before.get("name", ""), MAX_NAME, placeholder=_free_name(run, workloads))
            fields = {"name": name.strip() or _free_name(run, workloads)}
            fields["team"] = st.text_input("Team", before.get("team", ""), MAX_NAME, placeholder=NO_TEAM)
            fields |= _amounts(run, result, before)
        with st.container(horizontal=True):
            fields |= _dates(draft, before, [name for name in workloads if name != before.get("name")])
        was_set = old.scenario.model_fields_set & LEFT_TO_THE_PLANNER if old else set()
        was_kept = {"gpu", "gpus"} <= was_set
        keep = st.checkbox(
            "Keep this GPU, count and layout",
            was_kept,
            help="Otherwise the planner chooses them. Price and host RAM always come from the pool.",
        )
        with st.container(horizontal=True):
            update = bool(old) and st.form_submit_button(escaped(f"Update {before['name']}"), type="primary")
            add = st.form_submit_button(
                "Add as a new workload" if old else "Add to plan", type="secondary" if old else "primary"
            )
    if not (add or update):
        return
    try:
        still_set = was_set - CHOSEN if was_kept and not keep else was_set
        scenario = for_the_planner(run, keep) | {name: getattr(run, name) for name in still_set}
        scenario |= {"tokens": fields.pop("tokens")} if "tokens" in fields else {}
        new = Workload.of(fields | {"scenario": trimmed_scenario(Scenario(**scenario))})
        draft.replace(draft.plan.changed(workloads=_with(draft, new, old if update else None)))
    except InputError as error:
        show_error(error)
        return
    draft.opened = new.name if update else None
    st.success(
        escaped(f"{quoted(new.name)} is {'updated' if update else 'in the plan'}."), icon=":material/check_circle:"
    )


def _with(draft: Draft, new: Workload, replaced: Workload | None) -> list[Workload]:
    if replaced is None:
        return [*draft.plan.workloads, new]
    return [
        new if other is replaced else other.changed(after=[new.name if n == replaced.name else n for n in other.after])
        for other in draft.plan.workloads
    ]


def _free_name(run: Scenario, taken: dict[str, Workload]) -> str:
    model = run.model if isinstance(run.model, str) else load_model(run.model).name
    stem = f"{model.rstrip('/').split('/')[-1][:60]}-{run.method if run.kind == 'training' else 'service'}"
    return next(name for number in count(1) if (name := stem + f"-{number}" * (number > 1)) not in taken)


def _amounts(run: Scenario, result: Any, before: dict[str, Any]) -> dict[str, Any]:
    if run.kind == "training":
        return {
            "tokens": st.text_input("Tokens in one run", tokens_text(run.tokens or 10**9), 40),
            "runs": st.number_input("Runs", 1, 10_000, before.get("runs", 1)),
        }
    least = before.get("min_tokens_per_second")
    return {
        "concurrent_users": st.number_input(
            "Concurrent users", 1, 10**7, before.get("concurrent_users", min(10**7, run.batch * result.replicas))
        ),
        "min_tokens_per_second": st.number_input(
            "Least tokens/s for each", 0.0, 1e6, least and float(least), placeholder="any"
        )
        or None,
    }


def _dates(draft: Draft, before: dict[str, Any], others: list[str]) -> dict[str, Any]:
    return {
        "earliest": st.text_input("Earliest", before.get("earliest", ""), 40, placeholder=date_text(draft.plan.start)),
        "deadline": st.text_input("Deadline", before.get("deadline", ""), 40, placeholder="none"),
        "priority": st.number_input("Priority", -1000, 1000, before.get("priority", 0), help="Higher goes first."),
        "after": st.multiselect("After", others, before.get("after"), placeholder="nothing"),
    }
