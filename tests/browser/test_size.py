import pytest
from playwright.sync_api import expect

from tests.serving.discussions import add_discussions
from tests.support.browser import choose, enter, streamlit_server
from tests.support.hub import MockHub

pytestmark = pytest.mark.browser


@pytest.mark.slow
def test_tables_treemap_and_the_way_to_training(page, dashboard):
    page.goto(f"{dashboard}/size")
    expect(page.get_by_text("8.03B parameters: 14.96 GiB in 16 bits")).to_be_visible()
    expect(page.get_by_role("cell", name="13.98 GiB")).to_be_visible()
    expect(page.locator(".treemap").get_by_text("gate_proj")).to_be_visible()
    choose(page, "Architecture preset", "GPT-2 small")
    expect(page.get_by_text("124M parameters")).to_be_visible()
    page.wait_for_url("**/size?model=gpt2")
    page.get_by_role("button", name="QLoRA estimate").click()
    page.wait_for_url("**method=qlora**")
    expect(page.get_by_test_id("stAlert").first).to_contain_text("Fits")


def test_the_library_can_be_chosen(page, dashboard):
    page.goto(f'{dashboard}/size?model={{"model_type":"gpt2"}}&library=timm')
    expect(page.get_by_test_id("stAlert")).to_contain_text("not a timm model")
    page.get_by_text("transformers", exact=True).click()
    expect(page.get_by_text("124M parameters")).to_be_visible()
    assert "library=transformers" in page.url


@pytest.mark.slow
def test_it_fits_a_phone(page, dashboard):
    page.set_viewport_size({"width": 400, "height": 900})
    page.goto(f"{dashboard}/size")
    expect(page.get_by_text("Share on the Hub")).to_be_visible()
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")


@pytest.mark.slow
def test_sharing_posts_on_a_click_with_the_visitors_token(page):
    hosted = {"HF_TOKEN": "hf_writer", "VRAMPLAN_LEND_TOKEN": "1", "HF_HUB_OFFLINE": "0"}
    with MockHub() as hub, streamlit_server(HF_ENDPOINT=hub.url, **hosted) as (url, _):
        posts = add_discussions(hub, "openai-community/gpt2")
        page.goto(f"{url}/size?model=gpt2")
        expect(page.get_by_text("Share on the Hub")).to_be_visible()
        assert not hub.requests
        page.get_by_text("Share on the Hub").click()
        expect(page.get_by_text("Memory needed by this model (124,439,808 parameters)")).to_be_visible()
        button = page.get_by_role("button", name="Post in my name")
        expect(button).to_be_disabled()
        enter(page, "Your Hub token (it must be able to write)", "hf_writer")
        expect(button).to_be_enabled()
        assert not posts
        button.click()
        link = page.get_by_role("link", name="Open the discussion")
        expect(link).to_have_attribute("href", f"{hub.url}/openai-community/gpt2/discussions/1")
        assert "hf_writer" not in page.url
        page.reload()
        page.get_by_text("Share on the Hub").click()
        expect(page.get_by_text("is already there")).to_be_visible()
        assert len(posts) == 1 and "474.70 MiB" in posts[0]["description"]
