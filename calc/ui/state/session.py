"""The workspace's owner: the session holds it, and only here is the URL read or written."""

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from calc.ui.state import link
from calc.ui.state.workspace import PAGE_OF_KIND, Workspace

_WORKSPACE, _FIRST_LINK, _WRITER = "workspace", "first link", "link writer"


def current_workspace() -> Workspace:
    return st.session_state[_WORKSPACE]


def read_address(page: str) -> Workspace:
    """The URL counts when the session starts, and after Back or Forward.

    At other times it can't be trusted: the top bar empties it, and a quick second click still sends the one before.
    """
    address, run = st.query_params.to_dict(), get_script_run_ctx()
    if _WORKSPACE not in st.session_state:
        # Kept first, since a click can cut this run short while a plan's models are read.
        first = st.session_state.setdefault(_FIRST_LINK, (address, page))
        st.session_state[_WORKSPACE] = link.read(*first)
    elif run and run.is_history_navigation:
        link.revisit(current_workspace(), address, page)
    return current_workspace()


def write_address(workspace: Workspace, page: str) -> list[str]:
    """Gives a sentence for each thing that the URL has no room for."""
    workspace.page, workspace.destination = page, None
    if page in PAGE_OF_KIND.values():
        workspace.views[page].resolve()
    wanted, no_room = st.session_state.setdefault(_WRITER, link.LinkWriter()).write(workspace, page)
    if wanted != st.query_params.to_dict():
        st.query_params.from_dict(wanted)
    return no_room
