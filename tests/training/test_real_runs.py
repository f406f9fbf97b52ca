"""The trace against real steps on the CPU, read from torch's profiler."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from calc.profiles.format import Extent
from calc.trace.real import make_optimizer, measure
from calc.trace.shape import Shape
from calc.trace.step import forward_backward
from calc.trace.trainee import prepare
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

FP32 = {"autocast": "none", "weight_dtype": "fp32"}
SETTINGS = {
    "checkpointed": {"micro_batch": 3, "seq_len": 160},
    "plain, one sequence": {"micro_batch": 1, "seq_len": 200, "checkpointing": False},
    "lora inside the window": {"micro_batch": 6, "seq_len": 48, "method": "lora", "checkpointing": False},
}


def real_peak(run, graph):
    arguments = run.micro_batch, run.seq_len, run.optimizer, run.grad_accum
    return measure(run.model, graph._asdict(), *arguments, device="cpu", steps=0)["peak_allocated_bytes"]


def error_against_real(run, trace=traced_at_primes):
    graph = graph_for(run, kernels="cpu")
    return abs(peak_of(run, trace(run, graph), block_bytes=1) / real_peak(run, graph) - 1)


@pytest.fixture(autouse=True)
def one_thread():
    """Each thread of a CPU kernel takes scratch memory."""
    torch.set_num_threads(1)


@pytest.mark.slow
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("name", [name for name in SMALL if name not in HYBRIDS])
def test_replayed_peak_equals_the_cpu_allocators(name, settings):
    assert error_against_real(resolved(model=SMALL[name], **FP32 | SETTINGS[settings])) <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", HYBRIDS)
def test_a_direct_trace_of_a_hybrids_fallback_equals_the_cpu_allocators(name):
    model = SMALL[name] | {"num_hidden_layers": 4}
    assert error_against_real(resolved(model=model, micro_batch=2, seq_len=64, **FP32), traced_directly) <= 0.01


@pytest.mark.parametrize(
    "settings",
    [
        {"autocast": "bf16"},
        {"autocast": "bf16", "checkpointing": False},
        {"weight_dtype": "bf16"},
        {"attention": "eager", "checkpointing": False},
        {"keep_outputs": True},
        {"grad_accum": 3},
        {"padding": True, "checkpointing": False},
        {"expand_kv": True, "checkpointing": False},
        {"use_cache": True, "checkpointing": False, "keep_outputs": True},
    ],
    ids=str,
)
def test_each_setting_equals_the_cpu_allocators(settings):
    model = SMALL["llama"] | {"vocab_size": 8000}
    assert error_against_real(resolved(model=model, micro_batch=2, seq_len=128, **FP32 | settings)) <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer", ["adamw_torch_fused", "adamw_torch", "sgd", "adagrad", "rmsprop", "adafactor", "muon"]
)
def test_each_optimizers_step_equals_the_cpu_allocators(optimizer):
    run = resolved(model=SMALL["llama"], optimizer=optimizer, seq_len=8, **FP32)
    assert error_against_real(run) <= 0.03


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw_bnb_8bit", "lion_8bit", "lion_32bit", "adafactor"])
def test_states_equal_the_librarys_own(optimizer):
    pytest.importorskip("bitsandbytes")
    run = resolved(model=SMALL["llama"] | {"hidden_size": 512}, optimizer=optimizer, seq_len=8, **FP32)
    graph = graph_for(run, kernels="cpu")
    trainee = prepare(run.model, graph, full_depth=True, device="cpu")
    (real,) = make_optimizer(optimizer, list(trainee.model.named_parameters()), [trainee.model.get_input_embeddings()])
    forward_backward(trainee, Shape(1, 8, 0))
    real.step()
    states = {id(value): value for state in real.state.values() for value in state.values() if torch.is_tensor(value)}
    ours = memory_of(run, traced_directly(run, graph)).rank.wrapper.state_bytes.total
    assert ours == pytest.approx(sum(-(-state.nbytes // 512) * 512 for state in states.values()), rel=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama", "gpt2", "t5"])
def test_flops_equal_torchs_counter(name):
    run = resolved(model=SMALL[name], micro_batch=2, seq_len=96, attention="eager", **FP32)
    graph = graph_for(run, kernels="cpu")
    with FlopCounterMode(display=False) as counter:
        forward_backward(prepare(run.model, graph, full_depth=True, device="cpu"), Shape(2, 96, 0))
    work = traced_at_primes(run, graph).work(Extent(2, 96))
    assert sum(amount for (_, kind), amount in work.items() if "flops" in kind) == pytest.approx(
        counter.get_total_flops(), rel=1e-3
    )
