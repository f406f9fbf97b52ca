"""The advisor, for a service with traffic."""

import json
from itertools import count, product

import pytest
from click.testing import CliRunner

import calc
from calc.cli import vramplan
from calc.configs.findings import PLACEHOLDER

CHAT = {"kind": "inference", "model": "llama-3.3-70b", "input_tokens": 2000, "output_tokens": 300}
ASKED = CHAT | {"requests_per_second": 20, "max_first_token_seconds": 1}


def serves(fields):
    result = calc.estimate(fields)
    return result.verdict == "fits" and result.traffic.meets_targets


@pytest.mark.parametrize(
    "fields",
    [
        ASKED,
        CHAT | {"model": "llama-3.1-8b", "gpu": "l40s", "tensor_parallel": 4, "requests_per_second": 12},
        ASKED | {"engine": "sglang", "model": "qwen3-30b-a3b", "min_tokens_per_second": 40},
        ASKED | {"model": "deepseek-v3", "gpu": "h200"},
        CHAT | {"model": "llama-3.1-8b", "batch": 500, "min_tokens_per_second": 30},
        CHAT | {"model": "llama-3.1-8b", "engine": "llama.cpp", "requests_per_second": 3},
        {"kind": "inference", "model": "bert-large", "input_tokens": 300, "requests_per_second": 5000},
    ],
)
def test_every_option_serves_the_load_with_no_replica_to_spare(fields):
    advice = calc.advise(fields)
    costs = [option.usd_per_month for option in advice.options]
    assert costs and costs == sorted(costs)
    for option in advice.options:
        run, unit = option.scenario, option.result.replicas // option.result.job.joined
        assert serves(fields | option.changes) and calc.estimate(fields | option.changes).scenario == run
        assert option.usd_per_month == pytest.approx(730 * run.gpus * run.usd_per_gpu_hour)
        if option.changes.get("quantization") in ("awq", "nvfp4"):
            assert PLACEHOLDER in option.launch
        if unit > 1:
            fewer = {"gpus": run.gpus - run.gpus // unit}
            if not run.requests_per_second:
                assert run.batch * option.result.replicas >= fields["batch"]
                fewer["batch"] = -(-fields["batch"] // (option.result.replicas - 1))
            assert not serves(fields | option.changes | fewer)
    json.dumps(advice.to_dict(), allow_nan=False)


def test_the_cheapest_gets_no_cheaper_once_it_is_applied():
    fields = ASKED | {"min_tokens_per_second": 20}
    first = calc.advise(fields).options[0]
    again = calc.advise(fields | first.changes, allow="gpu").options[0]
    assert (again.changes, again.usd_per_month) == ({}, first.usd_per_month)


def test_no_split_wins_only_because_it_was_not_measured():
    fields = CHAT | {"model": "llama-3.1-8b", "gpu": "h100", "requests_per_second": 60, "measured_batch": 8}
    locked = ["quantization", "kv_dtype"]
    assert calc.advise(fields, lock=locked).options[0].scenario.tensor_parallel == 1
    (slow,) = calc.advise(fields | {"measured_token_seconds": 0.03}, lock=locked).options
    assert (slow.scenario.tensor_parallel, slow.scenario.measured_token_seconds) == (1, 0.03)


def test_the_best_on_one_card_is_what_trying_everything_finds():
    fields = ASKED | {"gpu": "h100"}
    advice = calc.advise(fields, lock=["quantization", "kv_dtype"])
    tried = ((gpus, ranks) for step in count(1) for gpus, ranks in product([step], (2, 4, 8)) if gpus % ranks == 0)
    fewest = next(gpus for gpus, ranks in tried if serves(fields | {"gpus": gpus, "tensor_parallel": ranks}))
    assert [option.scenario.gpus for option in advice.options] == [fewest]
    assert fewest >= 9 and "Only the H100 SXM was tried" in advice.notes[-1]


def test_an_impossible_target_gives_the_closest():
    advice = calc.advise(ASKED | {"max_first_token_seconds": 0.005})
    assert not advice.options and not advice.closest.result.traffic.meets_targets
    assert advice.headline.startswith("Nothing tried serves 20 requests a second within its targets")
    assert not calc.advise(ASKED | {"gpu": "h100", "gpus": 4}, lock=["gpus", "quantization"]).options


def test_a_measured_point_stays_with_its_hardware_and_its_load():
    fields = CHAT | {"model": "llama-3.1-8b", "gpu": "h100", "requests_per_second": 60, "measured_batch": 8}
    locked = ["quantization", "kv_dtype", "tensor_parallel"]
    ours, slow = (
        calc.advise(fields | point, lock=locked).options[0] for point in ({}, {"measured_token_seconds": 0.03})
    )
    assert slow.scenario.gpus > 2 * ours.scenario.gpus
    others = calc.advise(fields | {"measured_token_seconds": 0.03}, allow="gpu").options
    assert all(option.scenario.measured_token_seconds is None for option in others if "gpu" in option.changes)


def test_the_command_prints_each_launch_line():
    flags = [part for name, value in ASKED.items() for part in (f"--{name.replace('_', '-')}", str(value))]
    output = CliRunner().invoke(vramplan, ["advise", *flags, "--gpu", "h100"]).output
    assert "The cheapest way to serve 20 requests a second is" in output
    assert ". vllm serve meta-llama/Llama-3.3-70B-Instruct " in output and "--tensor-parallel-size" in output
