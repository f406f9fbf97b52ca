"""The plan's settings, its what-ifs, and its files."""

from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Any

import streamlit as st

from calc.access import acting_as, current_access
from calc.errors import InputError
from calc.hardware import all_gpus
from calc.planning.fleet import sheets, what_if
from calc.planning.fleet.dates import YEARS, AmbiguousDateError, DateOrder, opening
from calc.planning.fleet.defaults import settled, trimmed
from calc.planning.fleet.files import example_plan, read_plan, to_yaml
from calc.planning.fleet.format import Plan
from calc.planning.fleet.remarks import OBJECTIVES
from calc.planning.fleet.report import html_report
from calc.planning.fleet.schedule import Schedule
from calc.ui.planning.draft import Draft
from calc.ui.state import control
from calc.ui.text import escaped

_SHEETS = ("csv", "tsv", "txt", "xlsx")
_PENDING = "plan.sheet with ambiguous dates"
_DAYS = {"min_value": date(YEARS[0], 1, 1), "max_value": date(YEARS[-1], 12, 31), "format": "YYYY-MM-DD"}


def settings(draft: Draft) -> None:
    plan = draft.plan

    def setting(widget: Any, label: str, name: str, value: Any, **options: Any) -> None:
        control(widget, label, f"plan.{name}", value, lambda new: draft.set(**{name: new}), **options)

    goals = {"options": list(OBJECTIVES), "format_func": lambda goal: OBJECTIVES[goal].capitalize(), "required": True}
    setting(st.segmented_control, "After deadlines, aim for", "objective", plan.objective, **goals)
    with st.expander("Dates, budget and risks"):
        setting(st.date_input, "Start", "start", opening(plan.start).date(), **_DAYS)
        end = opening(plan.last_day).date()
        setting(st.date_input, "End", "end", end, help="A service with no deadline is billed up to here.", **_DAYS)
        setting(st.number_input, "Budget ($)", "budget_usd", plan.budget_usd, min_value=0.0, step=1000.0, format="%.0f")
        factor = {"min_value": 0.01, "max_value": 100.0, "step": 0.05, "help": "Multiplies every job's duration."}
        setting(st.number_input, "Time factor", "time_factor", float(plan.time_factor), **factor)
        setting(st.checkbox, "Allow tight fits", "allow_tight", plan.allow_tight, help="They may run out of memory.")
        setting(st.checkbox, "Run late rather than leave out", "allow_late", plan.allow_late)


def try_change(draft: Draft, change: Callable[[Plan], Plan]) -> None:
    """The plan as it was becomes the baseline, unless one is pinned."""
    try:
        changed = change(draft.plan)
    except InputError as error:
        draft.messages = [str(error)]
        return
    draft.baseline = draft.baseline or draft.plan
    draft.replace(changed)


def what_ifs(draft: Draft) -> None:
    def button(label: str, change: Callable[[Plan], Plan], possible: object = True) -> None:
        st.button(label, on_click=try_change, args=(draft, change), disabled=not possible or bool(draft.faults))

    st.subheader("What if")
    with st.container(horizontal=True):
        button("Double the users", what_if.with_double_the_users, any(w.is_service for w in draft.plan.workloads))
        button("Jobs 25% slower", what_if.with_slower_jobs)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        pool = st.selectbox("Pool", [pool.name for pool in draft.plan.fleet], key="plan.what_if.pool")
        button("Add a node", lambda plan: what_if.with_one_more_node(plan, st.session_state["plan.what_if.pool"]), pool)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        gpus = list(all_gpus())
        st.selectbox("Its new GPU", gpus, gpus.index("b200"), lambda gpu: all_gpus()[gpu].name, key="plan.what_if.gpu")
        button("Swap GPU", _swapped, pool)
    with st.container(horizontal=True):
        if draft.baseline:
            st.button("Back to baseline", on_click=_restore, args=(draft,))
            st.button("Unpin", on_click=setattr, args=(draft, "baseline", None))
        else:
            st.button("Pin as baseline", on_click=lambda: setattr(draft, "baseline", draft.plan))


def _swapped(plan: Plan) -> Plan:
    return what_if.with_gpu(plan, st.session_state["plan.what_if.pool"], st.session_state["plan.what_if.gpu"])


def _restore(draft: Draft) -> None:
    draft.replace(draft.baseline or draft.plan)
    draft.baseline = None


def downloads(draft: Draft, schedule: Schedule | None, baseline: Schedule | None) -> None:
    plan, access = draft.plan, current_access()

    def download(label: str, name: str, make: Callable[[], Any], **options: Any) -> None:
        def content() -> Any:  # made on the click, in another thread
            with acting_as(access):
                return make()

        st.download_button(label, content, name, on_click="ignore", icon=":material/download:", **options)

    with st.container(horizontal=True):
        download("Report", "plan.html", lambda: schedule and html_report(schedule, baseline), disabled=not schedule)
        download("Save YAML", "plan.yaml", lambda: to_yaml(settled(plan)))
        download("CSV", "workloads.csv", partial(sheets.to_csv, plan.workloads), help="The workloads.")
        download("xlsx", "workloads.xlsx", partial(sheets.to_xlsx, plan.workloads), help="The workloads.")


def loading(draft: Draft) -> None:
    key = f"plan.upload.{st.session_state.setdefault('plan.uploads', 0)}"
    st.file_uploader(
        "Load a plan, or workloads from a sheet",
        ["yaml", "yml", "json", *_SHEETS],
        key=key,
        max_upload_size=1,
        on_change=_uploaded,
        args=(draft, key),
        help="A sheet replaces the workloads and keeps the fleet. Undo brings them back.",
    )
    with st.container(horizontal=True):
        st.button("Undo", on_click=draft.undo, disabled=not draft.earlier)
        st.button("Start empty", on_click=lambda: draft.replace(Plan(fleet=draft.plan.fleet)), help="Keeps the fleet.")
        st.button("Example", on_click=lambda: draft.replace(example_plan()))


def _uploaded(draft: Draft, key: str) -> None:
    if file := st.session_state[key]:
        st.session_state["plan.uploads"] += 1  # an empty uploader, so that the same file can be sent again
        _load(draft, file.getvalue(), file.name)


def _load(draft: Draft, content: bytes, name: str, order: DateOrder | None = None) -> None:
    st.session_state.pop(_PENDING, None)
    try:
        if name.lower().endswith(_SHEETS):
            imported = sheets.read_workloads(content, name, order)
            draft.replace(draft.plan.changed(workloads=imported.workloads))
            draft.messages = list(imported.warnings[:10])
        else:
            draft.replace(trimmed(read_plan(content, name)))
    except AmbiguousDateError as error:
        st.session_state[_PENDING] = content, name, str(error).partition(" Write it")[0]
    except InputError as error:
        draft.messages = [f"{error} The plan was left as it was."]


def date_question(draft: Draft) -> None:
    if _PENDING not in st.session_state:
        return
    content, name, question = st.session_state[_PENDING]
    st.info(escaped(f"{question} Which comes first in this sheet?"), icon=":material/help:")
    with st.container(horizontal=True):
        st.button("Day first", on_click=_load, args=(draft, content, name, "day-first"))
        st.button("Month first", on_click=_load, args=(draft, content, name, "month-first"))
        st.button("Cancel", on_click=st.session_state.pop, args=(_PENDING, None))
