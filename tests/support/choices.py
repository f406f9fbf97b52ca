"""Lets a test give a scenario the name of a strategy that the test has registered."""

from typing import Literal

from calc.scenario import Scenario, field_specs
from calc.scenario.fields import FieldSpec
from calc.scenario.readers import one_of


def allow_choice(monkeypatch, field, name):
    """Until the test ends, scenarios, files, links and plans accept `name` as a value of `field`."""
    info = Scenario.model_fields[field]
    choices = Literal[*field_specs()[field].choices, name]
    for built in ("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"):
        monkeypatch.setattr(Scenario, built, getattr(Scenario, built))  # so that monkeypatch puts the original back
    monkeypatch.setattr(info, "annotation", choices)
    monkeypatch.setattr(info, "metadata", [one_of(choices)])
    monkeypatch.setitem(field_specs(), field, FieldSpec.of(field, info))
    Scenario.model_rebuild(force=True)
