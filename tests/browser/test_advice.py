import pytest
from playwright.sync_api import expect

from tests.configs.helpers import SAMPLES

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def verdict(page):
    return page.get_by_test_id("stAlert").first


def test_from_a_file_that_fails_to_lines_that_fit(dashboard, page):
    page.goto(f"{dashboard}/?model=gpt2&gpu=rtx-4090&tab=Import")
    page.get_by_test_id("stMain").locator("input[type=file]").set_input_files(SAMPLES / "axolotl.yml")
    expect(verdict(page)).to_contain_text("Does not fit")
    page.get_by_role("tab", name="Make it fit").click()
    expect(page.get_by_text("What each single change saves")).to_be_visible()
    expect(page.get_by_test_id("stPlotlyChart")).to_have_count(2)
    page.get_by_role("button", name="Apply 1", exact=True).click()
    expect(verdict(page)).to_contain_text("Fits")
    expect(page.get_by_test_id("stCode")).to_contain_text("--- axolotl.yml")


def test_when_nothing_fits_allowing_more_finds_a_way(dashboard, page):
    page.goto(f"{dashboard}/?model=llama-3.1-8b&gpu=rtx-4090&host_ram_gib=32&tab=Make+it+fit")
    expect(page.get_by_text("Nothing tried fits. The closest")).to_be_visible()
    page.get_by_test_id("stMain").get_by_text("QLoRA", exact=True).click()
    expect(page.get_by_text("none leaves the result alone")).to_be_visible()
    page.get_by_role("button", name="Apply 1", exact=True).click()
    page.wait_for_url(lambda url: "method=qlora" in url)
    expect(verdict(page)).to_contain_text("Fits")


def test_serving_is_advised_too(dashboard, page):
    page.goto(f"{dashboard}/serving?model=llama-3.1-70b&batch=16&tab=Make+it+fit")
    page.get_by_role("button", name="Apply 1", exact=True).click()
    expect(verdict(page)).to_contain_text("Fits")
