"""The Diagnose panel: an out-of-memory log, alone or beside the page's scenario."""

from functools import partial
from typing import Any

import streamlit as st

from calc.diagnosis import diagnose
from calc.diagnosis.log import MAX_CHARACTERS
from calc.diagnosis.result import Diagnosis
from calc.report.diagnosis import notes, observed_table, remedies
from calc.search.changes import describe
from calc.store import digest
from calc.ui.binding import choice, control
from calc.ui.blocks import show_blocks
from calc.ui.state import imports
from calc.ui.state.session import current_workspace
from calc.ui.state.view import View
from calc.ui.state.workspace import Workspace
from calc.ui.text import escaped, show_error


def render(view: View, result: Any) -> None:
    workspace = current_workspace()
    logs, configs = st.columns(2)
    with logs:
        label, keep = "Paste the error, with the traceback above it", partial(_keep_log, workspace)
        control(st.text_area, label, "diagnose.log", workspace.log, keep, height=160)
    with configs:
        label, paste = "And its config, command or script, if you have it", partial(_paste, workspace, view)
        control(st.text_area, label, f"{view.kind}.diagnose.config", view.files.pasted, paste, height=160)
    if view.files.error:
        show_error(view.files.error)
    if not workspace.log.strip():
        st.caption("It reads PyTorch, vLLM, SGLang, llama.cpp, Ollama and NCCL, and a kill by the host.")
        return
    diagnosis = diagnose(workspace.log)
    # The scenario that the page starts with is not the user's run.
    is_edited = view.given != view.start
    compares = choice(view.choices, st.toggle, "The sidebar describes this run", "diagnose.compare", is_edited)
    if compares and result is not None and not view.files.error:
        diagnosis = _compared(view, workspace.log)
    _show(view, diagnosis)
    st.caption("No link holds the log, which may hold secrets. A reload forgets it.")


def _keep_log(workspace: Workspace, text: str) -> None:
    workspace.log = text[-MAX_CHARACTERS - 1 :]


def _paste(workspace: Workspace, view: View, text: str) -> None:
    """A config of the other kind opens its own page, and the log goes along."""
    imports.paste(workspace, view, text)
    choices = workspace.choices[workspace.destination] if workspace.destination else view.choices
    choices.update({"action": "Diagnose", "diagnose.compare": bool(text.strip())})


def _compared(view: View, log: str) -> Diagnosis:
    """The last one is kept, since it holds a search."""
    scenario, slot = view.scenario(), f"{view.kind}.diagnosis"
    key = digest(scenario.to_dict(), log)
    if st.session_state.get(slot, (None,))[0] != key:
        with st.spinner("Finding the allocation, and searching for fixes."):
            st.session_state[slot] = key, diagnose(log, scenario)
    return st.session_state[slot][1]


def _show(view: View, diagnosis: Diagnosis) -> None:
    st.info(f"**{escaped(diagnosis.headline)}**", icon=":material/troubleshoot:")
    if diagnosis.machine:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption("The verdict at the top is for the sidebar's machine, which is not the log's.", width="content")
            st.button("Use the log's machine", on_click=view.apply, kwargs=diagnosis.machine)
    advice, figures = st.columns((3, 2))
    with advice:
        show_blocks(remedies(diagnosis))
        # The sidebar then describes the mended run, and no longer the one that failed.
        stop_comparing = partial(view.choices.update, {"diagnose.compare": False})
        for changes in diagnosis.fixes:
            applying = view.applying("diagnose", diagnosis.machine | changes, stop_comparing)
            st.button(escaped(f"Apply {describe(changes)}"), **applying)
        show_blocks(notes(diagnosis), titled=False)
    with figures:
        show_blocks(observed_table(diagnosis))
