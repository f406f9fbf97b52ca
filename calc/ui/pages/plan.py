"""Team plan: what runs where and when, what misses its date, what it costs, and what to rent or buy."""

import streamlit as st

from calc.access import current_access
from calc.fleet.format import Plan
from calc.fleet.mix import schedule_with_mix
from calc.fleet.schedule import Schedule
from calc.store import digest
from calc.ui.planning import sidebar, summary, tabs
from calc.ui.planning.showing import with_progress
from calc.ui.state.workspace import Workspace
from calc.ui.text import show_warning

_KEPT_SCHEDULES = 3


def render(workspace: Workspace) -> None:
    draft = workspace.draft
    with st.sidebar:
        sidebar.settings(draft)
        sidebar.what_ifs(draft)
        st.subheader("Files")
        downloads = st.container()
        sidebar.loading(draft)
    with st.container():  # one slot, so that the tables keep their place and their focus
        for message in draft.messages:
            show_warning(message)
        sidebar.date_question(draft)
        if draft.faults:
            show_warning(f"{' '.join(draft.faults.values())} Until that is mended, this is the last valid plan.")
        schedule = _schedule(draft.plan)
        baseline = _schedule(draft.baseline) if schedule and draft.baseline else None
        if schedule:
            summary.render(draft, schedule, baseline)
    with downloads:
        sidebar.downloads(draft, schedule, baseline)
    with st.container():
        tabs.render(workspace, schedule, baseline)


def _schedule(plan: Plan) -> Schedule | None:
    """The session keeps its last few, so that a click that changes no plan costs nothing."""
    token = digest(current_access().token)
    kept: list[tuple[str, Schedule]] = st.session_state.setdefault("plan.schedules", [])
    known = next((schedule for key, schedule in kept if key == token and schedule.plan == plan), None)
    about = "Planning. A new model is traced first, which takes some seconds."
    schedule = with_progress(lambda progress: known or schedule_with_mix(plan, progress), about)
    if schedule and schedule.lasting:
        kept[:] = [*(entry for entry in kept if entry[1] is not schedule), (token, schedule)][-_KEPT_SCHEDULES:]
    return schedule
