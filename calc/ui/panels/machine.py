"""The This machine panel, which only the machine's owner gets."""

from typing import Any

import streamlit as st

from calc.hardware.machine import this_machine
from calc.report.machine import machine_blocks
from calc.ui.blocks import show_blocks
from calc.ui.state.view import View
from calc.ui.text import escaped


def render(view: View, result: Any) -> None:
    machine = this_machine()
    show_blocks(*machine_blocks(machine), titled=False)
    filled = ", ".join(machine.scenario)
    st.button(
        "Plan for this machine",
        on_click=view.apply,
        kwargs=machine.scenario,
        type="primary",
        help=escaped(f"Sets {filled}."),
    )
