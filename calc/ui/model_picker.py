"""Picks a model: a preset, a Hub id or URL, a config.json, or typed dimensions."""

from functools import partial
from typing import Any

import streamlit as st

from calc.access import current_access
from calc.errors import InputError
from calc.models.dimensions import BLOCKS, DIMENSIONS
from calc.models.presets import all_presets, find_preset
from calc.models.screening import screened
from calc.models.source import parse_config
from calc.ui.state import View, control
from calc.ui.text import escaped, show_error
from calc.ui.visitor import TOKEN_KEY

PRESET, HUB, FILE, TYPED = SOURCES = ("Preset", "Hub", "File", "Typed")
_STARTING_DIMENSIONS = {"layers": 32, "heads": 32, "head_size": 128}


def _source_of(model: Any) -> str:
    if isinstance(model, dict):
        return FILE if "model_type" in model else TYPED
    return PRESET if find_preset(str(model)) else HUB


def model_picker(view: View) -> None:
    model = view.value("model")
    # A source that was chosen holds until the model changes; from then on the model tells.
    chosen, chosen_for = st.session_state.get("model.source.chosen", (None, None))
    source = chosen if chosen and chosen_for == model else _source_of(model)

    def choose(new: str) -> None:
        if new == TYPED and _source_of(model) != TYPED:
            view.set(model=dict(_STARTING_DIMENSIONS))
        st.session_state["model.source.chosen"] = new, view.value("model")

    control(
        st.segmented_control, "Model", "model.source", source, choose, options=SOURCES, required=True, width="stretch"
    )
    {PRESET: _preset, HUB: _hub, FILE: _file, TYPED: _dimensions}[source](view, model)


def _preset(view: View, model: Any) -> None:
    presets = all_presets()
    preset = find_preset(model) if isinstance(model, str) else None
    control(
        st.selectbox,
        "Architecture preset",
        "model.preset",
        preset.id if preset else None,
        lambda new: view.set(model=new or model),
        options=list(presets),
        format_func=lambda id: presets[id].title,
    )


def _hub(view: View, model: Any) -> None:
    def enter(text: str) -> None:
        view.set(model=text.strip() or model)
        st.session_state["model.source.chosen"] = HUB, view.value("model")

    is_own = isinstance(model, str) and model not in all_presets()
    label = "Hub id, URL or local path" if current_access().owner else "Hub id or URL"
    about = "Only the config is fetched: no weights, and no code."
    control(st.text_input, label, "model.hub", model if is_own else "", enter, placeholder="Qwen/Qwen3-8B", help=about)
    token_field("Hub token (for gated models)", "model.token")


def token_field(label: str, key: str) -> None:
    """The token stays in this session's memory. It is in no URL, cache or export."""
    control(
        st.text_input,
        label,
        key,
        st.session_state.get(TOKEN_KEY, ""),
        lambda token: st.session_state.update({TOKEN_KEY: token}),
        type="password",
        autocomplete="off",
        help="Sent to the Hub only, and forgotten when you close the page.",
    )


def _file(view: View, model: Any) -> None:
    def load() -> None:
        st.session_state["model.file.error"] = None
        if upload := st.session_state["model.file"]:
            try:
                published = parse_config(upload.getvalue(), upload.name)
                # The key stays, emptied, so that a model that needs remote code still gets that message.
                view.set(model=screened(published) | ({"auto_map": {}} if "auto_map" in published else {}))
            except InputError as error:
                st.session_state["model.file.error"] = error

    st.file_uploader("A model's config.json", type="json", key="model.file", on_change=load, max_upload_size=1)
    if error := st.session_state.get("model.file.error"):
        show_error(error)
    if _source_of(model) == FILE:
        st.caption(escaped(f"Using a {str(model['model_type'])[:40]} config."))


def _dimensions(view: View, model: dict[str, Any]) -> None:
    def enter(name: str, text: str) -> None:
        view.set(model={key: value for key, value in (model | {name: text.strip()}).items() if value != ""})

    block = model.get("block") if model.get("block") in BLOCKS else BLOCKS[0]
    about = "llama: gated FFN and rotary positions. gpt2: plain FFN and learned positions."
    control(st.selectbox, "Block", "model.block", block, partial(enter, "block"), options=BLOCKS, help=about)
    columns = st.columns(2)
    for index, (name, label) in enumerate(DIMENSIONS.items()):
        with columns[index % 2]:
            hint = "such as 175e9" if name == "parameters" else "auto"
            typed = str(model.get(name, ""))
            control(st.text_input, label, f"model.{name}", typed, partial(enter, name), placeholder=hint, max_chars=40)
