"""Many GPUs, against published tables and DeepSpeed's own functions."""

from importlib.util import find_spec
from itertools import product
from types import SimpleNamespace

import pytest

import calc
from calc.device.program import Part
from calc.job.frameworks import sharding_of
from calc.job.mesh import Mesh
from calc.training.deepspeed_estimate import deepspeed_estimate
from calc.units import GIB
from tests.support import unavailable
from tests.training.support import codes, largest, resolved

# Rajbhandari et al. 2020, ZeRO, table 1: GB of model states on each GPU for 7.5B parameters, by GPUs and stage.
ZERO_TABLE = {
    1: (120, 120, 120),
    4: (52.5, 41.3, 30),
    16: (35.6, 21.6, 7.5),
    64: (31.4, 16.6, 1.88),
    256: (30.4, 15.4, 0.47),
    1024: (30.1, 15.1, 0.12),
}


def estimate(model="llama-3.1-8b", **fields):
    return calc.estimate({"model": model, **fields})


@pytest.mark.parametrize(("gpus", "stage"), list(product(ZERO_TABLE, (1, 2, 3))))
def test_model_states_reproduce_the_zero_papers_table(gpus, stage):
    result = estimate(gpus=gpus, sharding=f"zero{stage}")
    weights, gradients, optimizer = (largest(result, part) for part in (Part.WEIGHTS, Part.GRADIENTS, Part.OPTIMIZER))
    ours = (weights + gradients + optimizer) * 7.5e9 / result.parameters / 1e9
    assert ours == pytest.approx(ZERO_TABLE[gpus][stage - 1], rel=0.003, abs=0.005)


@pytest.mark.parametrize(
    ("stage", "offload", "zero_init", "gpu_gib", "host_gib"),
    [
        ("zero2", "optimizer", False, 5.31, 127.45),
        ("zero2", "none", False, 11.28, 127.45),
        ("zero3", "all", True, 0.12, 71.69),
        ("zero3", "optimizer", True, 0.78, 63.72),
        ("zero3", "none", True, 6.09, 1.43),
        ("zero3", "none", False, 6.09, 127.45),
    ],
)
def test_deepspeeds_figure_reproduces_its_docs_for_t5_3b(stage, offload, zero_init, gpu_gib, host_gib):
    theirs = estimate("t5-3b", gpus=8, sharding=stage, offload=offload, sharded_init=zero_init).deepspeed_estimate
    # The docs round the model to 2,851M parameters and its largest layer to 32M.
    assert theirs.gpu_bytes / GIB == pytest.approx(gpu_gib, abs=0.012)
    assert theirs.host_bytes / GIB == pytest.approx(host_gib, abs=0.05)


@pytest.mark.slow
def test_deepspeeds_figure_equals_its_own_functions():
    if not find_spec("deepspeed"):
        unavailable("deepspeed is not installed")
    from deepspeed.runtime.zero.stage3 import estimate_zero3_model_states_mem_needs as stage3
    from deepspeed.runtime.zero.stage_1_and_2 import estimate_zero2_model_states_mem_needs as stage2

    size, widest = 7_123_456_789, 131_072_000
    weights = SimpleNamespace(parameters=size, largest_elements=widest)
    for per_node, nodes, offload, init in product((1, 8), (1, 3), ("none", "optimizer", "all"), (True, False)):
        own = {
            "zero2": stage2(size, per_node, nodes, offload != "none"),
            "zero3": stage3(size, widest, per_node, nodes, offload != "none", offload == "all", init),
        }
        for stage, (host, gpu, *_) in own.items():
            cluster = {"gpus": per_node * nodes, "nodes": nodes}
            run = resolved(model="gpt2", sharding=stage, offload=offload, sharded_init=init, **cluster)
            ours = deepspeed_estimate(sharding_of(run), Mesh.of(run), weights)
            assert (ours.gpu_bytes, ours.host_bytes) == pytest.approx((gpu, host), abs=2)


@pytest.mark.parametrize("reduce_dtype", ["auto", "fp32"])
def test_llama_70b_on_16_h100s_is_not_called_fits(reduce_dtype):
    result = estimate(
        "llama-3.1-70b", gpu="h100-sxm", gpus=16, sharding="fsdp2", seq_len=4096, reduce_dtype=reduce_dtype
    )
    assert result.verdict != "fits"
    if reduce_dtype == "fp32":  # torch's FSDPMemTracker, with each block wrapped
        assert result.peak_allocated_bytes == pytest.approx(79.9 * GIB, rel=0.005)


def test_fsdp_holds_the_whole_gradient_under_accumulation():
    fields = {"gpus": 8, "sharding": "fsdp2", "grad_accum": 4}
    skipping, syncing = estimate(**fields), estimate(**fields, sync_each_batch=True)
    assert skipping.breakdown.gradients == pytest.approx(2 * skipping.parameters, rel=1e-3)
    assert syncing.peak_allocated_bytes < skipping.peak_allocated_bytes - 8 * GIB


def test_hybrid_sharding_holds_what_one_node_would_and_spares_the_network():
    fields = {"sharding": "fsdp2", "network_gbs": 1}
    hybrid, one_node, full = (
        estimate(**fields, gpus=32, hybrid_shard=True),
        estimate(**fields, gpus=8),
        estimate(**fields, gpus=32),
    )
    assert hybrid.breakdown == one_node.breakdown
    assert one_node.step_seconds < hybrid.step_seconds < full.step_seconds


@pytest.mark.parametrize(
    ("fields", "bytes_per_parameter"),
    [
        ({"sharding": "zero2", "offload": "optimizer"}, 18),
        ({"sharding": "zero2", "offload": "optimizer", "grad_accum": 2}, 20),
        ({"sharding": "zero3", "offload": "optimizer"}, 18),
        ({"sharding": "zero3", "offload": "all"}, 20),
        ({"sharding": "fsdp2", "offload": "all"}, 16),
        ({"sharding": "ddp", "offload": "optimizer"}, 16 * 16),
    ],
)
def test_host_ram_is_for_one_node(fields, bytes_per_parameter):
    result = estimate(gpus=16, **fields)
    assert 2 * result.host_bytes / result.parameters == pytest.approx(bytes_per_parameter, rel=1e-3)


def test_loading_without_zero_init_needs_the_model_in_every_process_and_on_one_gpu():
    fields = {"model": "llama-3.1-70b", "gpus": 64, "sharding": "zero3", "weight_dtype": "bf16"}
    sharded, whole = estimate(**fields), estimate(**fields, sharded_init=False)
    assert whole.host_loading_bytes == pytest.approx(8 * 2 * whole.parameters, rel=1e-3)
    assert sharded.host_loading_bytes < whole.host_loading_bytes / 20
    assert (sharded.verdict, whole.verdict) == ("fits", "oom")
    assert "loading" in estimate(**fields, host_ram_gib=16).headline


def test_legacy_fsdp1_keeps_two_tensors_for_each_frozen_block():
    fields = {"model": "mistral-7b", "gpus": 2, "sharding": "fsdp1", "method": "lora", "micro_batch": 4}
    old, new = (largest(estimate(**fields, **more), Part.ACTIVATIONS) for more in ({"legacy_fsdp1": True}, {}))
    assert old >= 2 * 31 * 4 * 2048 * 4096 * 2 > new / 1.5


def test_bucket_views_save_the_buckets_but_not_under_accumulation():
    def saved(grad_accum):
        fields = {"model": "gpt2-large", "gpus": 2, "grad_accum": grad_accum, "seq_len": 16, "autocast": "none"}
        plain, views = (estimate(**fields, gradient_as_bucket_view=on) for on in (False, True))
        return (plain.peak_allocated_bytes - views.peak_allocated_bytes) / (4 * plain.parameters)

    assert saved(1) == pytest.approx(1, abs=0.1)
    assert saved(4) == pytest.approx(0, abs=0.001)


@pytest.mark.parametrize(("offload", "gathers"), [("none", False), ("optimizer", False), ("all", True)])
def test_zero3_on_one_gpu_gathers_only_what_it_offloads(offload, gathers):
    result = estimate(method="lora", sharding="zero3", offload=offload, reduce_bucket_size=10**7)
    bucket_and_its_copy = 2 * (2 * 10**7)
    assert (largest(result, Part.COMMUNICATION) > bucket_and_its_copy + 512) == gathers


def test_fsdp2_pads_stacked_experts_to_the_number_of_gpus():
    """Mixtral has 8 experts, so the ninth GPU and all after it hold only padding."""
    few, many = (estimate("mixtral-8x7b", sharding="fsdp2", gpus=gpus) for gpus in (8, 64))
    assert many.breakdown.optimizer > 0.95 * few.breakdown.optimizer
    assert "padded_shards" in codes(many) and "padded_shards" not in codes(few)


def test_fsdp2_does_not_run_with_bitsandbytes_optimizers():
    refused, taken = (estimate(gpus=8, sharding=way, optimizer="adamw_bnb_8bit") for way in ("fsdp2", "zero3"))
    assert (refused.verdict, taken.verdict) == ("oom", "fits")
    assert refused.headline.startswith("Won't run: bitsandbytes")


def test_fused_adamw_on_the_host_takes_as_long_as_deepspeeds():
    def update_seconds(**fields):
        return estimate(gpus=8, offload="all", **fields).timing.modelled.parts["optimizer"]

    fused = update_seconds(sharding="fsdp2")
    assert fused == pytest.approx(update_seconds(sharding="zero3"))
    assert update_seconds(sharding="fsdp2", optimizer="adamw_torch") > 5 * fused
