"""What a notebook shows of each result."""

import re

import pytest

import calc
from calc.units import format_bytes

SERVED = {"kind": "inference", "model": "llama-3.1-8b", "gpu": "l4"}
RESULTS = {
    "training": lambda: calc.estimate({"model": "gpt2"}),
    "serving": lambda: calc.estimate(SERVED),
    "advice": lambda: calc.advise(SERVED | {"batch": 64}),
    "sweep": lambda: calc.sweep(SERVED, batch="1,64"),
    "size": lambda: calc.size("gpt2"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_a_table_and_a_chart_with_no_script(name):
    shown = RESULTS[name]()._repr_html_()
    assert "<table>" in shown and 'role="img"' in shown and "<script" not in shown


def test_the_bar_is_drawn_to_the_cards_scale():
    result = calc.estimate(SERVED)
    shown = result._repr_html_()
    weights = float(re.search(r'title="Weights"[^>]*width:([\d.]+)%', shown)[1])
    limit = float(re.search(r"left:([\d.]+)%", shown)[1])
    assert weights / limit == pytest.approx(result.breakdown["weights"] / 2**30 / 22.03, rel=0.001)
    assert format_bytes(result.breakdown["weights"]) in shown


def test_a_users_text_stays_text():
    shown = calc.sweep({"model": "gpt2"}, model=["gpt2", "<img src=x>"])._repr_html_()
    assert "&lt;img src=x&gt;" in shown and "<img" not in shown
