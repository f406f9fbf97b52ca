"""What holds for any scenario. The graphs are the ready ones, so nothing here traces."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import calc
from calc.device.playback import VARIATIONS, play
from calc.device.program import Part
from calc.hardware.gpus import find_gpu
from calc.profiles import traces_forbidden
from calc.scenario import field_specs
from calc.training.program import FIRST_STEP, STEADY_STEP
from calc.training.timeline import timeline
from calc.ui.training.shorthands import precision_fields
from tests.training.support import largest

MODELS = ("gpt2", "bert-large", "albert-base", "t5-3b", "llama-3.1-8b", "gemma-3-1b", "mixtral-8x7b", "qwen3.5-27b")
SHARDED = ("zero1", "zero2", "zero3", "fsdp1", "fsdp2")


@st.composite
def scenarios(draw, shardings=("none", "ddp", *SHARDED)):
    gpu = draw(st.sampled_from(["t4", "a100-sxm-80gb", "h100-sxm", "rtx-4090"]))
    sharding = draw(st.sampled_from(shardings))
    levels = ("O0", "O2", "O3") if sharding.startswith("fsdp") else ("O0", "O1", "O2", "O3")
    fields = {
        "model": st.sampled_from(MODELS),
        "micro_batch": st.integers(1, 64),
        "seq_len": st.integers(1, 10_000),
        "grad_accum": st.integers(1, 3),
        "optimizer": st.sampled_from(field_specs()["optimizer"].choices),
        "offload": st.sampled_from(["none", "none", "optimizer", "all"]),
        "allocator": st.sampled_from(["default", "default", "expandable"]),
        "saves": st.sampled_from(["none", "weights", "all"]),
        "shared_groups": st.none() | st.integers(1, 40),
        "gpus": st.just(1) if sharding == "none" else st.sampled_from([1, 2, 8, 64, 8192]),
        "reduce_bucket_size": st.sampled_from([0, 10**6, 5 * 10**8]),
        **dict.fromkeys(("checkpointing", "offload_checkpoints", "reshard_after_forward"), st.booleans()),
        **dict.fromkeys(("hybrid_shard", "sync_each_batch", "overlap_comm"), st.booleans()),
        **dict.fromkeys(("shard_embeddings", "backward_prefetch", "gradient_as_bucket_view"), st.booleans()),
    }
    level = precision_fields(draw(st.sampled_from(levels)), find_gpu(gpu))
    return draw(st.fixed_dictionaries(fields)) | level | {"gpu": gpu, "sharding": sharding}


def estimate(scenario, **changes):
    with traces_forbidden():
        return calc.estimate(scenario | changes)


@given(scenarios())
def test_the_parts_sum_to_the_peak_which_tops_the_timeline(scenario):
    result = estimate(scenario)
    assert sum(result.breakdown.to_dict().values()) == result.peak_allocated_bytes < result.device_bytes.expected
    run = timeline(result.memory)
    steady = run.parts.sum(axis=1)[[section == STEADY_STEP for section in run.sections]]
    assert steady.max() == pytest.approx(result.peak_allocated_bytes, rel=1e-6)
    assert result.peak_allocated_bytes <= result.peak_reserved_bytes <= run.reserved.max()
    assert min(result.timing.modelled.parts.values()) >= 0 and 0 < result.mfu < 1


@given(scenarios(), st.sampled_from(["micro_batch", "seq_len"]), st.sampled_from([1, 2, 100, 3000]))
def test_a_larger_batch_or_length_never_lowers_the_peak(scenario, name, more):
    before, after = estimate(scenario), estimate(scenario, **{name: scenario[name] + more})
    assert after.peak_allocated_bytes >= before.peak_allocated_bytes


@given(scenarios(SHARDED))
def test_more_gpus_never_raise_the_sharded_states(scenario):
    fewer, more = (estimate(scenario, gpus=scenario["gpus"] * times) for times in (1, 2))
    assert largest(more, Part.WEIGHTS) <= largest(fewer, Part.WEIGHTS)
    assert more.rank.wrapper.state_bytes.total <= fewer.rank.wrapper.state_bytes.total


@settings(max_examples=200)
@given(scenarios())
def test_a_step_frees_exactly_what_it_made(scenario):
    memory = estimate(scenario).memory
    assert memory.demand.tally.ends[STEADY_STEP] == memory.demand.tally.ends[FIRST_STEP]
    assert min(memory.step_peak.held.values()) > 0


@settings(max_examples=30)
@given(scenarios(), st.sampled_from(VARIATIONS))
def test_what_counts_as_ample_is_enough_for_the_allocator(scenario, variation):
    demand = estimate(
        scenario, micro_batch=1 + scenario["micro_batch"] % 8, seq_len=1 + scenario["seq_len"] % 2048
    ).memory.demand
    assert play(demand.tape, demand.ample_bytes, demand.expandable, variation).failed_in is None


@settings(max_examples=20)
@given(scenarios())
def test_it_fits_a_card_of_the_size_that_it_needs(scenario):
    scenario |= {"micro_batch": 1 + scenario["micro_batch"] % 8, "seq_len": 1 + scenario["seq_len"] % 2048}
    card = {"base": scenario["gpu"], "memory_gib": estimate(scenario).needed_bytes / 2**30}
    assert estimate(scenario, gpu=card).memory.fit.verdict == "fits"


@given(scenarios(), st.sampled_from(["optimizer", "all"]))
def test_offloaded_bytes_appear_on_the_host(scenario, offload):
    scenario |= {"optimizer": "adamw_torch_fused", "offload_checkpoints": False}
    kept, moved = estimate(scenario, offload="none"), estimate(scenario, offload=offload)
    left = sum(getattr(kept.breakdown, part) - getattr(moved.breakdown, part) for part in ("weights", "optimizer"))
    assert kept.host_bytes == 0 and left > 0
    assert moved.host_bytes >= left * moved.scenario.gpus / moved.scenario.nodes
    assert moved.transfer_seconds > 0
