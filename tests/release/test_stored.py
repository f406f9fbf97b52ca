"""Files and links that a release wrote open whole, and every field that they state keeps its value."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest

import calc
from calc.fleet.files import as_plan, read_plan, unpack
from calc.fleet.sheets import read_workloads
from tests.release import cases, lost
from tests.release.surface import as_json


def fields_of(value):
    return as_json(value.to_dict())


@pytest.mark.parametrize(("release", "file", "old"), cases("stored", "scenarios"))
def test_a_saved_scenario_result_or_export(release, file, old):
    scenario = calc.Scenario(**calc.read_configs(release / "scenarios" / file).scenario)
    assert lost(old["fields"], fields_of(scenario)) == []
    if not old["needs_worker"]:
        assert lost(old["fields"], fields_of(calc.estimate(scenario).scenario)) == []


@pytest.mark.parametrize(("release", "file", "old"), cases("stored", "plans"))
def test_a_saved_plan(release, file, old):
    assert lost(old, fields_of(as_plan(release / "plans" / file))) == []


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize(("release", "name", "old"), cases("stored", "sheets"))
def test_a_saved_sheet(release, name, old, suffix):
    imported = read_workloads((release / "sheets" / (name + suffix)).read_bytes(), name + suffix)
    assert lost(old, [fields_of(workload) for workload in imported.workloads]) == []
    assert imported.warnings == ()


@pytest.mark.parametrize(("release", "name", "link"), cases("links"))
def test_a_link(release, name, link):
    query = dict(parse_qsl(urlsplit(link["url"]).query))
    held = {"url": link["url"]} | {key: query.pop(key) for key in ("tab", "action", "library") if key in query}
    for key in query.keys() & {"plan", "baseline"}:
        held[key] = fields_of(read_plan(unpack(query.pop(key)), key))
    if "compare" in query:
        pins = json.loads(unpack(query.pop("compare")))
        held["compare"] = [fields_of(calc.estimate(pin).scenario) for pin in pins]
    if query:
        held["scenario"] = fields_of(calc.Scenario(**query))
    assert lost(link, held) == []


def test_a_changed_or_lost_field_would_be_noticed():
    old = {"a": [{"b": 1, "c": True}], "d": None}
    assert lost(old, {"a": [{"b": 1.0, "c": True, "new": 0}], "d": None}) == []
    assert len(lost(old, {"a": [{"b": 2, "c": 1}]})) == 3
