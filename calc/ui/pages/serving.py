"""Serving: will it fit, how many users does it hold, how fast is it, and what does a token cost?"""

from functools import partial

import streamlit as st

from calc.scenario import MEASURED_FIELDS
from calc.serving import wording
from calc.serving.result import InferenceResult
from calc.ui.answer import Draw, Metric, Page, show_headline, show_page
from calc.ui.serving import cache, controls, memory, traffic
from calc.ui.state.view import View
from calc.ui.state.workspace import Workspace
from calc.ui.text import escaped, show_list, show_table
from calc.units import format_bytes, format_count, format_seconds, format_usd


def render(workspace: Workspace) -> None:
    show_page(workspace.views["serving"], Page(controls.sidebar, _verdict, _metrics, _tabs, _remedies))


def _tabs(view: View, result: InferenceResult | None) -> dict[str, Draw]:
    tabs: dict[str, Draw] = {"Memory": memory.render}
    if not (result and result.job.is_encoder):
        tabs["KV cache"] = partial(cache.render, view.choices)
    if view.value("input_tokens"):
        return {"Traffic": traffic.render, **tabs, "Workings": _workings}
    return tabs | {"Speed and cost": _speed, "Workings": _workings}


def _verdict(view: View, result: InferenceResult) -> None:
    st.caption(escaped(wording.summary(result)))
    show_headline(view, result, tone=wording.tone(result))


def _remedies(view: View, result: InferenceResult) -> None:
    if longest := result.longest_context:
        st.button(f"Use a context of {longest:,}", on_click=view.apply, kwargs={"context": longest})
    if (split := result.fewest_gpus) and not result.job.gpu.is_alone:
        changes = split.to_dict() | dict.fromkeys(("gpus", "nodes", *MEASURED_FIELDS))
        st.button(f"Use {split.gpus} GPU{'s' * (split.gpus > 1)}", on_click=view.apply, kwargs=changes)
    if layers := result.fewest_cpu_expert_layers:
        st.button(f"Keep {layers} layers' experts in RAM", on_click=view.apply, kwargs={"cpu_expert_layers": layers})
    if result.scenario.input_tokens and not (result.traffic and result.traffic.meets_targets):
        st.button("Find the cheapest deployment", on_click=view.choices.update, kwargs={"tab": "Make it fit"})


def _metrics(result: InferenceResult) -> list[Metric]:
    if result.traffic:
        return traffic.metrics(result, result.traffic)
    scenario, parts = result.scenario, result.breakdown
    split = scenario.tensor_parallel * scenario.pipeline_parallel
    share = f", on one of {split} GPUs" * (split > 1)
    metrics = [
        (
            "Weights",
            format_bytes(parts["weights"]),
            f"{format_count(result.parameters)} parameters{share}",
            "On the fullest GPU.",
        ),
        (
            "KV cache",
            format_bytes(parts["kv_cache"]),
            f"for {result.job.sequences:,} x {scenario.context:,} tokens{share}",
            f"For {wording.cache_remark(result)}. One sequence holds {format_bytes(result.kv_bytes_per_sequence)}.",
        ),
        (
            "Users that fit",
            *wording.users_that_fit(result),
            "Sequences at once on one replica, each with a full context.",
        ),
    ]
    if wording.runs(result):
        timed = (
            ("First token", result.first_token_seconds, format_seconds, "For one user whose prompt fills the context."),
            ("Tokens a second", result.decode_tokens_per_second, wording.format_rate, "For one user alone."),
            (
                "Per million tokens",
                result.usd_per_million_tokens,
                format_usd,
                "Generated tokens, with the whole batch.",
            ),
        )
        metrics += [
            (label, format(value.expected), wording.format_range(value, format), about)
            for label, value, format, about in timed
            if value
        ]
    return metrics


def _speed(result: InferenceResult) -> None:
    if not wording.runs(result):
        st.caption("It doesn't run as it is, so it has no speed. Choose one of the changes above, or see Make it fit.")
        return
    show_table(wording.speed_rows(result), wording.SPEED_HEADER)
    gpu, price = result.job.gpu, result.scenario.usd_per_gpu_hour
    basis = gpu.price_note if price == gpu.usd_per_hour else "your price"
    st.caption(escaped(f"For one replica, at {format_usd(price)} for a GPU-hour ({basis}). {wording.TIMING_NOTE}"))


def _workings(result: InferenceResult) -> None:
    st.markdown("**The fullest GPU**")
    show_table(wording.memory_rows(result), wording.MEMORY_HEADER)
    st.markdown("**What was assumed**")
    show_list(result.notes)
