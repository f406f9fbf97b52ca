"""Our stand-ins for CUDA's autocast and dropout, against its own rules, which a CUDA build runs on fake tensors."""

from contextlib import nullcontext

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from calc.record.cuda import cuda_rules
from calc.trace.building import build_model
from tests.training.support import SMALL

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch; .ci/run runs it")
DENSE = ("llama", "gpt2", "gpt_neox", "bert", "albert", "t5", "mistral", "qwen3", "gemma2", "gemma3_text")


def saved_bytes(name, device, weights, autocast, rules):
    saved = {}

    def note(tensor):
        saved[tensor.untyped_storage()._cdata] = tensor
        return tensor

    with FakeTensorMode(allow_non_fake_inputs=True):
        model = build_model(SMALL[name], weights, "eager", device=device).train()
        tokens = torch.ones(3, 200, dtype=torch.long, device=device)
        inputs = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
        mixed = torch.autocast(device, autocast)
        with rules, mixed, torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            model(input_ids=tokens, labels=tokens, use_cache=False, **inputs)
    return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())


@pytest.fixture(autouse=True)
def autocast_believes_in_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weights", "autocast"), [("fp32", torch.bfloat16), ("fp32", torch.float16), ("bf16", torch.bfloat16)], ids=str
)
@pytest.mark.parametrize("name", DENSE)
def test_forward_saves_what_it_does_under_cuda(name, weights, autocast):
    truth = saved_bytes(name, "cuda", weights, autocast, nullcontext())
    ours = saved_bytes(name, "cpu", weights, autocast, cuda_rules(has_flash=True))
    assert ours == pytest.approx(truth, rel=0.001)


def test_the_cpus_own_rules_would_fail_that():
    on_cuda, on_cpu = (saved_bytes("gpt2", device, "fp32", torch.bfloat16, nullcontext()) for device in ("cuda", "cpu"))
    assert on_cpu < 0.9 * on_cuda
