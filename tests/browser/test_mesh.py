"""A split run's pictures in Chromium."""

import pytest
from playwright.sync_api import expect

import calc

pytestmark = [pytest.mark.browser, pytest.mark.slow]
RUN = {"model": "llama-3.1-8b", "framework": "megatron", "gpus": 32, "tensor_parallel": 2, "pipeline_parallel": 4}


def test_the_mesh_the_stages_and_the_schedule_unfold(page, dashboard):
    page.goto(f"{dashboard}/?{'&'.join(f'{name}={value}' for name, value in RUN.items())}&grad_accum=8")
    expect(page.get_by_role("heading", name=calc.estimate(RUN | {"grad_accum": 8}).headline)).to_be_visible()
    expect(page.locator(".js-plotly-plot")).to_have_count(4)
    page.get_by_text("Many GPUs: the mesh and its pipeline").click()
    expect(page.get_by_text("data 4 x pipeline 4 x tensor 2")).to_be_visible()
    expect(page.get_by_text("The gaps are the bubble")).to_be_visible()
    expect(page.locator(".js-plotly-plot")).to_have_count(7)
