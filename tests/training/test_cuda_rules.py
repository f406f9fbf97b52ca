"""What we emulate of CUDA, against torch's own header and a published formula."""

import re
from pathlib import Path

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from calc.device.program import Part
from calc.record import cuda
from calc.record.attention import math_attention
from calc.record.vocabulary import BACKWARD, FORWARD
from calc.trace.real import cpu_allocations, warm_step
from calc.trace.recording import record
from calc.trace.shape import Shape
from calc.trace.trainee import prepare
from calc.training.timeline import largest_parts
from tests.training.support import SMALL, graph_for, memory_of, resolved, traced_at_primes


def listed_in_header(macro):
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    body = re.search(rf"#define {macro}\(_\)((?:.*\\\n)*.*)", header)[1]
    return {entry.replace(", ", ".") for entry in re.findall(r"\b_\((.*?)\)", body)}


def test_our_autocast_lists_are_cudas():
    """Where both devices have a rule it is the same, so ours need only cover the rest."""
    lists = {
        "AT_FORALL_LOWER_PRECISION_FP": cuda.LOWERED,
        "AT_FORALL_FP32": cuda.RAISED_TO_FP32,
        "AT_FORALL_FP32_SET_OPT_DTYPE": cuda.GIVEN_FP32_OUTPUT,
        "AT_FORALL_PROMOTE": cuda.PROMOTED,
    }
    on_cpu = cuda.autocast_operations("AutocastCPU")
    for macro, ours in lists.items():
        assert set(ours) == listed_in_header(macro) - on_cpu, macro


def test_the_rules_cover_methods_and_operators_and_are_undone():
    values = torch.ones(2, 8, dtype=torch.bfloat16)

    def dtypes():
        with torch.autocast("cpu", torch.bfloat16):
            results = values**2, values.softmax(-1), torch.layer_norm(values, [8]), values.sum(-1)
        return {result.dtype for result in results}

    with cuda.cuda_rules(has_flash=True):
        assert dtypes() == {torch.float32}
    assert dtypes() == {torch.bfloat16}


def test_a_gpt_block_saves_what_korthikanti_et_al_count():
    """arXiv:2205.05198, section 4.1: sbh(34 + 5as/h) bytes in 16 bits, with 1-byte dropout masks and a fused GELU."""
    saved = []
    for layers in (6, 7):
        model = {"model_type": "gpt2", "n_embd": 1024, "n_head": 16, "n_layer": layers, "activation_function": "gelu"}
        run = resolved(
            model=model,
            micro_batch=4,
            seq_len=1024,
            attention="eager",
            checkpointing=False,
            weight_dtype="fp16",
            autocast="none",
        )
        saved.append(largest_parts(memory_of(run, traced_at_primes(run, graph_for(run))))[Part.ACTIVATIONS])
    assert saved[1] - saved[0] == pytest.approx(1024 * 4 * 1024 * (34 + 5 * 16), rel=0.002)


def test_autograds_sequence_numbers_find_each_block_in_backward():
    run = resolved(model=SMALL["llama"])
    segments = record(prepare(run.model, graph_for(run)), Shape(2, 16, 0)).recorder.segments
    played = {phase: [s.block[1] for s in segments if s.phase == phase and s.block] for phase in (FORWARD, BACKWARD)}
    assert played == {FORWARD: [0, 1, 2, 5], BACKWARD: [5, 2, 1, 0]}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_our_math_kernel_takes_what_torchs_own_does(dtype):
    """The CPU has the same kernel. Its softmax is the CPU's on both sides."""

    def peak(attend):
        with cpu_allocations() as highest, warm_step():
            query, key = (torch.ones(2, heads, 384, 16, dtype=dtype, requires_grad=True) for heads in (8, 2))
            attend(query, key).sum().backward()
        return highest()

    with sdpa_kernel(SDPBackend.MATH):
        real = peak(
            lambda q, k: torch.nn.functional.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)
        )
    assert peak(lambda q, k: math_attention(q, k, k, None, 0.0, True)) == pytest.approx(real, rel=0.01)
