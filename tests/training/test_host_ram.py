"""Left out, host RAM is what such a machine usually has."""

import pytest
import yaml

import calc
from calc.configs.exports import export
from calc.hardware.gpus import all_gpus
from calc.search.fix import best_fix

OFFLOADED = {"model": "llama-3.1-70b", "gpu": "rtx-4090", "sharding": "zero3", "offload": "all", "seq_len": 512}


def test_every_card_with_memory_of_its_own_has_a_usual_host():
    for gpu in all_gpus().values():
        assert (gpu.host_ram_gib is None) == (gpu.host_link == "unified"), gpu.id


@pytest.mark.parametrize("stated", [{}, {"host_ram_gib": None}])
def test_a_70b_does_not_fit_a_desktop_by_offloading(stated):
    result = calc.estimate(OFFLOADED | stated)
    assert result.verdict == "oom" and "of the usual 64.0 GiB" in result.headline
    assert "usual_host_ram" in [note.code for note in result.warnings]
    assert calc.estimate(OFFLOADED | {"host_ram_gib": 4096}).host.verdict == "fits"


def test_the_best_fix_needs_no_more_ram_than_the_machine_has():
    fix = best_fix(calc.Scenario(model="llama-3.1-70b", gpu="rtx-4090")).option.result
    assert fix.verdict == "fits" and fix.host_bytes < 64 * fix.scenario.gpus * 2**30


def test_the_result_states_it_for_the_gpus_of_one_node():
    stated = [
        calc.estimate({"model": "gpt2", "gpu": "h100", "gpus": gpus}).scenario.host_ram_gib for gpus in (1, 8, 16)
    ]
    assert stated == [256, 2048, 2048]  # AWS's p5.4xlarge and p5.48xlarge


def test_a_saved_scenario_keeps_only_ram_that_was_given():
    def saved(**given):
        return yaml.safe_load(export("scenario", calc.Scenario(model="gpt2", **given)).text)["host_ram_gib"]

    assert (saved(), saved(host_ram_gib=100)) == (None, 100)


@pytest.mark.parametrize("killed_at", [24.4, 28.8])
def test_pinned_offload_is_no_fit_where_hosts_were_killed(killed_at):
    """In bytes of RAM for each weight, from hiyouga/LlamaFactory#6755 and #4629."""
    run = OFFLOADED | {"model": "llama-3.1-8b", "gpu": "a100"}
    parameters = calc.estimate(run).parameters
    assert calc.estimate(run | {"host_ram_gib": killed_at * parameters / 2**30}).verdict == "tight"
    assert calc.estimate(run | {"host_ram_gib": 33 * parameters / 2**30}).verdict == "fits"
