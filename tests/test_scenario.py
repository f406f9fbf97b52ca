"""Fields as people type them, and any input at all."""

import copy
import json
import pickle
from contextlib import suppress

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import calc
from calc.hardware.gpus import all_gpus
from calc.profiles import NeedsTrace, traces_forbidden
from calc.scenario import field_specs
from calc.scenario.fields import as_text
from tests.support.choices import allow_choice


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("seq_len", "32k", 32_768),
        ("seq_len", " 4,096 ", 4096),
        ("tokens", "175B", 175 * 10**9),
        ("tokens", 2e9, 2 * 10**9),
        ("weight_dtype", "torch.BFloat16", "bf16"),
        ("checkpointing", "No", False),
        ("autocast", False, "none"),
        ("attention", "flash_attention_2", "flash"),
        ("gpu", "NVIDIA RTX 4090", "rtx-4090"),
        ("gpu", "{base: T4, memory_gib: 12GB}", {"base": "t4", "memory_gib": 12}),
        ("host_ram_gib", "1 TB", 1024),
        ("mfu", "40%", 0.4),
        ("lora_targets", "q_proj, v_proj", ("q_proj", "v_proj")),
    ],
)
def test_usual_spellings(name, typed, value):
    assert getattr(calc.Scenario(model="gpt2", **{name: typed}), name) == value


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"micro_batch": 0}, "micro_batch must be between 1 and 65,536"),
        ({"micro_batch": 1.5}, "whole number"),
        ({"micro_batch": True}, "not a number"),
        ({"seq_len": "1e99"}, "out of range"),
        ({"microbatch": 2}, "Did you mean micro_batch"),
        ({"gpu": "h1000"}, "Did you mean"),
        ({"version": 2}, "Upgrade vramplan"),
        ({"model": None}, "Name a model"),
    ],
)
def test_bad_input_names_its_cause(fields, words):
    with pytest.raises(calc.InputError, match=words):
        calc.estimate({"model": "gpt2", **fields})


@pytest.mark.parametrize("kind", ["training", "inference"])
def test_a_resolved_scenario_survives_being_text(kind):
    result = calc.estimate({"kind": kind, "model": "llama-3.2-1b", "gpu": {"base": "l4", "memory_gib": 11.5}})
    again = calc.estimate({name: as_text(value) for name, value in result.scenario.to_dict().items()})
    assert again.scenario.to_dict() == result.scenario.to_dict() and again.device_bytes == result.device_bytes


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["base", "0", "cpu", "memory_gib"]), inner)
    ),
    max_leaves=4,
)


def values_of(spec):
    if spec.name == "gpu":
        return st.sampled_from(list(all_gpus()))
    if spec.choices or spec.type is bool:
        return st.sampled_from(spec.choices or (True, False))
    if spec.low is None:
        return st.just(spec.default)
    inside = (st.integers if spec.type is int else st.floats)(spec.low, spec.high)
    return st.sampled_from([spec.low, spec.high]) | inside


@st.composite
def any_scenario(draw, junk):
    specs = draw(
        st.lists(st.sampled_from([spec for spec in field_specs().values() if spec.name != "model"]), max_size=9)
    )
    model = draw(st.sampled_from(["gpt2", "albert-base", "t5-3b", "gemma-3-4b", "deepseek-v3", "qwen3.5-27b"]))
    fields = {spec.name: draw(values_of(spec) | JUNK if junk else values_of(spec)) for spec in specs}
    return {"model": model, "kind": draw(st.sampled_from(["training", "inference"]))} | fields


@pytest.mark.parametrize("examples", [60, pytest.param(600, marks=pytest.mark.slow)])
def test_any_scenario_ends_in_a_result_or_an_input_error(examples):
    scenarios = any_scenario(junk=False) | any_scenario(junk=True)
    settings(max_examples=examples)(given(scenarios)(lambda scenario: estimate_or_refuse(scenario)))()


def estimate_or_refuse(scenario):
    with suppress(calc.InputError, NeedsTrace), traces_forbidden():
        result = json.loads(json.dumps(calc.estimate(scenario).to_dict(), allow_nan=False))
        assert (
            0 <= result["device_bytes"]["low"] <= result["device_bytes"]["expected"] <= result["device_bytes"]["high"]
        )


def test_a_scenario_is_a_frozen_value():
    scenario = calc.Scenario(model="gpt2", lora_targets="q,v")
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        scenario.gpus = 2
    for twin in (pickle.loads(pickle.dumps(scenario)), copy.deepcopy(scenario), scenario.model_copy()):
        assert (twin, hash(twin), twin.to_dict()) == (scenario, hash(scenario), scenario.to_dict())
    other = scenario.model_copy(update={"gpus": 2})
    assert other != scenario and other.to_dict() == scenario.to_dict() | {"gpus": 2}


def test_a_scenario_is_a_pydantic_model():
    class Run(pydantic.BaseModel):
        scenario: calc.Scenario

    given = {"model": "gpt2", "seq_len": 4096}
    scenario = Run(scenario={"model": "gpt2", "seq_len": "4k"}).scenario
    assert scenario.model_dump(exclude_unset=True) == given and scenario.model_dump() == dict(scenario)
    assert Run(scenario=scenario).model_dump(exclude_unset=True) == {"scenario": given}
    assert calc.Scenario.model_validate_json(scenario.model_dump_json()) == scenario
    assert calc.Scenario.model_json_schema()["required"] == ["model"]
    assert calc.Scenario.model_fields["lora_rank"].default == 16


def test_every_fault_is_named_at_once():
    with pytest.raises(calc.InputError) as refusal:
        calc.Scenario(gpus="0", tokens="0k", sharding="zero9")
    assert str(refusal.value) == (
        "Name a model: a preset such as gpt2-large, a Hub id, or a config.json. "
        "gpus must be between 1 and 16,384, not 0. "
        "sharding: 'zero9' is not one of none, ddp, zero1, zero2, zero3, fsdp1, fsdp2. "
        "tokens must be between 1 and 10,000,000,000,000,000, not 0."
    )


def test_a_choice_that_a_test_allows_is_accepted_until_the_test_ends():
    with pytest.MonkeyPatch.context() as monkeypatch:
        allow_choice(monkeypatch, "sharding", "copy")
        scenario = calc.Scenario(model="gpt2", sharding="Copy", tokens=10**9)
        plan = calc.Plan(
            fleet=[{"name": "lab", "gpu": "t4"}], workloads=[{"name": "a", "scenario": scenario.to_dict()}]
        )
        assert plan.workloads[0].scenario.sharding == field_specs()["sharding"].read("copy") == "copy"
    with pytest.raises(calc.InputError, match="'copy' is not one of"):
        calc.Scenario(model="gpt2", sharding="copy")
