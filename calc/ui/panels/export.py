"""The Export tab: a launch config, and the lines to change in the user's own files."""

from typing import Any

import streamlit as st

from calc.configs.edits import changes_for
from calc.configs.exports import FORMATS, export
from calc.scenario import Scenario
from calc.ui.panels.importing import imported
from calc.ui.state import View, control
from calc.ui.text import escaped, show_list, show_warning


def render(view: View, result: Any) -> None:
    if result is None:
        st.caption("There is nothing to export until the error above is mended.")
        return
    show_changes(view, result.scenario)
    names = [name for name, form in FORMATS.items() if view.kind in form.kinds]
    key = f"{view.kind}.export"
    chosen = st.session_state.get(f"{key}.chosen", names[0])

    def choose(name: str) -> None:
        st.session_state[f"{key}.chosen"] = name

    control(st.segmented_control, "Format", key, chosen, choose, options=names, required=True)
    exported = export(chosen, result.scenario)
    for note in exported.notes:
        if "can't express" in note:
            show_warning(note)
        else:
            st.caption(escaped(note))
    st.download_button(
        f"Download {escaped(exported.file_name)}",
        exported.text,
        exported.file_name,
        on_click="ignore",
        icon=":material/download:",
    )
    st.code(exported.text, exported.language, wrap_lines=True)


def show_changes(view: View, scenario: Scenario) -> None:
    reading = imported(view)
    changes = changes_for(reading, scenario) if reading else None
    if changes and (changes.edits or changes.notes):
        with st.container(border=True):
            st.markdown("**To get this run from your own files**")
            if changes.edits:
                st.code(changes.diff, "diff", wrap_lines=True)
            show_list(changes.notes)
