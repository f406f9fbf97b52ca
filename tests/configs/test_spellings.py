"""Files as people save and type them, and files that make no sense at all."""

import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import calc
from calc.configs.documents import parse
from tests.configs.helpers import SAMPLES, read_text, sample

NAMES = sorted(path.name for path in SAMPLES.iterdir())


def rewritten(data, key=lambda key: key, value=lambda value: value):
    if isinstance(data, dict):
        return {
            key(name) if isinstance(name, str) else name: rewritten(item, key, value) for name, item in data.items()
        }
    return [rewritten(item, key, value) for item in data] if isinstance(data, list) else value(data)


def shouted(value):
    """Model names keep their case, and vLLM tells 32k from 32K."""
    return value.upper() if isinstance(value, str) and "/" not in value else value


def as_typed(value):
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return f" {value:,} " if isinstance(value, int) else f" {value} " if value is not None else None


TEXT_VARIANTS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: re.sub(r"(?m)^(  )+", lambda found: "\t" * (len(found[0]) // 2), text),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "fenced": lambda text: f"```\n{text}```\n",
    "comments and commas": lambda text: (
        "// mine\n" + re.sub(r"\n *\}", ",\n}", text) if text[0] == "{" else "# mine\n" + text
    ),
    "python's words": lambda text: text.replace("true", "True").replace("false", "False").replace("200000000", "2e8"),
}
DATA_VARIANTS = {
    "upper-case keys": {"key": str.upper},
    "spaced keys": {"key": lambda key: f" {key} "},
    "upper-case values": {"value": shouted},
    "everything quoted": {"value": as_typed},
    "whole floats": {"value": lambda value: float(value) if type(value) is int else value},
}


def scenario_of(content):
    scenario = read_text(content).scenario
    return scenario, [item.key.lower().replace(" ", "") for item in read_text(content).ignored]


@pytest.mark.parametrize("name", NAMES)
def test_spelling_changes_nothing(name):
    text, clean = sample(name), scenario_of(sample(name))
    for label, change in TEXT_VARIANTS.items():
        assert scenario_of(change(text)) == clean, label
    for label, change in DATA_VARIANTS.items():
        data = rewritten(parse(text, name), **change)
        for dump in (json.dumps, lambda data: yaml.safe_dump(data, sort_keys=False)):
            assert scenario_of(dump(data)) == clean, label


def paths(data, above=()):
    for key, value in data.items():
        yield (*above, key)
        if isinstance(value, dict):
            yield from paths(value, (*above, key))


ODD_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 10**20)
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["auto", "none", "${x}", "{"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["enabled", "name", "0"]), inner, max_size=2)
    ),
    max_leaves=3,
)


@pytest.mark.slow
@settings(max_examples=600)
@given(st.sampled_from(NAMES), st.sampled_from(NAMES), st.data())
def test_any_value_under_any_key_ends_in_a_scenario_or_a_message(name, other, choices):
    data = parse(sample(name), name)
    *parents, leaf = choices.draw(st.sampled_from(list(paths(data))))
    branch = data
    for parent in parents:
        branch = branch[parent]
    branch[leaf] = choices.draw(ODD_VALUES)
    try:
        reading = read_text(json.dumps(data), sample(other), model="gpt2")
        scenario = calc.Scenario(**reading.scenario)
    except calc.InputError:
        return
    assert scenario.model == "gpt2"
    assert all(isinstance(warning, str) for warning in reading.warnings)
