"""A few blocks traced at primes and replayed, against every block traced at the very shape."""

import pytest

from calc.profiles.format import EXPERT_CHUNK_BYTES, Extent
from tests.training.support import (
    HYBRIDS,
    SMALL,
    graph_for,
    memory_of,
    peak_of,
    resolved,
    traced_at_primes,
    traced_directly,
)

# The activations must make the peak, or the comparison would hold for any replay.
LIGHT = {"optimizer": "sgd"}
SETTINGS = {
    "checkpointed autocast": {"micro_batch": 3, "seq_len": 384},
    "plain, one sequence": {"micro_batch": 1, "seq_len": 500, "checkpointing": False, "autocast": "none"},
    "lora inside the window": {"micro_batch": 40, "seq_len": 48, "method": "lora", "checkpointing": False},
}


def replay_error(run, chunked_experts=False):
    graph = graph_for(run)
    replayed = traced_at_primes(run, graph, chunked_experts)
    assert replayed.exact
    direct = traced_directly(run, graph)
    # Every free names its allocation, so the allocator sees the same run too.
    reserved = [memory_of(run, profile).demand.on(2**50).peak for profile in (replayed, direct)]
    assert chunked_experts or reserved[0] == pytest.approx(reserved[1], rel=0.02)
    return abs(peak_of(run, replayed) / peak_of(run, direct) - 1)


@pytest.mark.slow
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("name", SMALL)
def test_replay_equals_a_direct_trace(name, settings):
    targets = {"lora_targets": "in_proj"} if name in ("mamba", "bamba") else {}
    assert replay_error(resolved(model=SMALL[name], **LIGHT | SETTINGS[settings] | targets)) <= 0.005


@pytest.mark.parametrize(
    "settings",
    [
        {"attention": "eager", "gpu": "t4", "method": "qlora", "keep_outputs": True},
        {"attention": "flash", "method": "qlora", "quantization": "bnb-int8", "lora_dropout": 0.1},
        {"attention": "flash", "weight_dtype": "bf16", "checkpointing": False},
        {"loss": "fused"},
        {"loss": "chunked", "micro_batch": 24},
        {"loss": "fused", "method": "lora", "lora_modules_to_save": "embed_tokens,lm_head"},
        {"objective": "dpo"},
        {"padding": True},
        {"padding": True, "attention": "flash", "checkpointing": False},
        {"gpu": "t4", "seq_len": 60, "micro_batch": 40},  # the math kernel
        {"use_cache": True, "checkpointing": False, "keep_outputs": True},
        {"fused_kernels": True, "loss": "fused"},
        {"objective": "dpo", "method": "lora", "loss": "chunked"},
        {"offload_checkpoints": True},
        {"sharding": "fsdp2", "gpus": 4},
        {"sharding": "zero3", "gpus": 4, "reduce_bucket_size": 1000},
        {"seq_len": 64},  # the window's very edge
        {"seq_len": 63},
    ],
    ids=str,
)
def test_replay_holds_under_each_setting(settings):
    assert (
        replay_error(resolved(model=SMALL["mistral"], **LIGHT | {"micro_batch": 4, "seq_len": 300} | settings)) <= 0.005
    )


@pytest.mark.parametrize("share_of_threshold", [0.99, 1.01, 3.4])
@pytest.mark.parametrize(
    "settings", [{}, {"weight_dtype": "bf16", "autocast": "none", "checkpointing": False}], ids=str
)
def test_replay_holds_on_each_side_of_the_experts_chunking(share_of_threshold, settings):
    model = SMALL["mixtral"] | {"hidden_size": 2048, "num_local_experts": 16, "num_experts_per_tok": 8}
    probe = resolved(model=model, micro_batch=2, **settings)
    threshold = EXPERT_CHUNK_BYTES // traced_at_primes(probe, graph_for(probe)).expert_row_bytes
    run = resolved(model=model, micro_batch=4, seq_len=int(threshold * share_of_threshold / 4), **LIGHT | settings)
    assert replay_error(run, chunked_experts=share_of_threshold > 1) <= 0.005


@pytest.mark.parametrize("name", HYBRIDS)
def test_hybrids_say_that_their_kernels_are_stand_ins(name):
    run = resolved(model=SMALL[name], seq_len=256)
    assert traced_at_primes(run, graph_for(run)).scans


def test_work_scales_to_the_full_depth_and_shape():
    run = resolved(model=SMALL["llama"] | {"num_hidden_layers": 11}, micro_batch=3, seq_len=320)
    graph = graph_for(run)
    assert traced_at_primes(run, graph).work(Extent(3, 320)) == pytest.approx(
        traced_directly(run, graph).work(Extent(3, 320)), rel=1e-3
    )
