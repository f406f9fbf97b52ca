"""The hosted page: against a bare Streamlit page in Chromium, under twenty visitors, and in memory."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
from playwright.sync_api import sync_playwright

import calc
from benchmarks.figures import Figure
from benchmarks.visitors import Visitor
from calc.models.presets import all_presets
from calc.units import format_bytes
from tests.support.browser import QUIET, chromium_path, streamlit_server

APP, BARE = "streamlit_app.py", "benchmarks/bare_page.py"
_LAUNCHES, _CHANGES = 5, 10
_VISITORS, _PAUSE_SECONDS, _ROUNDS = 20, 5, 8
_MB = 1e6

# Presses the stepper, and gives the milliseconds until the metric, and then the last chart, show something new.
_TIME_A_CHANGE = """async () => {
    const total = () => document.querySelector('[data-testid=stMetricValue]')?.textContent;
    const chart = () => JSON.stringify([...document.querySelectorAll('.js-plotly-plot')][3]?._fullData?.map(t => t.y));
    const changed = async (read, from) => {
        while (!read() || read() === from) await new Promise(requestAnimationFrame);
        return performance.now() - start;
    };
    const before = [total(), chart()], start = performance.now();
    document.querySelector('[data-testid=stNumberInputStepUp]').click();
    return [await changed(total, before[0]), await changed(chart, before[1])];
}"""


def _launch_and_change(browser: Any, script: str) -> tuple[float, list[list[float]]]:
    with browser.new_context(viewport={"width": 1440, "height": 1400}) as context:
        page = context.new_page()
        start = time.perf_counter()
        with streamlit_server(script) as (url, _):
            page.goto(url)
            page.locator(".js-plotly-plot .barlayer .point").first.wait_for(state="attached")
            launch = time.perf_counter() - start
            changes = []
            for _ in range(_CHANGES):
                page.wait_for_timeout(700)
                changes.append(page.evaluate(_TIME_A_CHANGE))
    return launch, changes


def _against_bare_page() -> list[Figure]:
    runs: dict[str, list[tuple[float, list[list[float]]]]] = {APP: [], BARE: []}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(), args=QUIET)
        for script in (APP, BARE) * _LAUNCHES:
            runs[script].append(_launch_and_change(browser, script))
    figures = []
    for index, name in enumerate(("A changed control to the new metric", "A changed control to the last new chart")):
        ours, bare = (statistics.median(c[index] for _, changes in runs[s] for c in changes) for s in (APP, BARE))
        figures += [Figure(name, ours, "ms"), Figure("The same, against a bare page", ours / bare, "times", at_most=2)]
    ours, bare = (statistics.median(launch for launch, _ in runs[script]) for script in (APP, BARE))
    return [
        *figures,
        Figure("Launch to the first chart", ours, "s"),
        Figure("The same, against a bare page", ours / bare, "times", at_most=1.5),
    ]


def _visit(url: str, number: int) -> tuple[list[float], int]:
    """Its waits, and how many answers were wrong. Each visitor has a model of its own."""
    model = list(all_presets())[3 * number]
    expected = {
        batch: format_bytes(calc.estimate({"model": model, "micro_batch": batch}).headline_memory.bytes)
        for batch in range(2, 2 + _ROUNDS)
    }
    time.sleep(_PAUSE_SECONDS * number / _VISITORS)
    visitor, waits, wrong = Visitor(url, model=model), [0.0], 0
    for batch, total in expected.items():
        time.sleep(max(0, _PAUSE_SECONDS - waits[-1]))
        waits.append(visitor.rerun(batch))
        wrong += visitor.total != total
    visitor.leave()
    return waits[1:], wrong + len(visitor.errors)


def _trace_a_new_model(url: str) -> int:
    time.sleep(2 * _PAUSE_SECONDS)
    visitor = Visitor(url, model="20B", method="qlora")
    visitor.leave()
    return len(visitor.errors) + (not visitor.total)


def _under_load() -> list[Figure]:
    with streamlit_server() as (url, process), ThreadPoolExecutor(_VISITORS + 1) as pool:
        server = psutil.Process(process.pid)
        Visitor(url).leave()
        traced = pool.submit(_trace_a_new_model, url)
        visits = list(pool.map(_visit, [url] * _VISITORS, range(_VISITORS)))
        waits = [wait for of_one, _ in visits for wait in of_one]
        faults = sum(wrong for _, wrong in visits) + traced.result()

        for other_page in ("plan", "serving", "size", "accuracy"):
            Visitor(url, page=other_page).leave()
        visitor, sizes = Visitor(url), []
        for change in range(1200):
            visitor.rerun(1 + change % 64)
            sizes.append(server.memory_info().rss)
        whole = sizes[-1] + sum(child.memory_info().rss for child in server.children(recursive=True))
    return [
        Figure(
            "20 visitors and a trace: 95% of changes answered within", statistics.quantiles(waits, n=20)[-1], "s", 1
        ),
        Figure("Errors and mixed-up answers among them", faults, "", at_most=0),
        Figure("The web process, after every page was opened", max(sizes) / _MB, "MB", at_most=400),
        Figure("With its workers", whole / _MB, "MB", at_most=1500),
        Figure("Its growth over 1,000 changes", (max(sizes[-100:]) - max(sizes[:200])) / _MB, "MB", at_most=2),
    ]


def run() -> list[Figure]:
    return [*_against_bare_page(), *_under_load()]
