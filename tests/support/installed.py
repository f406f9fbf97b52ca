"""Opens the dashboard of the copy that .ci/installed put in FOLDER/site, and has it trace a model."""

import os
import subprocess
import sys

from playwright.sync_api import sync_playwright

from tests.support.browser import QUIET, chromium_path, free_port, printed_link, serving

if __name__ == "__main__":
    folder, port = sys.argv[1], free_port()
    command = [f"{folder}/site/bin/vramplan", "app", "--headless", "--port", str(port)]
    settings = {"PYTHONPATH": f"{folder}/site", "VRAMPLAN_CACHE": f"{folder}/cache-{port}"}
    server = serving(command, port, cwd=folder, env=os.environ | settings, stdout=subprocess.PIPE)
    with server as (_, process), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_path(), args=QUIET).new_page()
        link = printed_link(process)
        for query, expected in (("", "GPT-2 large (774M)"), ("&model=1B", "Typed dimensions (1.00B)")):
            page.goto(link + query)
            page.get_by_text(expected).wait_for(timeout=180_000)
            page.get_by_role("button", name="This machine").wait_for()
