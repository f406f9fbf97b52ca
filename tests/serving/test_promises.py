"""What a serving result promises holds when that very scenario is estimated, and nothing less would do."""

import random
from math import inf

import pytest

import calc
from calc.results.notes import remedy_of
from calc.scenario import MAX_BATCH
from calc.serving.splits import most_gpus_searched
from calc.units import GIB
from tests.serving.tiny import serve

MODELS = (
    *("llama-3.2-1b", "llama-3.1-8b", "llama-3.3-70b", "mistral-7b", "gemma-3-27b", "gpt2-large"),
    *("qwen3-30b-a3b", "gpt-oss-20b", "qwen3.5-27b", "bert-base"),
)
GPUS = ("t4", "l4", "rtx-4090", "a100-80gb", "h100-sxm", "b200", "mi300x", "dgx-spark", "m2-max-32gb")
COMMON = {
    "batch": (2, 16, 128, 300),
    "context": (256, 2048, 32_768, 200_000),
    "pipeline_parallel": (2, 3),
    "host_ram_gib": (8, 64),
    "weight_dtype": ("fp16", "bf16"),
    "unmodelled": ("served_adapters", "full_window_cache", "computed_arguments"),
}
POOLED = {
    "tensor_parallel": (2, 4),
    "quantization": ("fp8", "awq", "nf4"),
    "kv_dtype": ("fp8", "fp16"),
    "gpu_memory_utilization": (0.5, 0.95, 0.99),
    "max_batched_tokens": (256, 32_768),
    "max_sequences": (4, 256, 1024),
    "max_loras": (2,),
    "draft_model": ("llama-3.2-1b", "eagle"),
}
OPTIONS = {
    "vllm": COMMON | POOLED | {"engine_version": ("0.11.0", "0.13.0", "0.19.0", "0.27.0")},
    "sglang": COMMON | POOLED | {"engine_version": ("0.5.23",)},
    "transformers": COMMON | {"quantization": ("nf4", "fp8")},
    "llama.cpp": COMMON | {"quantization": ("q4_k_m", "q8_0"), "cpu_expert_layers": (4,), "draft_model": ("mtp",)},
}
LARGEST_CARD = 10**6 * GIB  # that a scenario can state
SEEDS = [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))]


def sampled(engine, seed):
    """Sixty scenarios that can be estimated, each with its result."""
    chance, found = random.Random(seed), []
    while len(found) < 60:
        fields = {"model": chance.choice(MODELS), "gpu": chance.choice(GPUS), "engine": engine}
        for name, values in OPTIONS[engine].items():
            if chance.random() < (0.5 if name in ("batch", "context") else 0.15):
                fields[name] = chance.choice(values)
        if engine != "transformers" and chance.random() < 0.25:
            fields |= {"input_tokens": chance.choice((200, 3000, 20_000)), "output_tokens": 200}
        if result := tried(fields):
            found.append((fields, result))
    return found


def tried(fields, **changes):
    try:
        return serve(**fields | changes)
    except calc.InputError:
        return None


def fits_on_the_figures(fields, **changes):
    result = tried(fields, **changes)
    return bool(result) and result.conclusion.modelled == "fits"


def fits(fields, **changes):
    """A doubt that has no bound leaves any run in doubt, and the promise then says that it is apart from that."""
    result = tried(fields, **changes)
    if result and any(note.bound.more_bytes == inf for note in result.conclusion.doubts):
        result = tried(fields, **changes, unmodelled=None)
    return bool(result) and result.verdict == "fits"


def card_of(fields, size):
    return {"base": fields["gpu"], "memory_gib": size / GIB}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("engine", OPTIONS)
def test_the_longest_context_fits_and_one_token_more_does_not(engine, seed):
    promised = [(fields, result) for fields, result in sampled(engine, seed) if result.longest_context]
    assert promised
    for fields, result in promised:
        longest = result.longest_context
        assert fits(fields, context=longest), fields
        is_capped = longest + 1 >= max(result.job.context, result.job.least_context)
        assert is_capped or not fits(fields, context=longest + 1), fields


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("engine", OPTIONS)
def test_the_fewest_gpus_fit_and_no_split_over_fewer_does(engine, seed):
    searched = [(fields, result) for fields, result in sampled(engine, seed) if result.ways]
    assert any(result.fewest_gpus for _, result in searched)
    for fields, result in searched:
        fewest = result.fewest_gpus
        if fewest:
            assert fits(fields, **fewest.to_dict()), fields
        most = fewest.gpus - 1 if fewest else most_gpus_searched(result.job)
        for gpus in (gpus for gpus in (*range(1, 9), 10, 12, 14, 16) if gpus <= most):
            in_node = gpus if gpus <= 8 else gpus // 2
            for ranks in (ranks for ranks in range(1, in_node + 1) if in_node % ranks == 0):
                assert not fits(fields, tensor_parallel=ranks, pipeline_parallel=gpus // ranks), (fields, gpus, ranks)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fewest_layers_of_experts_in_ram_fit_and_one_fewer_does_not(seed):
    chance, promises = random.Random(seed), 0
    for _ in range(20):
        fields = {"model": chance.choice(("qwen3-30b-a3b", "gpt-oss-20b")), "engine": "llama.cpp"}
        fields |= {"gpu": chance.choice(("t4", "l4")), "batch": chance.choice((1, 4)), "host_ram_gib": 64}
        fields |= chance.choice(({}, {"input_tokens": 3000, "output_tokens": 200}, {"unmodelled": "served_adapters"}))
        if layers := serve(**fields).fewest_cpu_expert_layers:
            promises += 1
            assert fits(fields, cpu_expert_layers=layers) and not fits(fields, cpu_expert_layers=layers - 1), fields
    assert promises


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("engine", OPTIONS)
def test_a_card_of_needed_bytes_fits_and_a_smaller_one_does_not(engine, seed):
    for fields, result in sampled(engine, seed):
        needed, card = result.needed_bytes, result.card.memory_bytes
        if result.assessment.is_refused_whatever_the_room or needed > LARGEST_CARD:
            continue
        fields |= {"host_ram_gib": 4096}  # No card makes up for a lack of RAM.
        assert fits_on_the_figures(fields, gpu=card_of(fields, needed)), fields
        assert (needed <= card) == fits_on_the_figures(fields), fields
        fields |= {"context": max(result.job.context, result.job.least_context)}
        for share in (0.997, 0.9, 0.7, 0.5, 0.3):
            if needed <= card or share * needed > card:
                assert not fits_on_the_figures(fields, gpu=card_of(fields, int(share * needed))), (fields, share)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("engine", OPTIONS)
def test_a_batch_of_max_concurrency_fits_and_one_sequence_more_does_not(engine, seed):
    for fields, result in sampled(engine, seed):
        if result.job.is_encoder or not fits_on_the_figures(fields, batch=1, context=result.job.context):
            continue
        most = int(result.max_concurrency)
        if result.job.context >= result.job.least_context and most >= 1:
            assert fits_on_the_figures(fields, batch=min(most, MAX_BATCH)), fields
        if result.conclusion.modelled == "fits":
            assert most >= result.job.sequences, fields
        if most < fields.get("max_sequences", MAX_BATCH) and not result.job.least_context:  # Past a cap, they queue.
            assert not fits_on_the_figures(fields, batch=most + 1), fields


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_refusals_remedy_lifts_it(engine, seed):
    mended = [(fields, note) for fields, result in sampled(engine, seed) for note in result.refusals if note.remedy]
    assert mended
    for fields, note in mended:
        after = serve(**fields | remedy_of([note]))
        assert note.code not in [other.code for other in after.refusals], fields


def test_sglang_keeps_more_of_each_card_back_as_gpus_are_added():
    fields = {"model": "llama-3.3-70b", "gpu": "t4", "engine": "sglang", "input_tokens": 1000, "output_tokens": 200}
    assert not fits(fields, pipeline_parallel=14)  # which has room only at the default fraction of one GPU
    assert "on 21 GPUs (pipeline parallel 21)" in serve(**fields).headline and fits(fields, pipeline_parallel=21)


def test_needed_bytes_allow_for_the_larger_steps_that_vllm_takes_on_a_large_card():
    fields = {"model": "llama-3.3-70b", "gpu": "rtx-4090"}
    result = serve(**fields)
    on_that_card = serve(**fields | {"gpu": card_of(fields, result.needed_bytes)})
    assert (result.scenario.max_batched_tokens, on_that_card.scenario.max_batched_tokens) == (2048, 8192)
    assert on_that_card.verdict == "fits" and on_that_card.needed_bytes == result.needed_bytes


def test_the_longest_context_lies_past_a_window_below_which_less_fits():
    fields = {"model": "mistral-7b", "gpu": "t4", "engine": "transformers", "quantization": "nf4", "batch": 2}
    assert not fits(fields, context=4000) and fits(fields, context=4096)
    assert serve(**fields, context=32_000).longest_context >= 4096


def test_needed_bytes_of_a_unified_memory_leave_room_for_the_host():
    fields = {"model": "llama-3.1-8b", "gpu": "m2-max-32gb", "engine": "llama.cpp"}
    result = serve(**fields)
    assert result.needed_bytes == pytest.approx(result.device_bytes.low + result.host_bytes, rel=0.001)


def test_a_promise_beside_a_doubt_with_no_bound_says_so():
    result = serve("llama-3.3-70b", gpu="h100", unmodelled="computed_arguments")
    assert "Apart from what we leave out, it would fit on 2 GPUs" in result.headline


def test_the_finding_is_the_headline_without_its_remedies():
    result = serve("llama-3.3-70b", gpu="h100")
    assert result.headline == f"{result.finding} It would fit on 2 GPUs (tensor parallel 2)."
