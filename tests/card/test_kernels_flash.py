"""flash-attn on the virtual card, whether or not it is installed."""

from pathlib import Path

import pytest

from tests.support.measuring import measured, texts

BATCH, LENGTH, HEADS, SIZE = 2, 1024, 8, 64
ELEMENTS = BATCH * LENGTH * HEADS * SIZE
LOG_SUMS = 4 * ELEMENTS // SIZE
SCRIPT = """
import contextlib, importlib.util

probes = [importlib.util.find_spec("flash_attn") is not None]
try:
    import needs_flash
    probes.append(True)
except ImportError:
    probes.append(False)
with contextlib.suppress(ImportError):
    import flash_attn_interface
    probes.append(True)
seen["probes"] = probes

try:
    import flash_attn
except ImportError:
    raise SystemExit("Install it.")
import flash_attn_interface
from flash_attn.bert_padding import pad_input, unpad_input

def states(*shape):
    return torch.randn(*shape, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)

q, k, v, packed = states(2, 1024, 8), states(2, 1024, 2), states(2, 1024, 2), states(2, 1024, 3, 8)
output = measure("forward", lambda: flash_attn.flash_attn_func(q, k, v, 0.0, None, True))
measure("backward", lambda: output.backward(output))
output = flash_attn.flash_attn_func(q, k, v, deterministic=True)
measure("deterministic", lambda: output.backward(output))
measure("third", lambda: flash_attn_interface.flash_attn_func(q, k, v, None, True))
measure("window", lambda: flash_attn.flash_attn_func(q, k, v, causal=True, window_size=(63, 0)))
measure("packed", lambda: flash_attn.flash_attn_qkvpacked_func(packed))

mask = torch.arange(1024, device="cuda") < torch.tensor([[1024], [256]], device="cuda")
rows, indices, bounds, longest, _ = unpad_input(packed, mask)
output = measure("varlen", lambda: flash_attn.flash_attn_varlen_qkvpacked_func(rows, bounds, longest))
pad_input(output, indices, 2, 1024).sum().backward()
seen["unpadded"] = [list(output.shape), bounds.tolist(), longest, list(packed.grad.shape)]
with torch.no_grad():
    measure("decode", lambda: flash_attn.flash_attn_with_kvcache(q[:, :1], k, v, k[:, :1], v[:, :1], cache_seqlens=99))
seen["fp32"] = error_of(lambda: flash_attn.flash_attn_func(q.float(), k.float(), v.float()))
"""


def test_a_script_may_import_it_where_it_is_absent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("needs_flash.py").write_text("from flash_attn import flash_attn_func\n")
    played, seen = measured(SCRIPT)
    assert seen["probes"] == [False, False]
    remarks = " ".join(texts(played, "remark"))
    assert "looks for flash-attn" in remarks and "the real run needs it" in remarks

    # It keeps its output and a number for each row. Both products take 2 FLOPs for each key that a query sees.
    per_key = 4 * ELEMENTS
    for name, keys in (("forward", LENGTH // 2), ("third", LENGTH // 2), ("window", 64), ("packed", LENGTH)):
        assert seen[name]["kept"] == seen[name]["peak"] == 2 * ELEMENTS + LOG_SUMS
        assert seen[name]["attention_flops"] == per_key * keys
    # The three gradients, the query's in fp32, and the key's and the value's for every head (flash_api.cpp)
    assert seen["backward"]["peak"] == (2 + 2 * 2 / 4 + 4 + 2 * 2) * ELEMENTS + LOG_SUMS
    # 132 processors share 16 heads, so there are 9 sums in the place of one.
    assert seen["deterministic"]["peak"] == seen["backward"]["peak"] + 8 * 4 * ELEMENTS

    assert seen["unpadded"] == [[1280, HEADS, SIZE], [0, 1024, 1280], 1024, [BATCH, LENGTH, 3, HEADS, SIZE]]
    assert seen["varlen"]["attention_flops"] == pytest.approx(4 * HEADS * SIZE * (1024**2 + 256**2), rel=0.002)
    assert seen["decode"]["kept"] == 2 * BATCH * HEADS * SIZE
    assert seen["decode"]["bytes"] == pytest.approx(BATCH * 100 * 2 * 2 * SIZE * 2, rel=0.03)
    assert "fp16" in seen["fp32"]


def test_an_installed_package_never_runs_its_kernels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flash_attn").mkdir()
    Path("flash_attn/__init__.py").write_text("from .flash_attn_interface import flash_attn_func, private\n")
    Path("flash_attn/flash_attn_interface.py").write_text(
        "import flash_attn_2_cuda\nflash_attn_func = private = flash_attn_2_cuda.fwd\n"
    )
    Path("flash_attn_2_cuda.py").write_text("raise SystemExit('It was loaded.')\n")
    Path("xformers/ops").mkdir(parents=True)
    Path("xformers/ops/fmha.py").write_text("memory_efficient_attention = None\nclass LowerTriangularMask: ...\n")
    script = """
        import flash_attn
        from xformers.ops.fmha import LowerTriangularMask, memory_efficient_attention
        q = torch.randn(2, 1024, 8, 64, device="cuda", dtype=torch.half)
        measure("forward", lambda: flash_attn.flash_attn_func(q, q, q))
        groups = q.view(2, 1024, 2, 4, 64)
        shared = groups[:, :, :, :1].expand(groups.shape)
        measure("xformers", lambda: memory_efficient_attention(groups, shared, shared, LowerTriangularMask()))
        seen["private"] = error_of(lambda: flash_attn.private(q))
    """
    played, seen = measured(script)
    assert seen["forward"]["kept"] == 2 * ELEMENTS
    assert seen["xformers"]["peak"] == seen["forward"]["peak"] == 2 * ELEMENTS + LOG_SUMS
    assert seen["xformers"]["attention_flops"] == seen["forward"]["attention_flops"] / 2
    assert seen["private"].startswith("Unplayable")
    assert texts(played, "unknown_kernel") == {"flash_attn_2_cuda.fwd"}
    assert not played.findings("remark")


MODELS = """
import importlib.util, transformers

config = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 2, "num_attention_heads": 8}
ids = torch.ones(2, 1024, dtype=torch.long, device="cuda")
padded = torch.arange(1024, device="cuda") < torch.tensor([[1024], [256]], device="cuda")
names = ["sdpa", "sdpa", "flash_attention_2", "flash_attention_3"]
if importlib.util.find_spec("kernels"):
    import kernels
    names.append("kernels-community/flash-attn2")
    seen["hub"] = error_of(lambda: kernels.get_kernel("kernels-community/activation"))
for name in names:
    with torch.device("cuda"):
        model = transformers.AutoModel.from_config(
            transformers.LlamaConfig(**config, use_cache=False), attn_implementation=name, dtype=torch.bfloat16
        )
    if "hub" in seen:
        model.set_use_kernels(True)
    measure(name, lambda: model(ids, attention_mask=torch.ones_like(ids)))
    measure(f"{name} padded", lambda: model(ids, attention_mask=padded.long())).last_hidden_state.sum().backward()
"""


@pytest.mark.parametrize("environment", ["main", "old"])
@pytest.mark.slow
def test_transformers_runs_it_by_name(environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    played, seen = measured(MODELS, environment=environment)
    names = ["flash_attention_2", "flash_attention_3"]
    if environment == "main":
        names.append("kernels-community/flash-attn2")
        assert seen["hub"].startswith("NotFetched")
        assert texts(played, "unknown_kernel") == {"kernels-community/activation, from the Hub"}
        assert any("the Hub's fused kernels" in text for text in texts(played, "remark"))
    for name in names:
        # Without padding, torch's own attention runs the same kernel.
        assert seen[name]["kept"] == pytest.approx(seen["sdpa"]["kept"], rel=0.001)
        assert seen[name]["attention_flops"] == seen["sdpa"]["attention_flops"]
        share = (1024**2 + 256**2) / (2 * 1024**2)
        assert seen[f"{name} padded"]["attention_flops"] == pytest.approx(share * seen[name]["attention_flops"], 0.01)
    assert any("the real run needs it" in text for text in texts(played, "remark"))


COMPILED = """
from flash_attn import flash_attn_varlen_func

def attend(states, bounds):
    return flash_attn_varlen_func(states.sin(), states, states, bounds, bounds, 1024, 1024, causal=True).cos()

states = torch.randn(2048, 8, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
bounds = torch.tensor([0, 1024, 2048], dtype=torch.int32, device="cuda")
for name, function in (("eager", attend), ("compiled", torch.compile(attend, fullgraph=True))):
    measure(name, lambda: function(states, bounds).sum().backward())
"""


@pytest.mark.slow
@pytest.mark.parametrize("environment", ["main", "old"])
def test_a_compiled_graph_holds_it_without_a_break(environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    played, seen = measured(COMPILED, environment=environment)
    assert not played.findings("not_played") and not played.findings("unknown_kernel")
    # Two products forward and five backward, over half of each square
    assert seen["compiled"]["attention_flops"] == seen["eager"]["attention_flops"] == 7 * ELEMENTS * LENGTH
    assert seen["compiled"]["kernels"] < seen["eager"]["kernels"]
