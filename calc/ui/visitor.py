"""Who is looking at the page: a stranger, unless whoever started the app says otherwise."""

import os

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from calc.access import Access, add_fallback, set_access

TOKEN_KEY = "hub_token"
_STRANGER = Access(owner=False, machine_token=False)


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("1", "true", "yes")


def _visitor() -> Access | None:
    if get_script_run_ctx(suppress_warning=True) is None:
        return _STRANGER if st.runtime.exists() else None
    owner = _is_on("VRAMPLAN_TRUST_VISITORS")
    return Access(owner, owner or _is_on("VRAMPLAN_LEND_TOKEN"), st.session_state.get(TOKEN_KEY) or None)


def admit() -> None:
    """Work that this run hands to another thread, with its context, then runs as this visitor too."""
    set_access(_visitor() or _STRANGER)


add_fallback(_visitor)
