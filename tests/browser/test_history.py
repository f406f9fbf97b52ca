"""Back, Forward, double clicks and old links, in Chromium."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

import calc
from calc.fleet.files import pack, read_plan, unpack
from tests.fleet.plans import job, plan_of
from tests.release import cases
from tests.support.browser import choose, link_of, open_page, press, until
from tests.training.support import SMALL
from tests.ui.support import lost_from

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def path_of(page):
    return page.evaluate("location.pathname")


def test_back_to_the_plan_keeps_an_update_and_further_back_says_what_it_undoes(page, dashboard, do):
    def plan():
        return read_plan(unpack(link_of(page)["plan"]), "the link")

    do(page.goto, f"{dashboard}/plan?tab=Placements&plan={pack(json.dumps(plan_of(job('tune'))))}")
    do(press, page, "Jobs 25% slower")
    do(press, page, "Open workload")
    page.get_by_label("Team", exact=True).fill("moved")
    press(page, "Update tune")
    expect(page.get_by_text("'tune' is updated.")).to_be_visible()
    while path_of(page) != "/plan":
        do(page.go_back)
    assert plan().workloads[0].team == "moved"
    do(page.go_back)
    expect(page.get_by_text("brought the plan as it was then")).to_be_visible()
    assert plan().time_factor == 1
    do(press, page, "Undo")
    assert (plan().time_factor, plan().workloads[0].team) == (1.25, "moved")


def test_one_back_returns_from_the_top_bar_to_a_shared_comparison(page, dashboard, do):
    pins = pack(json.dumps([{"model": "gpt2-large", "micro_batch": 2}]))
    do(page.goto, f"{dashboard}/?model=llama-3.2-1b&micro_batch=3&tab=Compare&compare={pins}")
    do(open_page, page, "Serving")
    do(page.go_back)
    assert (path_of(page), link_of(page)["model"], link_of(page)["micro_batch"]) == ("/", "llama-3.2-1b", "3")
    expect(page.get_by_text("1 of 6 pinned")).to_be_visible()


def test_back_from_an_estimate_shows_the_same_model_size(page, dashboard, do):
    do(page.goto, f"{dashboard}/size?model=gpt2")
    do(choose, page, "Architecture preset", "GPT-2 large")
    do(page.get_by_role("button", name="Serving estimate").click)
    do(page.go_back)
    assert (path_of(page), link_of(page)["model"]) == ("/size", "gpt2-large")
    do(page.go_forward)
    assert (path_of(page), link_of(page)["model"]) == ("/serving", "gpt2-large")


class SlowLine:
    """Between the page and its server. While `held` is a list, the server's answers wait there."""

    def __init__(self, page):
        self.held, self.runs_ended = None, 0
        page.route_web_socket("**/stream", self._connect)

    def _connect(self, socket):
        self._socket = socket
        socket.connect_to_server().on_message(self._answer)

    def _answer(self, frame):
        kind = ForwardMsg.FromString(frame).WhichOneof("type")
        self.runs_ended += kind == "script_finished"
        (self._socket.send if self.held is None or kind == "file_urls_response" else self.held.append)(frame)

    def release(self):
        held, self.held = self.held, None
        for frame in held:
            self._socket.send(frame)


def test_clicks_that_come_before_the_redraw_apply_one_option(page, dashboard):
    """They send the old URL, and the old value of each control that the first click has changed."""
    fields = {"kind": "inference", "model": "llama-3.1-8b", "batch": 128}
    first = next(option for option in calc.advise(fields).options if option.changes)
    line = SlowLine(page)
    page.goto(f"{dashboard}/serving?model=llama-3.1-8b&batch=128&tab=Make+it+fit")
    page.wait_for_url("**kind=inference**")
    expect(page.get_by_text("What each single change saves")).to_be_visible()
    until(page, lambda: line.runs_ended == 1, "the first run")
    line.held = []
    for clicks, label in enumerate(("Apply 1", "Apply 1", "Apply 2"), 1):
        page.get_by_role("button", name=label, exact=True).dispatch_event("click")
        until(page, lambda clicks=clicks: line.runs_ended == 1 + clicks, "the click's run")
    line.release()
    page.get_by_role("tab", name="Workings").click()
    expect(page.get_by_text("Room for caches")).to_be_visible()
    assert first.result.headline in page.get_by_test_id("stAlert").first.inner_text()
    linked = {name: text for name, text in link_of(page).items() if name != "tab"}
    assert calc.estimate(linked).scenario == first.result.scenario


def test_a_click_that_comes_before_the_redraw_does_not_upload_again(page, dashboard):
    line = SlowLine(page)
    page.goto(f"{dashboard}/?tab=Workings")
    until(page, lambda: line.runs_ended == 1, "the first run")
    page.get_by_role("radio", name="File").click()
    until(page, lambda: line.runs_ended == 2, "the uploader")
    line.held = []
    upload = {"name": "config.json", "mimeType": "application/json", "buffer": json.dumps(SMALL["llama"]).encode()}
    page.get_by_test_id("stSidebar").locator("input[type=file]").set_input_files(upload)
    until(page, lambda: line.runs_ended == 3, "the upload's run")
    for runs, source in enumerate(("Typed", "Hub"), 4):
        page.get_by_role("radio", name=source).click()
        until(page, lambda runs=runs: line.runs_ended == runs, "the click's run")
    line.release()
    expect(page.get_by_label("Hub id or URL", exact=True).and_(page.locator("input"))).to_be_visible()
    assert "model_type" not in link_of(page)["model"]


def test_a_second_click_that_comes_after_the_redraw_presses_nothing(page, dashboard, do):
    do(page.goto, f"{dashboard}/plan?tab=Placements&plan={pack(json.dumps(plan_of(job('tune'))))}")
    do(press, page, "Jobs 25% slower")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    do(page.get_by_role("tab", name="Assumptions").click)
    assert read_plan(unpack(link_of(page)["plan"]), "the link").time_factor == 1.25


@pytest.mark.parametrize(
    ("release", "name", "old"), [case for case in cases("links") if {"compare", "baseline"} & case.values[2].keys()]
)
def test_a_released_link_with_packed_parts_opens_whole(page, dashboard, do, release, name, old):
    """The page writes its own link from what it read, so that link shows what arrived."""
    do(page.goto, dashboard + old["url"])
    expect(page.get_by_test_id("stAlert").first).to_be_visible()
    expect(page.get_by_test_id("stAlert").filter(has_text="link")).to_have_count(0)
    assert lost_from(dict(parse_qsl(urlsplit(old["url"]).query)), link_of(page)) == []
    if "tab" in old:
        expect(page.get_by_role("tab", name=old["tab"])).to_have_attribute("aria-selected", "true")
        expect(page.get_by_text(f"{len(old['compare'])} of 6 pinned")).to_be_visible()
    if "baseline" in old:
        expect(page.get_by_role("button", name="Back to baseline")).to_be_visible()
