"""Model size: the weights in each dtype, and what training them with Adam takes."""

import re
from collections import Counter

import streamlit as st

from calc.errors import InputError
from calc.inference.size_result import (
    QUANTISED_HEADER,
    SIZE_HEADER,
    STAGE_HEADER,
    SizeResult,
    format_size,
    quantised_rows,
    size_rows,
    stage_rows,
)
from calc.inference.sizing import LIBRARIES, size
from calc.models.inventory import Inventory
from calc.scenario import Scenario
from calc.ui import charts
from calc.ui.model_picker import model_picker
from calc.ui.navigation import open_scenario
from calc.ui.sharing import share_on_the_hub
from calc.ui.state import View, control
from calc.ui.text import chart_text, escaped, show_error, show_list, show_table
from calc.units import format_count

START = {"model": "llama-3.1-8b"}
_TREEMAP_LEVELS = 3


def render() -> None:
    view = View.open("training", START, name="size")
    view.given = {"model": view.given["model"]}
    with st.sidebar:
        model_picker(view)
        library = _library()
    view.publish(None)
    try:
        with st.spinner("Building the model without its weights. The first new one takes longer, while PyTorch loads."):
            result = size(view.given["model"], library)
    except InputError as error:
        show_error(error)
        return
    _heading(result)
    _tables(result)
    _links(view, result)
    st.markdown("**Where the parameters are**")
    _treemap(result._inventory)
    st.markdown("**What quantised weights really take**")
    with st.container(horizontal=True, wrap=False):  # on a phone it scrolls, and the page doesn't
        show_table(quantised_rows(result), QUANTISED_HEADER)
    share_on_the_hub(result)


def _library() -> str:
    linked = st.query_params.get("library", st.session_state.get("size.library"))
    library = linked if linked in LIBRARIES else "auto"
    about = "auto tells by the model's config. With timm, the Hub box also takes an architecture such as resnet50."
    control(
        st.radio,
        "Library",
        "size.library",
        library,
        lambda new: st.query_params.update(library=new),
        options=LIBRARIES,
        help=about,
    )
    return library


def _heading(result: SizeResult) -> None:
    half = result.dtypes["fp16"]
    st.caption(escaped(f"{result.model}: {result.architecture}, in {result.library}"))
    st.info(
        f"#### {format_count(result.parameters)} parameters: {format_size(half.total_bytes)} in 16 bits, "
        f"and {format_size(half.training_bytes)} to train with Adam",
        icon=":material/straighten:",
    )


def _tables(result: SizeResult) -> None:
    tables = {"The whole model": result.dtypes, "As accelerate counts it": result.accelerate}
    for column, (title, table) in zip(st.columns(2, gap="large"), tables.items(), strict=True):
        if table:
            with column:
                st.markdown(f"**{title}**")
                show_table(size_rows(table), SIZE_HEADER)
                st.caption("Training with Adam, by stage")
                header, *stages = zip(("Stage", *STAGE_HEADER[1:]), *stage_rows(table), strict=True)
                show_table(stages, header)
    show_list(result.notes)


def _links(view: View, result: SizeResult) -> None:
    if result._training is None:
        return
    model = view.given["model"]
    targets = {"Full training estimate": result._training, "QLoRA estimate": Scenario(model=model, method="qlora")}
    if result._inventory.task in ("causal", "seq2seq"):
        targets["Serving estimate"] = Scenario(model=model, kind="inference")
    with st.container(horizontal=True):
        for label, scenario in targets.items():
            if st.button(label, icon=":material/arrow_forward:"):
                open_scenario(scenario)


def _treemap(inventory: Inventory) -> None:
    """A module that repeats through the blocks is one tile."""
    paths = [(tuple(tensor.name.removeprefix("model.").split(".")), tensor, 1) for tensor in inventory.outside]
    for stack in inventory.stacks:
        title = f"{len(stack.order)} x {stack.path.removeprefix('model.')}"
        for kind, count in Counter(stack.order).items():
            paths += [((title, *tensor.name.split(".")), tensor, count) for tensor in stack.kinds[kind]]
    tiles: Counter[tuple[str, ...]] = Counter()
    for path, tensor, count in paths:
        named = [part for part in path if not re.fullmatch(r"\d+|weight|bias", part)][:_TREEMAP_LEVELS] or [path[-1]]
        for level in range(len(named)):
            tiles[tuple(named[: level + 1])] += count * tensor.elements * (tensor.role != "buffer")
    tiles = +tiles
    numbers = {path: str(number) for number, path in enumerate(tiles)}
    tile = {
        "type": "treemap",
        "ids": list(numbers.values()),
        "parents": [numbers.get(path[:-1], "") for path in tiles],
        "labels": [chart_text(path[-1]) for path in tiles],
        "values": list(tiles.values()),
        "text": [format_count(count) for count in tiles.values()],
        "branchvalues": "total",
        "hovertemplate": "%{label}: %{text} parameters, %{percentRoot:.1%}<extra></extra>",
    }
    layout = {"treemapcolorway": list(charts.PALETTE), "margin": dict.fromkeys("lrtb", 0)}
    charts.show_chart([tile], layout, key="treemap", alt="Parameters by module", height=380)
