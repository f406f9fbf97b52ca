"""Pins a release: `python -m tests.release.record VERSION`, in a checkout of it, writes `tests/release/VERSION`.

Files come from the command and links from the dashboard, in Chromium. Of the results' keys, only those that the
release's README or docs show are pinned. Never edit a folder once it is written.
"""

import base64
import json
import re
import sys
import tempfile
import zlib
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import yaml
from playwright.sync_api import expect, sync_playwright

import calc
from calc.scenario.fields import as_text
from tests.release import samples, surface
from tests.support import ROOT
from tests.support.browser import QUIET, Runs, chromium_path, enter, streamlit_server

DOCS = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def record(folder):
    for part in ("inputs", "scenarios", "plans", "sheets"):
        (folder / part).mkdir(parents=True)
    for name, text in samples.INPUTS.items():
        (folder / "inputs" / name).write_text(text)
    stored = {"scenarios": _save_scenarios(folder), **_save_plans(folder)}
    results = {
        "returned": {
            name: {"function": function, "calls": calls, "shape": surface.returned_shape(function, calls, folder)}
            for name, (function, calls) in samples.CALLS.items()
        },
        "printed": {
            name: {"commands": lines, "shape": surface.printed_shape(lines, folder)}
            for name, lines in samples.PRINTED.items()
        },
        "exits": {line: surface.run(line, folder).exit_code for line in samples.EXITS},
    }
    keep_documented(results, "\n".join(page.read_text(encoding="utf-8") for page in DOCS))
    names = {
        "commands": surface.commands(),
        "library": surface.signatures(),
        "fields": surface.scenario_fields(),
        "presets": surface.presets(),
    }
    for name, content in {"names": names, "results": results, "stored": stored, "links": _links(folder)}.items():
        (folder / f"{name}.json").write_text(_json_text(content) + "\n", encoding="utf-8")


def keep_documented(results, docs):
    """Drops each path of a result that has a key which no piece of code in the docs names."""
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`", docs, re.DOTALL))
    shown = set(re.findall(r"\w+", code))
    for entry in (*results["returned"].values(), *results["printed"].values()):
        shape = entry["shape"]
        entry["shape"] = {path: shape[path] for path in shape if shown.issuperset(re.findall(r"\w+", path))}


def _json_text(value, indent=""):
    """One line for whatever is short or holds no mapping, which keeps the files readable."""
    line = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict) or len(line) < 100:
        return line
    inner = indent + " "
    entries = [
        f"{inner}{json.dumps(key, ensure_ascii=False)}: {_json_text(item, inner)}" for key, item in value.items()
    ]
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def _printed(command, folder):
    result = surface.run(command, folder)
    assert result.exit_code == 0, result.output
    return result.stdout


def _save_scenarios(folder):
    """By file: the fields that it holds, as the release itself reads them back."""
    stored = {}

    def save(file, command, sample):
        flags = " ".join(
            f"--{name.replace('_', '-')} '{as_text(value)}'" for name, value in samples.SCENARIOS[sample].items()
        )
        (folder / "scenarios" / file).write_text(_printed(f"{command} {flags}", folder), encoding="utf-8")
        read = calc.Scenario(**calc.read_configs(folder / "scenarios" / file).scenario)
        stored[file] = {"needs_worker": sample in samples.TRACED, "fields": surface.as_json(read.to_dict())}

    for sample in samples.SCENARIOS:
        save(f"{sample}.yaml", "export scenario", sample)
    for sample in ("fsdp1", "vllm"):
        save(f"{sample}.result.json", "estimate --json", sample)
    for form, (sample, suffix) in samples.EXPORTS.items():
        save(f"{sample}.{form}.{suffix}", f"export {form}", sample)
    return stored


def _save_plans(folder):
    plans, sheets = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "plan.json").write_text(json.dumps(samples.PLAN))
        for name, source in (("every-field", f"{scratch}/plan.json"), ("example", "--example")):
            outputs = (f"plans/{name}.yaml", f"sheets/{name}.csv", f"sheets/{name}.xlsx")
            _printed(f"plan {source} " + " ".join(f"--output {{}}/{output}" for output in outputs), folder)
            saved = yaml.safe_load((folder / outputs[0]).read_text(encoding="utf-8"))
            plans[f"{name}.yaml"] = surface.as_json(calc.Plan(**saved).to_dict())
            given = samples.PLAN if name == "every-field" else _example()
            sheets[name] = surface.as_json(calc.Plan(**given).to_dict()["workloads"])
    return {"plans": plans, "sheets": sheets}


def _example():
    from calc.fleet.files import example_plan

    return example_plan().to_dict()


def _links(folder):
    """By name: the path and query that the dashboard wrote, and what they hold."""
    urls = {}
    with sync_playwright() as playwright, streamlit_server() as (address, _):
        expect.set_options(timeout=120_000)
        browser = playwright.chromium.launch(executable_path=chromium_path(), args=QUIET)

        def visit(path, fields):
            page = browser.new_page(viewport={"width": 1440, "height": 1400})
            page.set_default_timeout(120_000)
            with Runs(page).awaited():
                page.goto(f"{address}{path}?{urlencode({name: as_text(value) for name, value in fields.items()})}")
            return page

        def keep(name, page):
            urls[name] = page.url.removeprefix(address)
            page.close()

        for name, scenario in samples.SCENARIOS.items():
            path = "/serving" if scenario.get("kind") == "inference" else "/"
            keep(name, visit(path, scenario))
        for name, path, control in (("fsdp1", "/", "Microbatch size"), ("vllm", "/serving", "Concurrent sequences")):
            page = visit(path, samples.SCENARIOS[name])
            page.get_by_role("button", name="Pin to compare").click()
            expect(page.get_by_text("1 of 6 pinned")).to_be_visible()
            enter(page, control, 2)
            expect(page.get_by_role("columnheader", name="Now").first).to_be_visible()
            page.get_by_role("button", name="Pin to compare").click()
            page.wait_for_url(lambda url: len(_unpacked(dict(parse_qsl(urlsplit(url).query))["compare"])) == 2)
            keep(f"compare-{name}", page)
        page = visit("/size", {"model": "gpt2"})
        page.get_by_test_id("stRadio").get_by_text("transformers", exact=True).click()
        page.wait_for_url(lambda url: "library=" in url)
        keep("size", page)

        page = visit("/plan", {})
        urls["plan-example"] = example = page.url.removeprefix(address)
        page.locator("input[type=file]").set_input_files(folder / "plans" / "every-field.yaml")
        page.wait_for_url(lambda url: not url.endswith(example))
        urls["plan"] = page.url.removeprefix(address)
        page.get_by_role("button", name="Double the users").click()
        page.wait_for_url(lambda url: "baseline=" in url)
        keep("plan-and-baseline", page)
    return {name: {"url": url, **_held_by(url)} for name, url in urls.items()}


def _unpacked(packed):
    return json.loads(zlib.decompress(base64.urlsafe_b64decode(packed + "==")))


def _held_by(url):
    query = dict(parse_qsl(urlsplit(url).query))
    held = {name: _unpacked(query.pop(name)) for name in ("plan", "baseline", "compare") if name in query}
    held |= {name: query.pop(name) for name in ("tab", "action", "library") if name in query}
    return held | ({"scenario": surface.as_json(calc.Scenario(**query).to_dict())} if query else {})


if __name__ == "__main__":
    record(Path(__file__).parent / sys.argv[1])
