"""The Import tab: uploaded or pasted configs fill the sidebar, with an account of how they were read."""

from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from calc.configs.documents import MAX_BYTES, Document
from calc.configs.findings import Missing, shown
from calc.configs.reading import MAX_FILES, Reading, open_content, read_documents
from calc.errors import InputError
from calc.scenario import field_specs
from calc.ui.navigation import PAGE_OF_KIND, page
from calc.ui.state import View, control
from calc.ui.text import escaped, show_error, show_table

_KEY = "import"
_PASTED = "pasted text"
_HARDWARE = ("gpu", "host_ram_gib", "usd_per_gpu_hour")  # the sidebar's, unless a file states them
_EITHER_KIND = ("nested", "config")
_MOST_ROWS = 200


@dataclass
class _Import:
    """Kept outside the widgets, whose values Streamlit drops when their tab closes."""

    uploads: list[tuple[str, bytes]] = field(default_factory=list)
    pasted: str = ""
    answers: dict[str, Any] = field(default_factory=dict)
    questions: list[Missing] = field(default_factory=list)
    reading: Reading | None = None
    error: InputError | None = None
    uncapped_gpu: Any = None  # as the sidebar had it, before a file's max_memory
    uploader: int = 0  # a new number empties the widget
    moves_page: bool = False


def _state() -> _Import:
    return st.session_state.setdefault(_KEY, _Import())


def imported(view: View) -> Reading | None:
    """The user's files, while the page still shows their model."""
    reading = _state().reading
    same_kind = reading and reading.scenario.get("kind", "training") == view.kind
    return reading if reading and same_kind and reading.scenario["model"] == view.value("model") else None


def render(view: View, result: Any) -> None:
    state = _state()
    if state.moves_page:
        _open_other_page(state)
    uploads, pasted = st.columns(2)
    with uploads:
        st.file_uploader(
            "Config files",
            accept_multiple_files=True,
            key=f"{_KEY}.files.{state.uploader}",
            on_change=_upload,
            args=(view,),
            max_upload_size=MAX_BYTES // 2**20,
            help="DeepSpeed, accelerate, Trainer, TRL, Axolotl, LLaMA-Factory, torchtune, peft, vLLM, a model's "
            "config.json, a scenario, or your own YAML. Where two disagree, the later one wins.",
        )
        with st.container(horizontal=True):
            for index, (name, _) in enumerate(state.uploads):
                st.button(
                    escaped(name),
                    f"{_KEY}.remove.{index}",
                    "Remove this file",
                    _remove,
                    (view, index),
                    icon=":material/close:",
                )
    with pasted:
        label = "Or paste a config, a command or a script"
        control(st.text_area, label, f"{_KEY}.text", state.pasted, lambda text: _paste(view, text), height=140)
    if state.error:
        show_error(state.error)
    if state.reading and (state.uploads or state.pasted.strip()):
        _ask(view, state)
        _account(view, state.reading)


def _upload(view: View) -> None:
    state = _state()
    new = [
        (file.name[:100], file.getvalue()[: MAX_BYTES + 1])
        for file in st.session_state[f"{_KEY}.files.{state.uploader}"]
    ]
    state.uploads = list(dict([*state.uploads, *new]).items())[: MAX_FILES + 1]  # one over, so that it is refused
    state.uploader += 1
    _read(view)


def _remove(view: View, index: int) -> None:
    del _state().uploads[index : index + 1]
    _read(view)


def _paste(view: View, text: str) -> None:
    _state().pasted = text[: MAX_BYTES + 1]
    _read(view)


def _answer(view: View, name: str, text: str) -> None:
    _state().answers[name] = text
    _read(view)


def _read(view: View) -> None:
    """A file that can't be read leaves the sidebar as it was."""
    state = _state()
    state.error = None
    contents: list[tuple[str, bytes | str]] = [
        *state.uploads,
        *([(_PASTED, state.pasted)] * bool(state.pasted.strip())),
    ]
    if not contents:
        state.reading, state.answers, view.warnings = None, {}, []
        return
    try:
        state.reading = _reading(view, state, [open_content(content, name) for name, content in contents])
    except InputError as error:
        state.error = error
        return
    if state.reading.scenario.get("kind", "training") != view.kind:
        state.moves_page = True
    elif all(file.format == "config" for file in state.reading.files):
        view.set(model=state.reading.scenario["model"])
    else:
        view.replace(state.reading.scenario, _warnings(state))


def _reading(view: View, state: _Import, documents: list[Document]) -> Reading:
    alone = read_documents(documents)
    kind = {"kind": view.kind} if all(file.format in _EITHER_KIND for file in alone.files) else {}
    state.questions = read_documents(documents, kind).missing
    asked, stated = {item.field for item in state.questions}, {item.field for item in alone.stated}
    if not state.reading or view.value("gpu") != state.reading.scenario.get("gpu"):
        state.uncapped_gpu = view.given.get("gpu")
    sidebar = {name: view.given.get(name) for name in (*_HARDWARE, "model")} | {"gpu": state.uncapped_gpu}
    kept = {name: value for name, value in sidebar.items() if name not in stated and value is not None}
    answers = {name: text for name, text in state.answers.items() if name in asked and text.strip()}
    return read_documents(documents, kind | kept | answers)


def _warnings(state: _Import) -> list[str]:
    assert state.reading is not None
    sentences = [item.sentence for item in state.reading.ignored] + [item.sentence for item in state.reading.conflicts]
    if unanswered := [item.field for item in state.questions if not state.answers.get(item.field, "").strip()]:
        sentences.append(f"The files don't give {', '.join(unanswered)}. Check the sidebar, or answer under Import.")
    return sentences


def _open_other_page(state: _Import) -> None:
    assert state.reading is not None
    state.moves_page = False
    kind = state.reading.scenario.get("kind", "training")
    View.open(kind, state.reading.scenario).replace(state.reading.scenario, _warnings(state))
    st.switch_page(page(PAGE_OF_KIND[kind]), query_params={"tab": "Import"})


def _ask(view: View, state: _Import) -> None:
    if state.questions:
        st.markdown("**What the files leave open**")
    for item in state.questions:
        control(
            st.text_input,
            escaped(item.question),
            f"{_KEY}.answer.{item.field}",
            state.answers.get(item.field, ""),
            lambda text, name=item.field: _answer(view, name, text),  # type: ignore[misc]
            placeholder=f"{field_specs()[item.field].label}: {shown(view.value(item.field))} for now",
            max_chars=300,
        )


def _account(view: View, reading: Reading) -> None:
    st.caption(escaped("Read in this order: " + ", ".join(f"{file.name} ({file.format})" for file in reading.files)))
    if any("offload: all" in item.reason for item in reading.ignored) and view.value("offload") != "all":
        st.button("Train with offload: all", on_click=view.set, kwargs={"offload": "all"}, type="primary")
    for title, (header, rows) in reading.tables.items():
        st.markdown(f"**{title}**")
        show_table(rows[:_MOST_ROWS], header)
