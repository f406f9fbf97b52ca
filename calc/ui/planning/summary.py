"""What stays above the tabs: the answer, its figures, and what was left out."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

import streamlit as st

from calc.fleet import tables, what_if
from calc.fleet.remarks import proof
from calc.fleet.schedule import Addition, Schedule
from calc.ui.planning.showing import show_rows
from calc.ui.planning.sidebar import try_change
from calc.ui.state.draft import Draft
from calc.ui.text import escaped, show_list, show_verdict, show_warning
from calc.units import format_seconds

_MOST_CARDS, _MOST_WARNINGS = 2, 3  # more would push the tabs off the first screen


def render(draft: Draft, schedule: Schedule, baseline: Schedule | None) -> None:
    show_verdict("tight" if schedule._missed else "fits", schedule.headline)
    for warning in schedule._warnings[:_MOST_WARNINGS]:
        show_warning(warning)
    if more := schedule._warnings[_MOST_WARNINGS:]:
        with st.expander(f"More warnings ({len(more):,})"):
            show_list(more)
    with st.container(horizontal=True, gap="medium"):
        _metrics(schedule, baseline or schedule)
    st.caption(proof(schedule) + " Changes are against the baseline." * bool(baseline))
    _left_out(draft, schedule)


def _metrics(now: Schedule, before: Schedule) -> None:
    money, whole = now._plan.money, "{:,.0f}".format

    def metric(
        label: str, value: str, change: float, written: Callable[[float], str], more_is_good: bool = False
    ) -> None:
        delta = f"{'+' if change > 0 else '-'}{written(abs(change))}" if abs(change) >= 0.005 else None
        st.metric(label, value, delta, "normal" if more_is_good else "inverse", width="content")

    metric(
        "On time", f"{_on_time(now):,} of {len(now._plan.workloads):,}", _on_time(now) - _on_time(before), whole, True
    )
    metric("Total cost", money(now.usd), now.usd - before.usd, money)
    metric("Of which rented", money(now.cloud_usd), now.cloud_usd - before.cloud_usd, money)
    if now.idle_usd or before.idle_usd:
        metric("Of which idle", money(now.idle_usd), now.idle_usd - before.idle_usd, money)
    metric("GPU-hours", whole(_hours(now)), _hours(now) - _hours(before), whole)
    later = 0.0
    if now.finish and before.finish:
        later = (datetime.fromisoformat(now.finish) - datetime.fromisoformat(before.finish)).total_seconds()
    metric("Last job ends", tables.until(now.finish)[:10] if now.finish else "none", later, format_seconds)


def _on_time(schedule: Schedule) -> int:
    return sum(not placement.late for placement in schedule.placements)


def _hours(schedule: Schedule) -> float:
    return sum(schedule.gpu_hours_by_team.values())


def _left_out(draft: Draft, schedule: Schedule) -> None:
    def offer(label: str, key: str, additions: tuple[Addition, ...]) -> None:
        change = partial(what_if.with_additions, additions=additions)
        st.button(label, f"plan.addition.{key}", on_click=try_change, args=(draft, change), disabled=bool(draft.faults))

    for number, entry in enumerate(schedule.unplaced[:_MOST_CARDS]):
        with st.container(border=True, horizontal=True, wrap=False, vertical_alignment="center"):
            text = f"**Left out: {escaped(entry.workload)}.** {escaped(entry.reason)} {escaped(entry.remedy)}"
            st.markdown(text, width="stretch")
            if entry.addition:
                offer("Try it", str(number), (entry.addition,))
    if len(schedule.unplaced) > _MOST_CARDS:
        with st.expander(f"All {len(schedule.unplaced):,} that are left out"):
            show_rows(tables.unplaced_rows(schedule))
    if together := tables.all_additions(schedule):
        with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
            st.markdown(escaped(together), width="stretch")
            offer("Try them all", "all", schedule.additions)
