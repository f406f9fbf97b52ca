"""bitsandbytes on the virtual card, against the sizes of its formats and the engine's stand-ins."""

from collections import Counter

import pytest

from tests.support.measuring import measured

SCRIPT = """
import pathlib, bitsandbytes as bnb
from vramplan_calc.record.bitsandbytes import Int8Product

WIDTH, ROWS = 2048, 4096

def four_bit(**options):
    return bnb.nn.Linear4bit(WIDTH, WIDTH, bias=False, quant_type="nf4", **options).bfloat16().to("cuda")

inputs = torch.randn(ROWS, WIDTH, device="cuda", dtype=torch.bfloat16, requires_grad=True)
(inputs @ inputs.T).sum().backward()  # cuBLAS takes its workspaces.
inputs.grad = None

plain = measure("nf4", lambda: four_bit(compress_statistics=False, compute_dtype=torch.bfloat16))
double = measure("double", lambda: four_bit(compress_statistics=True, compute_dtype=torch.float32))
output = measure("forward", lambda: plain(inputs))
measure("backward", lambda: output.backward(output))
with torch.no_grad():
    measure("one token", lambda: plain(inputs[:1]))
    with torch.autocast("cuda", torch.bfloat16):
        measure("autocast", lambda: double(inputs))

layer = bnb.nn.Linear8bitLt(WIDTH, WIDTH, bias=False, has_fp16_weights=False, threshold=6.0).half()
measure("int8", layer.cuda)
half = inputs.detach().half().requires_grad_()
measure("int8 forward", lambda: layer(half))
measure("engine's int8 forward", lambda: Int8Product.apply(half, WIDTH))

weight = torch.nn.Parameter(torch.zeros(WIDTH, WIDTH, device="cuda"))
weight.grad = torch.zeros_like(weight)
for name in ("AdamW8bit", "AdamW32bit", "PagedAdamW8bit"):
    optimizer = getattr(bnb.optim, name)([weight])
    measure(name, optimizer.step)
optimizer.step()
maps = pathlib.Path("/proc/self/maps")
seen["loads CUDA"] = maps.exists() and "libbitsandbytes_cuda" in maps.read_text()
"""
WEIGHTS, OUTPUTS = 2048 * 2048, 4096 * 2048


@pytest.mark.parametrize("environment", ["main", pytest.param("new", marks=pytest.mark.slow)])
def test_layers_and_optimizers_take_their_real_memory(environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    played, seen = measured(SCRIPT, environment=environment)
    assert not seen.pop("loads CUDA")
    kept, peak = ({name: piece[key] for name, piece in seen.items()} for key in ("kept", "peak"))

    # Half a byte and a scale for each 64 weights. The 16-bit weight is on the card while it is packed.
    assert kept["nf4"] == pytest.approx(0.5625 * WEIGHTS, abs=512)
    assert peak["nf4"] == pytest.approx(kept["nf4"] + 2 * WEIGHTS, abs=2048)
    assert kept["double"] == pytest.approx(0.515869 * WEIGHTS, abs=4096)
    assert kept["int8"] == WEIGHTS + 4 * 2048

    # A product expands the weight for a moment, but not for a single token.
    for name in ("forward", "backward"):
        assert (kept[name], peak[name]) == (2 * OUTPUTS, 2 * OUTPUTS + 2 * WEIGHTS)
    assert peak["one token"] == 2 * 2048
    # With fp32 to compute in, autocast makes 16-bit copies of the input and the expanded weight inside the kernel.
    assert peak["autocast"] == pytest.approx((4 + 2 + 2) * OUTPUTS + (4 + 2) * WEIGHTS, rel=0.01)
    assert kept["int8 forward"] == pytest.approx(kept["engine's int8 forward"], rel=0.01)
    assert peak["int8 forward"] == pytest.approx((1 + 4 + 2) * OUTPUTS, rel=0.01)
    assert any("outliers" in finding["text"] for finding in played.findings("made_up"))

    assert kept["AdamW8bit"] == (2 + 8 / 256) * WEIGHTS + 2048
    assert kept["AdamW32bit"] == 8 * WEIGHTS
    assert kept["PagedAdamW8bit"] == 8 / 256 * WEIGHTS + 2048
    assert played.recording["paged_bytes"] == 2 * WEIGHTS
    assert not played.findings("unknown_kernel")

    spans = played.recording["spans"]
    work = sum((Counter(span["work"]) for span in spans), Counter())
    warm_up, product = 3 * 2 * 4096 * OUTPUTS, 2 * 4096 * WEIGHTS
    assert work["half_flops"] == pytest.approx(warm_up + 5 * product, rel=0.002)
    # The last step runs bitsandbytes' kernel alone.
    last = [span["work"] for span in spans if span["phase"] == "optimizer"][-1]
    assert last["kernels"] == 1
    assert last["bytes"] == pytest.approx(2 * (4 + 4 + 2) * WEIGHTS, rel=0.01)
