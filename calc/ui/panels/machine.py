"""The This machine panel, which only the machine's owner gets."""

from typing import Any

import streamlit as st

from calc.hardware.machine import gpu_rows, this_machine
from calc.ui.state.view import View
from calc.ui.text import escaped, show_table
from calc.units import format_bytes


def render(view: View, result: Any) -> None:
    machine = this_machine()
    st.metric(
        "System RAM",
        format_bytes(machine.ram_total_bytes),
        f"{format_bytes(machine.ram_available_bytes)} available",
        "off",
        delta_arrow="off",
    )
    if rows := gpu_rows(machine):
        show_table([list(row.values()) for row in rows], list(rows[0]))
    for note in machine.notes:
        st.caption(escaped(note))
    filled = ", ".join(machine.scenario)
    st.button(
        "Plan for this machine",
        on_click=view.apply,
        kwargs=machine.scenario,
        type="primary",
        help=escaped(f"Sets {filled}."),
    )
