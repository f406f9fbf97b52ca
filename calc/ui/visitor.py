"""Who is looking at the page: a stranger, unless their browser has the launch's secret or the host trusts everyone."""

import os

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from calc.access import Access, Visitor, add_fallback, set_access
from calc.ui.launch import secret

TOKEN_KEY = "hub_token"  # kept apart from the workspace, which links are written from
_VISITOR_KEY = "visitor"
_STRANGER = Access(owner=False, machine_token=False)


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("1", "true", "yes")


def _is_owner() -> bool:
    if secret.current:
        return secret.current.is_shown_by(st.context.cookies, st.context.headers)
    return _is_on("VRAMPLAN_TRUST_VISITORS")


def _access() -> Access:
    owner = _is_owner()
    token, visitor = st.session_state.get(TOKEN_KEY) or None, st.session_state.setdefault(_VISITOR_KEY, Visitor())
    return Access(owner, owner or _is_on("VRAMPLAN_LEND_TOKEN"), token, visitor)


def _outside_a_run() -> Access | None:
    """For a widget's callback, whose edit must finish even if a later run starts."""
    if get_script_run_ctx(suppress_warning=True) is None:
        return _STRANGER if st.runtime.exists() else None
    # Asked once, since Streamlit ends an overtaken thread at its next look at the session.
    access = _access()
    set_access(access)
    return access


def admit() -> None:
    """Work that this run hands to another thread, with its context, then runs as this visitor too.

    Traces that the visitor's earlier runs still wait for are dropped.
    """
    access = _access()
    set_access(access.for_new_request(st.session_state[_VISITOR_KEY]))
    if secret.current and not access.owner:
        st.sidebar.caption("To use this machine's files and Hub login, open the link that `vramplan app` printed.")


add_fallback(_outside_a_run)
