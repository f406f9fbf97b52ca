"""Page set-up, and the course of a run: read the URL, write it, and draw the page."""

import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

import streamlit as st

from calc.errors import InputError
from calc.ui.crowd import count_this_run
from calc.ui.page_list import PAGES, page
from calc.ui.state.session import read_address, write_address
from calc.ui.text import TRACING, show_error, show_warning
from calc.ui.visitor import admit

# The answer on the first screen and level with its icon, nine metrics in a row, and our name above the sidebar.
_STYLE = """<style>
.stMainBlockContainer { padding: 4.5rem min(3rem, 4vw) 3rem }
.stAlert h4 { padding: 0 0 1rem; line-height: 1.1 }
[data-testid=stSidebarHeader]::before { content: "vramplan"; font-size: 1.4rem; font-weight: 700 }
.st-key-actions { min-height: 2rem }
.st-key-metrics { column-gap: 0.8rem }
.st-key-metrics [data-testid=stMetricValue] { font-size: 1.5rem }
.st-key-metrics [data-testid=stMetricLabel] p, .st-key-metrics [data-testid=stMetricDelta] p { font-size: 0.8rem }
.st-key-browser_script, :has(> .st-key-browser_script) { display: none }
</style>"""
_SCRIPT = f"<script>{Path(__file__).with_name('browser.js').read_text(encoding='utf-8')}</script>"


def _load(name: str) -> ModuleType:
    """While a page's code is first imported, a blank chart has the browser fetch Plotly, which takes as long."""
    module, slot = f"calc.ui.pages.{name}", st.empty()
    if module not in sys.modules:
        slot.plotly_chart({"data": [{}], "layout": {"height": 10, "template": {}}}, config={"staticPlot": True})
        import_module(module)
        slot.empty()
    return import_module(module)


def _render(name: str) -> None:
    module = _load(name)
    with st.container():  # one slot, however many warnings, so that the page keeps its place
        with st.spinner(TRACING):
            workspace = read_address(name)
            if workspace.destination not in (None, name):
                # With other parameters, Streamlit would first put them in a history entry of the page that is left.
                st.switch_page(page(workspace.destination), query_params=st.query_params.to_dict())
            no_room = write_address(workspace, name)
        for message in (*workspace.messages, *no_room):
            show_warning(message)
    try:
        module.render(workspace)
    except InputError as error:
        show_error(error)
    workspace.messages = []


def run_app() -> None:
    st.set_page_config(page_title="vramplan", page_icon=":material/memory:", layout="wide", initial_sidebar_state=340)
    st.html(_STYLE)
    st.container(key="browser_script").html(_SCRIPT, unsafe_allow_javascript=True)
    admit()
    count_this_run()
    st.navigation([page(name, partial(_render, name)) for name in PAGES], position="top").run()
