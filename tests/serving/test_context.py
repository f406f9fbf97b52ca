"""A server that is sized by mean lengths must admit real requests."""

import shlex

import pytest

import calc
from calc.configs.exports import export
from tests.serving.tiny import serve, without_promises

# Mean prompt, mean answer, and the longest of each together, in the public traces of Azure (2023) and Mooncake.
TRACES = [(2048, 28, 7437 + 1899), (1155, 211, 14_050 + 1000), (12_035, 343, 126_195 + 2000)]
CONTEXT_FLAGS = {"vllm": "--max-model-len", "sglang": "--context-length", "llama.cpp": "-c"}


def longest_admitted(line, engine):
    words = shlex.split(line.replace("\\\n", ""), comments=True)
    slots = int(words[words.index("-np") + 1]) if engine == "llama.cpp" and "--kv-unified" not in words else 1
    return int(words[words.index(CONTEXT_FLAGS[engine]) + 1]) // slots


@pytest.mark.parametrize("engine", CONTEXT_FLAGS)
@pytest.mark.parametrize(("prompt", "answer", "longest"), TRACES)
def test_the_exported_server_admits_the_longest_request_and_gets_the_same_verdict(engine, prompt, answer, longest):
    result = serve("llama-3.1-8b", gpu="h100", engine=engine, input_tokens=prompt, output_tokens=answer, batch=8)
    exported = export(engine, result.scenario)
    assert result.verdict == "fits" and longest_admitted(exported.text, engine) >= longest
    assert not any("can't express" in note for note in exported.notes)
    assert without_promises(calc.estimate(result.scenario)) == without_promises(result)


@pytest.mark.parametrize("engine", CONTEXT_FLAGS)
def test_the_batch_is_not_sized_at_the_longest(engine):
    result = serve("llama-3.1-8b", gpu="h100", engine=engine, input_tokens=1155, output_tokens=211, batch=128)
    assert result.verdict == "fits"
    assert result.breakdown["kv_cache"] < 2.5 * 128 * 1366 * 131_072


@pytest.mark.parametrize("engine", CONTEXT_FLAGS)
def test_launch_lines_admit_real_requests(engine):
    load = {"input_tokens": 1155, "output_tokens": 211, "requests_per_second": 2, "engine": engine}
    advice = calc.advise({"kind": "inference", "model": "llama-3.1-8b", "gpu": "l40s", **load}, lock="quantization")
    assert advice.options and all(longest_admitted(option.launch, engine) >= 15_050 for option in advice.options)


def test_a_small_pool_gets_the_context_that_it_can_start_with():
    def at(prompt):
        return serve("llama-3.1-8b", gpu="rtx-4090", input_tokens=prompt, output_tokens=0)

    most = serve("llama-3.1-8b", gpu="rtx-4090", context=131_072).longest_context
    assert at(6000).verdict == "fits" and 4 * 6000 <= at(6000).scenario.context < most
    cramped = at(20_000)
    assert cramped.verdict == "tight" and cramped.traffic and 20_000 <= cramped.scenario.context <= most
    assert "short_context" in [note.code for note in cramped.warnings]
    assert at(most + 1000).refusals


def test_one_request_of_a_stated_context_must_have_room():
    load = {"gpu": "rtx-4090", "input_tokens": 500, "output_tokens": 100, "batch": 32}
    assert serve("llama-3.1-8b", context=32_768, **load).verdict == "fits"
    assert serve("llama-3.1-8b", context=65_536, **load).refusals


def test_an_encoder_admits_all_that_its_positions_allow():
    assert serve("bert-base", input_tokens=60).scenario.context == 512
