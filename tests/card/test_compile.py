"""torch.compile on the virtual card. The expected sizes are worked out by hand from each function."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import unavailable
from tests.support.measuring import measured, texts
from tests.support.playing import play
from tests.support.real_cpu import played_peak, real_peak

MIB = 2**20
ENVIRONMENTS = ["main", *(pytest.param(name, marks=pytest.mark.slow) for name in ("new", "old"))]
START = """
import os
from torch import nn
from torch._dynamo.utils import counters
from torch.nn import functional as F

def rows(count=4096, **options):
    return torch.randn(count, 256, device="cuda", **options)  # 4 MiB

def states():
    return torch.randn(2, 2048, 4, 64, device="cuda", dtype=torch.bfloat16).transpose(1, 2).requires_grad_()  # 2 MiB

def second(name, action):
    action()
    return measure(name, action)

class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(256, 1024, bias=False), nn.Linear(1024, 256, bias=False)
        self.cuda()

    def forward(self, x):
        return self.down(self.up(x).sin().exp())

x = rows()
"""
BASICS = """
os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("cache")
torch._inductor.config.fx_graph_cache = True

def chain(x):
    return (x.sin() * 2 + 1).tanh()

second("eager", lambda: chain(x))
second("fused", lambda: torch.compile(chain)(x))

@torch.compile(fullgraph=True)
def named(x, host):
    assert x.is_cuda and x.device == torch.device("cuda:0") and host.is_cpu and not torch.is_autocast_enabled()
    assert torch.cuda.get_device_properties(x.device).major == 8
    y = x + host.cuda() + host.to(x.device) + torch.ones(256, device="cuda") + torch.tensor(2.0, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        product = y.T @ y
        return product, product.softmax(-1), y.cpu()

seen["named"] = [f"{result.device} {result.dtype}" for result in named(x, torch.ones(256))]
with torch.device("cuda"):
    torch.compile(lambda x: x.new_ones(2).to("cuda") + x.sin().new_zeros(2) + torch.ones(2), fullgraph=True)(x)
seen["host"] = torch.compile(lambda x: x * 2 + 1)(torch.ones(2)).tolist()

def attend(query, key, value):
    return F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2)

for name, function in (("eager", attend), ("compiled", torch.compile(attend, fullgraph=True))):
    inputs, gradient = [states() for _ in range(3)], states().detach().transpose(1, 2)
    second(f"{name} attention", lambda: torch.autograd.grad(function(*inputs), inputs, gradient))

model = Mlp()
model.compile(fullgraph=True)
optimizer = torch.optim.SGD(model.parameters())
for _ in range(2):
    loss = measure("forward", lambda: model(x).sum())
    measure("backward", loss.backward)
    optimizer.step()
    optimizer.zero_grad()
seen["loss"], seen["breaks"] = loss.item(), list(counters["graph_break"])
"""
FAILURES = """
from torch._inductor import compile_fx

def failing(graph, *arguments, is_backward=False, usual=compile_fx.compile_fx_inner, **keywords):
    if is_backward or keywords["is_inference"]:
        raise KeyError("a fault")
    return usual(graph, *arguments, is_backward=is_backward, **keywords)

compile_fx.compile_fx_inner = failing
torch._dynamo.config.suppress_errors = True

@torch.compile(fullgraph=True)
def broken(x):
    return (x + 1) * 2

second("forward", lambda: broken(x))
model = Mlp()
torch.compile(model)(x).sum().backward()
seen["gradient"] = list(model.up.weight.grad.shape)
torch.compile(lambda x: (x + 1, model.train()))(x)
seen["error"] = error_of(lambda: torch.compile(lambda x: x @ x)(x))
"""
FEATURES = """
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

model = Mlp()
captured = torch.compile(model, mode="max-autotune")
with torch.no_grad():
    captured(x)
    captured(x)
    measure("replay", lambda: captured(x))
seen["pool"] = sum(segment["total_size"] for segment in torch.cuda.memory_snapshot() if segment["stream"])

def graphs_of(name, action):
    torch._dynamo.reset()
    counters.clear()
    action()
    seen[name] = counters["stats"]["unique_graphs"]

@torch.compile
def branching(x):
    y = x.sin()
    return y.to("cuda").cos() if y.sum() > 0 else y.cuda().softmax(-1)

graphs_of("break", lambda: branching(x))
generator = torch.Generator("cuda")
torch.compile(lambda x: x + torch.randn(256, device="cuda", generator=generator))(x)
compiled = torch.compile(model)
with torch.inference_mode():
    graphs_of("dynamic", lambda: [compiled(rows(count)) for count in (1024, 2048, 3072)])
    longer = rows(8192)
    measure("longer", lambda: compiled(longer))

saving = torch.compile(lambda x: checkpoint(lambda x: F.dropout(model(x)), x, use_reentrant=False), fullgraph=True)
second("checkpointed", lambda: saving(x)).sum().backward()

optimizer = torch.optim.AdamW(model.parameters())
second("optimizer", torch.compile(lambda: optimizer.step()))

for backend in ("eager", "aot_eager"):
    graphs_of(backend, lambda: torch.compile(model, backend=backend, fullgraph=True)(x).sum().backward())

mask = create_block_mask(lambda batch, head, query, key: query >= key, None, None, 2048, 2048, device="cuda")
flex = torch.compile(lambda *inputs: flex_attention(*inputs, block_mask=mask).transpose(1, 2))
inputs, gradient = [states() for _ in range(3)], states().detach().transpose(1, 2)
second("flex", lambda: torch.autograd.grad(flex(*inputs), inputs, gradient))
"""
LOOP = """
import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
layers = [layer for _ in range(2) for layer in (nn.LayerNorm(256), nn.Linear(256, 256), nn.GELU())]
model = nn.Sequential(*layers, nn.Linear(256, 2000)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
loss_of = torch.compile(lambda x, labels: nn.functional.cross_entropy(model(x), labels))
for _ in range(3):
    loss_of(torch.randn(4096, 256, device=device), torch.ones(4096, dtype=torch.long, device=device)).backward()
    optimizer.step()
    optimizer.zero_grad()
"""
DDP = """
torch.distributed.init_process_group("nccl")
model = torch.nn.parallel.DistributedDataParallel(torch.compile(nn.Sequential(Mlp(), Mlp())), bucket_cap_mb=1)
for _ in range(2):
    model(x).sum().backward()
seen["graphs"] = counters["aot_autograd"]["ok"]
"""


@pytest.fixture(autouse=True)
def _in_a_folder_without_a_compiler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", os.devnull)


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_inductor_plans_for_cuda_and_leaves_no_cache(environment):
    played, seen = measured(START + BASICS, environment=environment, allow_writes=True)
    assert (seen["eager"]["peak"], seen["eager"]["kernels"]) == (8 * MIB, 4)
    assert seen["fused"] == {"kept": 4 * MIB, "peak": 4 * MIB, "bytes": 8 * MIB, "kernels": 1}
    assert seen["named"] == ["cuda:0 torch.bfloat16", "cuda:0 torch.float32", "cpu torch.float32"]
    assert seen["host"] == [3, 3]
    for figure in ("peak", "attention_flops"):
        assert seen["compiled attention"][figure] == pytest.approx(seen["eager attention"][figure], rel=0.001)
    # Eager saves the same two: the first product's output, and the second one's input.
    assert seen["forward"]["kept"] == pytest.approx(32 * MIB, abs=1024)
    product = 2 * 4096 * 256 * 1024
    assert (seen["forward"]["fp32_flops"], seen["backward"]["fp32_flops"]) == (2 * product, 3 * product)
    phases = [span["phase"] for span in played.recording["spans"]]
    assert phases[-7:-1] == ["forward", "backward", "optimizer"] * 2
    lines = Path("script.py").read_text().splitlines()
    sources = {
        lines[origin["line"] - 1].strip() for origin in played.recording["origins"] if origin["operation"] == "exp"
    }
    assert sources == {"return self.down(self.up(x).sin().exp())"}
    assert (seen["loss"], seen["breaks"]) == (1.0, [])
    assert {finding["code"] for finding in played.recording["findings"]} == {"made_up"}
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["script.py"]


def test_what_fails_to_compile_is_played_eagerly_as_a_doubt():
    played, seen = measured(START + FAILURES)
    assert (seen["forward"]["peak"], seen["gradient"]) == (8 * MIB, [1024, 256])
    doubts = texts(played, "not_played")
    assert "torch.compile of broken, which raised KeyError and was played eagerly" in doubts
    assert "torch.compile of a backward pass, which raised KeyError and was played eagerly" in doubts
    assert any("a stand-in of the dry run breaks it" in text for text in doubts)
    assert seen["error"].startswith("RuntimeError")  # The script's own fault still shows.


@pytest.mark.slow
@pytest.mark.parametrize("environment", ["main", "new", "old"])
def test_each_way_to_compile(environment):
    played, seen = measured(START + FEATURES, environment=environment)
    (doubt,) = played.findings("not_played")
    assert "CUDA graphs" in doubt["text"]
    assert not played.findings("unknown_kernel")
    assert [seen[name] for name in ("break", "dynamic", "eager", "aot_eager")] == [2, 2, 1, 1]
    assert seen["longer"]["peak"] == (32 + 8) * MIB  # The activation works in place.
    assert seen["checkpointed"]["kept"] == pytest.approx(4 * MIB, abs=1024)
    assert seen["optimizer"]["peak"] < MIB and seen["optimizer"]["bytes"] >= 7 * 2 * MIB
    assert played.recording["steps"] == 2
    assert (seen["replay"]["peak"], seen["replay"]["kernels"]) == ((4 + 16 + 4) * MIB, 2)  # It copies its input.
    assert seen["pool"] == doubt["bound_bytes"] >= seen["replay"]["peak"]
    assert any("max-autotune" in text for text in texts(played, "remark"))
    # The output and three gradients, where the scores alone would be 128 MiB.
    assert seen["flex"]["peak"] == pytest.approx(8 * MIB, rel=0.05)


@pytest.mark.slow
def test_ddp_splits_the_graph_at_its_buckets():
    played, seen = measured(START + DDP, launcher="torchrun --nproc-per-node 2")
    assert seen["graphs"] == 4 and not played.findings("not_played")


@pytest.mark.slow
def test_the_peak_is_near_a_real_compiled_runs(monkeypatch):
    """The real run has Inductor's plan for the CPU, which fuses a little less than that for CUDA."""
    if not shutil.which("g++"):
        unavailable("a real compiled run needs g++")
    played = play(LOOP)
    monkeypatch.setenv("CXX", "g++")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(Path("cache").absolute()))
    real = real_peak()
    print(f"{played_peak(played.recording) / real - 1:+.3%}")
    assert not played.findings("not_played")
    assert played_peak(played.recording) == pytest.approx(real, rel=0.01)
