"""The Buy or rent tab: the cheapest mix, each pool's break-even, and the prices that they come from."""

from typing import Any

import streamlit as st

from calc.errors import InputError
from calc.fleet.format import Plan
from calc.fleet.schedule import Mix, Schedule
from calc.report.plan import buy_or_rent, tables
from calc.ui.planning import editors
from calc.ui.planning.showing import draw, show_figures, with_progress
from calc.ui.planning.sidebar import try_change
from calc.ui.state.draft import Draft
from calc.ui.text import escaped

_NO_PRICE = (
    "To compare buying with renting, give an owned pool its purchase price and its years above. "
    "For GPUs that you only think of buying, add a pool with 0 nodes."
)


def render(draft: Draft, schedule: Schedule) -> None:
    """The mix takes a search, so it is drawn last, into the place that was kept for it."""
    with st.container(key="prices"):
        editors.fleet(draft, "prices")
    answer = st.container()
    with st.container():
        _break_evens(schedule)
        show_figures(tables.pool_table(schedule), "pools")
    with answer:
        if not buy_or_rent.bought(schedule):
            st.info(_NO_PRICE, icon=":material/info:")
        elif mix := with_progress(schedule.find_mix, "Looking for the cheapest mix of owned and rented nodes."):
            _mix(draft, schedule, mix)


def _mix(draft: Draft, schedule: Schedule, mix: Mix) -> None:
    def applied(plan: Plan) -> Plan:
        """The very click may have left a cell, and so changed the plan that the mix was for."""
        if plan not in (schedule.plan, mix.plan):
            raise InputError("The plan has changed since that mix was found, so it was not applied.")
        return mix.plan

    is_new = mix.plan != schedule.plan
    with st.container(border=True):
        st.markdown(f"**{escaped(mix.headline)}**")
        st.caption(escaped(" ".join(buy_or_rent.caveats(schedule, mix))))
        if is_new:
            about = "The fleet as it is becomes the baseline."
            options: dict[str, Any] = {"type": "primary", "help": about, "disabled": bool(draft.faults)}
            st.button("Apply this mix", "plan.mix", on_click=try_change, args=(draft, applied), **options)
            left, right = st.columns(2)
            with left:
                draw(buy_or_rent.bills(schedule, mix), "bills", "The bill now and with the cheapest mix, by its parts")
            with right:
                show_figures(buy_or_rent.mix_table(schedule, mix), "mix")


def _break_evens(schedule: Schedule) -> None:
    bought = buy_or_rent.bought(schedule)
    for first in range(0, len(bought), 2):
        for number, column in zip(range(first, len(bought)), st.columns(2), strict=False):
            pool, use = bought[number]
            with column:
                st.markdown(escaped(buy_or_rent.break_even(schedule.plan, pool, use)))
                about = "What one node costs at each utilisation, owned and rented"
                draw(buy_or_rent.crossing(schedule, pool, use), f"crossing.{number}", about)
