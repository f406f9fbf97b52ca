"""What the engines won't start with. Each rule is from the engine's own source."""

import random

import pytest

import calc
from calc.configs.exports import export
from calc.report.serving import runs
from calc.scenario import as_scenario
from calc.search.fix import best_fix
from calc.units import GIB
from tests.serving.tiny import serve

SMALL, HYBRID = "llama-3.2-1b", "qwen3.5-27b"
TRAFFIC = {"input_tokens": 200, "output_tokens": 50}
REFUSED = [
    ("past_length_limit", "qwen3-8b", {"context": 65_536}),
    ("past_length_limit", "qwen3-8b", {"context": 65_536, "engine": "sglang"}),
    ("past_length_limit", "gpt2", {"context": 1025, "allow_long_context": True}),
    ("past_length_limit", "gpt2", {"context": 1025, "engine": "transformers"}),
    ("engine_not_on_mac", SMALL, {"gpu": "m4-max-64gb", "engine": "vllm"}),
    ("engine_not_on_mac", SMALL, {"gpu": "m4-max-64gb", "engine": "sglang"}),
    ("no_bf16", SMALL, {"gpu": "t4", "weight_dtype": "bf16"}),
    ("no_fp16", "gemma-3-4b", {"weight_dtype": "fp16"}),
    ("no_bitsandbytes", SMALL, {"quantization": "nf4"}),
    ("utilization_too_high", SMALL, {"engine_version": "0.19.0", "gpu_memory_utilization": 1}),
    ("fraction_too_high", SMALL, {"engine": "sglang", "gpu_memory_utilization": 1}),
    ("cache_dtype", SMALL, {"kv_dtype": "fp16"}),
    ("cache_dtype", SMALL, {"kv_dtype": "fp32", "engine": "sglang"}),
    ("sequences_over_tokens", SMALL, {"max_sequences": 3000, "max_batched_tokens": 2048}),
    ("too_few_blocks", HYBRID, {"max_sequences": 1024}),
    ("too_many_slots", SMALL, {"engine": "llama.cpp", "batch": 257, "context": 512}),
    ("no_room", "llama-3.1-70b", {}),
    ("no_room", "llama-3.1-8b", {"gpu": "rtx-4090", "context": 131_072, "engine": "sglang"}),
]


def scenario(model, fields):
    return as_scenario({"kind": "inference", "model": model, "gpu": "h100-sxm"} | fields)


@pytest.mark.parametrize(("code", "model", "fields"), REFUSED)
def test_a_refused_server_has_no_speed_traffic_or_export(code, model, fields):
    is_server = fields.get("engine") != "transformers"
    result = calc.estimate(scenario(model, fields | (TRAFFIC if is_server else {})))
    assert [note.code for note in result.refusals] == [code]
    assert result.verdict == "oom" and result.headline.startswith("Won't run")
    assert result.traffic is result.gpu_layers is None and not runs(result)
    assert "Tokens a second" not in result._repr_html_()
    if code != "no_room":
        assert result.first_token_seconds is result.usd_per_million_tokens is None
        assert result.decode_tokens_per_second.high == 0
    if is_server:
        with pytest.raises(calc.InputError, match="won't start"):
            export(result.scenario.engine, result.scenario)


@pytest.mark.parametrize(("model", "fields"), [row[1:] for row in REFUSED if row[0] != "too_many_slots"])
def test_what_is_offered_for_a_refusal_fits(model, fields):
    given = scenario(model, fields)
    result = calc.estimate(given)
    offers = [best_fix(given).option.changes]
    if result.longest_context:
        offers.append({"context": result.longest_context})
    if result.fewest_gpus:
        offers.append(result.fewest_gpus.to_dict())
    for changes in offers:
        assert calc.estimate(given.model_copy(update=changes)).verdict == "fits", changes


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("qwen3-8b", {"context": 65_536, "allow_long_context": True}),
        ("qwen3-8b", {"context": 65_536, "engine": "llama.cpp"}),
        (SMALL, {"context": 131_073, "engine": "transformers"}),
        (SMALL, {"gpu": "t4", "weight_dtype": "bf16", "engine": "sglang"}),
        (SMALL, {"engine": "llama.cpp", "batch": 256, "context": 512}),
        (SMALL, {"gpu": "a100", "batch": 3000, "context": 128}),
        (SMALL, {"gpu": "a100", "max_sequences": 3000}),
        (SMALL, {"kv_dtype": "fp16", "weight_dtype": "fp16"}),
        ({"model_type": "llama", "num_hidden_layers": 2, "dtype": "float16"}, {"kv_dtype": "fp16"}),
        (HYBRID, {}),
        (HYBRID, {"max_sequences": 1024, "engine_version": "0.19.0"}),
        (HYBRID, {"max_sequences": 1024, "unmodelled": "enforce_eager"}),
    ],
)
def test_the_near_misses_start(model, fields):
    assert calc.estimate(scenario(model, fields)).verdict == "fits"


def test_a_lack_of_room_is_no_refusal_where_an_offload_may_make_room():
    offloading = serve("llama-3.1-70b", gpu="h100", unmodelled="weight_offload")
    assert (offloading.verdict, offloading.certain, offloading.refusals) == ("tight", False, ())
    assert serve("llama-3.1-70b", gpu="h100", unmodelled="enforce_eager").refusals
    too_long = serve("llama-3.1-70b", gpu="h100", unmodelled="weight_offload", context=200_000)
    assert [note.code for note in too_long.refusals] == ["past_length_limit"]


def test_the_limit_follows_each_engines_rule_for_stretched_positions():
    def starts(context, rope, **fields):
        config = {"model_type": "llama", "num_hidden_layers": 2, "max_position_embeddings": 4096}
        return not serve(config | {"rope_parameters": rope | {"rope_theta": 1e4}}, context=context, **fields).refusals

    linear = {"rope_type": "linear", "factor": 2.0}
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}
    for engine in ("vllm", "sglang"):
        assert starts(8192, linear, engine=engine) and not starts(8193, linear, engine=engine)
        assert not starts(4097, yarn, engine=engine)
    assert starts(16_384, yarn, engine_version="0.19.0")


@pytest.mark.parametrize(
    ("name", "model", "fields"),
    [
        ("larger_micro_batch", SMALL, {"engine": "llama.cpp", "context": 4096}),
        ("micro_batch_to_2048", SMALL, {"engine": "llama.cpp", "context": 131_072}),
        ("no_flash_attention", SMALL, {"engine": "llama.cpp"}),
        ("full_window_cache", "gemma-3-4b", {"engine": "llama.cpp", "context": 65_536}),
        ("draft_model", SMALL, {}),
        ("served_adapters", SMALL, {"max_loras": 2}),
        ("whole_prompts", SMALL, {"engine": "sglang", "gpu_memory_utilization": 0.6, "max_batched_tokens": 2048}),
    ],
)
def test_a_doubt_stands_only_on_a_card_that_it_could_fill(name, model, fields):
    roomy = serve(model, gpu="a100", unmodelled=name, **fields)
    assert (roomy.verdict, roomy.certain) == ("fits", True)
    size = 20
    for _ in range(4):  # an engine's defaults follow the card
        size = serve(model, gpu={"base": "a100", "memory_gib": size}, **fields).needed_bytes / GIB + 0.02
    snug = {"gpu": {"base": "a100", "memory_gib": size}, **fields}
    assert serve(model, **snug).verdict == "fits"
    assert serve(model, unmodelled=name, **snug).headline.startswith("Can't tell")


def test_the_samplers_sort_is_counted_where_logs_show_it_and_doubted_where_they_cannot():
    def at(version):
        return serve("qwen3-32b", gpu="h100", context=24_576, engine_version=version)

    assert at("0.11.0").breakdown["working"] / GIB == pytest.approx(5.5, abs=0.15)  # llm-d-planner#205 has 5.6
    assert [at(version).verdict for version in ("0.11.0", "0.14.0", "0.19.0")] == ["oom", "tight", "fits"]


def test_rocms_margin_fell_by_a_gib_in_0_36():
    old, new = (serve(SMALL, gpu="mi300x", engine_version=version).kv_pool_bytes for version in ("0.35.0", "0.36.0"))
    assert new - old == GIB


def test_the_projector_takes_the_towers_weights_and_its_buffers():
    without, loaded = (serve("gemma-3-4b", engine="llama.cpp", projector=on).breakdown for on in (False, True))
    assert loaded["weights"] - without["weights"] == pytest.approx(851e6, rel=0.04)  # its mmproj-F16.gguf
    assert loaded["working"] - without["working"] == GIB


def test_no_search_offers_what_is_refused():
    chance = random.Random(20)
    for _ in range(40):
        fields = {
            "gpu": chance.choice(["t4", "rtx-4090", "h100", "mi300x", "m4-max-64gb"]),
            "engine": chance.choice(["vllm", "sglang", "llama.cpp"]),
            "context": chance.choice([512, 8192, 300_000]),
            "batch": chance.choice([1, 300]),
            "kv_dtype": chance.choice(["auto", "auto", "fp16"]),
            "max_sequences": chance.choice([None, 1024]),
        }
        model = chance.choice([SMALL, HYBRID, "gpt2"])
        result = serve(model, **fields)
        offers = [{"context": result.longest_context}] if result.longest_context else []
        offers += [result.fewest_gpus.to_dict()] if result.fewest_gpus else []
        for changes in offers:
            assert not serve(model, **fields | changes).refusals, (model, fields, changes)
