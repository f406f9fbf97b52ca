"""The Compare tab, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

import calc
from calc.fleet.files import pack
from tests.support.browser import enter

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def row(page, label):
    return page.get_by_role("row").filter(has=page.get_by_role("cell", name=label, exact=True)).get_by_role("cell")


def test_pins_stand_side_by_side_and_survive_a_reload(page, dashboard):
    page.goto(f"{dashboard}/?model=gpt2-large")
    pin = page.get_by_role("button", name="Pin to compare")
    pin.dblclick()
    expect(page.get_by_text("1 of 6 pinned")).to_be_visible()
    enter(page, "Microbatch size", 8)
    expect(page.get_by_role("columnheader", name="Now").first).to_be_visible()
    pin.click()
    expect(page.get_by_text("2 of 6 pinned")).to_be_visible()
    page.reload()
    expect(row(page, "Microbatch size")).to_have_text(["Microbatch size", "1", "8"])
    expect(row(page, "Sequence length")).to_have_count(0)
    expect(page.locator(".js-plotly-plot .barlayer .point").first).to_be_visible()
    traces = page.evaluate("document.querySelector('.js-plotly-plot').data.filter(t => t.type == 'bar').map(t => t.y)")
    expected = [calc.estimate({"model": "gpt2-large", "micro_batch": size}).device_bytes.expected for size in (1, 8)]
    assert [sum(parts) * 2**30 for parts in zip(*traces, strict=True)] == pytest.approx(expected, rel=0.001)

    page.get_by_role("button", name="Open A").click()
    expect(page.get_by_label("Microbatch size", exact=True).and_(page.locator("input:visible"))).to_have_value("1")
    page.get_by_role("button", name="Remove B").click()
    expect(page.get_by_text("1 of 6 pinned")).to_be_visible()


def test_six_is_the_most_and_a_bad_pin_or_link_is_named(page, dashboard):
    pins = [{"kind": "inference", "model": "llama-3.1-8b", "batch": batch} for batch in range(2, 8)]
    pins[5]["model"] = "./config.json"
    page.goto(f"{dashboard}/serving?tab=Compare&compare={pack(json.dumps(pins))}")
    expect(row(page, "Verdict")).to_have_count(7)
    expect(page.get_by_text("reads no local paths")).to_be_visible()
    expect(page.get_by_role("button", name="6 of 6 pinned")).to_be_disabled()
    page.goto(f"{dashboard}/serving?tab=Compare&compare=cut")
    expect(page.get_by_text("link is damaged")).to_be_visible()
