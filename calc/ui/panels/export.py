"""The Export panel: a launch config, and the lines to change in the user's own files."""

from typing import Any
from urllib.parse import urlencode

import streamlit as st

from calc.configs.edits import changes_for
from calc.configs.exports import FORMATS, export
from calc.configs.exports.jobs import other_job
from calc.configs.tools.splits import DEGREES
from calc.job.frameworks import FRAMEWORKS
from calc.scenario import Scenario
from calc.serving.engines import ENGINES
from calc.ui.binding import choice
from calc.ui.state.imports import imported
from calc.ui.state.view import View
from calc.ui.text import escaped, show_list, show_warning


def render(view: View, result: Any) -> None:
    if result is None:
        st.caption("There is nothing to export until the error above is mended.")
        return
    show_changes(view, result.scenario)
    names = _formats_for(result.scenario)
    usual = next(name for name in names if view.kind == "inference" or not other_job(name, result.scenario))
    chosen = choice(view.choices, st.segmented_control, "Format", "export", usual, options=names, required=True)
    exported = export(chosen, result.scenario, imported(view))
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
    if st.context.url:
        about = "The address bar also holds your other pages, your pins and your plan. This link holds none of them."
        alone = f"{st.context.url}?{urlencode(view.stated())}"
        st.link_button("Link to this scenario alone", alone, help=about, icon=":material/link:")


def _formats_for(run: Scenario) -> list[str]:
    """Those that can express the run."""
    if run.kind == "inference":
        engine = ENGINES[run.engine]
        return [engine.program if engine.is_server else "vllm", "scenario"]
    if FRAMEWORKS[run.framework].has_own_model:
        return [run.framework, "scenario"]
    if any(getattr(run, name) > 1 for name in DEGREES):
        return ["accelerate", "scenario"]
    return [name for name, form in FORMATS.items() if "training" in form.kinds and name not in FRAMEWORKS]


def show_changes(view: View, scenario: Scenario) -> None:
    reading = imported(view)
    changes = changes_for(reading, scenario) if reading else None
    if changes and (changes.edits or changes.notes):
        with st.container(border=True):
            st.markdown("**To get this run from your own files**")
            if changes.edits:
                st.code(changes.diff, "diff", wrap_lines=True)
            show_list(changes.notes)
