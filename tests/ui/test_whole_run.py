"""What the training page shows of the run's phases, its allocator and its doubts."""

import pytest

import calc
from tests.ui.support import Visit


def test_the_timeline_runs_from_loading_to_saving_with_reserved_above_allocated():
    visit = Visit(model="gpt2-large", saves="weights")
    chart = visit.chart("timeline")
    *parts, reserved = chart["data"]
    allocated = [sum(heights) for heights in zip(*(part["y"] for part in parts), strict=True)]
    result = calc.estimate({"model": "gpt2-large"})
    assert max(allocated) == pytest.approx(result.peak_allocated_bytes / 2**30, abs=0.01)
    assert max(reserved["y"]) == pytest.approx(result.peak_reserved_bytes / 2**30, abs=0.01)
    assert all(above >= below - 0.01 for above, below in zip(reserved["y"], allocated, strict=True))
    sections = [text.partition("<")[0] for text in chart["layout"]["xaxis"]["ticktext"]]
    assert sections == ["loading", "first step", "steady step", "saving"]


def test_the_default_result_has_no_warning_to_skip():
    visit = Visit()
    assert not visit.app.warning and "Never checked" not in visit.text()


def test_the_largest_tensors_are_listed():
    visit = Visit(
        sections=["The largest tensors at the peak"], model="llama-3.1-8b", method="lora", micro_batch=2, seq_len=4096
    )
    assert visit.row("logits, 2 x 4,096 x 128,256, fp32") == ["3", "11.7 GiB"]


def test_fragmentation_is_said_and_its_holes_are_drawn():
    fields = {"model": "gpt2-large", "micro_batch": 8}
    tensors = calc.estimate(fields).memory.fit.hopeful_bytes
    visit = Visit(**fields, gpu={"base": "a100", "memory_gib": tensors / 2**30 + 0.01})
    assert "The cause is fragmentation" in visit.text("warning")
    segments, holes = visit.chart("holes")["data"]
    lengths = dict(zip(segments["y"], segments["x"], strict=True))
    ends = zip(holes["y"], holes["base"], holes["x"], strict=True)
    assert holes["x"] and all(start + size <= lengths[segment] + 1e-9 for segment, start, size in ends)


@pytest.mark.parametrize("page", ["training", "serving"])
def test_what_is_not_modelled_travels_with_the_link(page):
    visit = Visit(page, model="gpt2-large", unmodelled="teacher_model").reloaded()
    assert not visit.app.success and "Can't tell" in visit.text("warning")
