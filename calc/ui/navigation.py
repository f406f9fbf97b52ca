"""Page set-up, and the ways from one page to another."""

import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import streamlit as st

from calc.errors import InputError
from calc.fields import as_text
from calc.scenario import Scenario
from calc.ui.text import show_error
from calc.ui.visitor import admit

# By module: the title and the icon. The first is the home page.
PAGES = {
    "training": ("Training", "model_training"),
    "serving": ("Serving", "dns"),
    "size": ("Model size", "straighten"),
    "plan": ("Team plan", "calendar_month"),
    "accuracy": ("Accuracy", "fact_check"),
}
# The answer on the first screen, level with its icon, and our name in the sidebar's empty corner.
_STYLE = """<style>
.stMainBlockContainer { padding: 4.5rem min(3rem, 4vw) 3rem }
.stAlert h4 { padding: 0 0 1rem; line-height: 1.1 }
[data-testid=stSidebarHeader]::before { content: "vramplan"; font-size: 1.4rem; font-weight: 700 }
</style>"""
PAGE_OF_KIND = {"training": "training", "inference": "serving"}


def _load(name: str) -> ModuleType:
    """While a page's code is first imported, a blank chart has the browser fetch Plotly, which takes as long."""
    module, slot = f"calc.ui.pages.{name}", st.empty()
    if module not in sys.modules:
        slot.plotly_chart({"data": [{}], "layout": {"height": 10, "template": {}}}, config={"staticPlot": True})
        import_module(module)
        slot.empty()
    return import_module(module)


def _render(name: str) -> None:
    try:
        _load(name).render()
    except InputError as error:
        show_error(error)


def page(name: str) -> Any:
    title, icon = PAGES[name]
    return st.Page(
        partial(_render, name), title=title, icon=f":material/{icon}:", url_path=name, default=name == "training"
    )


def run_app() -> None:
    st.set_page_config(page_title="vramplan", page_icon=":material/memory:", layout="wide", initial_sidebar_state=340)
    st.html(_STYLE)
    admit()
    st.navigation([page(name) for name in PAGES], position="top").run()


def parameters_of(fields: Mapping[str, Any]) -> dict[str, str]:
    return {name: as_text(value) for name, value in fields.items()}


def open_scenario(scenario: Scenario) -> None:
    """Go to the scenario's page, in this session. Call it from the page's body, not from a callback."""
    st.switch_page(page(PAGE_OF_KIND[scenario.kind]), query_params=parameters_of(scenario.to_dict()))
