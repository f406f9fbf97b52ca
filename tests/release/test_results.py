"""Results keep their keys, attributes and types. Figures, verdicts and sentences are free to get better."""

import pytest

from calc.accuracy import table as accuracy
from tests.release import cases, surface

_PLAIN = {"bool", "int", "float", "str"}


def faults(old, new):
    found = []
    for path, types in old.items():
        if path not in new:
            if not (path.endswith("[]") and set(types) <= _PLAIN):  # a list of notes may be empty
                found.append(f"{path} is gone")
        elif types != ["null"] and not path.endswith(".value"):
            allowed = {*types, "int"} if "float" in types else set(types)
            if not set(new[path]) <= allowed:
                found.append(f"{path} was {types}, and is {new[path]}")
    return found


@pytest.mark.parametrize(("release", "name", "old"), cases("results", "returned"))
def test_what_the_library_returns(release, name, old):
    assert faults(old["shape"], surface.returned_shape(old["function"], old["calls"], release)) == []


@pytest.mark.parametrize(("release", "name", "old"), cases("results", "printed", slow=("measure",)))
def test_what_json_prints(release, name, old, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("calc.cli.accuracy.compare", accuracy.stored)  # the same table, without its traces
    assert faults(old["shape"], surface.printed_shape(old["commands"], release)) == []


@pytest.mark.parametrize(("release", "command", "code"), cases("results", "exits"))
def test_exit_codes(release, command, code):
    result = surface.run(command, release)
    assert result.exit_code == code and result.output


def test_a_lost_key_or_another_type_would_be_noticed():
    old = {".a": ["int"], ".b": ["float", "null"], ".c[]": ["record"], ".notes[]": ["str"]}
    assert faults(old, {".a": ["int"], ".b": ["int"], ".c[]": ["record"], ".new": ["str"]}) == []
    assert len(faults(old, {".a": ["int", "null"], ".b": ["str"], ".notes[]": ["record"]})) == 4
