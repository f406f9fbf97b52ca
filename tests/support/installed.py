"""Opens the dashboard of the copy that .ci/installed put in FOLDER/site, and has it trace a model."""

import os
import sys

from playwright.sync_api import sync_playwright

from tests.support.browser import QUIET, chromium_path, free_port, serving

if __name__ == "__main__":
    folder, port = sys.argv[1], free_port()
    command = [f"{folder}/site/bin/vramplan", "app", "--headless", "--port", str(port)]
    settings = {"PYTHONPATH": f"{folder}/site", "VRAMPLAN_CACHE": f"{folder}/cache-{port}"}
    with serving(command, port, cwd=folder, env=os.environ | settings) as (url, _), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_path(), args=QUIET).new_page()
        for query, expected in (("", "GPT-2 large (774M)"), ("?model=1B", "Typed dimensions (1.00B)")):
            page.goto(f"{url}/{query}")
            page.get_by_text(expected).wait_for(timeout=180_000)
            page.get_by_role("button", name="This machine").wait_for()
