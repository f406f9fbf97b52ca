"""The dashboard's pages, for the top bar and for links between them."""

from collections.abc import Callable
from typing import Any

import streamlit as st

# By the module in `calc.ui.pages`: the title and the icon. The first is the home page.
PAGES = {
    "training": ("Training", "model_training"),
    "serving": ("Serving", "dns"),
    "size": ("Model size", "straighten"),
    "plan": ("Team plan", "calendar_month"),
    "accuracy": ("Accuracy", "fact_check"),
}


def page(name: str, draw: Callable[[], None] = lambda: None) -> Any:
    """Streamlit knows a page by its address, so a link to one needs no `draw`."""
    title, icon = PAGES[name]
    return st.Page(draw, title=title, icon=f":material/{icon}:", url_path=name, default=name == "training")
