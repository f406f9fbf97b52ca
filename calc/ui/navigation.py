"""What every page has: the style, the browser's script, the visitor and the top bar."""

import sys
from functools import partial
from pathlib import Path

import streamlit as st

from calc.ui.crowd import count_this_run
from calc.ui.page_list import PAGES, page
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


def _render(name: str) -> None:
    """While the library is first imported, a blank chart has the browser fetch Plotly, which takes as long."""
    slot = st.empty()
    is_first = "calc.ui.page_run" not in sys.modules
    if is_first:
        slot.plotly_chart({"data": [{}], "layout": {"height": 10, "template": {}}}, config={"staticPlot": True})
    from calc.ui.page_run import run_page

    if is_first:
        slot.empty()
    run_page(name)


def run_app() -> None:
    st.set_page_config(page_title="vramplan", page_icon=":material/memory:", layout="wide", initial_sidebar_state=340)
    st.html(_STYLE)
    st.container(key="browser_script").html(_SCRIPT, unsafe_allow_javascript=True)
    admit()
    count_this_run()
    st.navigation([page(name, partial(_render, name)) for name in PAGES], position="top").run()
