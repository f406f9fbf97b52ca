"""Braces and numbers as people type them, at each place that reads them."""

import pytest

import calc
from calc.fleet.files import read_plan, to_yaml
from calc.fleet.sheets import read_workloads

PLAN = "start: 2027-01-04\nfleet: [{name: own, gpu: h100}]\nworkloads:\n  - name: a\n    scenario: %s\n"
JOB = "{model: gpt2, tokens: 1e9}"


def plan_of(scenario=JOB, more=""):
    return read_plan(PLAN % scenario + more, "plan.yaml")


def in_a_plan(text, tmp_path):
    return plan_of(text).workloads[0].scenario


def in_a_quoted_field(text, tmp_path):
    return plan_of(repr(text)).workloads[0].scenario


def in_a_file(text, tmp_path):
    (tmp_path / "run.yaml").write_text(text.replace("{", "{version: 1, ", 1))
    return calc.Scenario(**calc.read_configs(tmp_path / "run.yaml").scenario)


PLACES = pytest.mark.parametrize("read", [in_a_plan, in_a_quoted_field, in_a_file])


@PLACES
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("seq_len: 4,096, tokens: 2,000,000,000", {"seq_len": 4096, "tokens": 2 * 10**9}),
        ("seq_len:4,096,tokens:2.000.000.000", {"seq_len": 4096, "tokens": 2 * 10**9}),
        ("tokens: 2B, method:lora", {"tokens": 2 * 10**9, "method": "lora"}),
        ("tokens: 2B, method=lora, lora_dropout: 0,05", {"tokens": 2 * 10**9, "method": "lora", "lora_dropout": 0.05}),
        ("tokens: 2B, lora_targets: q_proj,v_proj", {"tokens": 2 * 10**9, "lora_targets": ["q_proj", "v_proj"]}),
        ("tokens: 2B, gpu:{base:t4,memory_gib:12}", {"tokens": 2 * 10**9, "gpu": {"base": "t4", "memory_gib": 12}}),
    ],
)
def test_what_is_typed_between_braces_is_read_as_it_is_meant(read, typed, meant, tmp_path):
    assert read(f"{{model: gpt2, {typed}}}", tmp_path).to_dict() == {"model": "gpt2", **meant}


@PLACES
@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("seq_len: 4, 096", "no colon after 'seq_len'"),
        ("lora_targets: q_proj, v_proj", "no colon after 'lora_targets'"),
        ("method lora", "no colon after 'tokens'"),
        ("methd: null", "Did you mean method"),
        ("seq_len: 2.000", "could be 2000 or 2"),
        ("seq_len: 4.096", "write 4096"),
        ("host_ram_gib: 1.000", "could be 1000 or 1"),
        ("usd_per_gpu_hour: 2,125", "could be 2125 or 2.125"),
    ],
)
def test_a_doubt_between_braces_is_named(read, typed, cause, tmp_path):
    with pytest.raises(calc.InputError, match=cause):
        read(f"{{model: gpt2, tokens: 2B, {typed}}}", tmp_path)


def test_flags_and_links_give_text_that_is_read_the_same_way():
    typed = calc.Scenario(model="{layers: 2, width: 1,024}", gpu="{base:t4, bandwidth_gbs: 1,200}")
    assert calc.estimate({"model": "gpt2", "gpu": typed.gpu}).scenario.gpu == {"base": "t4", "bandwidth_gbs": 1200}
    assert typed.model == {"layers": 2, "width": "1,024"}
    assert calc.Scenario(model="gpt2", max_memory="{0:20GiB,1:8GiB}").max_memory == {"0": "20GiB", "1": "8GiB"}


def test_a_sheets_cells_are_read_the_same_way():
    sheet = 'name,model,tokens,gpu,runs,lora_dropout\na,gpt2,2B,"{base:t4, bandwidth_gbs: 1,200}",2.000,0.05\n'
    (workload,) = read_workloads(sheet.encode(), "jobs.csv").workloads
    assert workload.scenario.gpu == {"base": "t4", "bandwidth_gbs": 1200}
    assert workload.runs == 2  # the dropout shows that this sheet's point is a decimal one


@pytest.mark.parametrize(
    "call",
    [
        lambda: calc.Scenario(model="gpt2", methd=None),
        lambda: calc.Scenario(model="gpt2", gpu={"base": "t4", "memory": None}),
        lambda: calc.estimate({"model": {"layers": 2, "width": 128, "vocabulry": None}}),
        lambda: plan_of(more="budget:\n"),
        lambda: plan_of(more="    dedline:\n"),
    ],
)
def test_an_unknown_name_is_refused_even_with_no_value(call):
    with pytest.raises(calc.InputError, match=r"is not|can't be changed"):
        call()


def test_a_known_name_may_be_left_empty():
    plan = plan_of("{model: gpt2, tokens: 1e9, method:, gpu: {base: t4, memory_gib: }}", "    deadline:\nbudget_usd:\n")
    assert plan.workloads[0].scenario.to_dict() == {"model": "gpt2", "gpu": "t4", "tokens": 10**9}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAN % JOB + "budget_usd: 22.000", "budget_usd: '22.000' could be 22000 or 22"),
        (PLAN % JOB + "budget_usd: $22.500", "could be 22500 or 22.5"),
        (PLAN % JOB + "team_budgets_usd: {vision: 1.500}", "vision: '1.500' could be 1500 or 1.5"),
        ('{"fleet": [], "budget_usd": 22.000}', "could be 22000 or 22"),
        (PLAN % JOB + "objective:time\nend: 2027-02-01", "space after the name at line 6"),
    ],
)
def test_a_doubt_in_a_plan_is_named(text, cause):
    with pytest.raises(calc.InputError, match=cause):
        read_plan(text, "plan.yaml")


@pytest.mark.parametrize(("typed", "usd"), [("22,000", 22_000), ("22.000,50", 22_000.5), ("22.125", 22.125)])
def test_a_budget_with_one_reading_is_read_and_survives_saving(typed, usd):
    plan = plan_of("{model: gpt2, tokens: 1e9, measured_step_seconds: 1.250}", f"budget_usd: {typed}")
    assert (plan.budget_usd, plan.workloads[0].scenario.measured_step_seconds) == (usd, 1.25)
    assert read_plan(to_yaml(plan), "saved.yaml") == plan


@pytest.mark.parametrize(("gpus", "nodes"), [(8, 1), (12, 2), (20, 4), (11, 11), (64, 8)])
def test_nodes_that_nobody_gave_divide_the_gpus(gpus, nodes):
    for kind in ("training", "inference"):
        assert calc.estimate({"kind": kind, "model": "gpt2", "gpus": gpus}).scenario.nodes == nodes
