"""`vramplan app` on loopback trusts the browser that has opened its link, and no other."""

import json
import os
import subprocess
import sys
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, build_opener

import pytest
from playwright.sync_api import expect

from calc.ui.launch.secret import LaunchSecret
from tests.support import ROOT
from tests.support.browser import free_port, printed_link, serving, until
from tests.support.hub import MockHub

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def hub():
    with MockHub() as server:
        yield server


@pytest.fixture(scope="module")
def launch(browser, hub, tmp_path_factory):
    """The app's address, the link that it printed, and the file to which its stand-in browser writes its own."""
    port, opener = free_port(), tmp_path_factory.mktemp("launch") / "browser"
    opener.write_text('#!/bin/sh\necho "$1" >"$0.draft"; mv "$0.draft" "$0.link"')
    opener.chmod(0o700)
    command = [sys.executable, "-c", "import calc.cli; calc.cli.main()", "app", f"--port={port}"]
    variables = os.environ | {"BROWSER": str(opener), "HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_owner"}
    variables |= {"HF_HUB_OFFLINE": "0", "VRAMPLAN_TRUST_VISITORS": ""}
    server = serving([*command, "--server.headless=false"], port, cwd=ROOT, env=variables, stdout=subprocess.PIPE)
    with server as (url, process):
        yield url, printed_link(process), opener.with_suffix(".link")


def expect_owner(page, is_owner):
    expect(page.get_by_role("button", name="Diagnose an error")).to_be_visible()
    expect(page.get_by_role("button", name="Export")).to_be_visible()
    expect(page.get_by_role("button", name="This machine")).to_have_count(int(is_owner))


@pytest.mark.slow
def test_the_link_on_the_browsers_command_line_works_once(launch, page):
    _, link, opened = launch
    until(page, opened.exists, "the browser to be opened")
    ticket = opened.read_text().strip()
    admitted = []
    for _ in range(2):
        build_opener(cookies := HTTPCookieProcessor()).open(ticket).close()
        admitted.append(any(cookie.name.startswith("vramplan") for cookie in cookies.cookiejar))
    assert admitted == [True, False] and ticket != link


@pytest.mark.slow
def test_trust_survives_a_reload_and_a_new_tab_and_is_in_nothing_shared(launch, page, browser):
    url, link, _ = launch
    page.goto(f"{link}&gpu=rtx-4090&tab=Export")
    expect_owner(page, True)
    alone = page.get_by_role("link", name="Link to this scenario alone").get_attribute("href")
    with page.expect_download() as download:
        page.get_by_test_id("stDownloadButton").get_by_role("button").click()
    shared = [page.url, alone, page.content(), download.value.path().read_text(), page.evaluate("document.cookie")]
    (cookie,) = [own for own in page.context.cookies() if own["name"].startswith("vramplan")]
    assert "gpu=rtx-4090" in page.url
    assert not any(secret in text for secret in (link.partition("=")[2], cookie["value"]) for text in shared)

    page.reload()
    expect_owner(page, True)
    (tab := page.context.new_page()).goto(url)
    expect_owner(tab, True)
    with browser.new_context() as other:
        (stranger := other.new_page()).goto(f"{page.url}&token=guess")
        expect(stranger.get_by_text("open the link that")).to_be_visible()
        expect_owner(stranger, False)


@pytest.mark.slow
def test_local_paths_and_the_hub_login_are_the_owners_alone(launch, hub, page, tmp_path):
    url, link, _ = launch
    (tmp_path / "config.json").write_text("{")
    hub.add("lab/gated", json.dumps({"error": "only the owner gets this far"}).encode(), token="hf_owner")
    for start, about_file, about_hub in ((f"{url}/?", "no local paths", "is gated"), (f"{link}&", "JSON", "An error")):
        page.goto(start + urlencode({"model": tmp_path}))
        expect(page.get_by_test_id("stAlert").filter(has_text=about_file).first).to_be_visible()
        page.goto(f"{url}/?model=lab/gated")
        expect(page.get_by_test_id("stAlert").filter(has_text=about_hub).first).to_be_visible()
        assert any(token for *_, token in hub.requests) == start.startswith(link)


def test_the_cookie_counts_only_from_the_apps_own_page():
    secret = LaunchSecret(8501)
    cookies, own = {secret.cookie_name: secret.cookie_value}, "127.0.0.1:8501"
    assert secret.is_shown_by(cookies, {"Host": own, "Origin": f"http://{own}"})
    assert secret.is_shown_by(cookies, {"Host": own, "X-Forwarded-Host": "lab.test", "Origin": "https://lab.test"})
    assert not secret.is_shown_by(cookies, {"Host": own, "Origin": "http://127.0.0.1:8000"})
    assert not secret.is_shown_by({secret.cookie_name: "é"}, {"Host": own, "Origin": f"http://{own}"})
